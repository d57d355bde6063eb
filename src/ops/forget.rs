//! Erases one person's values from the state. The link stays, holding ids and fingerprints only:
//! without it, a deleted record could be created again.

use serde::{Deserialize, Serialize};

use super::{OpError, Operation, Progress, Tenants};
use crate::record::{Id, Side, Sides};
use crate::store::{Batch, StoreError, SyncState};

const ERASED: &str = "(erased)";

#[derive(Serialize, Deserialize)]
pub struct Forget {
    pub tenant: Option<String>,
    pub sync: String,
    pub id: String,
}

impl Operation for Forget {
    const NAME: &str = "forget";
    const READS_ONLY: bool = false;
    /// How many conflicts, failures and queued changes held values.
    type Output = usize;

    fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<usize, OpError> {
        let (tenant, index) = tenants.one_sync(self.tenant.as_deref(), &self.sync)?;
        let state = tenant.store.sync(&tenant.profile.syncs[index].name);
        let erasure = async {
            let (mut ids, _) = tenant.records_named(index, &self.id).await?;
            // The other records on its entity are the same person.
            if let [right] = &ids.right[..] {
                ids.left.extend(
                    state
                        .links_of(Side::Right, std::slice::from_ref(right))
                        .await?
                        .concat()
                        .into_iter()
                        .map(|it| it.ids.left),
                );
                ids.left.sort();
                ids.left.dedup();
            }
            let mut batch = Batch::default();
            let mut erased = erase_history(&state, &ids, &mut batch).await?;
            for side in Side::BOTH {
                erased += erase_work(&state, side, &ids[side], &mut batch).await?;
            }
            tenant.store.commit(batch).await?;
            // Even with nothing left to erase: a change that has been applied was once in the queue.
            tenant.store.scrub().await?;
            Ok(erased)
        };
        tenant.exclusively(erasure).await
    }
}

async fn erase_history(state: &SyncState, ids: &Sides<Vec<Id>>, batch: &mut Batch) -> Result<usize, StoreError> {
    let mut erased = 0;
    let mut conflicts = state.conflicts().pages(b"", 1000);
    while let Some(rows) = conflicts.next().await? {
        for (name, _) in
            rows.iter().filter(|(_, row)| Side::BOTH.iter().any(|&side| ids[side].contains(&row.ids[side])))
        {
            state.conflicts().delete(batch, name);
            erased += 1;
        }
    }
    let mut closed = state.store.closed_failures().pages(b"", 1000);
    while let Some(rows) = closed.next().await? {
        for (name, _) in rows.iter().filter(|(_, it)| it.sync == state.name && ids[it.source].contains(&it.record)) {
            state.store.closed_failures().delete(batch, name);
            erased += 1;
        }
    }
    Ok(erased)
}

/// What is still to be done stays to be done, but will be read afresh.
async fn erase_work(state: &SyncState, side: Side, ids: &[Id], batch: &mut Batch) -> Result<usize, StoreError> {
    let mut erased = 0;
    ids.iter().for_each(|id| state.copies(side).delete(batch, id));
    for old in state.tickets(side).get_many(ids).await?.into_iter().flatten() {
        let mut ticket = old.clone();
        ticket.fault.message = ERASED.into();
        ticket.drop_edits(|_| true);
        for entry in &mut ticket.history {
            (entry.message, entry.attempts) = (ERASED.into(), Vec::new());
        }
        state.set_ticket(batch, Some(&old), Some(&ticket));
        erased += 1;
    }
    Ok(erased + state.drop_queued_values(side, |id| ids.contains(id)).await?)
}
