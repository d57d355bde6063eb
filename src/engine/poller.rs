//! The three readers of a side. History is read once. The live reader follows the newest changes.
//! The sweep reads each span of time once more, `look_back` later, for whatever showed up late.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep, sleep_until};

use super::absence::{Roll, check_absent};
use super::inbox::keep_pulling;
use super::intake::intake;
use super::named::check_named;
use super::scan::{Scan, Sink};
use super::{Context, Pass, Trouble};
use crate::plan::Work;
use crate::record::{Id, Millis, Print, Record, Side};
use crate::retry::code;
use crate::store::{Batch, Checkpoint, HISTORY, History, Priority, StoreError};
use crate::systems::{Cursor, Feed};

/// Stamps can be whole seconds, so a second is not over until the next has begun.
const GRAIN: Duration = Duration::from_secs(1);
/// While changes are few, each poll repeats up to this much. That costs no call, and spares
/// a change from a lagging index the wait for the sweep.
const LONGEST_OVERLAP: Duration = Duration::from_secs(60);
const FEW_CHANGES: usize = 100;
/// A checkpoint that has passed no change is stored only this often.
const IDLE_SAVE: Duration = Duration::from_secs(300);

fn overlap(context: &Context, side: Side) -> Duration {
    context.remote(side).profile.look_back.clamp(GRAIN, LONGEST_OVERLAP)
}

/// Sets the checkpoints of a side that has none, before its history is read.
pub async fn prepare(context: &Context, side: Side) -> Result<(), StoreError> {
    let (state, remote) = (&context.state, context.remote(side));
    let mut batch = Batch::default();
    for pass in Pass::ALL {
        if state.checkpoints(side).get(pass.name()).await?.is_none() {
            let behind = if pass.is_live() { overlap(context, side) } else { remote.profile.look_back + GRAIN };
            let checkpoint = Checkpoint { from: remote.api.time() - behind, ..Checkpoint::default() };
            state.checkpoints(side).put(&mut batch, pass.name(), &checkpoint);
        }
    }
    state.store.commit(batch).await?;
    let history = state.history(side).get(b"").await?.unwrap_or_default();
    context.signals().readers[side].history_read.store(history != History::Unread, Ordering::SeqCst);
    Ok(())
}

struct Reader<'a> {
    context: &'a Context,
    side: Side,
    pass: Pass,
    /// Of its checkpoint.
    name: &'static str,
    saved: Checkpoint,
    /// Records read in the present window.
    count: usize,
    /// For the live reader: what its last poll saw, and what this one has.
    memory: Option<Memory>,
    cursor: Cursor,
    /// For a live reader that reads everything.
    roll: Option<Roll>,
}

#[derive(Default)]
struct Memory {
    earlier: HashMap<(Id, Millis), Print>,
    latest: HashMap<(Id, Millis), Print>,
    /// A record stamped before this cannot change again and keep its stamp.
    settled_before: Millis,
}

#[async_trait]
impl Sink for Reader<'_> {
    async fn unread(&mut self, ids: Vec<Id>) -> Result<(), StoreError> {
        let (state, mut batch) = (&self.context.state, Batch::default());
        state.enqueue(
            &mut batch,
            self.side,
            Priority::Live,
            ids.into_iter().map(Work::Check).collect(),
            self.context.now(),
        );
        state.store.commit(batch).await
    }

    async fn accept(&mut self, mut records: Vec<Record>, reached: &Checkpoint) -> Result<(), Trouble> {
        self.count += records.len();
        if let Some(roll) = &mut self.roll {
            records.iter().for_each(|record| roll.add(&record.id));
        }
        if let Some(memory) = &mut self.memory {
            records.retain(|record| {
                let (key, digest) = ((record.id.clone(), record.stamp), self.context.mapping.digest(self.side, record));
                let is_repeat = memory.earlier.get(&key) == Some(&digest);
                if (Millis(1)..memory.settled_before).contains(&record.stamp) && self.count <= FEW_CHANGES {
                    memory.latest.insert(key, digest);
                }
                !is_repeat
            });
        }
        if self.context.mapping.sync.is_mirror {
            if !records.is_empty() || (self.roll.is_none() && reached.position != self.saved.position) {
                self.context.hand_over(self.side, records, self.name, reached).await;
                self.saved = reached.clone();
            }
            return Ok(());
        }
        let priority = if self.pass.is_live() { Priority::Live } else { Priority::Bulk };
        if self.name == HISTORY {
            check_named(self.context, self.side, &records).await?;
        }
        let batch = intake(self.context, self.side, records, priority).await?;
        let has_moved =
            self.roll.is_none() && (&reached.position, &reached.cuts) != (&self.saved.position, &self.saved.cuts);
        if batch.is_empty() && !has_moved {
            return Ok(());
        }
        self.await_room().await;
        Ok(self.save(batch, reached).await?)
    }
}

