//! What an operator can do, each written once. The CLI runs these itself, or asks a running process to.

mod amend;
mod causes;
mod conflicts;
mod explain;
mod failures;
mod faults;
mod forget;
mod hook;
mod plan;
mod rebind;
mod replay;
mod selection;
mod status;
mod verify;

use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use amend::{Amend, Amended, Change};
pub use causes::{CauseView, ListCauses};
pub use conflicts::{ConflictView, ListConflicts};
pub use explain::{Explain, Explanation};
pub use failures::{FailureDetail, FailureView, ListFailures, ShowFailure};
pub use faults::{FaultView, ListFaults};
pub use forget::Forget;
pub use hook::Hook;
pub use plan::{DryRun, Outlook};
pub use rebind::Rebind;
pub use replay::{Replay, Replayed};
pub use selection::{Filter, Selection};
pub use status::{Health, Status, StatusReport};
pub use verify::{Verified, Verify};

use crate::engine::{Engine, Trouble};
use crate::http::Connections;
use crate::profile::{Profile, ProfileError, nearest};
use crate::record::Clock;
use crate::store::{Store, StoreError};
use crate::systems::{self, Vault};

pub trait Operation: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &str;
    /// It changes nothing, so it can be dropped half way or asked again.
    const READS_ONLY: bool;
    type Output: Serialize + DeserializeOwned + Send;

    fn run(&self, tenants: &Tenants, progress: &Progress)
    -> impl Future<Output = Result<Self::Output, OpError>> + Send;
}

/// Told how many more records a long operation has read.
pub type Progress = dyn Fn(u64) + Send + Sync;

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OpError {
    /// The request, or a profile, is wrong.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    NotDone(String),
    #[error("{0}")]
    NotFound(String),
}

impl From<StoreError> for OpError {
    fn from(error: StoreError) -> Self {
        Self::NotDone(error.to_string())
    }
}

impl From<Trouble> for OpError {
    fn from(trouble: Trouble) -> Self {
        Self::NotDone(trouble.to_string())
    }
}

impl From<ProfileError> for OpError {
    fn from(error: ProfileError) -> Self {
        Self::Usage(error.to_string())
    }
}

pub struct Tenants {
    all: Vec<Arc<Tenant>>,
}

pub struct Tenant {
    pub profile: Arc<Profile>,
    pub store: Store,
    pub clock: Clock,
    connections: Arc<Connections>,
    /// Made when a system is first needed, so that other commands work without the secrets.
    engine: Mutex<Option<Arc<Engine>>>,
    is_running: bool,
}

impl Tenants {
    /// For one command, while no `run` has the state.
    pub fn stopped(profiles: Vec<Profile>, store_of: impl Fn(&str) -> Store) -> Self {
        let connections = Arc::<Connections>::default();
        let tenant = |profile: Profile| Tenant {
            store: store_of(&profile.tenant),
            profile: Arc::new(profile),
            clock: Clock::Wall,
            connections: connections.clone(),
            engine: Mutex::default(),
            is_running: false,
        };
        Self { all: profiles.into_iter().map(tenant).map(Arc::new).collect() }
    }

    /// Every tenant's secrets are looked up now, before any of them starts.
    pub fn connect(mut self) -> Result<Self, ProfileError> {
        for tenant in self.all.iter_mut().filter_map(Arc::get_mut) {
            tenant.is_running = true;
            tenant.engine()?;
            tenant.profile.check_webhooks()?;
        }
        Ok(self)
    }

    /// For an engine that has been given its systems.
    pub fn around(engine: Arc<Engine>) -> Self {
        let (profile, store, clock) = (engine.profile.clone(), engine.store.clone(), engine.clock);
        let engine = Mutex::new(Some(engine));
        Self {
            all: vec![Arc::new(Tenant {
                profile,
                store,
                clock,
                connections: Arc::default(),
                engine,
                is_running: true,
            })],
        }
    }

