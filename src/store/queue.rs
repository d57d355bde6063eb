//! A direction's queue of changes. A row holds many: one for each would cost more than the rest of its transaction.

use super::sync_state::serial;
use super::{Batch, Key, Priority, StoreError, SyncState};
use crate::plan::Work;
use crate::record::{Id, Millis, Record, Side, fitting};

const WORK_PER_ROW: usize = 200;
const BYTES_PER_ROW: usize = 1 << 20;

/// When the row with this name was stored.
pub fn queued_at(row: &[u8]) -> Millis {
    Millis(row.get(1..).and_then(<[u8]>::first_chunk).copied().map_or(0, i64::from_be_bytes))
}

impl SyncState {
    pub fn enqueue(&self, batch: &mut Batch, side: Side, priority: Priority, work: Vec<Work>, now: Millis) {
        let bytes: usize = work.iter().filter_map(Work::record).map(Record::weight).sum();
        let per_row = fitting(bytes / work.len().max(1), BYTES_PER_ROW, WORK_PER_ROW);
        let mut work = work.into_iter().peekable();
        while work.peek().is_some() {
            let row = self.put_row(batch, side, priority, &work.by_ref().take(per_row).collect(), now);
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
}
