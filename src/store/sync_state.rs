//! One sync's tables.

use std::sync::atomic::{AtomicU32, Ordering};

use super::rows::{Checkpoint, ConflictRow, Counts, Flight, History, Intent, Layout, Success, TicketKey, Waiter};
use super::{Batch, Key, Store, Table};
use crate::plan::{Allowance, Link, Restored, Unconfirmed, Work};
use crate::record::{Column, Id, Millis, Presence, Record, Side, Sides};
use crate::retry::Ticket;

/// The name of the checkpoint of a side's history.
pub const HISTORY: &str = "history";

#[derive(Clone)]
pub struct SyncState {
    pub store: Store,
    pub name: String,
}

/// Sorts by time, and is never given out twice.
pub(super) fn serial(now: Millis) -> Key {
    static COUNTER: AtomicU32 = AtomicU32::new(0);
    [&now.0.to_be_bytes()[..], &COUNTER.fetch_add(1, Ordering::Relaxed).to_be_bytes()].concat()
}

impl SyncState {
    pub(super) fn new(store: Store, name: &str) -> Self {
        Self { store, name: name.into() }
    }

    pub(super) fn prefix(&self, table: &[u8]) -> Key {
        [b"s", self.name.as_bytes(), &[0], table].concat()
    }

    fn of_side(&self, table: u8, side: Side) -> Key {
        self.prefix(&[table, side as u8])
    }

    pub fn layout(&self) -> Table<Layout> {
        Table::json(&self.store, self.prefix(b"m"))
    }

    /// The mapped fields, as each system last described them. It sorts with the layout, and is wiped with it.
    pub fn schemas(&self) -> Table<Sides<Vec<Column>>> {
        Table::json(&self.store, self.prefix(b"ms"))
    }

    pub fn counts(&self) -> Table<Counts> {
        Table::packed(&self.store, self.prefix(b"n"))
    }

    pub fn allowance(&self) -> Table<Allowance> {
        Table::packed(&self.store, self.prefix(b"a"))
    }

    /// When the last reconcile finished.
    pub fn reconciled(&self) -> Table<Millis> {
        Table::json(&self.store, self.prefix(b"v"))
    }

    /// The restore that it is catching up from, by its time.
    pub fn catching_up(&self) -> Table<(Millis, Restored)> {
        Table::json(&self.store, self.prefix(b"j"))
    }

    /// The last one that it has caught up from.
    pub fn caught_up(&self) -> Table<Millis> {
        Table::json(&self.store, self.prefix(b"z"))
    }

    pub fn history(&self, side: Side) -> Table<History> {
        Table::json(&self.store, self.of_side(b'h', side))
    }

    /// By the name of the reader.
    pub fn checkpoints(&self, side: Side) -> Table<Checkpoint> {
        Table::json(&self.store, self.of_side(b'c', side))
    }

    /// By left id.
    pub fn links(&self) -> Table<Link> {
        Table::packed(&self.store, self.prefix(b"l"))
    }

    pub(super) fn lefts(&self) -> Table<Vec<Id>> {
        Table::packed(&self.store, self.prefix(b"r"))
    }

    pub fn queue(&self, side: Side) -> Table<Vec<Work>> {
        Table::packed(&self.store, self.of_side(b'q', side))
    }

    pub fn intents(&self, source: Side) -> Table<Vec<Intent>> {
        Table::packed(&self.store, self.of_side(b'i', source))
    }

    /// By source id.
    pub fn tickets(&self, source: Side) -> Table<Ticket> {
        Table::json(&self.store, self.of_side(b't', source))
    }

    /// Tickets that are retrying, in the order that they fall due.
    pub fn due(&self, source: Side) -> Table<(Millis, Id)> {
        Table::packed(&self.store, self.of_side(b'd', source))
    }

    /// Tickets that wait at a handler's step, by source id.
    pub fn errands(&self, source: Side) -> Table<()> {
        Table::packed(&self.store, self.of_side(b'e', source))
    }

    /// The fields that a handler wrote to a record that has since succeeded, by source id.
    pub fn to_clear(&self, source: Side) -> Table<Vec<String>> {
        Table::packed(&self.store, self.of_side(b'b', source))
    }

    /// By source id.
    pub fn to_report(&self, source: Side) -> Table<Success> {
        Table::json(&self.store, self.of_side(b'p', source))
    }

    /// By source id.
    pub fn flights(&self, source: Side) -> Table<Flight> {
        Table::json(&self.store, self.of_side(b'f', source))
    }

    /// Records as they were last polled, where they cannot be read by id.
    pub fn copies(&self, side: Side) -> Table<Record> {
        Table::packed(&self.store, self.of_side(b'y', side))
    }

    /// Creates that may have landed, by source id.
    pub fn doubts(&self, source: Side) -> Table<Vec<Unconfirmed>> {
        Table::packed(&self.store, self.of_side(b'u', source))
    }

    /// What a system has said of records that are gone, which a later read may no longer say.
    /// `Unseen` says only that a copy of the record in the queue must not be trusted.
    pub fn graves(&self, side: Side) -> Table<Presence> {
        Table::packed(&self.store, self.of_side(b'g', side))
    }

    /// Unlinked records, by clue and then id.
    pub fn index(&self, side: Side) -> Table<()> {
        Table::packed(&self.store, self.of_side(b'x', side))
    }

    /// Ids from before a fresh rebind, which name nothing on this side now.
    pub fn void_ids(&self, side: Side) -> Table<()> {
        Table::packed(&self.store, self.of_side(b'o', side))
    }

    pub fn waiters(&self, side: Side) -> Table<Waiter> {
        Table::packed(&self.store, self.of_side(b'w', side))
    }

    /// In a survey's scratch store: the records to look at, or none for those that have been.
    pub fn suspects(&self, side: Side) -> Table<Option<Work>> {
        Table::packed(&self.store, self.of_side(b's', side))
    }

    /// By left id, a zero, and then time.
    pub fn conflicts(&self) -> Table<ConflictRow> {
        Table::json(&self.store, self.prefix(b"k"))
    }

    /// Gives the name under which to delete them.
    pub fn intend(&self, batch: &mut Batch, source: Side, intents: &Vec<Intent>, now: Millis) -> Key {
        let row = serial(now);
        self.intents(source).put(batch, &row, intents);
        row
    }

    pub fn set_flight(
        &self,
        batch: &mut Batch,
        source: Side,
        object: &str,
        id: &Id,
        old: Option<&Flight>,
        new: Option<&Flight>,
    ) {
        let correlations = self.store.correlations(object);
        old.iter().flat_map(|old| &old.answer_token).for_each(|token| correlations.delete(batch, token));
        let Some(new) = new else { return self.flights(source).delete(batch, id) };
        let key = TicketKey { sync: self.name.clone(), source, record: id.clone() };
        new.answer_token.iter().for_each(|token| correlations.put(batch, token, &key));
        self.flights(source).put(batch, id, new);
    }

    pub fn report(&self, batch: &mut Batch, source: Side, id: &Id, success: &Success) {
        self.to_report(source).put(batch, id, success);
        batch.announcements.push((self.name.clone(), source, None));
    }

    pub(super) fn count<'a>(&self, batch: &'a mut Batch) -> &'a mut Counts {
        batch.counts.entry(self.counts().key(b"")).or_default()
    }
}
