//! The handler steps that need a call, for one direction of one sync. Tickets at the same step go together.

mod source;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep, timeout};

use super::rota::Rota;
use super::{Context, notify};
use crate::plan::Handlers;
use crate::profile::{Event, HandlerStep, Told, Wording};
use crate::record::{Id, Side};
use crate::retry::{Fault, Handling, Ticket};
use crate::store::{Batch, Doorbell, StoreError};
use source::Source;

const MOST_AT_ONCE: usize = 5000;
/// A burst of failures has ended once none has come for this long.
const LULL: Duration = Duration::from_millis(500);
const LONGEST_BURST: Duration = Duration::from_secs(10);

/// For each ticket, what the step did. None if its system is down, so that it must be taken again.
type Outcomes = Option<Vec<Result<String, Fault>>>;

pub struct Errands {
    context: Arc<Context>,
    side: Side,
    doorbell: Arc<Doorbell>,
    source: Source,
}

impl Errands {
    pub fn new(context: Arc<Context>, side: Side) -> Self {
        let doorbell = context.state.store.doorbell(&context.state.name, side);
        Self { source: Source::new(context.clone(), side), doorbell, context, side }
    }

    pub async fn run(mut self) -> Result<(), StoreError> {
        let context = self.context.clone();
        loop {
            context.engine.pulse.until(|| context.remote(self.side).pause_reason().is_none()).await;
            let mut tickets = self.waiting().await?;
            if tickets.iter().any(|ticket| matches!(self.step(ticket), Some(HandlerStep::Notify(_)))) {
                self.let_burst_end().await?;
                tickets = self.waiting().await?;
            }
            // After the tickets are read: what is to be cleared is older than anything that they write.
            let has_cleared = self.report().await? | self.clear().await?;
            if tickets.is_empty() && !has_cleared {
                self.doorbell.errands.notified().await;
            }
            let mut groups: BTreeMap<Option<Handling>, Vec<Ticket>> = BTreeMap::new();
            for ticket in tickets {
                // A catch-all takes many codes, and they share one digest.
                let first = groups.keys().flatten().find(|at| self.is_at(&ticket, at)).cloned();
                groups.entry(first.or(ticket.handling.clone())).or_default().push(ticket);
            }
            for tickets in groups.into_values() {
                self.take_step(tickets).await?;
            }
        }
    }

