//! What must be true at the end, worked out from the world's own diary and the public reports alone.

use tandem_sync::ops::{ConflictView, FailureView};
use tandem_sync::record::{Presence, Side};

use crate::world::{FIELDS, OWNED, Row, World};

pub fn judge(
    world: &World,
    conflicts: &[ConflictView],
    failures: &[FailureView],
    merges_spread: bool,
) -> Result<(), String> {
    if let Some(offence) = world.offences.first() {
        return Err(offence.clone());
    }
    // Bringing back a record whose counterpart is deleted is the one question that is left unanswered.
    if let Some(failure) = failures.iter().find(|failure| failure.code != "COUNTERPART_DELETED") {
        return Err(format!("{} is still parked with {}", failure.record, failure.code));
    }
    everything_agrees(world, failures, merges_spread)?;
    for (number, person) in world.people.iter().enumerate() {
        if person.is_intact() && !world.state_was_lost {
            no_edit_is_lost(world, number, conflicts)?;
        }
    }
    Ok(())
}

fn everything_agrees(world: &World, failures: &[FailureView], merges_spread: bool) -> Result<(), String> {
    let (lefts, rights) = (&world.systems.left.rows, &world.systems.right.rows);
    let is_parked = |id: &str| failures.iter().any(|failure| failure.record == id);
    // With the state goes the only trace of what was purged, and of a merge that had not been followed yet.
    let is_past_knowing = |row: &Row| world.state_was_lost && !world.people[row.person].is_intact();
    for (id, left) in lefts.iter().filter(|(id, row)| row.is_there() && !is_parked(id) && !is_past_knowing(row)) {
        let holder = world.holder(Side::Right, id).filter(|holder| rights[holder].keys.contains(id));
        let right = &rights[&holder.ok_or_else(|| format!("{id} has no entity"))?];
        if left.values != right.values {
            return Err(format!("{id} holds {:?} but its entity {:?}", left.values, right.values));
        }
    }
    for (id, right) in rights.iter().filter(|(_, row)| row.is_there() && !is_past_knowing(row)) {
        let live: Vec<&Row> = right.keys.iter().map(|key| &lefts[key]).filter(|left| left.is_there()).collect();
        let was_unmerged = |key: &String| matches!(lefts[key].presence, Presence::MergedInto(_));
        let is_settled = !right.ended.is_empty() || right.keys.iter().any(was_unmerged);
        if let Some(key) = right.keys.iter().find(|key| lefts[*key].presence == Presence::Deleted) {
            return Err(format!("{key} is deleted, but its crosswalk on {id} is not ended"));
        } else if live.is_empty() && !is_settled {
            return Err(format!("{id} has no left record"));
        } else if live.len() > 1 && merges_spread && !live.iter().any(|left| world.people[left.person].was_deleted) {
            return Err(format!("the left records of {id} were not merged"));
        } else if world.has_link_field && !live.is_empty() && !live.iter().any(|left| left.keys.contains(id)) {
            return Err(format!("no left record holds the id of {id}"));
        }
    }
    Ok(())
}

fn no_edit_is_lost(world: &World, person: usize, conflicts: &[ConflictView]) -> Result<(), String> {
    let row = world.systems.left.rows.values().find(|row| row.person == person);
    let row = row.ok_or_else(|| format!("person {person} is not on the left"))?;
    for (field, name) in FIELDS.iter().enumerate() {
        let edits = world.edits.iter().rev().filter(|edit| edit.person == person && edit.field == field);
        // A field with one editor has no rival, so its last edit stands for all.
        let answerable = if field == OWNED.left || field == OWNED.right { 1 } else { usize::MAX };
        for edit in edits.take(answerable).filter(|edit| edit.value != row.values[field] && !edit.is_excused) {
            // One that reached the other side may have been replaced, but only by something newer.
            let is_newer = |it: &&crate::world::Edit| it.at >= edit.at && it.value == row.values[field];
            let was_superseded = edit.has_crossed && answerable > 1 && world.edits.iter().any(|it| is_newer(&it));
            if !was_superseded
                && !conflicts.iter().any(|it| it.field == *name && it.lost.as_str() == edit.value.as_deref())
            {
                return Err(format!("{edit:?} was lost to {:?}, with no conflict recorded", row.values[field]));
            }
        }
    }
    Ok(())
}
