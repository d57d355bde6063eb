//! One sync's tables, and the changes that must keep several of them in step.

use std::sync::atomic::{AtomicU32, Ordering};

use super::rows::{
    Checkpoint, ConflictRow, Counts, Flight, History, Intent, Layout, Priority, Success, TicketKey, Waiter,
};
use super::{Batch, Key, Scan, Store, StoreError, Table};
use crate::plan::{Allowance, Clue, Conflict, Link, Restored, Unconfirmed, Work};
use crate::record::{Id, Millis, Presence, Record, Side};
use crate::retry::Ticket;

/// Queue rows are packed: one row for each record would cost more than the rest of its transaction.
const WORK_PER_ROW: usize = 200;
/// The name of the checkpoint of a side's history.
pub const HISTORY: &str = "history";
pub const LONGEST_MERGE_CHAIN: usize = 32;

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

fn time_in(bytes: &[u8]) -> Millis {
    Millis(bytes.first_chunk().copied().map_or(0, i64::from_be_bytes))
}

/// When the queue row with this name was stored.
pub fn queued_at(row: &[u8]) -> Millis {
    time_in(row.get(1..).unwrap_or_default())
}

impl SyncState {
    pub(super) fn new(store: Store, name: &str) -> Self {
        Self { store, name: name.into() }
    }

    fn prefix(&self, table: &[u8]) -> Key {
        [b"s", self.name.as_bytes(), &[0], table].concat()
    }

    fn of_side(&self, table: u8, side: Side) -> Key {
        self.prefix(&[table, side as u8])
    }