impl<'a> Reader<'a> {
    async fn open(
        context: &'a Context,
        side: Side,
        pass: Pass,
        name: &'static str,
    ) -> Result<(Self, Checkpoint), StoreError> {
        let saved = context.state.checkpoints(side).get(name).await?.unwrap_or_default();
        let memory = pass.is_live().then(Memory::default);
        let cursor = context.objects[side].traits().cursor(pass.feed());
        Ok((Self { context, side, pass, name, saved: saved.clone(), count: 0, memory, cursor, roll: None }, saved))
    }

    /// What is queued can still be sent, and its links stored, in the room that is left.
    async fn await_room(&self) {
        let (context, fault) = (self.context, &self.context.signals().readers[self.side][self.pass].fault);
        while let Some(why) = context.state.store.shortage() {
            if fault.lock().replace(format!("{}: {why}", code::DISK_FULL)).is_none() {
                tracing::error!(why, "intake has stopped");
                context.engine.pulse.beat();
            }
            sleep(GRAIN).await;
        }
        *fault.lock() = None;
    }

    async fn save(&mut self, mut batch: Batch, reached: &Checkpoint) -> Result<(), StoreError> {
        if self.context.mapping.sync.is_mirror {
            self.context.hand_over(self.side, Vec::new(), self.name, reached).await;
        } else {
            self.context.state.checkpoints(self.side).put(&mut batch, self.name, reached);
            self.context.state.store.commit(batch).await?;
        }
        self.saved = reached.clone();
        Ok(())
    }

    /// False if the window could not be read.
    async fn read(&mut self, checkpoint: &mut Checkpoint, to: Option<Millis>) -> Result<bool, StoreError> {
        let (context, side) = (self.context, self.side);
        let feed = if self.name == HISTORY { Feed::History } else { self.pass.feed() };
        context.engine.pulse.until(|| context.remote(side).pause_reason().is_none()).await;
        self.count = 0;
        if self.cursor == Cursor::Whole && self.name != HISTORY {
            (checkpoint.position, self.roll) = (None, Some(Roll::default()));
        }
        let turn = OptionFuture::from(context.mapping.sync.is_mirror.then(|| context.relay.reading.lock())).await;
        let outcome = (Scan { context, side, checkpoint, sink: self }).through(to, feed).await;
        drop(turn);
        if let Some(roll) = self.roll.take().filter(|_| outcome.is_ok() && feed == Feed::Changes) {
            check_absent(context, side, roll).await?;
        }
        note_outcome(context, side, self.pass, outcome).await
    }

    async fn finish(&mut self, checkpoint: &mut Checkpoint, from: Millis) -> Result<(), StoreError> {
        let now = self.context.now();
        *checkpoint = Checkpoint { from, finished_at: Some(now), cuts: Vec::new(), ..checkpoint.clone() };
        if (self.count > 0 && self.cursor == Cursor::Clock)
            || self.saved.finished_at.is_none_or(|at| now.since(at) >= IDLE_SAVE)
        {
            self.save(Batch::default(), checkpoint).await?;
        }
        Ok(())
    }
}

