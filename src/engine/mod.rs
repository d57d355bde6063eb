//! One tenant's engine.
//!
//! Pollers put changes in a durable queue, in the commit that moves their checkpoint. A lane for each
//! direction takes them in batches, and an attempt gathers, plans, writes and settles each batch.
//! A change leaves the queue only once it is applied or has a ticket, so a crash repeats work but skips none.

mod attempt;
mod backlog;
mod claims;
mod context;
mod gather;
mod health;
mod intake;
mod lane;
mod layout;
mod linking;
mod matching;
mod poller;
mod pulse;
mod reads;
mod retention;
mod round;
mod scan;
mod settle;
mod supervise;
mod survey;
mod waiters;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock};
use tokio_util::sync::CancellationToken;

pub use context::{Context, Trouble};
pub use health::Remote;
pub use layout::objects_of;
pub use poller::LIVE;
pub use survey::{Observer, Purpose, inspect, survey};

use crate::profile::Profile;
use crate::record::{Clock, Millis, Side, Sides};
use crate::store::Store;
use crate::systems::System;
use pulse::Pulse;

pub struct Engine {
    pub profile: Arc<Profile>,
    pub store: Store,
    pub clock: Clock,
    /// In the order of the profile's systems.
    pub remotes: Vec<Remote>,
    /// In the order of the profile's syncs.
    pub syncs: Vec<SyncSignals>,
    pulse: Pulse,
    /// Rung when a link is made, or a record starts to wait for one.
    links_changed: Notify,
    /// Read-locked while the tasks run.
    running: RwLock<()>,
    interrupt: Mutex<CancellationToken>,
}

/// What a running sync tells the rest of the process.
#[derive(Default)]
pub struct SyncSignals {
    /// Why it is not running.
    pub problem: Mutex<Option<String>>,
    pub readers: Sides<ReaderSignals>,
    /// Records written since the process started, apart from those that only gained their counterpart's id.
    pub written: AtomicU64,
    /// Changes that have left the queue.
    handled: AtomicU64,
    /// Whether each direction has worked through its first load.
    loaded: Sides<AtomicBool>,
}

#[derive(Default)]
pub struct ReaderSignals {
    /// Why the latest poll failed.
    pub poll_fault: Mutex<Option<String>>,
    /// Why the latest reading of history, or sweep, failed.
    pub sweep_fault: Mutex<Option<String>>,
    pub history_read: AtomicBool,
    /// When the latest finished poll began: what had changed by then is in the queue.
    pub polled_since: Mutex<Millis>,
    /// The same for the reader of history and sweeps.
    swept_since: Mutex<Millis>,
    /// Readers that are part way through a window, so that more is about to be queued.
    mid_window: AtomicUsize,
    poll_now: Notify,
    sweep_now: Notify,
}

impl SyncSignals {
    /// Why it is making no progress, or only some.
    pub fn trouble(&self) -> Option<String> {
        let of_reader = |side: Side| {
            let reader = &self.readers[side];
            let fault = reader.poll_fault.lock().clone().or_else(|| reader.sweep_fault.lock().clone());
            fault.map(|fault| format!("reading the {} side failed: {fault}", side.name()))
        };
        self.problem.lock().clone().or_else(|| Side::BOTH.into_iter().find_map(of_reader))
    }

    fn is_loaded(&self) -> bool {
        self.problem.lock().is_some() || Side::BOTH.iter().all(|&side| self.loaded[side].load(Ordering::SeqCst))
    }
}

impl Engine {
    pub fn new(profile: Arc<Profile>, store: Store, systems: Vec<Arc<dyn System>>, clock: Clock) -> Arc<Self> {
        let pulse = Pulse::default();
        let remotes = profile.systems.iter().zip(systems).map(|(system, api)| Remote::new(system, api, pulse.clone()));
        Arc::new(Self {
            remotes: remotes.collect(),
            syncs: profile.syncs.iter().map(|_| SyncSignals::default()).collect(),
            profile,
            store,
            clock,
            pulse,
            links_changed: Notify::new(),
            running: RwLock::default(),
            interrupt: Mutex::default(),
        })
    }

    /// The paused system, if either of this sync's is.
    pub fn paused_remote(&self, sync: usize) -> Option<&Remote> {
        let remotes = Side::BOTH.map(|side| &self.remotes[self.profile.syncs[sync].sides[side].system]);
        remotes.into_iter().find(|remote| remote.pause_reason().is_some())
    }

    pub fn changes_handled(&self) -> u64 {
        self.syncs.iter().map(|sync| sync.handled.load(Ordering::Relaxed)).sum()
    }
}
