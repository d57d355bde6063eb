//! What a running sync tells the rest of the process.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::record::{Millis, Side, Sides};
use crate::systems::Feed;

#[derive(Default)]
pub struct SyncSignals {
    /// Written-back fields on this side could not be cleared just now, and will be tried again.
    pub(super) clearing_failed: Sides<AtomicBool>,
    /// Why it is not running.
    pub problem: Mutex<Option<String>>,
    pub readers: Sides<ReaderSignals>,
    pub(super) missing_fields: Mutex<Option<String>>,
    pub(super) reconcile_fault: Mutex<Option<String>>,
    /// Rung when a poll may have missed something.
    pub(super) reconcile_soon: Notify,
    /// Records written since the process started, apart from those that only gained their counterpart's id.
    pub written: AtomicU64,
    /// Changes that have left the queue.
    pub(super) handled: AtomicU64,
    /// A mirror's changes that are in memory only.
    pub relayed: AtomicUsize,
    /// Rung to have its tasks start afresh.
    pub(super) reopen: Notify,
    /// Whether each direction has worked through its first load.
    pub(super) loaded: Sides<AtomicBool>,
}

#[derive(Default)]
pub struct ReaderSignals {
    passes: [PassSignals; Pass::ALL.len()],
    pub(super) history_read: AtomicBool,
    /// Readers that are part way through a window, so that more is about to be queued.
    pub(super) mid_window: AtomicUsize,
}

/// The repeated readings of a side. Each has its own checkpoint, so that one that fails holds up no other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    Live,
    LiveRemovals,
    /// It reads the history first.
    Sweep,
    SweepRemovals,
    /// Of a target whose answers are pulled.
    Answers,
}

#[derive(Default)]
pub struct PassSignals {
    /// When its latest finished reading began: what had changed by then is in the queue.
    pub since: Mutex<Millis>,
    /// Why its latest reading failed.
    pub(super) fault: Mutex<Option<String>>,
    pub(super) hurry: Notify,
}

impl Pass {
    pub const ALL: [Pass; 5] = [Pass::Live, Pass::LiveRemovals, Pass::Sweep, Pass::SweepRemovals, Pass::Answers];

    /// Of its checkpoint.
    pub fn name(self) -> &'static str {
        ["live", "live removals", "sweep", "sweep removals", "answers"][self as usize]
    }

    pub(super) fn is_live(self) -> bool {
        matches!(self, Pass::Live | Pass::LiveRemovals)
    }

    pub(super) fn feed(self) -> Feed {
        if matches!(self, Pass::Live | Pass::Sweep) { Feed::Changes } else { Feed::Removals }
    }
}

impl std::ops::Index<Pass> for ReaderSignals {
    type Output = PassSignals;

    fn index(&self, pass: Pass) -> &PassSignals {
        &self.passes[pass as usize]
    }
}

impl SyncSignals {
    /// Why it is making no progress, or only some.
    pub fn trouble(&self) -> Option<String> {
        let of_side = |side: Side| {
            let fault = self.readers[side].passes.iter().find_map(|pass| pass.fault.lock().clone());
            fault.map(|fault| format!("reading the {} side failed: {fault}", side.name()))
        };
        let problem = self.problem.lock().clone();
        let lesser = || self.missing_fields.lock().clone().or_else(|| self.reconcile_fault.lock().clone());
        problem.or_else(|| Side::BOTH.into_iter().find_map(of_side)).or_else(lesser)
    }

    /// It is not running, or cannot read a side's changes.
    pub(super) fn is_broken(&self) -> bool {
        let fails =
            |side: Side| [Pass::Live, Pass::Sweep].iter().any(|&it| self.readers[side][it].fault.lock().is_some());
        self.problem.lock().is_some() || Side::BOTH.into_iter().any(fails)
    }

    /// Whether this side's history has been read.
    pub(super) fn has_read(&self, side: Side) -> bool {
        self.readers[side].history_read.load(Ordering::SeqCst)
    }

    pub(super) fn is_loaded(&self) -> bool {
        Side::BOTH.iter().all(|&side| self.loaded[side].load(Ordering::SeqCst))
    }

    pub(super) fn passes(&self) -> impl Iterator<Item = &PassSignals> {
        self.readers.left.passes.iter().chain(&self.readers.right.passes)
    }
}
