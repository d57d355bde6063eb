use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{OpError, Operation, Progress, Tenant, Tenants};
use crate::engine::{Pass, by_hand, objects_of};
use crate::record::Side;
use crate::retry::{Fault, code};
use crate::store::{Priority, StoreError, queued_at};

#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    pub tenant: Option<String>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct StatusReport {
    pub tenants: Vec<TenantStatus>,
    /// Edits that a running process could not load. Each tenant's last good profile is still in use.
    pub profile_errors: Vec<BrokenProfile>,
    /// Tenants that have state and no profile.
    pub removed: Vec<String>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct BrokenProfile {
    pub tenant: String,
    pub error: String,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct TenantStatus {
    pub name: String,
    pub running: bool,
    /// Which of several workers holds it.
    pub worker: Option<String>,
    pub systems: Vec<SystemStatus>,
    pub syncs: Vec<SyncStatus>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    #[default]
    Ok,
    Paused,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct SystemStatus {
    pub name: String,
    pub state: Health,
    pub reason: Option<String>,
    /// Since `run` started.
    pub calls: u64,
    pub retries: Vec<RetryCount>,
    /// The calls that may be in flight now, which is less than its `concurrency` under pressure.
    pub concurrency: usize,
    pub allowance: Option<Allowance>,
    /// When its webhook last said that something had changed.
    pub last_notice: Option<jiff::Timestamp>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct RetryCount {
    pub layer: String,
    pub cause: String,
    pub count: u64,
}

/// Of calls in a day, shared by everything that uses the system.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct Allowance {
    pub used: u64,
    pub limit: u64,
}

#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct SyncStatus {
    pub name: String,
    pub state: Health,
    pub reason: Option<String>,
    pub pending: i64,
    pub retrying: i64,
    pub failed: i64,
    pub lag_seconds: u64,
    /// Records written since `run` started.
    pub written: u64,
}

impl Health {
    fn given(reason: &Option<String>) -> Self {
        if reason.is_some() { Health::Paused } else { Health::Ok }
    }
}

impl StatusReport {
    pub fn syncs(&self) -> impl Iterator<Item = &SyncStatus> {
        self.tenants.iter().flat_map(|tenant| &tenant.syncs)
    }

    /// Nothing needs a person.
    pub fn is_clean(&self) -> bool {
        self.profile_errors.is_empty() && self.syncs().all(|sync| sync.reason.is_none() && sync.failed == 0)
    }
}

impl Operation for Status {
    const NAME: &str = "status";
    const READS_ONLY: bool = true;
    const NEEDS_TENANTS: bool = false;
    type Output = StatusReport;

    fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<StatusReport, OpError> {
        let is_asked = |name: &str| self.tenant.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(name));
        let broken = tenants.broken.iter().filter(|(name, _)| is_asked(name)).cloned();
        let profile_errors = broken.map(|(tenant, error)| BrokenProfile { tenant, error }).collect();
        let mut report = StatusReport { tenants: Vec::new(), profile_errors, removed: Vec::new() };
        for tenant in tenants.named(self.tenant.as_deref())? {
            report.tenants.push(tenant_status(tenant).await);
        }
        if let Some(home) = tenants.home.as_ref().filter(|_| self.tenant.is_none()) {
            let known: HashSet<&str> =
                tenants.names().chain(tenants.broken.iter().map(|(name, _)| name.as_str())).collect();
            report.removed = home.tenants().await?.into_iter().filter(|name| !known.contains(name.as_str())).collect();
        }
        Ok(report)
    }

    fn arrange(&self, report: &mut StatusReport) {
        report.tenants.sort_by(|a, b| a.name.cmp(&b.name));
        report.profile_errors.sort_by(|a, b| a.error.cmp(&b.error));
        report.profile_errors.dedup_by(|a, b| a.error == b.error);
        report.removed.sort();
        report.removed.dedup();
    }
}