    pub fn layout(&self) -> Table<Layout> {
        Table::json(&self.store, self.prefix(b"m"))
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

    fn lefts(&self) -> Table<Vec<Id>> {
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

    /// The links of each of these records. A left record has one at most.
    pub async fn links_of(&self, side: Side, ids: &[Id]) -> Result<Vec<Vec<Link>>, StoreError> {
        if side == Side::Left {
            return Ok(self.links().get_many(ids).await?.into_iter().map(Vec::from_iter).collect());
        }
        let lefts: Vec<Vec<Id>> =
            self.lefts().get_many(ids).await?.into_iter().map(Option::unwrap_or_default).collect();
        let mut links = self.links().get_many(&lefts.concat()).await?.into_iter();
        let of_one = |(id, lefts): (&Id, &Vec<Id>)| {
            links.by_ref().take(lefts.len()).flatten().filter(|link| link.ids.right == id).collect()
        };
        Ok(ids.iter().zip(&lefts).map(of_one).collect())
    }

    /// The record that stands for each of these on the other side, through any merges.
    pub async fn counterparts(&self, side: Side, ids: &[Id]) -> Result<Vec<Option<Id>>, StoreError> {
        let mut found = vec![None; ids.len()];
        let mut sought: Vec<(usize, Id)> = ids.iter().cloned().enumerate().collect();
        for _ in 0..LONGEST_MERGE_CHAIN {
            let (places, ids): (Vec<usize>, Vec<Id>) = sought.drain(..).unzip();
            let (links, graves) = (self.links_of(side, &ids).await?, self.graves(side).get_many(&ids).await?);
            for ((place, links), grave) in places.into_iter().zip(links).zip(graves) {
                let active = links.into_iter().filter(Link::is_active);
                match (active.min_by_key(|link| (link.merged_from.is_some(), !link.keyed.left)), grave) {
                    (Some(link), _) => found[place] = Some(link.ids[side.other()].clone()),
                    (None, Some(Presence::MergedInto(winner))) => sought.push((place, winner)),
                    _ => {}
                }
            }
        }
        Ok(found)
    }

    pub fn set_link(&self, batch: &mut Batch, old: Option<&Link>, new: &Link) {
        if old == Some(new) {
            return;
        }
        if old.is_none_or(|old| old.ids != new.ids) {
            if let Some(old) = old {
                let left = old.ids.left.clone();
                self.links().delete(batch, &left);
                self.lefts().update(batch, &old.ids.right, move |lefts| {
                    Some(lefts?.into_iter().filter(|id| *id != left).collect::<Vec<_>>()).filter(|l| !l.is_empty())
                });
            }
            let left = new.ids.left.clone();
            self.lefts().update(batch, &new.ids.right, move |lefts| {
                Some(lefts.into_iter().flatten().filter(|id| *id != left).chain([left.clone()]).collect())
            });
        }
        self.links().put(batch, &new.ids.left, new);
    }

    pub fn enqueue(&self, batch: &mut Batch, side: Side, priority: Priority, work: Vec<Work>, now: Millis) {
        let mut work = work.into_iter().peekable();
        while work.peek().is_some() {
            let row = self.put_row(batch, side, priority, &work.by_ref().take(WORK_PER_ROW).collect(), now);
            batch.announcements.push((self.name.clone(), side, Some(row)));
        }
    }

    /// The lane is not told of it. Gives its name.
    pub fn put_row(&self, batch: &mut Batch, side: Side, priority: Priority, work: &Vec<Work>, now: Millis) -> Key {
        let row = [vec![priority as u8], serial(now)].concat();
        self.count(batch).pending += work.len() as i64;
        self.queue(side).put(batch, &row, work);
        row
    }

    pub fn dequeue(&self, batch: &mut Batch, side: Side, row: &[u8], size: usize) {
        self.count(batch).pending -= size as i64;
        self.queue(side).delete(batch, row);
    }

    /// Makes these queued records be read afresh when their turn comes. Gives how many there were.
    pub async fn drop_queued_values(&self, side: Side, is_chosen: impl Fn(&Id) -> bool) -> Result<usize, StoreError> {
        let (mut pages, mut dropped) = (self.queue(side).pages(b"", 16), 0);
        while let Some(rows) = pages.next().await? {
            let mut batch = Batch::default();
            for (name, mut row) in rows {
                let before = dropped;
                for work in row.iter_mut().filter(|work| matches!(work, Work::Seen(record) if is_chosen(&record.id))) {
                    (*work, dropped) = (Work::Check(work.id().clone()), dropped + 1);
                }
                if dropped > before {
                    self.queue(side).put(&mut batch, name, &row);
                }
            }
            self.store.commit_lazily(batch).await?;
        }
        Ok(dropped)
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

    pub fn record_conflict(&self, batch: &mut Batch, link: &Link, conflict: Conflict) {
        let row = [link.ids.left.as_bytes(), &[0], &serial(conflict.at)].concat();
        self.conflicts().put(batch, row, &ConflictRow { ids: link.ids.clone(), conflict });
    }

    pub fn set_clue(&self, batch: &mut Batch, side: Side, clue: Clue, id: &str, indexed: bool) {
        let row = [&clue.0.0.to_be_bytes(), id.as_bytes()].concat();
        if indexed { self.index(side).put(batch, row, &()) } else { self.index(side).delete(batch, row) }
    }

    /// For each clue, the first `limit` records on this side that are indexed by it.
    pub async fn indexed(&self, side: Side, clues: &[Clue], limit: usize) -> Result<Vec<Vec<Id>>, StoreError> {
        let starts: Vec<[u8; 8]> = clues.iter().map(|clue| clue.0.0.to_be_bytes()).collect();
        let found = self.index(side).starting_with(&starts, limit).await?;
        let ids = |rows: Vec<(Key, ())>| rows.iter().map(|(row, ())| Id::from_utf8_lossy(&row[8..])).collect();
        Ok(found.into_iter().map(ids).collect())
    }

    /// Deletes everything but its conflicts. The layout goes last, so an interrupted wipe can be repeated.
    pub async fn wipe(&self, now: Millis) -> Result<(), StoreError> {
        for side in Side::BOTH {
            let mut tickets = self.tickets(side).pages(b"", 1000);
            while let Some(rows) = tickets.next().await? {
                let mut batch = Batch::default();
                rows.iter().for_each(|(_, ticket)| self.close_ticket(&mut batch, ticket, "dropped by a rebind", now));
                self.store.commit_lazily(batch).await?;
            }
        }
        for table in b"hclrqiugxowbpfyavnm" {
            self.clear(&[*table]).await?;
        }
        Ok(())
    }

    /// Has a side's history read again. If it is made `Unread`, nothing is created from the other side until then.
    pub fn reread(&self, batch: &mut Batch, side: Side, becomes: History) {
        self.checkpoints(side).delete(batch, HISTORY);
        self.history(side).update(batch, b"", move |now| {
            Some(if now.unwrap_or_default() == History::Unread { History::Unread } else { becomes })
        });
    }

    /// Makes both sides be read again from the start, as if for the first time.
    pub async fn rewind(&self) -> Result<(), StoreError> {
        for side in Side::BOTH {
            self.drop_queued_values(side, |_| true).await?;
        }
        self.clear(b"h").await?;
        self.clear(b"c").await
    }

    /// Drops the stored copies of a side's records, and has it read again in their place.
    pub async fn rewind_copies(&self, side: Side) -> Result<(), StoreError> {
        if self.copies(side).first().await?.is_some() {
            for table in b"hcy" {
                self.clear(&[*table, side as u8]).await?;
            }
        }
        Ok(())
    }

    async fn clear(&self, table: &[u8]) -> Result<(), StoreError> {
        let (backend, prefix) = (&self.store.0.backend, self.prefix(table));
        loop {
            let scan = Scan { prefix: prefix.clone(), from: prefix.clone(), limit: 500 };
            let rows = backend.scan(vec![scan]).await?.concat();
            let last = rows.len() < 500;
            backend.commit(rows.into_iter().map(|(key, _)| super::Op::Delete(key)).collect(), last).await?;
            if last {
                return Ok(());
            }
        }
    }

    pub(super) fn count<'a>(&self, batch: &'a mut Batch) -> &'a mut Counts {
        batch.counts.entry(self.counts().key(b"")).or_default()
    }
}
