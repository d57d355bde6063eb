//! Tests a profile against the live systems, and says what it will cost. It writes nothing.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{OpError, Operation, Progress, Tenant, Tenants};
use crate::engine::{Context, Engine, Trouble};
use crate::plan::{Finding, Level, fitness};
use crate::profile::{SideProfile, SystemProfile};
use crate::record::{Millis, Side, Sides};
use crate::retry::{Fault, code};
use crate::systems::{Cursor, Feed, Gap, Object, Page, Traits, Window};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Serialize, Deserialize)]
pub struct Check {
    pub tenant: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Checked {
    pub findings: Vec<FindingView>,
    pub costs: Vec<DailyCost>,
}

#[derive(Serialize, Deserialize)]
pub struct FindingView {
    pub tenant: String,
    /// A system's name, or a sync's.
    pub about: String,
    pub level: Level,
    pub problem: String,
    pub fix: String,
}

/// An estimate, in calls.
#[derive(Serialize, Deserialize)]
pub struct DailyCost {
    pub tenant: String,
    pub system: String,
    /// With nothing changing.
    pub idle_calls: u64,
    /// Of each reconcile, and of each poll where there is no feed of changes.
    pub calls_per_100k_records: u64,
    pub calls_per_1000_edits: u64,
    pub allowance: Option<u64>,
}

impl Operation for Check {
    const NAME: &str = "check";
    const READS_ONLY: bool = true;
    const READS_PROFILES: bool = true;
    type Output = Checked;

    fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Checked, OpError> {
        let is_asked = |name: &str| self.tenant.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(name));
        if let Some((_, error)) = tenants.broken.iter().find(|(name, _)| is_asked(name)) {
            return Err(OpError::Usage(error.clone()));
        }
        let mut checked = Checked::default();
        for tenant in tenants.named(self.tenant.as_deref())? {
            tenant.profile.check_webhooks()?;
            checked.add(tenant, &tenant.engine()?).await;
        }
        Ok(checked)
    }
}

fn of_fault(fault: &Fault) -> Finding {
    let fix = match fault.code.as_str() {
        code::LOGIN_REFUSED | "HTTP_401" => "correct `auth`, and see that the client may log in that way",
        code::NOT_CONNECTED | code::TIMEOUT => "correct `url`; a private CA needs `ca`, and a proxy `proxy`",
        code::IDENTITY_CHANGED => "correct the profile, or accept the change with `tandem rebind`",
        code::SCHEMA_MISMATCH | code::POINTER_NOT_FOUND => "correct what it names, in the profile or in the system",
        _ if fault.denies_access() => "correct the object's name or path, or grant the API user access to it",
        _ => "try again when the system is well",
    };
    Finding::new(Level::Error, fault.to_string(), fix)
}

async fn of_removals(object: &dyn Object, side: &SideProfile, now: Millis) -> Option<Finding> {
    if side.is_mirror || object.traits().removals != Cursor::Clock {
        return None;
    }
    let window = Window { from: now - Duration::from_secs(60), to: None };
    let (Ok(Page { gap: Some(Gap::NoLog(fault)), .. }) | Err(fault)) = object.page(Feed::Removals, window, None).await
    else {
        return None;
    };
    let problem = format!("deletes and merges of {} cannot be listed ({fault})", side.object);
    Some(Finding::new(Level::Warning, problem, "grant access to that log, or they wait for `reconcile`"))
}

impl Checked {
    fn note(&mut self, tenant: &Tenant, about: &str, Finding { level, problem, fix }: Finding) {
        if !self.findings.iter().any(|it| (&*it.tenant, &*it.about, &it.problem) == (tenant.name(), about, &problem)) {
            self.findings.push(FindingView { tenant: tenant.name().into(), about: about.into(), level, problem, fix });
        }
    }

