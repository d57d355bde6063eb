//! What a run would do. It writes to neither system, and moves no checkpoint.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{OpError, Operation, Progress, Tenants};
use crate::engine::{Context, Engine, Observer, Purpose, Remote, Survey, Trouble};
use crate::plan::{Plan, Situation};
use crate::profile::SyncProfile;
use crate::record::{Operation as Kind, Side, Sides, Write};
use crate::systems::Traits;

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
    engine: &'a Engine,
    sync: &'a SyncProfile,
    progress: &'a Progress,
    counts: Mutex<BTreeMap<Heading, (u64, Vec<String>)>>,
    read_calls: Mutex<Sides<u64>>,
}

impl Operation for DryRun {
    const NAME: &str = "plan";
    const READS_ONLY: bool = true;
    type Output = Outlook;

    fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    async fn run(&self, tenants: &Tenants, progress: &Progress) -> Result<Outlook, OpError> {
        let mut outlook = Outlook::default();
        let syncs = tenants.syncs(self.tenant.as_deref(), self.sync.as_deref())?;
        for syncs in syncs.chunk_by(|a, b| a.0.name() == b.0.name()) {
            let (engine, indexes) = (syncs[0].0.engine()?, syncs.iter().map(|(_, index)| *index).collect());
            outlook.syncs.extend(foresee(&engine, indexes, progress).await?);
        }
        Ok(outlook)
    }
}

/// All are read before any is planned, and parents are planned first, so that each knows what a run would.
async fn foresee(
    engine: &Arc<Engine>,
    mut syncs: Vec<usize>,
    progress: &Progress,
) -> Result<Vec<SyncOutlook>, OpError> {
    let (scratch, mut surveys, mut outlooks) = (engine.store.scratch()?, Vec::new(), Vec::new());
    syncs.sort_by_key(|&sync| engine.profile.ancestry(sync).len());
    for index in syncs {
        let sync = &engine.profile.syncs[index];
        let tally = Tally { engine, sync, progress, counts: Mutex::default(), read_calls: Mutex::default() };
        let context = tally.spend(Context::open(engine, index, true)).await?;
        let traits = Sides::from_fn(|side| context.objects[side].traits());
        surveys.push((tally.spend(Survey::read(context, Purpose::Report, &scratch, &tally)).await?, tally, traits));
    }
    for (survey, tally, traits) in surveys {
        tally.spend(survey.plan(&tally)).await?;
        outlooks.push(tally.outlook(traits));
    }
    outlooks.sort_by(|a, b| a.sync.cmp(&b.sync));
    Ok(outlooks)
}

impl Tally<'_> {
    fn remote(&self, side: Side) -> &Remote {
        &self.engine.remotes[self.sync.sides[side].system]
    }

    /// Counts the calls that `work` makes.
    async fn spend<T>(&self, work: impl Future<Output = Result<T, Trouble>>) -> Result<T, OpError> {
        let (before, done) = (Sides::from_fn(|side| self.remote(side).calls_made()), work.await);
        for side in Side::BOTH {
            self.read_calls.lock()[side] += self.remote(side).calls_made() - before[side];
        }
        done.map_err(|why| OpError::NotDone(format!("{}/{}: {why}", self.engine.profile.tenant, self.sync.name)))
    }

    fn outlook(&self, traits: Sides<Traits>) -> SyncOutlook {
        let (sync, counts) = (self.sync, std::mem::take(&mut *self.counts.lock()));
        let mut cost = Vec::from(Side::BOTH.map(|side| {
            let system = &self.remote(side).profile;
            let calls = |((action, _, _), (count, _)): (&Heading, &(u64, _))| match *action {
                "delete" | "restore" | "merge" if !traits[side].removes_in_bulk => *count,
                _ if !traits[side].writes_in_bulk => *count,
                _ => count.div_ceil(system.batch_size as u64),
            };
            Cost {
                system: system.name.clone(),
                read_calls: self.read_calls.lock()[side],
                write_calls: counts.iter().filter(|(heading, _)| heading.1 == Some(side)).map(calls).sum(),
            }
        }));
        // Both sides' reads have been counted together.
        if let Some(right) = cost.pop_if(|_| sync.sides.left.system == sync.sides.right.system) {
            cost[0].write_calls += right.write_calls;
        }
        let actions = counts.into_iter().map(|((action, side, code), (count, samples))| Action {
            action: action.into(),
            system: side.map(|it| self.remote(it).profile.name.clone()),
            object: side.map(|it| sync.sides[it].object.clone()),
            code,
            count,
            samples,
        });
        SyncOutlook {
            tenant: self.engine.profile.tenant.clone(),
            sync: sync.name.clone(),
            actions: actions.collect(),
            cost,
        }
    }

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
