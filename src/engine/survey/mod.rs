//! Reads both sides in full and plans each record that is not as its link has it, writing nothing.
//! Suspects wait in a scratch store, so memory holds only eight bytes for each linked record.

mod audit;
pub(super) mod reconcile;

use async_trait::async_trait;

use super::gather::gather;
use super::job::{Case, Found, Job};
use super::pace::BATCH_BYTES;
use super::reading::absence::{Roll, drop_copy, keep_copies};
use super::reading::intake::index;
use super::reading::named::{check_named, drop_void_keys};
use super::reading::scan::{Scan, Sink};
use super::{Context, Trouble};
use crate::plan::{Link, Need, Plan, Situation, Work, decide, triage};
use crate::record::{Id, Operation, Record, Side, Sides, fitting};
use crate::retry::Fault;
use crate::store::{Batch, Checkpoint, Priority, Store, StoreError, SyncState};
use crate::systems::Feed;

const RECORDS_PER_LOOK: usize = 1000;
/// With more than this in one look, it is not the records that are at fault.
const MOST_UNREADABLE: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Report,
    /// Also queues each record that has something to do, like any other change.
    Repair,
}

pub trait Observer: Send + Sync {
    /// So many more records have been read.
    fn read(&self, _count: usize) {}

    fn planned(&self, _situation: &Situation, _plan: &Plan) {}

    fn unreadable(&self, _side: Side, id: &Id, fault: &Fault) {
        tracing::warn!(record = %id, code = fault.code, "it could not be read, and is left out");
    }
}

struct Sifter<'a> {
    context: &'a Context,
    scratch: &'a SyncState,
    observer: &'a dyn Observer,
    side: Side,
    seen: Roll,
}

/// A sync whose two sides have been read, and whose suspects are still to be planned.
pub struct Survey {
    context: Context,
    scratch: SyncState,
    purpose: Purpose,
}

/// `context` must be dry.
pub async fn survey(context: Context, purpose: Purpose, observer: &dyn Observer) -> Result<(), Trouble> {
    let scratch = context.state.store.scratch()?;
    Survey::read(context, purpose, &scratch, observer).await?.plan(observer).await
}

impl Survey {
    /// Reports that share a `scratch` store see each other's unlinked records, and the links that each would make.
    pub async fn read(
        mut context: Context,
        purpose: Purpose,
        scratch: &Store,
        observer: &dyn Observer,
    ) -> Result<Self, Trouble> {
        let scratch = scratch.sync(&context.state.name);
        if let Some(source) = context.mapping.sync.mirrored() {
            audit::audit(&context, source, purpose, observer).await?;
            return Ok(Self { context, scratch, purpose });
        }
        if purpose == Purpose::Report {
            context.clues = scratch.clone();
        }
        let sift = async |side: Side| {
            let (context, scratch) = (&context, &scratch);
            let mut sifter = Sifter { context, scratch, observer, side, seen: Roll::default() };
            let mut scan = Scan { context, side, checkpoint: &mut Checkpoint::default(), sink: &mut sifter };
            scan.through(None, Feed::All).await?;
            sifter.seen.close();
            Ok::<_, Trouble>(sifter.seen)
        };
        let (left, right) = futures_util::try_join!(sift(Side::Left), sift(Side::Right))?;
        suspect_the_unseen(&context, &scratch, Sides { left, right }).await?;
        Ok(Self { context, scratch, purpose })
    }

    pub async fn plan(&self, observer: &dyn Observer) -> Result<(), Trouble> {
        // One side's plans uncover work for the other.
        while self.look_at_suspects(Side::Left, observer).await? + self.look_at_suspects(Side::Right, observer).await?
            > 0
        {}
        Ok(())
    }

