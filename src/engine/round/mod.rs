//! One round for a batch: gather, plan, store the intent, and send each write once.
//! The intent is durable first, so that after a crash our own write is never taken for an edit.

mod doubts;
mod results;

use std::collections::BTreeMap;

use futures_util::future::join_all;
use tokio::sync::OwnedRwLockReadGuard;
use tokio::time::{Instant, timeout_at};

pub use doubts::recover;

use super::flights::Flights;
use super::gather::gather;
use super::job::{Case, Found};
use super::settle::Verdict;
use super::{Context, Trouble};
use crate::plan::{Link, Plan, Situation, Step, Work, decide};
use crate::profile::Repeat;
use crate::record::{Id, Operation, Record, Side, Sides, Write};
use crate::retry::{Cause, Ending, Fault, code};
use crate::store::{Batch, Flight, Intent, Priority, StoreError};

pub enum Outcome {
    /// Another transaction has one of its records.
    Blocked,
    Ended(Verdict),
    Failed(Setback),
}

#[derive(Clone)]
pub struct Setback {
    pub fault: Fault,
    pub system: Side,
    /// Which of the round's calls failed and, unless it failed for all its records, for which case.
    pub call: (usize, Option<usize>),
    /// How many records met this fault together.
    pub records: usize,
    /// The system answered, and refused this record in particular.
    pub is_about_row: bool,
    pub is_read: bool,
    pub repeatable: bool,
    /// It is an update that was refused for some of its fields, and has others.
    pub may_thin: bool,
}

pub struct Round {
    /// One for each case.
    pub outcomes: Vec<Outcome>,
    /// What the round did, to be committed with its verdicts.
    pub batch: Batch,
    pub made_links: bool,
    pub keyless_creates: Option<OwnedRwLockReadGuard<()>>,
}

/// A write on its way, with the case and the step that it belongs to.
struct Outgoing<'a> {
    case: usize,
    situation: &'a Situation,
    step: Step,
    after: Link,
    flight: Option<Box<Flight>>,
}

/// By operation: the writes of each call, and what each belongs to.
type Calls<'a> = BTreeMap<Operation, Vec<(Vec<Write>, Vec<Outgoing<'a>>)>>;

struct Sender<'a> {
    context: &'a Context,
    side: Side,
    round: Round,
    nudges: Sides<Vec<Work>>,
}

fn timed_out() -> Fault {
    Fault::new(Cause::NoAnswer, code::TIMEOUT, "the attempt was abandoned at the transaction's `timeout`")
}

impl Round {
    pub async fn run(
        context: &Context,
        side: Side,
        cases: &mut [Case],
        deadline: Instant,
    ) -> Result<Round, StoreError> {
        let round = Round {
            outcomes: Vec::with_capacity(cases.len()),
            batch: Batch::default(),
            made_links: false,
            keyless_creates: None,
        };
        let mut sender = Sender { context, side, round, nudges: Sides::default() };
        let gathered = timeout_at(deadline, gather(context, side, cases)).await;
        let gathered = match gathered.unwrap_or_else(|_| Err(Trouble::Read(side.other(), timed_out()))) {
            Ok(gathered) => gathered,
            Err(Trouble::Store(error)) => return Err(error),
            Err(Trouble::Read(system, fault)) => return Ok(sender.unread(cases, system, fault)),
            Err(Trouble::Unfit(fault)) => return Ok(sender.unread(cases, side, fault)),
        };
        sender.round.batch = gathered.tidying;
        let moment = context.moment(&gathered.parents);
        let mut calls: Calls = BTreeMap::new();
        for (case, found) in gathered.found.iter().enumerate() {
            let outcome = match found {
                Found::Blocked => Outcome::Blocked,
                Found::Nothing => Outcome::Ended(Verdict::Untried),
                Found::Deferred(fault) => Outcome::Ended(Verdict::failed(Fault::clone(fault), Ending::Uncounted)),
                Found::Situation(situation) => {
                    let plan = decide(&context.mapping, situation, &moment, &mut context.allowance.lock());
                    Outcome::Ended(sender.adopt((case, &cases[case]), situation, plan, &mut calls))
                }
                Found::Landing(landing) => {
                    sender.round.made_links |= landing.receipt.is_some();
                    Outcome::Ended((Flights { context, source: side }).land(
                        &mut sender.round.batch,
                        &cases[case].job.id,
                        landing,
                    ))
                }
            };
            sender.round.outcomes.push(outcome);
        }
        if !calls.is_empty() {
            sender.send(calls, deadline).await?;
        }
        sender.queue_nudges();
        Ok(sender.round)
    }
}