/// False if the reading failed, which is then shown and waited out.
pub async fn note_outcome(
    context: &Context,
    side: Side,
    pass: Pass,
    outcome: Result<(), Trouble>,
) -> Result<bool, StoreError> {
    let fault = &context.signals().readers[side][pass].fault;
    let (side, failure) = match outcome {
        Ok(()) => {
            *fault.lock() = None;
            return Ok(true);
        }
        Err(Trouble::Store(error)) => return Err(error),
        Err(Trouble::Read(system, fault)) => (system, fault),
        Err(Trouble::Unfit(fault)) => (side, fault),
    };
    let about = format!("polling {} for {}", context.remote(side).profile.name, context.state.name);
    context.engine.log_fault(about, &failure).await;
    if !context.blames_schema(side, &failure).await
        && !context.engine.blames_system(context.index, side, &failure).await
    {
        if fault.lock().replace(failure.to_string()).is_none() {
            tracing::warn!(side = side.name(), code = failure.code, "a poll failed; `tandem status` has the reason");
        }
        context.engine.pulse.beat();
        sleep(failure.retry_after.unwrap_or_default()).await;
    }
    Ok(false)
}

pub async fn keep_reading(context: &Context, side: Side, pass: Pass) -> Result<(), StoreError> {
    // A mirror takes no notice of its target.
    let is_polled = !context.mapping.sync.sides[side].is_mirror;
    if pass == Pass::Sweep && context.state.history(side).get(b"").await? != Some(History::Read) {
        read_history(context, side).await?;
    }
    let (traits, own) = (context.objects[side].traits(), &context.mapping.sync.sides[side]);
    let has_look_back = !context.remote(side).profile.look_back.is_zero();
    match (pass, if is_polled { traits.cursor(pass.feed()) } else { Cursor::Unpolled }) {
        (Pass::Answers, _) if own.reach.pulls && context.mapping.sync.direction.leaves(side.other()) => {
            keep_pulling(context, side).await
        }
        (Pass::Live, Cursor::Clock | Cursor::Mark { .. } | Cursor::Whole) => follow(context, side, pass).await,
        (Pass::LiveRemovals, cursor) if cursor != Cursor::Unpolled && !traits.changes_show_deletes => {
            follow(context, side, pass).await
        }
        (Pass::Sweep | Pass::SweepRemovals, Cursor::Clock) => sweep(context, side, pass).await,
        (Pass::Sweep | Pass::SweepRemovals, Cursor::Mark { sweeps: true }) if has_look_back => {
            sweep_marks(context, side, pass).await
        }
        _ => {
            *context.signals().readers[side][pass].since.lock() = Millis(i64::MAX);
            context.engine.pulse.beat();
            Ok(())
        }
    }
}

async fn follow(context: &Context, side: Side, pass: Pass) -> Result<(), StoreError> {
    let (remote, signals) = (context.remote(side), &context.signals().readers[side][pass]);
    // The history gives the first mark.
    let is_timed = context.objects[side].traits().changes == Cursor::Clock;
    context
        .engine
        .pulse
        .until(|| is_timed || context.signals().readers[side].history_read.load(Ordering::SeqCst))
        .await;
    let (mut reader, mut checkpoint) = Reader::open(context, side, pass, pass.name()).await?;
    loop {
        let (next_poll, began, server_time) = (Instant::now() + remote.profile.poll, context.now(), remote.api.time());
        // A server's clock that was once wrong must not leave the checkpoint in the future.
        checkpoint.from = checkpoint.from.min(server_time);
        if let Some(memory) = &mut reader.memory {
            (memory.earlier, memory.settled_before) = (std::mem::take(&mut memory.latest), server_time - 2 * GRAIN);
        }
        if reader.read(&mut checkpoint, None).await? {
            let longest = overlap(context, side);
            let overlap =
                if reader.count > FEW_CHANGES { (remote.profile.poll / 3).clamp(GRAIN, longest) } else { longest };
            let from = checkpoint.from.max(server_time - overlap);
            reader.finish(&mut checkpoint, from).await?;
            *signals.since.lock() = began;
            context.engine.pulse.beat();
        } else if remote.pause_reason().is_some() {
            continue;
        } else {
            sleep_until(next_poll).await;
        }
        tokio::select! {
            biased;
            () = signals.hurry.notified() => {}
            () = sleep_until(next_poll) => {}
        }
    }
}

