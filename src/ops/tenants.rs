//! The tenants that an operation may work on.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::OpError;
use crate::engine::Engine;
use crate::http::Connections;
use crate::profile::{Profile, ProfileError, nearest};
use crate::record::{Clock, Print};
use crate::store::{Home, Store};
use crate::systems::{self, Vault};

pub struct Tenants {
    pub(super) all: Vec<Arc<Tenant>>,
    /// Profiles that cannot be loaded, by tenant, each with its error.
    pub(super) broken: Vec<(String, String)>,
    /// None for a caller who may know of some tenants only.
    pub(super) home: Option<Arc<dyn Home>>,
    /// Where several workers share an operation: this one's part. Names are still looked up among all.
    pub(super) here: Option<HashSet<String>>,
}

pub struct Tenant {
    pub profile: Arc<Profile>,
    pub store: Store,
    pub clock: Clock,
    /// Of its profile, when that was loaded.
    pub(super) print: Print,
    pub(super) secret_files: Vec<PathBuf>,
    /// Why a later edit of its profile is not in use.
    pub(super) profile_error: Mutex<Option<String>>,
    connections: Arc<Connections>,
    /// Made when a system is first needed, so that other commands work without the secrets.
    engine: Mutex<Option<Arc<Engine>>>,
    pub(super) is_running: bool,
    /// The name of this process, if it holds the tenant as one of several workers.
    pub(super) worker: Option<String>,
    pub(super) samples: Mutex<Vec<super::trend::Sample>>,
}

impl Tenants {
    /// For one command, while no `run` has the state.
    pub fn stopped(profiles: Vec<Profile>, home: Arc<dyn Home>) -> Self {
        let connections = Arc::<Connections>::default();
        let tenant =
            |profile: Profile| Tenant::stopped(home.store(&profile.tenant), Arc::new(profile), connections.clone());
        Self {
            all: profiles.into_iter().map(tenant).map(Arc::new).collect(),
            broken: Vec::new(),
            home: Some(home),
            here: None,
        }
    }

    /// For an engine that has been given its systems.
    pub fn around(engine: Arc<Engine>) -> Self {
        let tenant = Tenant::stopped(engine.store.clone(), engine.profile.clone(), Arc::default());
        let tenant = Tenant { clock: engine.clock, engine: Mutex::new(Some(engine)), is_running: true, ..tenant };
        Self { all: vec![Arc::new(tenant)], broken: Vec::new(), home: None, here: None }
    }

    /// Those with these names, or all. An operation that is given them can learn nothing of the others.
    pub fn only(&self, names: Option<&[String]>) -> Self {
        let is_named = |name: &str| names.is_none_or(|names| names.iter().any(|it| it.eq_ignore_ascii_case(name)));
        Self {
            all: self.all.iter().filter(|tenant| is_named(tenant.name())).cloned().collect(),
            broken: self.broken.iter().filter(|(name, _)| is_named(name)).cloned().collect(),
            home: self.home.clone().filter(|_| names.is_none()),
            here: None,
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|tenant| tenant.name())
    }

    /// Spares the first filter its wait. A state that cannot be read is reported by that filter.
    pub async fn prepare_listings(&self) {
        for tenant in self.all.iter().filter(|tenant| tenant.is_running) {
            let _ = tenant.store.listings(|_| ()).await;
        }
    }

    pub fn are_all_held(&self) -> bool {
        self.all.iter().all(|tenant| tenant.is_held())
    }

    pub fn engines(&self) -> impl Iterator<Item = Arc<Engine>> {
        self.all.iter().filter_map(|tenant| tenant.running_engine())
    }

    /// Lets logins and commits that are under way finish.
    pub async fn close(&self) {
        let engines: Vec<_> = self.all.iter().filter_map(|tenant| tenant.engine.lock().clone()).collect();
        futures_util::future::join_all(engines.iter().map(|engine| engine.close())).await;
    }

    pub(super) fn acting_on(self, here: Option<&HashSet<String>>) -> Self {
        Self { here: here.cloned(), ..self }
    }

    /// Only those that run in this process.
    pub fn running_here(self) -> Self {
        let here = self.all.iter().filter(|tenant| tenant.is_running).map(|tenant| tenant.name().into()).collect();
        Self { here: Some(here), ..self }
    }

    pub(super) fn acts_on(&self, tenant: &Tenant) -> bool {
        self.here.as_ref().is_none_or(|here| here.contains(tenant.name()))
    }

    pub(super) fn is_part(&self) -> bool {
        self.here.is_some()
    }

    pub(super) fn named(&self, name: Option<&str>) -> Result<Vec<&Tenant>, OpError> {
        Ok(self.known(name)?.into_iter().filter(|tenant| self.acts_on(tenant)).collect())
    }