    /// Gives how many there were.
    async fn look_at_suspects(&self, side: Side, observer: &dyn Observer) -> Result<usize, Trouble> {
        let (context, scratch, purpose) = (&self.context, &self.scratch, self.purpose);
        let mut fields = context.engine.profile.syncs.iter().flat_map(|sync| &sync.fields);
        let is_referred_to = fields.any(|field| field.references == Some(context.index));
        let size = fitting(context.record_weight(), BATCH_BYTES, RECORDS_PER_LOOK);
        let (mut pages, mut count) = (scratch.suspects(side).pages(b"", size), 0);
        while let Some(rows) = pages.next().await? {
            let (mut batch, mut repairs) = (Batch::default(), Vec::new());
            let work: Vec<Work> = rows.into_iter().filter_map(|(_, work)| work).collect();
            work.iter().for_each(|work| scratch.suspects(side).put(&mut batch, work.id(), &None));
            count += work.len();
            for (situation, plan) in inspect_around_faults(context, side, work, observer).await? {
                observer.planned(&situation, &plan);
                if is_referred_to && purpose == Purpose::Report {
                    self.foresee(&situation, &plan, &mut batch);
                }
                if plan.has_effect() {
                    repairs.push(Work::Check(situation.source.id.clone()));
                }
                let new_lefts =
                    situation.pairs.iter().filter(|pair| !pair.stored).map(|pair| pair.link.ids.left.clone());
                for (side, work) in plan.nudges.into_iter().chain(new_lefts.map(|id| (Side::Left, Work::Retry(id)))) {
                    suspect(scratch, side, work, &mut batch);
                }
            }
            scratch.store.commit_lazily(batch).await?;
            if purpose == Purpose::Repair {
                let mut batch = Batch::default();
                context.state.enqueue(&mut batch, side, Priority::Bulk, repairs, context.now());
                context.state.store.commit(batch).await?;
            }
        }
        Ok(count)
    }

    /// Notes the links that a run would make, for the records that refer to these.
    fn foresee(&self, situation: &Situation, plan: &Plan, batch: &mut Batch) {
        let (side, id) = (situation.side, &situation.source.id);
        let found = situation.pairs.iter().filter(|pair| !pair.stored).map(|pair| pair.link.ids[side.other()].clone());
        let creates =
            plan.steps.iter().flat_map(|step| &step.write).filter(|(write, _)| write.operation == Operation::Create);
        for counterpart in found.chain(creates.map(|_| format!("(new, from {id})").into())) {
            self.scratch.set_link(batch, None, &Link::new(side, id.clone(), counterpart));
        }
    }
}

#[async_trait]
impl Sink for Sifter<'_> {
    async fn unread(&mut self, ids: Vec<Id>) -> Result<(), StoreError> {
        let mut batch = Batch::default();
        ids.into_iter().for_each(|id| suspect(self.scratch, self.side, Work::Retry(id), &mut batch));
        self.scratch.store.commit_lazily(batch).await
    }

    async fn accept(&mut self, mut records: Vec<Record>, _: &Checkpoint) -> Result<(), Trouble> {
        let (context, side) = (self.context, self.side);
        self.observer.read(records.len());
        check_named(context, side, &records).await?;
        drop_void_keys(context, side, &mut records).await?;
        let ids: Vec<Id> = records.iter().map(|record| record.id.clone()).collect();
        let links = context.state.links_of(side, &ids).await?;
        let (mut clues, mut suspects) = (Batch::default(), Batch::default());
        keep_copies(context, side, &records, &mut clues).await?;
        for (record, links) in records.into_iter().zip(links) {
            let need = triage(&context.mapping, side, &record, &links, None);
            if links.is_empty() {
                index(context, side, &record, &mut clues);
                if need != Need::Nothing {
                    suspect(self.scratch, side, Work::Seen(record), &mut suspects);
                }
                continue;
            }
            self.seen.add(&record.id);
            if need != Need::Nothing && side == Side::Right {
                suspect(self.scratch, side, Work::Retry(record.id.clone()), &mut suspects);
            }
            for link in links.iter().filter(|link| need == Need::Read || has_drifted(context, side, &record, link)) {
                suspect(self.scratch, Side::Left, Work::Retry(link.ids.left.clone()), &mut suspects);
            }
            if need == Need::Key && side == Side::Left {
                suspect(self.scratch, side, Work::Seen(record), &mut suspects);
            }
        }
        context.clues.store.commit_lazily(clues).await?;
        Ok(self.scratch.store.commit_lazily(suspects).await?)
    }
}

