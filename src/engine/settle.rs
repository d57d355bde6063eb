//! The transaction layer: every attempt ends in a verdict, which closes, schedules or parks its ticket.

use super::Context;
use super::job::Case;
use super::rota::Rota;
use crate::plan::{Handlers, Parent, Plan, Situation, Work};
use crate::record::{Id, Print, Side};
use crate::retry::{Ending, Fault, Ticket, code};
use crate::store::{Batch, Priority, StoreError, Waiter};

pub enum Verdict {
    /// There was no reason to make an attempt.
    Untried,
    Done,
    /// The target has said that all went well.
    Answered,
    Open(Box<Open>),
}

pub struct Open {
    fault: Fault,
    ending: Ending,
    waits: Vec<Parent>,
    related: Vec<(Side, Id)>,
}

impl Verdict {
    pub fn failed(fault: Fault, ending: Ending) -> Self {
        Verdict::Open(Box::new(Open { fault, ending, waits: Vec::new(), related: Vec::new() }))
    }

    /// Adds to a doubtful create's question what became of the create.
    pub fn citing(mut self, doubt: Option<&Fault>) -> Self {
        if let (Verdict::Open(open), Some(doubt)) = (&mut self, doubt)
            && open.fault.code == code::OUTCOME_UNKNOWN
        {
            open.fault.message += &format!(" ({doubt})");
        }
        self
    }

    pub fn of(situation: &Situation, plan: &Plan) -> Self {
        let Some(fault) = plan.fault() else { return Verdict::Done };
        let ending = if plan.faults.is_empty() { Ending::Waiting } else { Ending::Permanent };
        let others = situation.ambiguous.iter().map(|id| (situation.side.other(), id.clone()));
        let related = others.chain(situation.rivals.iter().map(|id| (situation.side, id.clone()))).collect();
        Verdict::Open(Box::new(Open { fault, ending, waits: plan.waits.clone(), related }))
    }
}

/// Commits `batch` with the verdicts.
pub async fn settle(
    context: &Context,
    side: Side,
    ended: &[(Case, Verdict)],
    mut batch: Batch,
) -> Result<(), StoreError> {
    let (state, store) = (&context.state, &context.state.store);
    let on_ticket = |(case, verdict): &&(Case, Verdict)| case.ticket.is_some() || matches!(verdict, Verdict::Open(_));
    let ended: Vec<&(Case, Verdict)> = ended.iter().filter(on_ticket).collect();
    if ended.is_empty() {
        // A mirror's next checkpoint makes this durable, and without that it is all done again.
        return if context.mapping.sync.is_mirror {
            store.commit_lazily(batch).await
        } else {
            store.commit(batch).await
        };
    }
    let _desk = store.desk().await;
    let tickets = state.tickets(side).get_many(&ended.iter().map(|(case, _)| &case.job.id).collect::<Vec<_>>()).await?;
    let last_number = store.ticket_numbers().get(b"").await?.unwrap_or(0);
    let (mut number, now, mut any_waits) = (last_number, context.now(), false);
    let mut rota = Rota::load(context).await?;
    for ((case, verdict), old) in ended.into_iter().zip(tickets) {
        match (verdict, old) {
            (Verdict::Untried | Verdict::Done | Verdict::Answered, None) => {}
            (Verdict::Untried, Some(old)) => {
                let mut new = old.clone();
                new.warn_if_late(now);
                if new != old {
                    tracing::warn!(record = %new.record, code = new.fault.code, "still retrying; a failure is open");
                    rota.store(&mut batch, Some(&old), new);
                }
            }
            (Verdict::Done, Some(old)) => close(context, &old, "it has gone through", &mut batch),
            (Verdict::Answered, Some(old)) => close(context, &old, "the target has confirmed it", &mut batch),
            (Verdict::Open(_), Some(old)) if old.is_completed && case.digest == Some(old.digest) => {}
            (Verdict::Open(open), old) => {
                let fresh = || {
                    number += 1;
                    let ticket = Ticket::new(number, &state.name, side, case.job.id.clone(), open.fault.clone(), now);
                    Ticket { written_back: old.iter().flat_map(|old| old.written_back.clone()).collect(), ..ticket }
                };
                let new =
                    failed(context, case, open, old.clone().filter(|old| !old.is_completed).unwrap_or_else(fresh));
                if !open.waits.is_empty() {
                    let name_of = |sync: usize| context.engine.profile.syncs[sync].name.clone();
                    state.waiters(side).put(
                        &mut batch,
                        &case.job.id,
                        &Waiter::new(&open.waits, name_of, case.in_cycle),
                    );
                    any_waits = true;
                }
                rota.store(&mut batch, old.as_ref(), new);
            }
        }
    }
    if number != last_number {
        store.ticket_numbers().put(&mut batch, b"", &number);
    }
    store.commit(batch).await?;
    if any_waits {
        context.engine.links_changed.notify_one();
    }
    Ok(())
}

