//! Letters between processes. They go through the database, so workers need no address, token or route to each other.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};
use tokio_postgres::AsyncMessage;

use super::{Database, query};
use crate::store::StoreError;

/// A worker that is well takes a letter at once.
const TAKEN_WITHIN: Duration = Duration::from_millis(1500);
const LONGEST_POLL: Duration = Duration::from_millis(200);

pub struct Letter {
    pub id: i64,
    pub body: String,
}

pub enum Delivery {
    Replied(String),
    /// It has been withdrawn unread.
    NotTaken,
    /// Its worker died with it in hand.
    Lost,
}

impl Database {
    pub async fn post(&self, worker: &str, body: &str) -> Result<Delivery, StoreError> {
        let sql =
            "INSERT INTO tandem_letters (worker, body) VALUES ($1, $2) RETURNING id, pg_notify('tandem', $1)::text";
        let id: i64 = query(&self.pool, sql, &[&worker, &body]).await?.first().map_or(0, |row| row.get(0));
        let began = Instant::now();
        loop {
            sleep((began.elapsed() / 4).min(LONGEST_POLL)).await;
            let sql =
                "DELETE FROM tandem_letters l WHERE id = $1 AND (reply IS NOT NULL OR (NOT is_taken AND $2) OR NOT (
                           EXISTS (SELECT FROM tandem_workers WHERE name = l.worker AND expires_at > now())
                           OR EXISTS (SELECT FROM tandem_tenants WHERE holder = l.worker AND expires_at > now())))
                       RETURNING reply, is_taken";
            if let Some(row) = query(&self.pool, sql, &[&id, &(began.elapsed() > TAKEN_WITHIN)]).await?.first() {
                let unanswered = if row.get(1) { Delivery::Lost } else { Delivery::NotTaken };
                return Ok(row.get::<_, Option<String>>(0).map_or(unanswered, Delivery::Replied));
            }
        }
    }

    /// This worker's new letters. It also drops those that nobody has come back for.
    pub async fn take_letters(&self) -> Result<Vec<Letter>, StoreError> {
        let sql =
            "WITH stale AS (DELETE FROM tandem_letters WHERE changed_at < now() - CASE WHEN is_taken AND reply IS NULL
                       THEN interval '7 days' ELSE interval '10 minutes' END)
                   UPDATE tandem_letters SET is_taken = true
                   WHERE worker = $1 AND NOT is_taken AND changed_at > now() - interval '1 minute' RETURNING id, body";
        Ok(query(&self.pool, sql, &[&self.name])
            .await?
            .iter()
            .map(|row| Letter { id: row.get(0), body: row.get(1) })
            .collect())
    }

    pub async fn reply(&self, id: i64, reply: &str) -> Result<(), StoreError> {
        let sql = "UPDATE tandem_letters SET reply = $2, body = '', changed_at = now() WHERE id = $1";
        query(&self.pool, sql, &[&id, &reply]).await.map(drop)
    }

    /// Only makes things prompt: whoever waits to be rung also looks every second.
    pub async fn keep_listening(&self) -> ! {
        loop {
            if let Ok((client, mut connection)) = self.server.config.connect(self.server.tls.clone()).await {
                let hear = stream::poll_fn(|context| connection.poll_message(context))
                    .take_while(|it| std::future::ready(it.is_ok()))
                    .boxed();
                let hear = hear.for_each(|message| {
                    match message {
                        Ok(AsyncMessage::Notification(told)) if told.payload() == self.name => {
                            self.letter_came.notify_one()
                        }
                        Ok(AsyncMessage::Notification(told)) if told.payload().is_empty() => {
                            self.leases_changed.notify_one()
                        }
                        _ => {}
                    }
                    std::future::ready(())
                });
                let _ = tokio::join!(hear, client.batch_execute("LISTEN tandem"));
            }
            sleep(Duration::from_secs(1)).await;
        }
    }
}
