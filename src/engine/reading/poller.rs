//! The three readers of a side. History is read once. The live reader follows the newest changes.
//! The sweep reads each span of time once more, `look_back` later, for whatever showed up late.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::inbox::keep_pulling;
use super::reader::Reader;
use crate::engine::{Context, Pass, Trouble};
use crate::record::{Millis, Side};
use crate::store::{Batch, Checkpoint, HISTORY, History, StoreError};
use crate::systems::Cursor;

/// Stamps can be whole seconds, so a second is not over until the next has begun.
pub(super) const GRAIN: Duration = Duration::from_secs(1);
/// While changes are few, each poll repeats up to this much. That costs no call, and spares
/// a change from a lagging index the wait for the sweep.
const LONGEST_OVERLAP: Duration = Duration::from_secs(60);
pub(super) const FEW_CHANGES: usize = 100;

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
    context.engine.pulse.until(|| is_timed || context.signals().has_read(side)).await;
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