fn close(context: &Context, ticket: &Ticket, message: &str, batch: &mut Batch) {
    let (state, now) = (&context.state, context.now());
    if ticket.failure.is_some() {
        tracing::info!(record = %ticket.record, "failure closed");
    }
    state.close_ticket(batch, ticket, message, now);
    state.waiters(ticket.source).delete(batch, &ticket.record);
    for (side, id) in &ticket.related {
        state.enqueue(batch, *side, Priority::Live, vec![Work::Retry(id.clone())], now);
        // Another sync may be waiting to see whether this record takes that one.
        for &kin in context.mapping.sync.kin.iter().filter(|_| (ticket.source, *side) == (Side::Left, Side::Right)) {
            let kin = state.store.sync(&context.engine.profile.syncs[kin].name);
            kin.enqueue(batch, *side, Priority::Live, vec![Work::Retry(id.clone())], now);
        }
    }
}

fn failed(context: &Context, case: &Case, open: &Open, mut ticket: Ticket) -> Ticket {
    let (fault, digest, now) = (open.fault.clone(), case.digest.unwrap_or(ticket.digest), context.now());
    let was_replay = case.ticket.as_ref().is_some_and(|ticket| ticket.replay.is_some());
    match (&ticket.replay, was_replay) {
        _ if let Ending::Awaiting(until) = open.ending => ticket.await_answer(fault, digest, until, now),
        // It was asked for during this attempt, and is owed one of its own.
        (Some(_), false) => return ticket,
        (Some(_), true) if open.ending != Ending::Waiting => {
            ticket.fail_replay(fault, open.ending, digest, context.engine.profile.replay, now);
        }
        _ => retry_or_handle(context, &mut ticket, open, case.digest),
    }
    if !open.related.is_empty() {
        ticket.related = open.related.clone();
    }
    let (record, direction, code) = (ticket.record.as_str(), ticket.source.outward(), &ticket.fault.code);
    match ticket.due {
        None if ticket.is_completed => tracing::info!(record, direction, code, "completed by a handler"),
        None if ticket.has_errand() => tracing::warn!(record, direction, code, "failed, and is with its handler"),
        None => tracing::warn!(record, direction, code, "parked"),
        Some(_) if [code::WAITING_FOR_LINK, code::AWAITING_ANSWER].contains(&&**code) => {
            tracing::debug!(record, direction, code, "waiting")
        }
        Some(due) => {
            tracing::info!(record, direction, code, %due, "will be retried");
            context.remote(ticket.source.other()).count_retry("transaction", &ticket.fault);
        }
    }
    ticket
}

/// `digest` is none if the records could not be read.
fn retry_or_handle(context: &Context, ticket: &mut Ticket, open: &Open, digest: Option<Print>) {
    let (sync, fault, now) = (&context.mapping.sync, open.fault.clone(), context.now());
    let handlers = Handlers::of(&context.engine.profile, sync, ticket.source);
    let same_values = digest == Some(ticket.digest) && open.ending != Ending::Waiting;
    if let Some(handling) = ticket.handling.as_mut().filter(|at| same_values && handlers.still_takes(at, &fault.code)) {
        handling.retries = handling.retries.saturating_sub((open.ending == Ending::Uncounted).into());
        ticket.note_failed(fault, open.ending, now);
        return handlers.advance(ticket, now);
    }
    let was_handled = ticket.is_parked() && same_values && fault.code == ticket.fault.code;
    ticket.fail(fault, open.ending, digest.unwrap_or(ticket.digest), &sync.sides[ticket.source.other()].schedule, now);
    if ticket.due.is_none() && !was_handled {
        handlers.begin(ticket, now);
    }
}
