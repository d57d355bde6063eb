use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{OpError, Operation, Progress, Tenant, Tenants};
use crate::engine::{Pass, objects_of};
use crate::record::Side;
use crate::store::{Priority, StoreError, queued_at};

#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    pub tenant: Option<String>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct StatusReport {
    pub tenants: Vec<TenantStatus>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct TenantStatus {
    pub name: String,
    pub running: bool,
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
    pub allowance: Option<Allowance>,
    /// When its webhook last said that something had changed.
    pub last_notice: Option<jiff::Timestamp>,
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
        self.syncs().all(|sync| sync.reason.is_none() && sync.failed == 0)
    }
}

impl Operation for Status {
    const NAME: &str = "status";
    const READS_ONLY: bool = true;
    type Output = StatusReport;

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<StatusReport, OpError> {
        let mut report = StatusReport { tenants: Vec::new() };
        for tenant in tenants.named(self.tenant.as_deref())? {
            let (systems, mut syncs) = (systems(tenant).await, Vec::new());
            for (index, sync) in tenant.profile.syncs.iter().enumerate() {
                // One tenant's state being unreadable must not hide the others.
                syncs.push(sync_status(tenant, index, &systems).await.unwrap_or_else(|error| {
                    let reason = Some(error.to_string());
                    SyncStatus { name: sync.name.clone(), state: Health::Paused, reason, ..SyncStatus::default() }
                }));
            }
            report.tenants.push(TenantStatus {
                name: tenant.name().into(),
                running: tenant.is_running,
                systems,
                syncs,
            });
        }
        Ok(report)
    }
}

async fn systems(tenant: &Tenant) -> Vec<SystemStatus> {
    let (engine, mut systems) = (tenant.running_engine(), Vec::new());
    for (index, system) in tenant.profile.systems.iter().enumerate() {
        let remote = engine.as_ref().map(|engine| &engine.remotes[index]);
        let identity = tenant.store.identities().get(&system.name).await.ok().flatten();
        let stored = identity.and_then(|identity| identity.objection()).map(|fault| fault.to_string());
        let reason = remote.and_then(|remote| remote.pause_reason()).or(stored);
        let calls = remote.map_or(0, |remote| remote.api.calls_made());
        let allowance = remote.and_then(|remote| remote.api.allowance()).map(|(used, limit)| Allowance { used, limit });
        systems.push(SystemStatus {
            name: system.name.clone(),
            state: Health::given(&reason),
            reason,
            calls,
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
        pending: counts.pending,
        retrying: counts.retrying,
        failed: counts.failed,
        lag_seconds: lag.as_secs(),
        written: signals.map_or(0, |signals| signals.written.load(Ordering::Relaxed)),
    })
}
