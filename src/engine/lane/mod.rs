//! One direction of one sync: it fills batches from the queue and from due tickets, and starts their attempts.

mod attempt;
mod backlog;
mod precedence;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Context;
use super::job::{Job, Reason};
use super::pace::Pace;
use crate::plan::Work;
use crate::record::{Id, Millis, Side};
use crate::store::{Batch, Doorbell, Priority, StoreError};
use attempt::{Attempt, Returned};
use backlog::{Backlog, priority_of};
use precedence::has_bulk_rows;

/// How long a batch that is not full waits for a reader that is about to queue more.
const LINGER: Duration = Duration::from_secs(1);
const LIVE_LINGER: Duration = Duration::from_millis(200);
/// The wall clock can jump, so a far-off due time is looked at again this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub struct Lane {
    context: Arc<Context>,
    side: Side,
    stop: CancellationToken,
    doorbell: Arc<Doorbell>,
    pace: Pace,
    turns: Arc<Semaphore>,
    attempts: JoinSet<Result<Returned, StoreError>>,
    backlog: Backlog,
    /// Due tickets that have been made into jobs.
    timers: HashSet<Id>,
    /// None if no ticket is waiting.
    next_due: Option<Millis>,
    lingering_since: Option<Instant>,
}

impl Lane {
    pub fn new(context: Arc<Context>, side: Side, stop: CancellationToken) -> Self {
        let pace = Pace::of(&context, side);
        Self {
            doorbell: context.state.store.doorbell(&context.state.name, side),
            pace,
            turns: Arc::new(Semaphore::new(pace.turns)),
            attempts: JoinSet::new(),
            backlog: if context.mapping.sync.is_mirror { Backlog::in_order() } else { Backlog::default() },
            timers: HashSet::new(),
            next_due: Some(Millis(0)),
            lingering_since: None,
            context,
            side,
            stop,
        }
    }

    /// Once stopped, it returns when the calls in flight have been committed.
    pub async fn run(mut self) -> Result<(), StoreError> {
        self.context.load_relay(self.side).await?;
        let mut rows = self.context.state.queue(self.side).pages(b"", 16);
        while let Some(page) = rows.next().await? {
            self.doorbell.rows.lock().extend(page.into_iter().map(|(row, _)| row));
        }
        let pulse = self.context.engine.pulse.clone();
        while !self.stop.is_cancelled() {
            let (beat, recall_at) = (pulse.next(), self.backlog.recall());
            self.pace = Pace::of(&self.context, self.side);
            let is_open = self.is_open();
            if is_open {
                self.refill().await?;
            }
            self.note_loaded();
            self.shrink_if_idle();
            let linger_until = self.linger();
            let has_room = self.attempts.len() < self.pace.most_attempts();
            let can_start = is_open && has_room && linger_until.is_none() && self.backlog.ready() > 0;
            let due_at = self.next_due.filter(|_| is_open && self.backlog.ready_live() < self.pace.batch_size);
            let due_at = due_at.map(|at| Instant::now() + at.since(self.context.now()).min(LONGEST_SLEEP));
            let wake_at = [recall_at, linger_until, due_at].into_iter().flatten().min();
            tokio::select! {
                biased;
                () = self.stop.cancelled() => {}
                Some(returned) = self.attempts.join_next() => self.receive(returned??).await?,
                Ok(turn) = self.turns.clone().acquire_many_owned(self.pace.turns_per_batch), if can_start => {
                    let attempt = Attempt::new(self.context.clone(), self.side, self.turns.clone(), self.stop.clone());
                    self.attempts.spawn(attempt.run(self.backlog.take(self.pace.batch_size), turn).in_current_span());
                    self.lingering_since = None;
                }
                () = self.doorbell.ring.notified() => self.next_due = Some(Millis(0)),
                () = self.doorbell.relayed.notified() => {}
                () = beat => {}
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            }
        }
        while let Some(returned) = self.attempts.join_next().await {
            self.receive(returned??).await?;
        }
        if self.context.mapping.sync.mirrored() == Some(self.side) {
            self.context.commit_relayed(self.side).await
        } else {
            Ok(())
        }
    }