    fn handlers(&self) -> Handlers<'_> {
        Handlers::of(&self.context.engine.profile, &self.context.mapping.sync, self.side)
    }

    fn step(&self, ticket: &Ticket) -> Option<&HandlerStep> {
        self.handlers().step(ticket.handling.as_ref()?)
    }

    fn is_at(&self, ticket: &Ticket, at: &Handling) -> bool {
        self.step(ticket).zip(self.handlers().step(at)).is_some_and(|(a, b)| std::ptr::eq(a, b))
    }

    async fn waiting(&self) -> Result<Vec<Ticket>, StoreError> {
        let state = &self.context.state;
        let rows = state.errands(self.side).starting_with(&[b""], MOST_AT_ONCE).await?.concat();
        let ids: Vec<_> = rows.into_iter().map(|(id, ())| id).collect();
        let mut tickets: Vec<_> = state.tickets(self.side).get_many(&ids).await?.into_iter().flatten().collect();
        tickets.retain(Ticket::has_errand);
        tickets.sort_by_key(|ticket| ticket.number);
        Ok(tickets)
    }

    async fn let_burst_end(&self) -> Result<(), StoreError> {
        let end = Instant::now() + LONGEST_BURST;
        while Instant::now() < end {
            let is_quiet = timeout(LULL, self.doorbell.errands.notified()).await.is_err();
            if is_quiet && self.context.state.counts().get(b"").await?.is_none_or(|counts| counts.pending == 0) {
                break;
            }
        }
        Ok(())
    }

    /// Makes the step's call. Gives its name, and each ticket's outcome unless it must wait; none if it makes no call.
    async fn call(
        &mut self,
        step: &HandlerStep,
        tickets: &[Ticket],
    ) -> Option<(&'static str, Option<Vec<Result<String, Fault>>>)> {
        match step {
            HandlerStep::WriteBack(fields) => Some(("write_back", self.source.write_back(fields, tickets).await)),
            HandlerStep::Park { assignee: Some(name), .. } => {
                Some(("assignee", self.source.render(name, tickets).await))
            }
            HandlerStep::Notify(url) => {
                let sent = notify::send(url, &notify::digest(&self.context.engine.profile.tenant, tickets)).await;
                Some(("notify", Some(vec![sent.map(|()| "sent".into()); tickets.len()])))
            }
            _ => None,
        }
    }

    async fn take_step(&mut self, tickets: Vec<Ticket>) -> Result<(), StoreError> {
        let step = tickets.first().and_then(|it| self.step(it)).cloned();
        let called = OptionFuture::from(step.as_ref().map(|step| self.call(step, &tickets))).await.flatten();
        let (context, now) = (self.context.clone(), self.context.now());
        let Some((name, outcomes)) = called else {
            // The profile has changed since.
            return self.change_each(&tickets, |_, ticket, _| self.handlers().advance(ticket, now)).await;
        };
        let Some(outcomes) = outcomes else { return Ok(()) };
        if let Some(fault) = outcomes.iter().find_map(|outcome| outcome.as_ref().err()) {
            tracing::warn!(step = name, code = fault.code, "a handler's step failed, and is skipped");
            let fault = Fault { message: "the history of its failures has the details".into(), ..fault.clone() };
            context.engine.log_fault(format!("a handler's {name} for {}", context.state.name), &fault).await;
        }
        let pass = |index: usize, ticket: &mut Ticket, batch: &mut Batch| {
            match (&step, &outcomes[index]) {
                (Some(HandlerStep::Park { queue, .. }), outcome) => {
                    let assignee = &mut ticket.park(Some(queue), now).assignee;
                    *assignee = assignee.take().or(outcome.clone().ok().filter(|name| !name.is_empty()));
                }
                (Some(HandlerStep::WriteBack(fields)), Ok(_)) => {
                    self.spare(fields, &ticket.record, batch);
                    context.state.to_report(self.side).delete(batch, &ticket.record);
                }
                _ => {}
            }
            ticket.note_step(name, outcomes[index].clone(), now);
            self.handlers().pass(ticket, now);
        };
        self.change_each(&tickets, pass).await
    }

    /// Those that are still as they were when their step was taken.
    async fn change_each(
        &self,
        tickets: &[Ticket],
        change: impl Fn(usize, &mut Ticket, &mut Batch),
    ) -> Result<(), StoreError> {
        let context = &self.context;
        let _desk = context.state.store.desk().await;
        let (mut rota, mut batch) = (Rota::load(context).await?, Batch::default());
        let ids: Vec<&Id> = tickets.iter().map(|ticket| &ticket.record).collect();
        let stored = context.state.tickets(self.side).get_many(&ids).await?;
        for (index, (taken, old)) in tickets.iter().zip(stored).enumerate() {
            let is_as_taken =
                |it: &Ticket| (it.number, it.digest, &it.handling) == (taken.number, taken.digest, &taken.handling);
            let Some(old) = old.filter(|old| is_as_taken(old) && old.has_errand()) else { continue };
            let mut new = old.clone();
            change(index, &mut new, &mut batch);
            rota.store(&mut batch, Some(&old), new);
        }
        context.state.store.commit(batch).await
    }

    /// A clear that is still owed for an earlier failure must not blank fields that have been written since.
    fn spare(&self, fields: &[(String, Wording)], id: &Id, batch: &mut Batch) {
        let written: Vec<String> = fields.iter().map(|(name, _)| name.clone()).collect();
        self.context.state.to_clear(self.side).update(batch, id, move |owed| {
            let mut owed = owed?;
            owed.retain(|name| !written.iter().any(|it| it.eq_ignore_ascii_case(name)));
            Some(owed).filter(|owed| !owed.is_empty())
        });
    }

    /// Carries out `on_success`. False if nothing has succeeded.
    async fn report(&mut self) -> Result<bool, StoreError> {
        let (context, side) = (self.context.clone(), self.side);
        let rows = context.state.to_report(side).starting_with(&[b""], MOST_AT_ONCE).await?.concat();
        let rows: Vec<_> = rows.into_iter().map(|(id, success)| (Id::from_utf8_lossy(&id), success)).collect();
        let fields = context.mapping.sync.on_success.as_ref().map_or(&[][..], |it| &it.write_back);
        let is_over = if rows.is_empty() || fields.is_empty() {
            vec![true; rows.len()]
        } else {
            self.source.report(fields, &rows).await
        };
        let mut batch = Batch::default();
        for ((id, told), _) in rows.iter().cloned().zip(&is_over).filter(|(_, is_over)| **is_over) {
            self.spare(fields, &id, &mut batch);
            context.state.to_report(side).update(&mut batch, id, move |now| now.filter(|now| *now != told));
        }
        context.state.store.commit_lazily(batch).await?;
        self.rest_if(is_over.contains(&false)).await;
        Ok(!rows.is_empty())
    }

    async fn rest_if(&self, is_owed: bool) {
        if is_owed {
            self.context.signals().clearing_failed[self.side].store(true, Ordering::SeqCst);
            sleep(self.context.remote(self.side).profile.poll).await;
            self.context.signals().clearing_failed[self.side].store(false, Ordering::SeqCst);
        }
    }

    /// Blanks the fields that were written back to records that have since succeeded. False if there are none.
    async fn clear(&mut self) -> Result<bool, StoreError> {
        let table = self.context.state.to_clear(self.side);
        let mut groups: BTreeMap<Vec<String>, Vec<Id>> = BTreeMap::new();
        for (id, fields) in table.starting_with(&[b""], MOST_AT_ONCE).await?.concat() {
            groups.entry(fields).or_default().push(Id::from_utf8_lossy(&id));
        }
        let (mut batch, mut is_owed) = (Batch::default(), false);
        for (fields, ids) in &groups {
            let cleared = self.source.clear(fields, ids).await;
            is_owed |= cleared.len() < ids.len();
            cleared.into_iter().for_each(|id| table.delete(&mut batch, id));
        }
        self.context.state.store.commit_lazily(batch).await?;
        self.rest_if(is_owed).await;
        Ok(!groups.is_empty())
    }
}

fn told<'a>(context: &'a Context, ticket: &'a Ticket) -> Told<'a> {
    Told {
        tenant: &context.engine.profile.tenant,
        sync: &ticket.sync,
        source: ticket.source,
        record: &ticket.record,
        event: Event::Failure(ticket),
    }
}
