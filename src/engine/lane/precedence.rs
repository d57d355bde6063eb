//! The order of first loads. Fresh edits wait for none of this.

use std::sync::atomic::Ordering;

use super::Lane;
use super::backlog::priority_of;
use crate::record::Side;
use crate::store::{Doorbell, Priority};

pub fn has_bulk_rows(doorbell: &Doorbell) -> bool {
    doorbell.rows.lock().last().is_some_and(|row| priority_of(row) == Priority::Bulk)
}

impl Lane {
    pub(super) fn may_load(&self) -> bool {
        self.parents_are_loaded() && self.kin_is_loaded() && self.may_match()
    }

    /// Loading parents first spares every child a ticket and a second reading.
    fn parents_are_loaded(&self) -> bool {
        let mut parents = self.context.mapping.sync.fields.iter().filter_map(|field| field.references);
        parents.all(|parent| self.context.engine.syncs[parent].is_loaded() || self.would_wait_in_vain(parent))
    }

    /// Until the earlier sync has linked its records, a match for one of them may or may not be taken up.
    fn kin_is_loaded(&self) -> bool {
        let (engine, sync) = (&self.context.engine, &self.context.mapping.sync);
        sync.kin
            .iter()
            .filter(|kin| self.side == Side::Right && !sync.successors.contains(kin))
            .all(|&kin| engine.syncs[kin].loaded.left.load(Ordering::SeqCst) || self.would_wait_in_vain(kin))
    }

    /// That sync cannot run, or is waiting for this one.
    fn would_wait_in_vain(&self, sync: usize) -> bool {
        let engine = &self.context.engine;
        engine.is_stuck(sync) || engine.profile.ancestry(sync).contains(&self.context.index)
    }

    /// Two lanes that match the same pairs at once thin each other's batches, and each thin batch costs whole calls.
    fn may_match(&self) -> bool {
        let (context, sync, other) = (&self.context, &self.context.mapping.sync, self.side.other());
        let strength =
            |side: Side| (sync.direction.leaves(side), context.remote(side.other()).profile.batch_size, side as u8);
        sync.match_keys.is_empty()
            || strength(self.side) > strength(other)
            || context.signals().loaded[other].load(Ordering::SeqCst)
            || !has_bulk_rows(&context.state.store.doorbell(&context.state.name, other))
    }
}
