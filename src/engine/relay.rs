//! A mirror's way from its readers to its lane. Changes are handed over in memory, and a checkpoint is stored only
//! once all that came before it has been written or is on disk, so a record that goes straight through costs no row.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Context;
use super::job::{Case, Job, Reason};
use super::pace::Pace;
use super::reading::intake::bury;
use crate::plan::{Unconfirmed, Work};
use crate::record::{Id, Millis, Presence, Print, Record, Side};
use crate::store::{Batch, Checkpoint, Key, Priority, StoreError};
use crate::systems::Cursor;

/// A crash repeats at most this much work, beside what is in flight.
const BETWEEN_COMMITS: Duration = Duration::from_millis(50);
const BETWEEN_MENDS: Duration = Duration::from_secs(120);
const MOST_REMEMBERED: usize = 2_000_000;

#[derive(Default)]
pub struct Relay {
    /// Readers take turns, so that an older reading of a record never follows a newer one.
    pub reading: tokio::sync::Mutex<()>,
    handed: Mutex<VecDeque<Job>>,
    /// Each checkpoint, oldest first, with the page that it waits for.
    waiting: Mutex<VecDeque<(Arc<Parcel>, &'static str, Checkpoint)>>,
    committing: tokio::sync::Mutex<()>,
    progress: Notify,
    recent: Mutex<Recent>,
    /// The records that have a copy in the state, where the source cannot be read by id.
    copied: Mutex<HashSet<Print>>,
    is_loaded: AtomicBool,
}

/// How many of one page's records are in memory only.
pub struct Parcel(AtomicUsize);

/// What has been sent lately, by id: each change is read more than once, and there is no link to show it.
#[derive(Default)]
struct Recent {
    newer: HashMap<Print, Print>,
    older: HashMap<Print, Print>,
    turned_at: Millis,
}

impl Recent {
    fn is_repeat(&mut self, id: Print, digest: Print) -> bool {
        self.newer.insert(id, digest).or_else(|| self.older.remove(&id)) == Some(digest)
    }
}

impl Relay {
    pub fn take(&self, most: usize) -> Vec<Job> {
        let mut handed = self.handed.lock();
        let count = most.min(handed.len());
        handed.drain(..count).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.lock().is_empty()
    }
}

impl Context {
    /// `reached` is the checkpoint, of this `name`, that passes them. It waits while the lane has enough.
    pub(super) async fn hand_over(&self, side: Side, records: Vec<Record>, name: &'static str, reached: &Checkpoint) {
        let (relay, most, now) = (&self.relay, Pace::of(self, side).records_in_flight(), self.now());
        self.until_relay(|| self.signals().relayed.load(Ordering::SeqCst) < most).await;
        let records = self.without_repeats(side, records, name == crate::store::HISTORY);
        let parcel = Arc::new(Parcel(records.len().into()));
        self.signals().relayed.fetch_add(records.len(), Ordering::SeqCst);
        relay.handed.lock().extend(records.into_iter().map(|record| Job::relayed(record, parcel.clone(), now)));
        relay.waiting.lock().push_back((parcel, name, reached.clone()));
        relay.progress.notify_waiters();
        self.state.store.doorbell(&self.state.name, side).relayed.notify_one();
    }

    fn without_repeats(&self, side: Side, mut records: Vec<Record>, is_history: bool) -> Vec<Record> {
        let (source, now, mut recent) = (self.remote(side), self.now(), self.relay.recent.lock());
        let span = (source.profile.look_back + source.profile.poll) * 2 + Duration::from_secs(60);
        let cursor = self.objects[side].traits().changes;
        if now.since(recent.turned_at) > span || (recent.newer.len() > MOST_REMEMBERED && cursor != Cursor::Whole) {
            (recent.older, recent.turned_at) = (std::mem::take(&mut recent.newer), now);
        }
        let old = source.api.time() - span;
        records.retain(|record| {
            let is_read_once = is_history && cursor != Cursor::Whole && record.stamp < old;
            is_read_once || !recent.is_repeat(Print::of(record.id.as_bytes()), self.mapping.digest(side, record))
        });
        records
    }

    /// For a record that has been read directly, which may show other values than any poll has.
    pub(super) fn note_read(&self, side: Side, job: &Job, record: &mut Record, batch: &mut Batch) {
        let (id, digest, recent) =
            (Print::of(job.id.as_bytes()), self.mapping.digest(side, record), &mut *self.relay.recent.lock());
        for sent in [&mut recent.newer, &mut recent.older].into_iter().filter_map(|it| it.get_mut(&id)) {
            *sent = if *sent == digest { digest } else { Print::UNKNOWN };
        }
        // A purged record reads as one that we may not see.
        if let (Reason::Seen(seen), Presence::Unseen) = (&job.reason, &record.presence)
            && !seen.is_live()
        {
            record.presence = seen.presence.clone();
            bury(self, side, seen, batch);
        }
    }

    async fn until_relay(&self, holds: impl Fn() -> bool) {
        loop {
            let progress = self.relay.progress.notified();
            if holds() {
                return;
            }
            progress.await;
        }
    }

