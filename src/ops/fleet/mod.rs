//! The tenants of a running process: starting, replacing and draining them.

mod balance;
mod reload;
mod routing;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::{OptionFuture, join_all};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use routing::{PATIENCE, ask_worker};

use super::{OpError, Tenant, Tenants, alerts};
use crate::http::Connections;
use crate::profile::{Profile, ProfileError};
use crate::record::Print;
use crate::store::Home;
use crate::store::postgres::{Database, Lease};

pub struct Fleet {
    folder: PathBuf,
    pub home: Arc<dyn Home>,
    /// The same, if this is one of several workers.
    database: Option<Arc<Database>>,
    /// It takes every tenant, and shares none.
    is_alone: bool,
    /// When each tenant last failed to start here.
    unstartable: parking_lot::Mutex<BTreeMap<String, Instant>>,
    connections: Arc<Connections>,
    /// By tenant. One that has lost its file stays until it has drained.
    members: tokio::sync::Mutex<BTreeMap<String, Member>>,
    shown: parking_lot::RwLock<Arc<Tenants>>,
    stop: CancellationToken,
}

#[derive(Default)]
struct Member {
    /// Under its last good profile.
    tenant: Option<Arc<Tenant>>,
    error: Option<String>,
    /// Of its profile's files, and of its secrets' files, when it was last loaded.
    stamps: (Print, Print),
    running: Option<(CancellationToken, JoinHandle<()>)>,
    lease: Option<Arc<Lease>>,
}

impl Member {
    /// The new engine waits for the old one to drain, and nothing else does.
    fn switch_to(&mut self, tenant: Option<Arc<Tenant>>, stop: &CancellationToken) {
        let (earlier, own) = (self.running.take().map(|(stop, task)| (stop.cancel(), task).1), stop.child_token());
        let (engine, alerted) = (tenant.as_ref().and_then(|it| it.running_engine()), tenant.clone());
        let (stopped, lease) = (own.clone(), self.lease.take_if(|_| engine.is_none()));
        let task = tokio::spawn(async move {
            let drained = OptionFuture::from(earlier);
            let Some((engine, tenant)) = engine.zip(alerted) else {
                drained.await;
                return lease.iter().for_each(|lease| lease.give_up());
            };
            engine.hold_back(drained).await;
            tokio::join!(engine.clone().run(stopped.clone()), stopped.run_until_cancelled(alerts::watch(&tenant)));
            engine.close().await;
        });
        (self.tenant, self.running) = (tenant, Some((own, task)));
    }
}

impl Fleet {
    /// Every tenant's secrets are looked up before any of them starts. A worker starts with its share of them.
    pub async fn start(
        folder: PathBuf,
        profiles: Vec<Profile>,
        home: Arc<dyn Home>,
        database: Option<Arc<Database>>,
        is_alone: bool,
    ) -> Result<Arc<Self>, OpError> {
        let (connections, members, stop, unstartable) = Default::default();
        let shown = Arc::new(Tenants::stopped(Vec::new(), home.clone())).into();
        let fleet = Self { folder, home, database, is_alone, unstartable, connections, members, shown, stop };
        let tenants = profiles
            .into_iter()
            .map(|profile| fleet.connect(Arc::new(profile), None))
            .collect::<Result<Vec<_>, _>>()?;
        let mut members = fleet.members.lock().await;
        for tenant in tenants {
            let member = members.entry(tenant.name().into()).or_default();
            member.stamps.1 = reload::stamp(&tenant.secret_files);
            member.switch_to(Some(tenant), &fleet.stop);
        }
        fleet.show(&members, None);
        drop(members);
        match &fleet.database {
            Some(database) if is_alone => fleet.take_all(database).await?,
            Some(database) => {
                database.renew(true).await?;
                fleet.balance(database, &mut Default::default()).await?;
            }
            None => {}
        }
        Ok(Arc::new(fleet))
    }

    /// All that goes on beside the tenants, until it is dropped. That must be after `shut_down`.
    pub async fn keep_house(self: Arc<Self>) {
        let as_worker = async {
            let Some(database) = &self.database else { return };
            let renewals = database.keep_renewing(|| !self.is_stopping() && !self.is_alone);
            tokio::join!(
                renewals,
                database.keep_listening(),
                OptionFuture::from((!self.is_alone).then(|| self.keep_balancing(database))),
                self.keep_answering(database)
            );
        };
        tokio::join!(as_worker, self.keep_sampling(), async { self.tenants().prepare_listings().await });
    }

    fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Starts tenants whose leases have just been taken, or drains tenants and then gives their leases up.
    async fn set_running(&self, names: &[&str], is_running: bool) {
        let Some(database) = self.database.as_ref().filter(|_| !names.is_empty()) else { return };
        let mut members = self.members.lock().await;
        for name in names {
            let (lease, member) = (database.lease(name), members.entry(name.to_string()).or_default());
            let old = member.tenant.clone();
            let new = old.as_ref().map(|old| {
                self.connect(old.profile.clone(), lease.as_ref().filter(|_| is_running && !self.is_stopping()))
            });
            member.error =
                new.as_ref().and_then(|it| it.as_ref().err()).map(ProfileError::to_string).or(member.error.take());
            if let Some(Err(problem)) = &new
                && is_running
            {
                tracing::error!(tenant = name, %problem, "it cannot start here");
                self.unstartable.lock().insert(name.to_string(), Instant::now());
            }
            let standby = || {
                old.map(|old| {
                    Arc::new(Tenant::stopped(self.home.store(name), old.profile.clone(), self.connections.clone()))
                })
            };
            member.lease = lease;
            member.switch_to(new.and_then(Result::ok).or_else(standby), &self.stop);
        }
        self.show(&members, None);
    }

    pub fn tenants(&self) -> Arc<Tenants> {
        self.shown.read().clone()
    }

    /// A worker runs it only under a `lease`.
    fn connect(&self, profile: Arc<Profile>, lease: Option<&Arc<Lease>>) -> Result<Arc<Tenant>, ProfileError> {
        let tenant = Tenant::stopped(self.home.store(&profile.tenant), profile, self.connections.clone());
        tenant.ready(
            self.database.is_none() || lease.is_some(),
            self.database.as_ref().map(|database| database.name.clone()),
        )
    }

    fn show(&self, members: &BTreeMap<String, Member>, folder_error: Option<String>) {
        let broken = members.iter().filter_map(|(name, member)| Some((name.clone(), member.error.clone()?)));
        *self.shown.write() = Arc::new(Tenants {
            all: members.values().filter_map(|member| member.tenant.clone()).collect(),
            broken: broken.chain(folder_error.map(|error| (String::new(), error))).collect(),
            home: Some(self.home.clone()),
            here: None,
        });
    }

    /// Returns once every tenant has drained. A worker hands each over as soon as it has.
    pub async fn shut_down(&self) {
        self.stop.cancel();
        let mut members = self.members.lock().await;
        let drains = members.values_mut().map(|member| (member.running.take(), member.lease.take()));
        let drains = drains.collect::<Vec<_>>().into_iter().map(async |(running, lease)| {
            OptionFuture::from(running.map(|(_, task)| task)).await;
            lease.iter().for_each(|lease| lease.give_up());
        });
        drop(members);
        let database = self.database.as_ref();
        // If the database cannot be reached, the leases run out by themselves.
        tokio::join!(OptionFuture::from(database.map(|it| it.leave())), join_all(drains));
        OptionFuture::from(database.map(|it| it.release_all())).await;
    }
}