    async fn add(&mut self, tenant: &Tenant, engine: &std::sync::Arc<Engine>) {
        let profile = &tenant.profile;
        let mut costs = vec![[0.0; 3]; profile.systems.len()];
        for (index, sync) in profile.syncs.iter().enumerate() {
            let mut opened = Sides::<Option<std::sync::Arc<dyn Object>>>::default();
            let mut offers = Sides::<Vec<_>>::default();
            for (side, own) in Side::BOTH.map(|side| (side, &sync.sides[side])) {
                let remote = &engine.remotes[own.system];
                match async { Ok((engine.open(index, side).await?, remote.api.probe(&own.object).await)) }.await {
                    Ok((object, Ok(()))) => {
                        if let Some(finding) = of_removals(&*object, own, remote.api.time()).await {
                            self.note(tenant, &sync.name, finding);
                        }
                        let cost =
                            cost(&remote.profile, object.traits(), sync.reconcile, sync.direction.leaves(side.other()));
                        costs[own.system].iter_mut().zip(cost).for_each(|(sum, more)| *sum += more);
                        (opened[side], offers[side]) =
                            (Some(object), remote.api.offers(&own.object).await.unwrap_or_default());
                    }
                    Ok((_, Err(fault))) | Err(Trouble::Read(_, fault)) => {
                        self.note(tenant, &remote.profile.name, of_fault(&fault))
                    }
                    Err(trouble) => self.note(tenant, &sync.name, of_fault(&trouble.into())),
                }
            }
            let Sides { left: Some(left), right: Some(right) } = opened else { continue };
            let (columns, offers) =
                (Sides { left: left.columns(), right: right.columns() }, Sides::from_fn(|side| &offers[side][..]));
            let mut findings = fitness::of_sync(sync, columns, offers);
            if findings.iter().all(|it| it.level == Level::Warning) {
                findings
                    .extend(Context::open(engine, index, true).await.err().map(|trouble| of_fault(&trouble.into())));
            }
            findings.into_iter().for_each(|finding| self.note(tenant, &sync.name, finding));
        }
        for (remote, [idle, per_records, per_edits]) in engine.remotes.iter().zip(costs) {
            let (system, allowance) = (&remote.profile.name, remote.api.allowance().map(|(_, limit)| limit));
            if let Some(limit) = allowance.filter(|limit| idle > *limit as f64 / 4.0) {
                let problem = format!("polling alone takes about {idle:.0} of its {limit} daily calls");
                self.note(tenant, system, Finding::new(Level::Warning, problem, "set a longer `poll`"));
            }
            let [idle_calls, calls_per_100k_records, calls_per_1000_edits] =
                [idle, per_records, per_edits].map(|it| it.ceil() as u64);
            let (tenant, system) = (tenant.name().into(), system.clone());
            self.costs.push(DailyCost {
                tenant,
                system,
                idle_calls,
                calls_per_100k_records,
                calls_per_1000_edits,
                allowance,
            });
        }
    }
}

/// One side's calls in a day: when idle, for each 100,000 records that it holds, and for each 1,000 edits in bulk.
fn cost(system: &SystemProfile, traits: Traits, reconcile: Option<Duration>, is_target: bool) -> [f64; 3] {
    let daily = |every: Duration| DAY.div_duration_f64(every);
    let of_feed = |cursor: Cursor, is_live: bool| {
        let sweep = match cursor {
            Cursor::Clock => daily((system.look_back / 2).max(system.poll)),
            Cursor::Mark { sweeps: true } if !system.look_back.is_zero() => daily(system.look_back.max(system.poll)),
            _ => 0.0,
        };
        sweep + if is_live && cursor != Cursor::Unpolled { daily(system.poll) } else { 0.0 }
    };
    let schema_checks = 24.0;
    let idle = of_feed(traits.changes, true) + of_feed(traits.removals, !traits.changes_show_deletes) + schema_checks;
    let full_reads = match traits.changes {
        Cursor::Unpolled => 0.0,
        cursor => reconcile.map_or(0.0, daily) + if cursor == Cursor::Whole { daily(system.poll) } else { 0.0 },
    };
    let (pages, batches) = (1000.0 / traits.page_size as f64, 1000.0 / system.batch_size as f64);
    let (reads, writes) =
        (if traits.reads_in_bulk { batches } else { 1000.0 }, if traits.writes_in_bulk { batches } else { 1000.0 });
    [idle, full_reads * pages * 100.0, 2.0 * pages + reads + if is_target { writes } else { 0.0 }]
}
