//! Drops closed failures and conflicts once they are older than the profile's `retention`.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Engine;
use super::flights::scope;
use crate::record::{Millis, Side};
use crate::store::{Batch, StoreError, Table};

const LONGEST_REST: Duration = Duration::from_secs(3600);
/// Long enough for an answer to outlast a pause of the record that waits for it.
const ANSWERS_KEPT: Duration = Duration::from_secs(30 * 86_400);

pub async fn enforce(engine: &Engine) {
    loop {
        if let Err(error) = prune(engine).await {
            tracing::warn!(%error, "old failures and conflicts could not be dropped");
        }
        tokio::time::sleep((engine.profile.retention / 2).clamp(Duration::from_secs(1), LONGEST_REST)).await;
    }
}

async fn prune(engine: &Engine) -> Result<(), StoreError> {
    let (store, kept) = (&engine.store, engine.profile.retention);
    prune_table(engine, || store.closed_failures(), |ticket| Some(ticket.failure.as_ref()?.closed_at? + kept)).await?;
    prune_table(engine, || store.system_faults(), |row| Some(row.last + kept)).await?;
    for sync in &engine.profile.syncs {
        prune_table(engine, || store.sync(&sync.name).conflicts(), |row| Some(row.conflict.at + kept)).await?;
        for target in
            Side::BOTH.map(|side| &sync.sides[side]).into_iter().filter(|it| it.reach.answers_within.is_some())
        {
            let scope = scope(&engine.profile.systems[target.system].name, &target.object);
            prune_table(engine, || store.receipts(&scope), |row| Some(row.at + ANSWERS_KEPT)).await?;
        }
    }
    Ok(())
}

async fn prune_table<V: Serialize + DeserializeOwned + 'static>(
    engine: &Engine,
    table: impl Fn() -> Table<V>,
    expiry: impl Fn(&V) -> Option<Millis>,
) -> Result<(), StoreError> {
    let now = engine.clock.now();
    let mut pages = table().pages(b"", 500);
    while let Some(rows) = pages.next().await? {
        let mut batch = Batch::default();
        for (name, _) in rows.into_iter().filter(|(_, row)| expiry(row).is_some_and(|at| at < now)) {
            table().delete(&mut batch, name);
        }
        engine.store.commit_lazily(batch).await?;
    }
    Ok(())
}
