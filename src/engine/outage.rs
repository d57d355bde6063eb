//! A sync that starts while one of its systems is paused. The other side's changes are read and stored all the same,
//! by the schema that the paused one last had.

use std::future::pending;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;

use super::reading::poller;
use super::{Context, Engine, Pass, Trouble, layout, restored, round};
use crate::record::{Column, Id, Record, Side, Sides, Write};
use crate::retry::Fault;
use crate::systems::{Feed, Object, Page, Traits, Window, Written};

/// The paused side, which answers every call with the reason.
struct Unreached {
    columns: Vec<Column>,
    reason: Fault,
}

/// Returns once neither system is paused.
pub async fn outlast(engine: &Arc<Engine>, index: usize) -> Result<(), Trouble> {
    let pause_of = |side: Side| engine.remotes[engine.profile.syncs[index].sides[side].system].pause_fault();
    let pauses = || Side::BOTH.map(|side| pause_of(side).is_some());
    while engine.paused_remote(index).is_some() {
        let before = pauses();
        let reading = async {
            match Side::BOTH.map(pause_of) {
                [Some(reason), None] => read_opposite(engine, index, Side::Left, reason).await,
                [None, Some(reason)] => read_opposite(engine, index, Side::Right, reason).await,
                _ => pending().await,
            }
        };
        tokio::select! {
            biased;
            () = engine.pulse.until(|| pauses() != before || before == [false; 2]) => {}
            ended = reading => ended?,
        }
    }
    Ok(())
}

/// Ends only if the schema of the side that it reads has changed.
async fn read_opposite(engine: &Arc<Engine>, index: usize, paused: Side, reason: Fault) -> Result<(), Trouble> {
    engine.store.settled().await;
    let Some(context) = open(engine, index, paused, reason).await? else { return pending().await };
    for side in Side::BOTH {
        round::recover(&context, side).await?;
    }
    poller::prepare(&context, paused.other()).await?;
    *context.signals().problem.lock() = None;
    let reading = async {
        try_join_all(Pass::ALL.map(|pass| poller::keep_reading(&context, paused.other(), pass))).await?;
        pending().await
    };
    context.schema_watch.outdated.run_until_cancelled(reading).await.unwrap_or(Ok(()))
}

/// None for a mirror, which stores no changes, and for a state that only both live schemas can fit to the profile.
async fn open(engine: &Arc<Engine>, index: usize, paused: Side, reason: Fault) -> Result<Option<Context>, Trouble> {
    let sync = &engine.profile.syncs[index];
    let state = engine.store.sync(&sync.name);
    let stored = layout::stored(&engine.profile, sync, &state).await?;
    let columns = std::mem::take(&mut state.schemas().get(b"").await?.unwrap_or_default()[paused]);
    let is_known =
        stored.columns[paused] == sync.sides[paused].columns && columns.len() == stored.columns[paused].len();
    if sync.is_mirror || !is_known || restored::is_due(&state).await? {
        return Ok(None);
    }
    let unreached: Arc<dyn Object> = Arc::new(Unreached { columns, reason });
    let objects = Sides::from(paused, unreached, engine.open(index, paused.other()).await?);
    match Context::over(engine, index, stored, objects, false).await {
        Ok((context, fitted)) => Ok(fitted.changes_nothing().then_some(context)),
        // The paused side's schema may have changed too.
        Err(Trouble::Unfit(_)) => Ok(None),
        Err(trouble) => Err(trouble),
    }
}

#[async_trait]
impl Object for Unreached {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn traits(&self) -> Traits {
        Traits::BY_CLOCK
    }

    async fn page(&self, _: Feed, _: Window, _: Option<&str>) -> Result<Page, Fault> {
        Err(self.reason.clone())
    }

    async fn read(&self, _: &[Id]) -> Result<Vec<Record>, Fault> {
        Err(self.reason.clone())
    }

    async fn find(&self, _: &[Id]) -> Result<Vec<Option<Record>>, Fault> {
        Err(self.reason.clone())
    }

    async fn write(&self, _: &[Write]) -> Result<Vec<Result<Written, Fault>>, Fault> {
        Err(self.reason.clone())
    }
}