async fn sweep(context: &Context, side: Side, pass: Pass) -> Result<(), StoreError> {
    let (remote, signals) = (context.remote(side), &context.signals().readers[side][pass]);
    let (poll, look_back) = (remote.profile.poll, remote.profile.look_back);
    let span = (look_back / 2).max(poll);
    let (mut reader, mut checkpoint) = Reader::open(context, side, pass, pass.name()).await?;
    loop {
        let (began, to) = (context.now(), (remote.api.time() - look_back - GRAIN).whole_second());
        checkpoint.from = checkpoint.from.min(to);
        let mut wait = span.saturating_sub(to.since(checkpoint.from));
        if wait.is_zero() {
            if !reader.read(&mut checkpoint, Some(to)).await? {
                sleep(poll).await;
                continue;
            }
            reader.finish(&mut checkpoint, to).await?;
            wait = span;
        }
        *signals.since.lock() = began;
        context.engine.pulse.beat();
        tokio::select! {
            biased;
            () = signals.hurry.notified() => {}
            () = sleep(wait) => {}
        }
    }
}

/// Each round reads from the mark that the round before the last one ended at, which is at least `look_back` old.
async fn sweep_marks(context: &Context, side: Side, pass: Pass) -> Result<(), StoreError> {
    let (remote, signals) = (context.remote(side), &context.signals().readers[side][pass]);
    let span = remote.profile.look_back.max(remote.profile.poll);
    let (mut reader, mut checkpoint) = Reader::open(context, side, pass, pass.name()).await?;
    loop {
        let began = context.now();
        let mut wait = checkpoint.finished_at.map_or(Duration::ZERO, |at| (at + span).since(began).min(span));
        if wait.is_zero() {
            let from = checkpoint.position.clone();
            while !reader.read(&mut checkpoint, None).await? {
                sleep(remote.profile.poll).await;
            }
            let ahead = std::mem::replace(&mut checkpoint.ahead, checkpoint.position.take());
            (checkpoint.position, checkpoint.finished_at, wait) = (ahead.or(from), Some(context.now()), span);
            reader.save(Batch::default(), &checkpoint).await?;
        }
        *signals.since.lock() = began;
        context.engine.pulse.beat();
        tokio::select! {
        biased;
        () = signals.hurry.notified() => {}
        () = sleep(wait) => {}
        }
    }
}

async fn read_history(context: &Context, side: Side) -> Result<(), StoreError> {
    let (state, signals) = (&context.state, &context.signals().readers[side]);
    let (mut reader, mut checkpoint) = Reader::open(context, side, Pass::Sweep, HISTORY).await?;
    let is_polled = !context.mapping.sync.sides[side].is_mirror;
    while is_polled && !reader.read(&mut checkpoint, None).await? {
        sleep(context.remote(side).profile.poll).await;
    }
    if is_polled {
        context.until_relayed().await;
    }
    let mut batch = Batch::default();
    state.checkpoints(side).delete(&mut batch, HISTORY);
    for pass in [Pass::Live, Pass::Sweep].into_iter().filter(|_| checkpoint.position.is_some()) {
        let first = Checkpoint {
            position: checkpoint.position.clone(),
            finished_at: Some(context.now()),
            ..Checkpoint::default()
        };
        state
            .checkpoints(side)
            .update(&mut batch, pass.name(), move |old| old.filter(|it| it.position.is_some()).or(Some(first.clone())));
    }
    state.history(side).put(&mut batch, b"", &History::Read);
    state.store.commit(batch).await?;
    tracing::info!(side = side.name(), records = reader.count, "history read");
    signals.history_read.store(true, Ordering::SeqCst);
    context.engine.pulse.beat();
    Ok(())
}