    /// Those with these names, or all. An operation that is given them can learn nothing of the others.
    pub fn only(&self, names: Option<&[String]>) -> Self {
        let is_named =
            |tenant: &Tenant| names.is_none_or(|names| names.iter().any(|it| it.eq_ignore_ascii_case(tenant.name())));
        Self { all: self.all.iter().filter(|tenant| is_named(tenant)).cloned().collect() }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|tenant| tenant.name())
    }

    /// Spares the first filter its wait. A state that cannot be read is reported by that filter.
    pub async fn prepare_listings(&self) {
        for tenant in &self.all {
            let _ = tenant.store.listings(|_| ()).await;
        }
    }

    pub fn engines(&self) -> impl Iterator<Item = Arc<Engine>> {
        self.all.iter().filter_map(|tenant| tenant.running_engine())
    }

    /// The tasks end, drained, after `stop`.
    pub fn start(&self, stop: &CancellationToken) -> JoinSet<()> {
        self.engines().map(|engine| engine.run(stop.clone())).collect()
    }

    /// Lets logins and commits that are under way finish.
    pub async fn close(&self) {
        let engines: Vec<_> = self.all.iter().filter_map(|tenant| tenant.engine.lock().clone()).collect();
        futures_util::future::join_all(engines.iter().map(|engine| engine.close())).await;
    }

    /// The one with this name, or all.
    fn named(&self, name: Option<&str>) -> Result<Vec<&Tenant>, OpError> {
        let Some(name) = name else { return Ok(self.all.iter().map(Arc::as_ref).collect()) };
        match self.all.iter().find(|tenant| tenant.name().eq_ignore_ascii_case(name)) {
            Some(tenant) => Ok(vec![tenant]),
            None => {
                let hint = nearest(name, self.names());
                Err(OpError::Usage(format!("no tenant is named `{name}`{hint}")))
            }
        }
    }

    /// Each with its index. With no `sync`, all of them.
    fn syncs(&self, tenant: Option<&str>, sync: Option<&str>) -> Result<Vec<(&Tenant, usize)>, OpError> {
        let tenants = self.named(tenant)?;
        let all =
            || tenants.iter().flat_map(|&tenant| (0..tenant.profile.syncs.len()).map(move |index| (tenant, index)));
        let name_of = |&(tenant, index): &(&Tenant, usize)| tenant.profile.syncs[index].name.clone();
        let Some(name) = sync else { return Ok(all().collect()) };
        let found: Vec<_> = all().filter(|each| name_of(each).eq_ignore_ascii_case(name)).collect();
        if found.is_empty() {
            let hint = nearest(name, all().map(|each| name_of(&each)));
            return Err(OpError::Usage(format!("no sync is named `{name}`{hint}")));
        }
        Ok(found)
    }

    fn one_sync(&self, tenant: Option<&str>, sync: &str) -> Result<(&Tenant, usize), OpError> {
        match self.syncs(tenant, Some(sync))?[..] {
            [only] => Ok(only),
            _ => Err(OpError::Usage(format!("several tenants have a sync named `{sync}`; say which with --tenant"))),
        }
    }
}

impl Tenant {
    pub fn name(&self) -> &str {
        &self.profile.tenant
    }

    fn engine(&self) -> Result<Arc<Engine>, ProfileError> {
        let mut slot = self.engine.lock();
        if let Some(engine) = &*slot {
            return Ok(engine.clone());
        }
        let systems = self.profile.systems.iter().map(|system| {
            let vault = Vault::new(self.store.clone(), &system.name, self.is_running);
            systems::connect(system, vault, self.connections.clone())
        });
        let engine =
            Engine::new(self.profile.clone(), self.store.clone(), systems.collect::<Result<_, _>>()?, self.clock);
        Ok(slot.insert(engine).clone())
    }

    fn running_engine(&self) -> Option<Arc<Engine>> {
        self.engine.lock().clone().filter(|_| self.is_running)
    }

    /// Does `work` while nothing else is using the state.
    async fn exclusively<T>(&self, work: impl Future<Output = T>) -> T {
        let engine = self.running_engine();
        let _halted = match &engine {
            Some(engine) => Some(engine.halt().await),
            None => None,
        };
        let _desk = self.store.desk().await;
        work.await
    }
}