impl<'a> Sender<'a> {
    fn unread(mut self, cases: &[Case], system: Side, fault: Fault) -> Round {
        let records = cases.iter().filter(|case| case.found.is_none()).count();
        let setback = Setback {
            fault,
            system,
            call: (0, None),
            records,
            is_about_row: false,
            is_read: true,
            repeatable: true,
            may_thin: false,
        };
        let outcome = |case: &Case| match case.found {
            Some(Found::Blocked | Found::Deferred(_) | Found::Landing(_)) => Outcome::Blocked,
            Some(_) => Outcome::Ended(Verdict::Untried),
            None => Outcome::Failed(setback.clone()),
        };
        self.round.outcomes = cases.iter().map(outcome).collect();
        self.round
    }

    /// Stores what the plan settles without a write, and gives the verdict should its writes succeed.
    fn adopt(
        &mut self,
        (case, Case { flight: old_flight, doubt, .. }): (usize, &Case),
        situation: &'a Situation,
        mut plan: Plan,
        calls: &mut Calls<'a>,
    ) -> Verdict {
        let state = &self.context.state;
        let (flights, id, old_flight) =
            (Flights { context: self.context, source: self.side }, &situation.source.id, old_flight.as_deref());
        let (verdict, mut has_taken_off) = (Verdict::of(situation, &plan).citing(doubt.as_deref()), false);
        plan.nudges.drain(..).for_each(|(side, work)| self.nudges[side].push(work));
        for mut step in plan.steps {
            if let Some(link) = &step.link {
                state.set_link(&mut self.round.batch, step.before.as_ref(), link);
                for conflict in step.conflicts.drain(..) {
                    tracing::info!(record = %link.ids.left, field = conflict.field, kept = conflict.winner.name(), "conflict");
                    state.record_conflict(&mut self.round.batch, link, conflict);
                }
                self.round.made_links |= step.before.as_ref().is_none_or(|before| before.ids != link.ids);
            }
            if has_taken_off && step.write.is_some() {
                // A record has one token at a time, so its other counterparts follow.
                self.nudges[self.side].push(Work::Retry(id.clone()));
            } else if let Some((mut write, after)) = step.write.take() {
                let flight = flights
                    .are_kept()
                    .then(|| Box::new(flights.take_off(old_flight, situation, &write, &after, &step.sent)));
                if let Some(flight) = &flight {
                    flights.set(&mut self.round.batch, id, old_flight, Some(flight));
                    (write.token, has_taken_off) = (flight.token.clone(), true);
                }
                let (calls, size) = (
                    calls.entry(write.operation).or_default(),
                    self.context.remote(self.side.other()).profile.batch_size,
                );
                if calls.last().is_none_or(|(writes, _)| writes.len() == size) {
                    let room = size.min(self.round.outcomes.capacity() - case);
                    calls.push((Vec::with_capacity(room), Vec::with_capacity(room)));
                }
                if let Some((writes, outgoing)) = calls.last_mut() {
                    writes.push(write);
                    outgoing.push(Outgoing { case, situation, step, after, flight });
                }
            } else {
                step.then.into_iter().for_each(|(side, work)| self.nudges[side].push(work));
            }
        }
        // A read has shown that the write in doubt landed, or is no longer wanted.
        if old_flight.is_some()
            && !has_taken_off
            && matches!(verdict, Verdict::Done)
            && (!situation.pairs.is_empty() || situation.doubts.is_empty())
        {
            flights.set(&mut self.round.batch, id, old_flight, None);
            for pair in situation.pairs.iter().filter(|_| situation.source.is_live()).take(1) {
                flights.report(&mut self.round.batch, id, &pair.link.ids[self.side.other()], None);
            }
        }
        for pair in situation.pairs.iter().filter(|pair| !pair.stored) {
            self.unlist(self.side, &situation.source, true);
            pair.target.iter().for_each(|target| self.unlist(self.side.other(), target, true));
        }
        verdict
    }

    /// For a record that has just been linked.
    fn unlist(&mut self, side: Side, record: &Record, may_have_doubts: bool) {
        for clue in self.context.mapping.clues(side, record) {
            self.context.clues.set_clue(&mut self.round.batch, side, clue, &record.id, false);
        }
        if may_have_doubts {
            self.context.state.doubts(side).delete(&mut self.round.batch, &record.id);
        }
    }

