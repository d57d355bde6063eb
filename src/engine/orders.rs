//! Carries out large replays, which are accepted as lists of numbers so that nobody waits for each ticket to be rewritten.

use std::time::Duration;

use super::Engine;
use crate::retry::Entry;
use crate::store::{Batch, Order, StoreError};

const REST_AFTER_ERROR: Duration = Duration::from_secs(10);

pub async fn carry_out(engine: &Engine) {
    loop {
        match next(engine).await {
            Ok(true) => {}
            Ok(false) => engine.store.order_placed().notified().await,
            Err(error) => {
                tracing::warn!(%error, "a replay could not be started, and will be");
                tokio::time::sleep(REST_AFTER_ERROR).await;
            }
        }
    }
}

/// False if there is none.
async fn next(engine: &Engine) -> Result<bool, StoreError> {
    let (store, mut batch) = (&engine.store, Batch::default());
    let Some((row, Order { numbers, answer, user })) = store.orders().first().await? else { return Ok(false) };
    let _desk = store.desk().await;
    let tickets = store.open_tickets(&numbers).await?;
    // A replay that was pending when this one was asked for stands for both.
    let was_replayed = |entry: &Entry| entry.attempts.last().is_some_and(|(at, _)| *at >= answer.at);
    for old in tickets.into_iter().flatten().filter(|it| !it.history.iter().any(was_replayed)) {
        let mut new = old.clone();
        if new.start_replay(answer.clone(), &user, engine.clock.now()) {
            store.sync(&old.sync).set_ticket(&mut batch, Some(&old), Some(&new));
        }
    }
    store.orders().delete(&mut batch, row);
    store.commit_lazily(batch).await.map(|()| true)
}