    /// The one with this name, or all.
    pub(super) fn known(&self, name: Option<&str>) -> Result<Vec<&Tenant>, OpError> {
        let Some(name) = name else { return Ok(self.all.iter().map(Arc::as_ref).collect()) };
        let broken = self.broken.iter().find(|(tenant, _)| tenant.eq_ignore_ascii_case(name));
        match (self.all.iter().find(|tenant| tenant.name().eq_ignore_ascii_case(name)), broken) {
            (Some(tenant), _) => Ok(vec![tenant]),
            (_, Some((_, error))) => Err(OpError::Usage(error.clone())),
            _ => Err(OpError::Usage(format!("no tenant is named `{name}`{}", nearest(name, self.names())))),
        }
    }

    /// Each with its index. With no `sync`, all of them.
    pub(super) fn syncs(&self, tenant: Option<&str>, sync: Option<&str>) -> Result<Vec<(&Tenant, usize)>, OpError> {
        Ok(self.parts(tenant, sync, "sync", sync_names)?.into_iter().filter(|it| self.acts_on(it.0)).collect())
    }

    pub(super) fn systems(&self, tenant: Option<&str>, system: Option<&str>) -> Result<Vec<(&Tenant, usize)>, OpError> {
        let all =
            self.parts(tenant, system, "system", |profile| profile.systems.iter().map(|it| it.name.as_str()).collect());
        Ok(all?.into_iter().filter(|it| self.acts_on(it.0)).collect())
    }

    fn parts(
        &self,
        tenant: Option<&str>,
        name: Option<&str>,
        noun: &str,
        names: fn(&Profile) -> Vec<&str>,
    ) -> Result<Vec<(&Tenant, usize)>, OpError> {
        let tenants = self.known(tenant)?;
        let all = || {
            tenants
                .iter()
                .flat_map(|&tenant| names(&tenant.profile).into_iter().enumerate().map(move |it| (tenant, it)))
        };
        let found: Vec<_> =
            all().filter(|(_, (_, own))| name.is_none_or(|name| name.eq_ignore_ascii_case(own))).collect();
        if let Some(name) = name.filter(|_| found.is_empty()) {
            return Err(OpError::Usage(format!(
                "no {noun} is named `{name}`{}",
                nearest(name, all().map(|(_, (_, it))| it))
            )));
        }
        Ok(found.into_iter().map(|(tenant, (index, _))| (tenant, index)).collect())
    }

    pub(super) fn one_sync(&self, tenant: Option<&str>, sync: &str) -> Result<(&Tenant, usize), OpError> {
        match self.parts(tenant, Some(sync), "sync", sync_names)?[..] {
            [only] => Some(only).filter(|it| self.acts_on(it.0)).ok_or(OpError::Elsewhere),
            _ => Err(OpError::Usage(format!("several tenants have a sync named `{sync}`; say which with --tenant"))),
        }
    }
}

fn sync_names(profile: &Profile) -> Vec<&str> {
    profile.syncs.iter().map(|sync| sync.name.as_str()).collect()
}

impl Tenant {
    pub fn stopped(store: Store, profile: Arc<Profile>, connections: Arc<Connections>) -> Self {
        let (print, secret_files, profile_error, engine, worker, samples) = Default::default();
        Self {
            profile,
            store,
            clock: Clock::Wall,
            print,
            secret_files,
            profile_error,
            connections,
            engine,
            is_running: false,
            worker,
            samples,
        }
    }

    /// In a long-lived process. Its secrets are looked up now, also if it only stands by for another worker.
    pub(super) fn ready(self, is_running: bool, worker: Option<String>) -> Result<Arc<Self>, ProfileError> {
        let (print, secret_files) = (self.profile.print(), self.profile.secret_files());
        let tenant = Self { print, secret_files, is_running, worker: worker.filter(|_| is_running), ..self };
        tenant.engine()?;
        tenant.profile.check_webhooks()?;
        tenant.engine.lock().take_if(|_| !is_running);
        Ok(Arc::new(tenant))
    }

    pub fn name(&self) -> &str {
        &self.profile.tenant
    }

    pub fn engine(&self) -> Result<Arc<Engine>, ProfileError> {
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

    /// It runs in this process, which may still act for it.
    pub(super) fn is_held(&self) -> bool {
        self.is_running && self.store.is_held()
    }

    pub(super) fn running_engine(&self) -> Option<Arc<Engine>> {
        self.engine.lock().clone().filter(|_| self.is_running)
    }

    /// Does `work` while nothing else is using the state.
    pub(super) async fn exclusively<T>(&self, work: impl Future<Output = T>) -> T {
        let engine = self.running_engine();
        let _halted = match &engine {
            Some(engine) => Some(engine.halt().await),
            None => None,
        };
        let _desk = self.store.desk().await;
        work.await
    }
}