    async fn send(&mut self, by_operation: Calls<'a>, deadline: Instant) -> Result<(), StoreError> {
        let (context, target) = (self.context, self.side.other());
        let keyless = !context.mapping.sync.sides[target].stores_key() && !context.mapping.sync.is_mirror;
        if keyless && by_operation.contains_key(&Operation::Create) {
            self.round.keyless_creates = Some(context.keyless_creates[target].clone().read_owned().await);
        }
        let calls: Vec<_> = by_operation.into_values().flatten().collect();
        let outgoing = || calls.iter().flat_map(|(_, outgoing)| outgoing);
        let destroys = outgoing().any(|outgoing| !outgoing.step.destroys.is_empty());
        self.store_intents(outgoing().filter_map(Outgoing::intent).collect(), destroys).await?;

        let replies =
            join_all(calls.iter().map(|(writes, _)| timeout_at(deadline, context.objects[target].write(writes))));
        for (call, (reply, (writes, outgoing))) in replies.await.into_iter().zip(calls).enumerate() {
            let reply = reply.unwrap_or_else(|_| Err(timed_out()));
            let whole = reply.is_err();
            let results = reply.unwrap_or_else(|fault| writes.iter().map(|_| Err(fault.clone())).collect());
            let is_shared = |fault: &Fault| whole || fault.cause == Cause::Overloaded;
            let mut sharing: Vec<usize> = outgoing
                .iter()
                .zip(&results)
                .filter(|(_, it)| it.as_ref().is_err_and(is_shared))
                .map(|(it, _)| it.case)
                .collect();
            sharing.dedup();
            for ((write, outgoing), result) in writes.iter().zip(outgoing).zip(results) {
                let fault = match result {
                    Ok(written) if written.is_awaited => {
                        self.accepted(outgoing, written);
                        continue;
                    }
                    Ok(written) => {
                        self.landed(write, outgoing, written);
                        continue;
                    }
                    Err(fault) => Fault { operation: Some(write.operation), ..fault },
                };
                let case = outgoing.case;
                self.failed(outgoing, &fault);
                let answered = matches!(fault.status, None | Some(400 | 409 | 412 | 422))
                    && !matches!(fault.cause, Cause::NotSent | Cause::NoAnswer | Cause::Unavailable);
                let columns = context.objects[target].columns();
                let blamed = write.values.iter().filter(|(column, _)| fault.fields.contains(&columns[*column].name));
                self.round.outcomes[case] = Outcome::Failed(Setback {
                    may_thin: write.operation == Operation::Update && (1..write.values.len()).contains(&blamed.count()),
                    system: target,
                    call: (call, (!is_shared(&fault)).then_some(case)),
                    records: if is_shared(&fault) { sharing.len() } else { 1 },
                    is_about_row: !is_shared(&fault) && answered,
                    is_read: false,
                    repeatable: write.operation != Operation::Create
                        || context.mapping.sync.sides[target].reach.repeat != Repeat::Never,
                    fault,
                });
            }
        }
        if destroys {
            context.state.allowance().put(&mut self.round.batch, b"", &context.allowance.lock());
        }
        Ok(())
    }

    async fn store_intents(&mut self, intents: Vec<Intent>, destroys: bool) -> Result<(), StoreError> {
        let state = &self.context.state;
        self.queue_nudges();
        let mut batch = std::mem::take(&mut self.round.batch);
        if !intents.is_empty() {
            let row = state.intend(&mut batch, self.side, &intents, self.context.now());
            state.intents(self.side).delete(&mut self.round.batch, row);
        }
        if destroys {
            state.allowance().put(&mut batch, b"", &self.context.allowance.lock());
        }
        state.store.commit(batch).await
    }

    fn flights(&self) -> Flights<'a> {
        Flights { context: self.context, source: self.side }
    }

    fn queue_nudges(&mut self) {
        for side in Side::BOTH {
            let work = std::mem::take(&mut self.nudges[side]);
            self.context.state.enqueue(&mut self.round.batch, side, Priority::Live, work, self.context.now());
        }
    }
}

impl Outgoing<'_> {
    fn intent(&self) -> Option<Intent> {
        let link: Option<Id> = self.step.link.as_ref().map(|link| link.ids.left.clone());
        let intent = || Intent { source: self.situation.source.id.clone(), link, fields: self.step.sent.clone() };
        (!self.step.sent.is_empty()).then(intent)
    }
}
