//! Admins add, hide and retype fields while a sync runs. When a schema is no longer what it was, the sync reopens.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::health::patience;
use super::{Context, Trouble};
use crate::record::{Side, Sides};
use crate::retry::{Cause, Fault};

const ROUTINE_CHECK: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct SchemaWatch {
    /// When each side's schema was last asked for.
    checked: Sides<Mutex<Option<Instant>>>,
    pub outdated: CancellationToken,
}

impl Context {
    pub(super) fn missing_fields(&self) -> Option<String> {
        let columns = Side::BOTH.into_iter().flat_map(|side| self.objects[side].columns());
        let missing: Vec<&str> = columns.filter_map(|column| column.missing.as_deref()).collect();
        (!missing.is_empty()).then(|| format!("the other fields are syncing, but {}", missing.join("; ")))
    }

    /// Whether this fault comes of a changed schema, and so is no record's.
    pub(super) async fn blames_schema(&self, side: Side, fault: &Fault) -> bool {
        fault.cause == Cause::Schema && self.has_drifted(side).await
    }

    /// It asks at most once in a poll, however many records are refused.
    async fn has_drifted(&self, side: Side) -> bool {
        let mut checked = self.schema_watch.checked[side].lock().await;
        if checked.is_none_or(|at| at.elapsed() >= self.remote(side).profile.poll) {
            let is_changed = match self.engine.open(self.index, side).await {
                Ok(object) => object.columns() != self.objects[side].columns(),
                Err(trouble) => matches!(trouble, Trouble::Unfit(_)),
            };
            if is_changed {
                tracing::info!(side = side.name(), "the schema has changed");
                self.schema_watch.outdated.cancel();
            }
            *checked = Some(Instant::now());
        }
        self.schema_watch.outdated.is_cancelled()
    }

    /// A missing field is looked for as a paused system is probed.
    pub(super) async fn watch_schema(&self, side: Side) {
        let is_whole = self.objects[side].columns().iter().all(|column| column.missing.is_none());
        for wait in patience(self.remote(side).profile.poll) {
            sleep(if is_whole { ROUTINE_CHECK } else { wait }).await;
            if !self.is_paused() && self.has_drifted(side).await {
                return;
            }
        }
    }
}
