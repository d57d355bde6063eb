//! One reader's way from a page to the queue, with the checkpoint that passes it.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::OptionFuture;
use tokio::time::sleep;

use super::absence::{Roll, check_absent};
use super::intake::intake;
use super::named::check_named;
use super::poller::{FEW_CHANGES, GRAIN, note_outcome};
use super::scan::{Scan, Sink};
use crate::engine::{Context, Pass, Trouble};
use crate::plan::Work;
use crate::record::{Id, Millis, Print, Record, Side};
use crate::retry::code;
use crate::store::{Batch, Checkpoint, HISTORY, Priority, StoreError};
use crate::systems::{Cursor, Feed};

/// A checkpoint that has passed no change is stored only this often.
const IDLE_SAVE: Duration = Duration::from_secs(300);

pub struct Reader<'a> {
    context: &'a Context,
    side: Side,
    pass: Pass,
    /// Of its checkpoint.
    name: &'static str,
    saved: Checkpoint,
    /// Records read in the present window.
    pub count: usize,
    /// For the live reader: what its last poll saw, and what this one has.
    pub memory: Option<Memory>,
    cursor: Cursor,
    /// For a live reader that reads everything.
    roll: Option<Roll>,
}

#[derive(Default)]
pub struct Memory {
    pub earlier: HashMap<(Id, Millis), Print>,
    pub latest: HashMap<(Id, Millis), Print>,
    /// A record stamped before this cannot change again and keep its stamp.
    pub settled_before: Millis,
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
    pub async fn open(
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

    pub async fn save(&mut self, mut batch: Batch, reached: &Checkpoint) -> Result<(), StoreError> {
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
    pub async fn read(&mut self, checkpoint: &mut Checkpoint, to: Option<Millis>) -> Result<bool, StoreError> {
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

    pub async fn finish(&mut self, checkpoint: &mut Checkpoint, from: Millis) -> Result<(), StoreError> {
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
