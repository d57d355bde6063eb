//! Forgetting what a sync has read, so that it is read again.

use super::{Batch, HISTORY, History, Op, Scan, StoreError, SyncState};
use crate::record::{Millis, Side};

impl SyncState {
    /// Deletes everything but its conflicts. The layout goes last, so an interrupted wipe can be repeated.
    pub async fn wipe(&self, now: Millis) -> Result<(), StoreError> {
        for side in Side::BOTH {
            let mut tickets = self.tickets(side).pages(b"", 1000);
            while let Some(rows) = tickets.next().await? {
                let mut batch = Batch::default();
                rows.iter().for_each(|(_, ticket)| self.close_ticket(&mut batch, ticket, "dropped by a rebind", now));
                self.store.commit_lazily(batch).await?;
            }
        }
        for table in b"hclrqiugxowbpfyavnm" {
            self.clear(&[*table]).await?;
        }
        Ok(())
    }

    /// Has a side's history read again. If it is made `Unread`, nothing is created from the other side until then.
    pub fn reread(&self, batch: &mut Batch, side: Side, becomes: History) {
        self.checkpoints(side).delete(batch, HISTORY);
        self.history(side).update(batch, b"", move |now| {
            Some(if now.unwrap_or_default() == History::Unread { History::Unread } else { becomes })
        });
    }

    /// Makes both sides be read again from the start, as if for the first time.
    pub async fn rewind(&self) -> Result<(), StoreError> {
        for side in Side::BOTH {
            self.drop_queued_values(side, |_| true).await?;
        }
        self.clear(b"h").await?;
        self.clear(b"c").await
    }

    /// Drops the stored copies of a side's records, and has it read again in their place.
    pub async fn rewind_copies(&self, side: Side) -> Result<(), StoreError> {
        if self.copies(side).first().await?.is_some() {
            for table in b"hcy" {
                self.clear(&[*table, side as u8]).await?;
            }
        }
        Ok(())
    }

    async fn clear(&self, table: &[u8]) -> Result<(), StoreError> {
        let (backend, prefix) = (&self.store.0.backend, self.prefix(table));
        loop {
            let scan = Scan { prefix: prefix.clone(), from: prefix.clone(), limit: 500 };
            let rows = backend.scan(vec![scan]).await?.concat();
            let last = rows.len() < 500;
            backend.commit(rows.into_iter().map(|(key, _)| Op::Delete(key)).collect(), last).await?;
            if last {
                return Ok(());
            }
        }
    }
}