    /// Until the target's history is read, a record that is already there would be created again.
    fn is_open(&self) -> bool {
        let is_read = |side: Side| self.context.signals().has_read(side);
        !self.context.is_paused()
            && (is_read(self.side.other()) || self.context.mapping.sync.is_mirror)
            && (is_read(self.side) || self.context.mapping.sync.match_keys.is_empty())
    }

    async fn refill(&mut self) -> Result<(), StoreError> {
        let now = self.context.now();
        if self.next_due.is_some_and(|at| at <= now) && self.backlog.ready_live() < self.pace.batch_size {
            let limit = self.timers.len() + 2 * self.pace.batch_size;
            let due = self.context.state.due(self.side).starting_with(&[b""], limit).await?.concat();
            self.next_due = (due.len() == limit).then_some(now);
            for (_, (at, id)) in due {
                if at > now {
                    self.next_due = Some(at);
                    break;
                } else if self.timers.insert(id.clone()) {
                    self.backlog.add(Job::new(id, Reason::Timer));
                }
            }
        }
        while let Some(row) = self.next_row() {
            if let Some(work) = self.context.state.queue(self.side).get(&row).await? {
                self.context.heft[self.side].note(work.iter().filter_map(Work::record));
                self.pace = Pace::of(&self.context, self.side);
                self.backlog.add_row(row, work);
            }
        }
        if self.context.mapping.sync.mirrored() == Some(self.side) {
            let room = (4 * self.pace.batch_size).saturating_sub(self.backlog.ready());
            self.context.relay.take(room).into_iter().for_each(|job| self.backlog.add(job));
        }
        Ok(())
    }

    fn next_row(&self) -> Option<Vec<u8>> {
        let priority = priority_of(self.doorbell.rows.lock().first()?);
        let wanted = match priority {
            // Timers are live too, and a million of them must leave room for fresh edits.
            Priority::Live => self.backlog.ready_live() < 4 * self.pace.batch_size,
            Priority::Bulk => self.backlog.ready() < 2 * self.pace.batch_size && self.may_load(),
        };
        if wanted && self.backlog.waiting() < self.pace.most_set_aside {
            self.doorbell.rows.lock().pop_first()
        } else {
            None
        }
    }

    fn note_loaded(&self) {
        let signals = self.context.signals();
        if signals.has_read(self.side)
            && !self.backlog.holds_bulk()
            && !has_bulk_rows(&self.doorbell)
            && !signals.loaded[self.side].swap(true, Ordering::SeqCst)
        {
            self.context.engine.pulse.beat();
        }
    }

    fn shrink_if_idle(&mut self) {
        if self.attempts.is_empty() && self.backlog.ready() == 0 && !self.more_is_coming() {
            self.backlog.shrink();
            self.context.queued.lock()[self.side].shrink_to_fit();
        }
    }

    fn more_is_coming(&self) -> bool {
        self.context.signals().readers[self.side].mid_window.load(Ordering::SeqCst) > 0
    }

    /// Until when to hold back a batch that is not full, since calls are what an allowance counts.
    fn linger(&mut self) -> Option<Instant> {
        if !self.more_is_coming() || !(1..self.pace.batch_size).contains(&self.backlog.ready()) {
            return None;
        }
        let longest = if self.backlog.ready_live() > 0 { LIVE_LINGER } else { LINGER };
        Some(*self.lingering_since.get_or_insert_with(Instant::now) + longest).filter(|&until| until > Instant::now())
    }

    async fn receive(&mut self, returned: Returned) -> Result<(), StoreError> {
        returned.rows.into_iter().for_each(|(row, size)| self.backlog.note_row(row, size));
        for job in returned.finished {
            if !self.timers.is_empty() && self.timers.remove(&job.id) {
                self.next_due = Some(Millis(0));
            }
            self.backlog.finish(job);
        }
        self.backlog.set_aside(returned.unfinished);
        let mut batch = Batch::default();
        for (row, size) in self.backlog.take_finished_rows() {
            self.context.state.dequeue(&mut batch, self.side, &row, size);
            self.context.signals().handled.fetch_add(size as u64, Ordering::Relaxed);
        }
        self.context.state.store.commit_lazily(batch).await
    }
}
