//! Everything that the tasks of one opened sync share.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, RwLock};

use super::claims::Claims;
use super::drift::SchemaWatch;
use super::layout::Fitted;
use super::relay::Relay;
use super::{Engine, Remote, SyncSignals, layout};
use crate::plan::{Allowance, Mapping, Moment, Parents, Restored};
use crate::record::{Heft, Id, Millis, Print, Side, Sides};
use crate::retry::{Fault, Then, code};
use crate::store::{Layout, StoreError, SyncState};
use crate::systems::{Object, id_spelling};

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
    /// The syncs that share its right side, each opened dry when it is first needed.
    pub(super) kin: Vec<OnceCell<Context>>,
    pub(super) claims: Claims,
    pub(super) relay: Relay,
    pub(super) allowance: Mutex<Allowance>,
    /// Read-locked from a create into a side with no link field until its link is stored. Nothing on
    /// that record says whose it is, so meanwhile it would pass for a new one.
    pub(super) keyless_creates: Sides<Arc<RwLock<()>>>,
    /// After `rebind --fresh`, ids of the system that was left behind are still on the other side's records.
    pub(super) was_rebound: bool,
    pub(super) restored: Mutex<Option<Restored>>,
    pub(super) schema_watch: SchemaWatch,
    pub(super) heft: Sides<Heft>,
    /// The digests of some queued records, so that a re-reading is not queued, and counted, a second time.
    pub(super) queued: Mutex<Sides<HashMap<Id, Print>>>,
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

impl From<Trouble> for Fault {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Store(error) => error.into(),
            Trouble::Read(_, fault) | Trouble::Unfit(fault) => fault,
        }
    }
}

impl Context {
    /// Reads both schemas. Unless it is `dry`, it also fits the state to the mapping.
    pub async fn open(engine: &Arc<Engine>, index: usize, dry: bool) -> Result<Self, Trouble> {
        let sync = &engine.profile.syncs[index];
        let state = engine.store.sync(&sync.name);
        let stored = layout::stored(&engine.profile, sync, &state).await?;
        let (left, right) = futures_util::try_join!(engine.open(index, Side::Left), engine.open(index, Side::Right))?;
        let (context, fitted) = Self::over(engine, index, stored, Sides { left, right }, dry).await?;
        if !dry {
            fitted.commit(&state).await?;
        }
        context.heed_restore().await.map(|()| context)
    }

    /// Also gives what must change in the state for it to fit the mapping.
    pub(super) async fn over(
        engine: &Arc<Engine>,
        index: usize,
        stored: Layout,
        objects: Sides<Arc<dyn Object>>,
        dry: bool,
    ) -> Result<(Self, Fitted), Trouble> {
        let sync = &engine.profile.syncs[index];
        let (state, was_rebound) = (engine.store.sync(&sync.name), stored.was_rebound);
        let fitted = layout::fit(stored, sync, Sides::from_fn(|side| objects[side].columns()), &state);
        let (mapping, fitted) = fitted.map_err(|why| Trouble::Unfit(Fault::local(code::SCHEMA_MISMATCH, why)))?;
        let context = Self {
            restored: Mutex::default(),
            engine: engine.clone(),
            index,
            mapping,
            clues: state.clone(),
            objects,
            dry,
            kin: sync.kin.iter().map(|_| OnceCell::new()).collect(),
            claims: Claims::default(),
            relay: Relay::default(),
            allowance: Mutex::new(state.allowance().get(b"").await?.unwrap_or_default()),
            keyless_creates: Sides::default(),
            was_rebound,
            schema_watch: SchemaWatch::default(),
            heft: Sides::default(),
            queued: Mutex::default(),
            state,
        };
        Ok((context, fitted))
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

    /// Of a record on the heavier side, since a change may have both read.
    pub(super) fn record_weight(&self) -> usize {
        self.heft.left.average().max(self.heft.right.average()).unwrap_or(0)
    }

    pub(super) fn is_paused(&self) -> bool {
        self.engine.paused_remote(self.index).is_some()
    }

    pub(super) fn moment<'a>(&self, parents: &'a Parents) -> Moment<'a> {
        Moment { now: self.now(), sync: self.index, parents, restored: *self.restored.lock() }
    }
}

impl Engine {
    pub async fn open(&self, sync: usize, side: Side) -> Result<Arc<dyn Object>, Trouble> {
        let sides = &self.profile.syncs[sync].sides;
        let keys = id_spelling(&self.profile.systems[sides[side.other()].system].kind);
        self.remotes[sides[side].system].api.open(&sides[side], keys).await.map_err(|fault| match &*fault.code {
            code::SCHEMA_MISMATCH => Trouble::Unfit(fault),
            _ => Trouble::Read(side, fault),
        })
    }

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
