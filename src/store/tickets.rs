//! Stores a ticket together with every index and count that shows it.

use super::sync_state::serial;
use super::{Batch, Counts, Listing, Order, Store, StoreError, SyncState, TicketKey};
use crate::record::{Id, Millis};
use crate::retry::Ticket;

impl Store {
    /// None for any that has ended.
    pub(super) async fn tickets(&self, keys: &[TicketKey]) -> Result<Vec<Option<Ticket>>, StoreError> {
        let mut tickets = Vec::new();
        for run in keys.chunk_by(|a, b| (&a.sync, a.source) == (&b.sync, b.source)) {
            let ids: Vec<&Id> = run.iter().map(|key| &key.record).collect();
            tickets.extend(self.sync(&run[0].sync).tickets(run[0].source).get_many(&ids).await?);
        }
        Ok(tickets)
    }

    /// Failures and waiting transactions. None for any that has ended.
    pub async fn open_tickets(&self, numbers: &[u64]) -> Result<Vec<Option<Ticket>>, StoreError> {
        let names: Vec<_> = numbers.iter().map(|number| number.to_be_bytes()).collect();
        let (failed, retrying) =
            (self.open_failures().get_many(&names).await?, self.retrying().get_many(&names).await?);
        let keys: Vec<Option<TicketKey>> = failed.into_iter().zip(retrying).map(|(a, b)| a.or(b)).collect();
        let mut tickets = self.tickets(&keys.iter().flatten().cloned().collect::<Vec<_>>()).await?.into_iter();
        let ticket = |(key, number): (&Option<_>, &u64)| {
            key.as_ref().and_then(|_| tickets.next()?).filter(|it| it.number == *number && !it.is_completed)
        };
        Ok(keys.iter().zip(numbers).map(ticket).collect())
    }

    /// Returns once they are all on disk.
    pub async fn place_orders(&self, orders: &[Order], now: Millis) -> Result<(), StoreError> {
        let mut batch = Batch::default();
        orders.iter().for_each(|order| self.orders().put(&mut batch, serial(now), order));
        self.commit(batch).await?;
        self.order_placed().notify_one();
        Ok(())
    }
}

impl SyncState {
    /// Either may be none, for a ticket that is new or finished. A completed one's failure joins the closed ones.
    pub fn set_ticket(&self, batch: &mut Batch, old: Option<&Ticket>, new: Option<&Ticket>) {
        if let Some(old) = old {
            self.remove_ticket(batch, old);
        }
        match new {
            Some(new) if new.is_completed && new.failure.is_some() => {
                self.store.closed_failures().put(batch, new.number.to_be_bytes(), new);
                self.waiters(new.source).delete(batch, &new.record);
                self.add_ticket(batch, &new.remnant());
            }
            Some(new) => self.add_ticket(batch, new),
            None => {}
        }
    }

    /// Ends a ticket. If a person had been shown it, its history is kept.
    pub fn close_ticket(&self, batch: &mut Batch, ticket: &Ticket, message: &str, now: Millis) {
        self.remove_ticket(batch, ticket);
        if ticket.failure.is_some() {
            let mut closed = ticket.clone();
            closed.succeed(message, now);
            self.store.closed_failures().put(batch, closed.number.to_be_bytes(), &closed);
        }
        if !ticket.written_back.is_empty() {
            self.to_clear(ticket.source).put(batch, &ticket.record, &ticket.written_back.iter().cloned().collect());
            batch.announcements.push((self.name.clone(), ticket.source, None));
        }
    }

    fn add_ticket(&self, batch: &mut Batch, ticket: &Ticket) {
        let (source, record, number) = (ticket.source, &ticket.record, ticket.number.to_be_bytes());
        let key = TicketKey { sync: self.name.clone(), source, record: record.clone() };
        self.tickets(source).put(batch, record, ticket);
        if let Some(at) = ticket.wake_at() {
            self.due(source).put(batch, due_row(ticket, at), &(at, record.clone()));
        }
        if ticket.has_errand() {
            self.errands(source).put(batch, record, &());
        }
        if is_retrying(ticket) {
            self.store.retrying().put(batch, number, &key);
            batch.announcements.push((self.name.clone(), source, None));
        }
        if ticket.failure.is_some() {
            self.store.open_failures().put(batch, number, &key);
            batch.listings.push((ticket.number, Some(Listing::of(ticket))));
        }
        self.tally(batch, ticket, 1);
    }

    fn remove_ticket(&self, batch: &mut Batch, ticket: &Ticket) {
        let (source, record, number) = (ticket.source, &ticket.record, ticket.number.to_be_bytes());
        self.tickets(source).delete(batch, record);
        if let Some(at) = ticket.wake_at() {
            self.due(source).delete(batch, due_row(ticket, at));
        }
        if ticket.has_errand() {
            self.errands(source).delete(batch, record);
        }
        if is_retrying(ticket) {
            self.store.retrying().delete(batch, number);
        }
        if ticket.failure.is_some() {
            self.store.open_failures().delete(batch, number);
            batch.listings.push((ticket.number, None));
        }
        self.tally(batch, ticket, -1);
    }

    fn tally(&self, batch: &mut Batch, ticket: &Ticket, sign: i64) {
        let (retrying, failed) = (sign * i64::from(is_retrying(ticket)), sign * i64::from(ticket.failure.is_some()));
        *self.count(batch) = *self.count(batch) + Counts { pending: 0, retrying, failed };
        if let Some(assignee) = ticket.failure.as_ref().and_then(|failure| failure.assignee.as_ref()) {
            batch.counts.entry(self.store.workloads().key(assignee.to_lowercase())).or_default().failed += sign;
        }
    }
}

fn is_retrying(ticket: &Ticket) -> bool {
    ticket.due.is_some() || ticket.has_errand()
}

fn due_row(ticket: &Ticket, at: Millis) -> Vec<u8> {
    [&at.0.to_be_bytes(), ticket.record.as_bytes()].concat()
}
