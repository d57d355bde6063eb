//! Catching up from a backup. Its links are old, so both sides are read again, and until then the planner doubts
//! whatever they cannot vouch for.

use std::time::Duration;

use super::{Context, Pass};
use crate::plan::Restored;
use crate::record::{Side, Sides};
use crate::retry::{Fault, code};
use crate::store::{Batch, History, Priority, StoreError, SyncState, queued_at};

const CHECK: Duration = Duration::from_millis(200);

/// Whether the state was restored, and this sync has yet to catch up.
pub async fn is_due(state: &SyncState) -> Result<bool, StoreError> {
    let Some(restore) = state.store.restores().get(b"").await? else { return Ok(false) };
    Ok(state.caught_up().get(b"").await? != Some(restore.at))
}

impl Context {
    /// Before the pollers start.
    pub(super) async fn heed_restore(&self) -> Result<(), super::Trouble> {
        let (state, mut batch) = (&self.state, Batch::default());
        let Some(restore) = state.store.restores().get(b"").await? else { return Ok(()) };
        if !restore.is_complete {
            let message = "a restore into this state did not finish; run it again, with --replace";
            return Err(super::Trouble::Unfit(Fault::local(code::STATE_ERROR, message)));
        }
        if !is_due(state).await? || self.mapping.sync.is_mirror {
            return Ok(());
        }
        let time = |side: Side| self.remote(side).api.time();
        let begun = state.catching_up().get(b"").await?.filter(|(at, _)| *at == restore.at);
        let restored = begun.map_or_else(
            || Restored {
                backup_at: Sides::from_fn(|side| (time(side) - self.now().since(restore.backup_at)).whole_second()),
                until: Sides::from_fn(|side| time(side) + Duration::from_secs(1)),
            },
            |(_, restored)| restored,
        );
        *self.restored.lock() = Some(restored);
        if begun.is_none() && !self.dry {
            for side in Side::BOTH {
                state.drop_queued_values(side, |_| true).await?;
                state.reread(&mut batch, side, History::Unread);
            }
            state.catching_up().put(&mut batch, b"", &(restore.at, restored));
        }
        Ok(state.store.commit(batch).await?)
    }
}

/// The doubt ends once all that the first readings have queued has been dealt with.
pub async fn catch_up(context: &Context) -> Result<(), StoreError> {
    let (state, signals) = (&context.state, context.signals());
    let Some((at, _)) = state.catching_up().get(b"").await? else { return Ok(()) };
    let began = context.now();
    let has_polled = |side: Side| *signals.readers[side][Pass::Live].since.lock() >= began - CHECK * 5;
    context.engine.pulse.until(|| signals.is_loaded() && Side::BOTH.into_iter().all(has_polled)).await;
    // One side's work can uncover work for the other.
    for _ in 0..2 {
        let read_by = context.now();
        for side in Side::BOTH {
            let oldest =
                async || state.queue(side).starting_with(&[[Priority::Live as u8], [Priority::Bulk as u8]], 1).await;
            while oldest().await?.iter().flatten().any(|(row, _)| queued_at(row) <= read_by) {
                tokio::time::sleep(CHECK).await;
            }
        }
    }
    let mut batch = Batch::default();
    state.catching_up().delete(&mut batch, b"");
    state.caught_up().put(&mut batch, b"", &at);
    state.store.commit(batch).await?;
    *context.restored.lock() = None;
    Ok(())
}
