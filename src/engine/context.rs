//! Everything that the tasks of one opened sync share.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::RwLock;

use super::claims::Claims;
use super::{Engine, Remote, SyncSignals, layout};
use crate::plan::{Allowance, Mapping, Moment, Parents};
use crate::record::{Millis, Side, Sides};
use crate::retry::{Fault, Then, code};
use crate::store::{StoreError, SyncState};
use crate::systems::{Object, id_spelling};

/// `Date` headers give whole seconds, so a smaller difference between two clocks cannot be measured.
const LEAST_SKEW: i64 = 2000;

pub struct Context {
    pub engine: Arc<Engine>,
    /// Among the profile's syncs.
    pub index: usize,
    pub mapping: Mapping,
    pub state: SyncState,
    /// Holds the index of unlinked records. A dry run has one of its own.
    pub(super) clues: SyncState,
    pub objects: Sides<Arc<dyn Object>>,
    /// It only looks: nothing is written, and no poller runs.
    pub(super) dry: bool,
    pub(super) claims: Claims,
    pub(super) allowance: Mutex<Allowance>,
    /// Read-locked from a create into a side with no link field until its link is stored. Nothing on
    /// that record says whose it is, so meanwhile it would pass for a new one.
    pub(super) keyless_creates: Sides<Arc<RwLock<()>>>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Trouble {
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A read of this side failed, after its retries.
    #[error("{1}")]
    Read(Side, Fault),
    /// The profile does not fit the schemas, or the state.
    #[error("{0}")]
    Unfit(Fault),
}

impl Context {
    /// Reads both schemas. Unless it is `dry`, it also fits the state to the mapping.
    pub async fn open(engine: &Arc<Engine>, index: usize, dry: bool) -> Result<Self, Trouble> {
        let sync = &engine.profile.syncs[index];
        let state = engine.store.sync(&sync.name);
        let fitted = layout::fit(&engine.profile, sync, &state).await?;
        let remote = |side: Side| &engine.remotes[sync.sides[side].system];
        let open = async |side: Side| {
            let keys = id_spelling(&remote(side.other()).profile.kind);
            remote(side).api.open(&sync.sides[side], keys).await.map_err(|fault| match &*fault.code {
                code::SCHEMA_MISMATCH => Trouble::Unfit(fault),
                _ => Trouble::Read(side, fault),
            })
        };
        let (left, right) = futures_util::try_join!(open(Side::Left), open(Side::Right))?;
        let objects = Sides { left, right };
        let mapping = Mapping::new(sync.clone(), Sides::from_fn(|side| objects[side].columns()), &fitted.slots);
        let mapping = mapping.map_err(|why| Trouble::Unfit(Fault::local(code::SCHEMA_MISMATCH, why)))?;
        if !dry {
            fitted.commit(&state).await?;
        }
        Ok(Self {
            engine: engine.clone(),
            index,
            mapping,
            clues: state.clone(),
            objects,
            dry,
            claims: Claims::default(),
            allowance: Mutex::new(state.allowance().get(b"").await?.unwrap_or_default()),
            keyless_creates: Sides::default(),
            state,
        })
    }

    pub fn remote(&self, side: Side) -> &Remote {
        &self.engine.remotes[self.mapping.sync.sides[side].system]
    }

    pub(super) fn signals(&self) -> &SyncSignals {
        &self.engine.syncs[self.index]
    }

    pub(super) fn now(&self) -> Millis {
        self.engine.clock.now()
    }

    pub(super) fn is_paused(&self) -> bool {
        self.engine.paused_remote(self.index).is_some()
    }

    pub(super) fn moment<'a>(&self, parents: &'a Parents) -> Moment<'a> {
        let skew = self.remote(Side::Left).api.time().0.saturating_sub(self.remote(Side::Right).api.time().0);
        Moment { now: self.now(), skew: if skew.abs() < LEAST_SKEW { 0 } else { skew }, sync: self.index, parents }
    }
}

impl Engine {
    /// After a call has failed for good: whether its system is paused now, by a rule or because it is down.
    pub(super) async fn blames_system(&self, sync: usize, side: Side, fault: &Fault) -> bool {
        let side = &self.profile.syncs[sync].sides[side];
        let remote = &self.remotes[side.system];
        if remote.api.policy().rules.decide(fault).1 == Then::Pause {
            remote.pause(fault.clone(), &side.object);
        }
        remote.is_down(&side.object).await
    }
}