/// An edit that does not flow is no change to the engine, but it is still a difference.
fn has_drifted(context: &Context, side: Side, record: &Record, link: &Link) -> bool {
    let mut fields = context.mapping.fields.iter().filter(|field| !field.spec.on_create_only);
    link.is_active()
        && link.outside == Sides::default()
        && fields.any(|field| link.is_edited(field.slot, side, field.print(side, record)))
}

fn suspect(scratch: &SyncState, side: Side, work: Work, batch: &mut Batch) {
    scratch.suspects(side).update(batch, work.id().clone(), move |known| match (known, &work) {
        (Some(None), _) => Some(None),
        (Some(known), Work::Seen(_)) => Some(known),
        _ => Some(Some(work.clone())),
    });
}

async fn suspect_the_unseen(context: &Context, scratch: &SyncState, seen: Sides<Roll>) -> Result<(), StoreError> {
    let mut pages = context.state.links().pages(b"", 2000);
    while let Some(links) = pages.next().await? {
        let (mut batch, mut copies) = (Batch::default(), Batch::default());
        for (_, link) in links {
            let is_missing =
                |side: Side| !context.mapping.sync.sides[side].reach.is_blind() && seen[side].misses(&link, side);
            for side in Side::BOTH.into_iter().filter(|&side| is_missing(side)) {
                drop_copy(context, &context.clues, side, &link.ids[side], &mut copies);
            }
            if Side::BOTH.into_iter().any(is_missing) {
                suspect(scratch, Side::Left, Work::Retry(link.ids.left), &mut batch);
            }
        }
        context.clues.store.commit_lazily(copies).await?;
        scratch.store.commit_lazily(batch).await?;
    }
    Ok(())
}

/// One record that cannot be read must not keep the rest from being looked at.
async fn inspect_around_faults(
    context: &Context,
    side: Side,
    work: Vec<Work>,
    observer: &dyn Observer,
) -> Result<Vec<(Box<Situation>, Plan)>, Trouble> {
    let (mut groups, mut planned, mut unreadable) = (vec![work], Vec::new(), 0);
    while let Some(mut group) = groups.pop() {
        match inspect(context, side, group.clone()).await {
            Ok(more) => planned.extend(more),
            Err(Trouble::Read(system, fault)) if unreadable < MOST_UNREADABLE => {
                let object = &context.mapping.sync.sides[system].object;
                context.remote(system).api.probe(object).await.map_err(|fault| Trouble::Read(system, fault))?;
                if let [alone] = &group[..] {
                    observer.unreadable(side, alone.id(), &fault);
                    unreadable += 1;
                } else {
                    groups.extend([group.split_off(group.len() / 2), group]);
                }
            }
            Err(trouble) => return Err(trouble),
        }
    }
    Ok(planned)
}

/// What a run would do about each of these records now. `context` must be dry.
pub async fn inspect(context: &Context, side: Side, work: Vec<Work>) -> Result<Vec<(Box<Situation>, Plan)>, Trouble> {
    let (mut jobs, mut planned) = (work.into_iter().map(Job::of).collect::<Vec<_>>(), Vec::new());
    while !jobs.is_empty() {
        let mut cases: Vec<Case> = jobs.drain(..).map(|job| Case::new(job, &context.claims)).collect();
        let gathered = gather(context, side, &mut cases).await?;
        let moment = context.moment(&gathered.parents);
        for (case, found) in cases.into_iter().zip(gathered.found) {
            match found {
                Found::Nothing | Found::Deferred(_) | Found::Landing(_) => {}
                Found::Blocked => jobs.push(case.job),
                Found::Situation(situation) => {
                    let plan = decide(&context.mapping, &situation, &moment, &mut context.allowance.lock());
                    planned.push((situation, plan));
                }
            }
        }
    }
    Ok(planned)
}
