//! Knowing when a running engine has nothing more to do for now.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::sleep;

use super::{Engine, waiters};
use crate::record::{Millis, Side};
use crate::store::StoreError;

/// It ends even while people keep editing.
const MOST_CYCLES: usize = 8;
const IDLE_CHECK: Duration = Duration::from_millis(20);

impl Engine {
    /// While the engine runs: waits until a poll has found nothing to do, or until nothing can be done.
    pub async fn until_nothing_is_due(&self) -> Result<(), StoreError> {
        let started = self.clock.now();
        for _ in 0..MOST_CYCLES {
            let began = self.clock.now();
            self.syncs.iter().flat_map(|sync| sync.passes()).for_each(|pass| pass.hurry.notify_one());
            let before = self.writes_sent();
            let is_read = |index: usize| {
                self.syncs[index].passes().all(|pass| *pass.since.lock() >= began || pass.fault.lock().is_some())
            };
            self.pulse.until(|| (0..self.syncs.len()).all(|index| self.is_stuck(index) || is_read(index))).await;
            loop {
                waiters::look(self).await?;
                if self.is_idle(started).await? {
                    break;
                }
                while !self.is_idle(started).await? {
                    sleep(IDLE_CHECK).await;
                }
            }
            if self.writes_sent() == before {
                break;
            }
            sleep(IDLE_CHECK).await;
        }
        Ok(())
    }

    pub(super) fn writes_sent(&self) -> u64 {
        self.syncs.iter().map(|sync| sync.written.load(Ordering::Relaxed)).sum()
    }

    /// A reconcile that was due by `started` is waited for, or runs from a schedule would never see one through.
    async fn is_idle(&self, started: Millis) -> Result<bool, StoreError> {
        if self.store.orders().first().await?.is_some() {
            return Ok(false);
        }
        for (index, sync) in self.profile.syncs.iter().enumerate().filter(|(index, _)| !self.is_stuck(*index)) {
            let state = self.store.sync(&sync.name);
            let every = sync.reconcile.filter(|_| self.syncs[index].reconcile_fault.lock().is_none());
            if every.zip(state.reconciled().get(b"").await?).is_some_and(|(every, last)| last + every < started) {
                return Ok(false);
            }
            // Tickets first: one that ends can queue more work, but the end of queued work makes no ticket due.
            for side in Side::BOTH {
                if state.due(side).first().await?.is_some_and(|(_, (at, _))| at <= self.clock.now())
                    || state.errands(side).first().await?.is_some()
                    || ((state.to_clear(side).first().await?.is_some()
                        || state.to_report(side).first().await?.is_some())
                        && !self.syncs[index].clearing_failed[side].load(Ordering::SeqCst))
                {
                    return Ok(false);
                }
            }
            if state.counts().get(b"").await?.is_some_and(|counts| counts.pending > 0)
                || self.syncs[index].relayed.load(Ordering::SeqCst) > 0
                || state.catching_up().get(b"").await?.is_some()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