    /// These jobs are done, or on disk.
    pub(super) fn release<'j>(&self, jobs: impl IntoIterator<Item = &'j mut Job>) {
        let parcels = jobs.into_iter().flat_map(|job| job.parcels.drain(..));
        let count = parcels.filter(|parcel| parcel.0.fetch_sub(1, Ordering::SeqCst) > 0).count();
        if count > 0 {
            self.signals().relayed.fetch_sub(count, Ordering::SeqCst);
            self.signals().handled.fetch_add(count as u64, Ordering::Relaxed);
            self.relay.progress.notify_waiters();
        }
    }

    /// Queues records that must wait for a retry, so that they hold up no checkpoint. Gives the row and its size.
    pub(super) async fn set_down(&self, side: Side, cases: &mut [Case]) -> Result<Option<(Key, usize)>, StoreError> {
        let (mut batch, mut jobs) = (Batch::default(), cases.iter_mut().map(|case| &mut case.job).collect::<Vec<_>>());
        jobs.retain(|job| !job.parcels.is_empty());
        if jobs.is_empty() {
            return Ok(None);
        }
        jobs.iter().for_each(|job| self.keep_copy(side, job, &mut batch));
        let work: Vec<Work> = jobs.iter().map(|job| Work::Check(job.id.clone())).collect();
        let row = self.state.put_row(&mut batch, side, Priority::Live, &work, self.now());
        self.state.store.commit_lazily(batch).await?;
        jobs.iter_mut().for_each(|job| job.add_row(&row));
        self.release(jobs);
        Ok(Some((row, work.len())))
    }

    pub(super) fn keep_copy(&self, side: Side, job: &Job, batch: &mut Batch) {
        if let (Reason::Seen(record), true) = (&job.reason, self.keeps_copies(side)) {
            self.relay.copied.lock().insert(Print::of(job.id.as_bytes()));
            self.state.copies(side).put(batch, &job.id, record);
        }
    }

    /// For records that are done. An old copy would otherwise be sent again after a restart.
    pub(super) fn drop_copies<'i>(&self, side: Side, ids: impl Iterator<Item = &'i Id>, batch: &mut Batch) {
        let mut copied = self.relay.copied.lock();
        if !copied.is_empty() {
            ids.filter(|id| copied.remove(&Print::of(id.as_bytes())))
                .for_each(|id| self.state.copies(side).delete(batch, id));
        }
    }

    /// Before the lane starts.
    pub(super) async fn load_relay(&self, side: Side) -> Result<(), StoreError> {
        if self.mapping.sync.is_mirror && self.keeps_copies(side) && !self.relay.is_loaded.swap(true, Ordering::SeqCst)
        {
            let mut pages = self.state.copies(side).pages(b"", 1000);
            while let Some(rows) = pages.next().await? {
                self.relay.copied.lock().extend(rows.iter().map(|(id, _)| Print::of(id)));
            }
        }
        Ok(())
    }

    /// Stores each checkpoint that has nothing left before it.
    pub(super) async fn commit_relayed(&self, side: Side) -> Result<(), StoreError> {
        let (_turn, mut batch) = (self.relay.committing.lock().await, Batch::default());
        let passed = {
            let waiting = self.relay.waiting.lock();
            let passed = waiting.iter().take_while(|(parcel, ..)| parcel.0.load(Ordering::SeqCst) == 0);
            passed.inspect(|(_, name, reached)| self.state.checkpoints(side).put(&mut batch, name, reached)).count()
        };
        self.state.store.commit(batch).await?;
        self.relay.waiting.lock().drain(..passed);
        self.relay.progress.notify_waiters();
        Ok(())
    }

    pub(super) async fn keep_committing(&self, side: Side) -> Result<(), StoreError> {
        loop {
            self.until_relay(|| {
                self.relay.waiting.lock().front().is_some_and(|(parcel, ..)| parcel.0.load(Ordering::SeqCst) == 0)
            })
            .await;
            self.commit_relayed(side).await?;
            tokio::time::sleep(BETWEEN_COMMITS).await;
        }
    }

    /// A write with no answer may have landed on top of a later one, so its record is sent again once it no longer can.
    pub(super) async fn keep_mending(&self, side: Side) -> Result<(), StoreError> {
        loop {
            let mut pages = self.state.doubts(side).pages(b"", 1000);
            while let Some(rows) = pages.next().await? {
                let (mut batch, now) = (Batch::default(), self.now());
                let is_over = move |writes: &Vec<Unconfirmed>| !writes.iter().any(|write| write.may_yet_land(now));
                let ids: Vec<Id> =
                    rows.iter().filter(|it| is_over(&it.1)).map(|(id, _)| Id::from_utf8_lossy(id)).collect();
                ids.iter().for_each(|id| {
                    self.state.doubts(side).update(&mut batch, id, move |it| it.filter(|it| !is_over(it)))
                });
                self.state.enqueue(&mut batch, side, Priority::Bulk, ids.into_iter().map(Work::Check).collect(), now);
                self.state.store.commit(batch).await?;
            }
            tokio::time::sleep(BETWEEN_MENDS).await;
        }
    }

    pub(super) async fn until_relayed(&self) {
        self.until_relay(|| self.relay.is_empty()).await;
    }
}