pub(super) async fn tenant_status(tenant: &Tenant) -> TenantStatus {
    let (systems, mut syncs) = (systems(tenant).await, Vec::new());
    for (index, sync) in tenant.profile.syncs.iter().enumerate() {
        // One tenant's state being unreadable must not hide the others.
        syncs.push(sync_status(tenant, index, &systems).await.unwrap_or_else(|error| {
            let reason = Some(Fault::from(error).to_string());
            SyncStatus { name: sync.name.clone(), state: Health::Paused, reason, ..SyncStatus::default() }
        }));
    }
    TenantStatus {
        name: tenant.name().into(),
        running: tenant.is_running,
        worker: tenant.worker.clone(),
        systems,
        syncs,
    }
}

async fn systems(tenant: &Tenant) -> Vec<SystemStatus> {
    let (engine, mut systems) = (tenant.running_engine(), Vec::new());
    for (index, system) in tenant.profile.systems.iter().enumerate() {
        let remote = engine.as_ref().map(|engine| &engine.remotes[index]);
        let identity = tenant.store.identities().get(&system.name).await.ok().flatten();
        let stored = identity.and_then(|identity| identity.objection()).map(|fault| fault.to_string());
        let held =
            tenant.store.holds().get(&system.name).await.ok().flatten().map(|reason| by_hand(&reason).to_string());
        let reason = held.or(remote.and_then(|remote| remote.pause_reason())).or(stored);
        let client = remote.and_then(|remote| remote.api.client());
        let retries = client.into_iter().flat_map(|client| client.retries());
        let allowance = remote.and_then(|remote| remote.api.allowance()).map(|(used, limit)| Allowance { used, limit });
        systems.push(SystemStatus {
            name: system.name.clone(),
            state: Health::given(&reason),
            reason,
            calls: client.map_or(0, |client| client.calls_made()),
            retries: retries
                .map(|((layer, cause), count)| RetryCount { layer: layer.into(), cause: cause.into(), count })
                .collect(),
            concurrency: client.map_or(system.concurrency, |client| client.concurrency()),
            allowance,
            last_notice: tenant.store.notices().get(&system.name).await.ok().flatten().map(|at| at.timestamp()),
        });
    }
    systems
}

async fn sync_status(tenant: &Tenant, index: usize, systems: &[SystemStatus]) -> Result<SyncStatus, StoreError> {
    let (sync, engine) = (&tenant.profile.syncs[index], tenant.running_engine());
    let (state, signals) = (tenant.store.sync(&sync.name), engine.as_ref().map(|engine| &engine.syncs[index]));
    let counts = state.counts().get(b"").await?.unwrap_or_default();
    let misfit = state.layout().get(b"").await?.and_then(|it| it.objection(&objects_of(&tenant.profile, sync)));
    let paused = Side::BOTH.iter().map(|&side| &systems[sync.sides[side].system]).find(|it| it.reason.is_some());
    let pause = (misfit.map(|fault| fault.to_string()))
        .or_else(|| paused.map(|system| format!("the system {} is paused", system.name)))
        .or_else(|| tenant.store.shortage().map(|why| format!("{}: {why}", code::DISK_FULL)))
        .or_else(|| signals.and_then(|signals| signals.problem.lock().clone()));

    let (now, mut lag) = (tenant.clock.now(), Duration::ZERO);
    for side in Side::BOTH {
        let oldest = state.queue(side).starting_with(&[[Priority::Live as u8], [Priority::Bulk as u8]], 1).await?;
        lag = oldest.iter().flatten().map(|(row, _)| now.since(queued_at(row))).fold(lag, Duration::max);
        let stored =
            state.checkpoints(side).get(Pass::Live.name()).await?.and_then(|checkpoint| checkpoint.finished_at);
        let polled =
            stored.map(|at| signals.map_or(at, |signals| at.max(*signals.readers[side][Pass::Live].since.lock())));
        let poll = tenant.profile.systems[sync.sides[side].system].poll;
        lag = lag.max(polled.map_or(Duration::ZERO, |at| now.since(at + poll)));
    }
    Ok(SyncStatus {
        name: sync.name.clone(),
        state: Health::given(&pause),
        reason: pause.or_else(|| signals.and_then(|signals| signals.trouble())),
        pending: counts.pending + signals.map_or(0, |signals| signals.relayed.load(Ordering::Relaxed) as i64),
        retrying: counts.retrying,
        failed: counts.failed,
        lag_seconds: lag.as_secs(),
        written: signals.map_or(0, |signals| signals.written.load(Ordering::Relaxed)),
    })
}
