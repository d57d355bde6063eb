//! One tenant's engine.
//!
//! Pollers put changes in a durable queue, in the commit that moves their checkpoint. A lane for each
//! direction takes them in batches, and an attempt gathers, plans, writes and settles each batch.
//! A change leaves the queue only once it is applied or has a ticket, so a crash repeats work but skips none.

mod claims;
mod context;
mod drift;
mod errands;
mod flights;
mod gather;
mod health;
mod job;
mod lane;
mod layout;
pub mod notify;
mod once;
mod orders;
mod outage;
mod pace;
mod pulse;
mod reading;
mod relay;
mod restored;
mod retention;
mod rota;
mod round;
mod settle;
mod signals;
mod supervise;
mod survey;
mod waiters;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock};
use tokio_util::sync::CancellationToken;

pub use context::{Context, Trouble};
pub use health::{Remote, by_hand};
pub use layout::objects_of;
pub use signals::{Pass, SyncSignals};
pub use survey::{Observer, Purpose, Survey, inspect, survey};

use crate::profile::Profile;
use crate::record::{Clock, Side};
use crate::retry::Fault;
use crate::store::{Batch, Store, StoreError, SystemFault};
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
    key_claims: claims::KeyClaims,
    /// Rung when a link is made, or a record starts to wait for one.
    links_changed: Notify,
    /// Read-locked while the tasks run.
    running: RwLock<()>,
    interrupt: Mutex<CancellationToken>,
}

impl Engine {
    pub fn new(profile: Arc<Profile>, store: Store, systems: Vec<Arc<dyn System>>, clock: Clock) -> Arc<Self> {
        let pulse = Pulse::default();
        let remotes = profile
            .systems
            .iter()
            .zip(systems)
            .enumerate()
            .map(|(index, (system, api))| Remote::new(system, api, objects_in(&profile, index), pulse.clone()));
        Arc::new(Self {
            remotes: remotes.collect(),
            syncs: profile.syncs.iter().map(|_| SyncSignals::default()).collect(),
            profile,
            store,
            clock,
            pulse,
            key_claims: Default::default(),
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

    /// Whether it can do nothing until something is put right.
    fn is_stuck(&self, sync: usize) -> bool {
        self.paused_remote(sync).is_some() || self.syncs[sync].is_broken()
    }

    /// Counts a fault that belongs to no record. One that cannot be stored is still in `status` or the log.
    async fn log_fault(&self, about: String, fault: &Fault) {
        let (fault, last, mut batch) = (fault.clone(), self.clock.now(), Batch::default());
        self.store.system_faults().update(&mut batch, format!("{about}\0{}", fault.code), move |old| {
            let (first, count) = old.map_or((last, 1), |old| (old.first, old.count + 1));
            Some(SystemFault { about: about.clone(), fault: fault.clone(), count, first, last })
        });
        let _ = self.store.commit_lazily(batch).await;
    }

    pub fn renew_logins(&self) {
        self.remotes.iter().for_each(Remote::renew_login);
    }

    /// Records written since it started, and failures that are open.
    pub async fn totals(&self) -> Result<(u64, i64), StoreError> {
        let mut failed = 0;
        for sync in &self.profile.syncs {
            failed += self.store.sync(&sync.name).counts().get(b"").await?.unwrap_or_default().failed;
        }
        Ok((self.writes_sent(), failed))
    }

    pub fn changes_handled(&self) -> u64 {
        self.syncs.iter().map(|sync| sync.handled.load(Ordering::Relaxed)).sum()
    }
}

fn objects_in(profile: &Profile, system: usize) -> Vec<String> {
    let sides = profile.syncs.iter().flat_map(|sync| [&sync.sides.left, &sync.sides.right]);
    sides.filter(|side| side.system == system).map(|side| side.object.clone()).collect()
}
