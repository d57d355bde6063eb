//! Drops closed failures and conflicts once they are older than the profile's `retention`.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Engine;
use crate::record::Millis;
use crate::store::{Batch, StoreError, Table};

const LONGEST_REST: Duration = Duration::from_secs(3600);

pub async fn enforce(engine: &Engine) {
    loop {
        if let Err(error) = prune(engine).await {
            tracing::warn!(%error, "old failures and conflicts could not be dropped");
        }
        tokio::time::sleep((engine.profile.retention / 2).clamp(Duration::from_secs(1), LONGEST_REST)).await;
    }
}

async fn prune(engine: &Engine) -> Result<(), StoreError> {
    let store = &engine.store;
    prune_table(engine, || store.closed_failures(), |ticket| ticket.failure.as_ref()?.closed_at).await?;
    prune_table(engine, || store.system_faults(), |row| Some(row.last)).await?;
    for sync in &engine.profile.syncs {
        prune_table(engine, || store.sync(&sync.name).conflicts(), |row| Some(row.conflict.at)).await?;
    }
    Ok(())
}

async fn prune_table<V: Serialize + DeserializeOwned + 'static>(
    engine: &Engine,
    table: impl Fn() -> Table<V>,
    dated: impl Fn(&V) -> Option<Millis>,
) -> Result<(), StoreError> {
    let oldest_kept = engine.clock.now() - engine.profile.retention;
    let mut pages = table().pages(b"", 500);
    while let Some(rows) = pages.next().await? {
        let mut batch = Batch::default();
        for (name, _) in rows.into_iter().filter(|(_, row)| dated(row).is_some_and(|at| at < oldest_kept)) {
            table().delete(&mut batch, name);
        }
        engine.store.commit_lazily(batch).await?;
    }
    Ok(())
}
