//! What a run would do. It writes to neither system, and moves no checkpoint.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{OpError, Operation, Progress, Tenants};
use crate::engine::{Context, Observer, Purpose, survey};
use crate::plan::{Plan, Situation};
use crate::profile::SyncProfile;
use crate::record::{Operation as Kind, Side, Sides, Write};

const SAMPLES: usize = 3;

#[derive(Default, Serialize, Deserialize)]
pub struct DryRun {
    pub tenant: Option<String>,
    pub sync: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outlook {
    pub syncs: Vec<SyncOutlook>,
}

#[derive(Serialize, Deserialize)]
pub struct SyncOutlook {
    pub tenant: String,
    pub sync: String,
    pub actions: Vec<Action>,
    pub cost: Vec<Cost>,
}

#[derive(Serialize, Deserialize)]
pub struct Action {
    /// `create`, `link`, `update`, `write_id`, `delete`, `restore`, `merge` or `park`.
    pub action: String,
    /// The system that would be written to.
    pub system: Option<String>,
    pub object: Option<String>,
    /// Why it would be parked.
    pub code: Option<String>,
    pub count: u64,
    pub samples: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Cost {
    pub system: String,
    /// What this plan spent on reading, which is about what a first run does.
    pub read_calls: u64,
    pub write_calls: u64,
}

/// An action, its target and its code.
type Heading = (&'static str, Option<Side>, Option<String>);

struct Tally<'a> {
    sync: &'a SyncProfile,
    progress: &'a Progress,
    counts: Mutex<BTreeMap<Heading, (u64, Vec<String>)>>,
}

impl Operation for DryRun {
    const NAME: &str = "plan";
    const READS_ONLY: bool = true;
    type Output = Outlook;

    async fn run(&self, tenants: &Tenants, progress: &Progress) -> Result<Outlook, OpError> {
        let mut outlook = Outlook::default();
        for (tenant, index) in tenants.syncs(self.tenant.as_deref(), self.sync.as_deref())? {
            let (engine, sync) = (tenant.engine()?, &tenant.profile.syncs[index]);
            let remotes = Sides::from_fn(|side| &engine.remotes[sync.sides[side].system]);
            let before = Sides::from_fn(|side| remotes[side].calls_made());
            let tally = Tally { sync, progress, counts: Mutex::default() };
            let surveyed = async {
                let context = Context::open(&engine, index, true).await?;
                let traits = Sides::from_fn(|side| context.objects[side].traits());
                survey(context, Purpose::Report, &tally).await.map(|()| traits)
            };
            let traits =
                surveyed.await.map_err(|why| OpError::NotDone(format!("{}/{}: {why}", tenant.name(), sync.name)))?;

            let counts = tally.counts.into_inner();
            let cost = Side::BOTH.map(|side| {
                let calls = |((action, _, _), (count, _)): (&Heading, &(u64, _))| match *action {
                    "delete" | "restore" | "merge" if !traits[side].removes_in_bulk => *count,
                    _ if !traits[side].writes_in_bulk => *count,
                    _ => count.div_ceil(remotes[side].profile.batch_size as u64),
                };
                Cost {
                    system: remotes[side].profile.name.clone(),
                    read_calls: remotes[side].calls_made() - before[side],
                    write_calls: counts.iter().filter(|(heading, _)| heading.1 == Some(side)).map(calls).sum(),
                }
            });
            let actions = counts.into_iter().map(|((action, side, code), (count, samples))| Action {
                action: action.into(),
                system: side.map(|it| remotes[it].profile.name.clone()),
                object: side.map(|it| sync.sides[it].object.clone()),
                code,
                count,
                samples,
            });
            let mut cost = Vec::from(cost);
            // Both sides' reads have been counted together.
            if let Some(right) = cost.pop_if(|_| sync.sides.left.system == sync.sides.right.system) {
                cost[0].write_calls += right.write_calls;
            }
            let (tenant, name) = (tenant.name().into(), sync.name.clone());
            outlook.syncs.push(SyncOutlook { tenant, sync: name, actions: actions.collect(), cost });
        }
        Ok(outlook)
    }
}

impl Tally<'_> {
    fn count(&self, heading: Heading, sample: impl FnOnce() -> String) {
        let mut counts = self.counts.lock();
        let (count, samples) = counts.entry(heading).or_default();
        *count += 1;
        samples.extend((samples.len() < SAMPLES).then(sample));
    }
}

pub(super) fn action_of(sync: &SyncProfile, write: &Write) -> &'static str {
    match write.operation {
        Kind::Create if sync.is_mirror => "upsert",
        Kind::Create => "create",
        Kind::Update if write.values.is_empty() => "write_id",
        Kind::Update => "update",
        Kind::Delete => "delete",
        Kind::Restore => "restore",
        Kind::Merge => "merge",
    }
}

pub(super) fn values_of(sync: &SyncProfile, target: Side, write: &Write) -> String {
    let shown = write
        .values
        .iter()
        .map(|(column, value)| format!("{} = {}", sync.sides[target].columns[*column], value.to_json()));
    shown.collect::<Vec<_>>().join(", ")
}

impl Observer for Tally<'_> {
    fn read(&self, count: usize) {
        (self.progress)(count as u64);
    }

    fn planned(&self, situation: &Situation, plan: &Plan) {
        let (side, id) = (situation.side, &situation.source.id);
        for pair in situation.pairs.iter().filter(|pair| !pair.stored && side == Side::Left) {
            self.count(("link", None, None), || format!("{id} with {}", pair.link.ids.right));
        }
        for (write, _) in plan.steps.iter().flat_map(|step| &step.write) {
            let sample = || match values_of(self.sync, side.other(), write) {
                _ if write.values.is_empty() => write.id.to_string(),
                values if write.id.is_empty() => format!("from {id}: {values}"),
                values => format!("{}: {values}", write.id),
            };
            self.count((action_of(self.sync, write), Some(side.other()), None), sample);
            if write.operation == Kind::Create
                && self.sync.sides[side].stores_key()
                && self.sync.direction.leaves(side.other())
            {
                self.count(("write_id", Some(side), None), || id.to_string());
            }
        }
        if let Some(fault) = plan.fault().filter(|_| !plan.faults.is_empty()) {
            self.count(("park", None, Some(fault.code)), || format!("{id}: {}", fault.message));
        }
    }
}
