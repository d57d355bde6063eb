//! What a complete reading shows by leaving it out, and the stand-ins for a source that gives no record by its id.

use crate::engine::Context;
use crate::plan::{Gone, Link, Work};
use crate::record::{Id, Print, Record, Side};
use crate::store::{Batch, Priority, StoreError, SyncState};

/// The ids that a reading has shown, at eight bytes each.
#[derive(Default)]
pub struct Roll(Vec<Print>);

impl Roll {
    pub fn add(&mut self, id: &str) {
        self.0.push(Print::of(id.as_bytes()));
    }

    /// It must be closed before it is asked.
    pub fn close(&mut self) {
        self.0.sort_unstable();
    }

    pub fn misses(&self, link: &Link, side: Side) -> bool {
        link.gone[side] == Gone::No && self.0.binary_search(&Print::of(link.ids[side].as_bytes())).is_err()
    }
}

/// Absence is no delete, so each linked record that is not on the roll is queued to be read.
pub async fn check_absent(context: &Context, side: Side, mut roll: Roll) -> Result<(), StoreError> {
    let (state, mut pages) = (&context.state, context.state.links().pages(b"", 2000));
    roll.close();
    while let Some(links) = pages.next().await? {
        let absent: Vec<Id> =
            links.into_iter().filter(|(_, it)| roll.misses(it, side)).map(|(_, it)| it.ids[side].clone()).collect();
        let graves = state.graves(side).get_many(&absent).await?;
        let unburied = absent.into_iter().zip(graves).filter(|(_, grave)| grave.is_none()).map(|(id, _)| id);
        let (work, mut batch) = (unburied.map(Work::Check).collect::<Vec<_>>(), Batch::default());
        work.iter().for_each(|work| drop_copy(context, state, side, work.id(), &mut batch));
        state.enqueue(&mut batch, side, Priority::Live, work, context.now());
        state.store.commit_lazily(batch).await?;
    }
    Ok(())
}

impl Context {
    /// Whether the latest copy of each of this side's records is stored, in place of a direct read.
    pub(in crate::engine) fn keeps_copies(&self, side: Side) -> bool {
        let reach = self.mapping.sync.sides[side].reach;
        reach.lists && !reach.reads
    }
}

pub fn drop_copy(context: &Context, state: &SyncState, side: Side, id: &Id, batch: &mut Batch) {
    if context.keeps_copies(side) {
        state.copies(side).delete(batch, id);
    }
}

pub async fn keep_copies(
    context: &Context,
    side: Side,
    records: &[Record],
    batch: &mut Batch,
) -> Result<(), StoreError> {
    if context.keeps_copies(side) {
        let copies = context.clues.copies(side);
        let known = copies.get_many(&records.iter().map(|record| &record.id).collect::<Vec<_>>()).await?;
        for (record, known) in records.iter().zip(known) {
            if known.is_none_or(|known| known != *record && (known.stamp <= record.stamp || !record.is_live())) {
                copies.put(batch, &record.id, record);
            }
        }
    }
    Ok(())
}
