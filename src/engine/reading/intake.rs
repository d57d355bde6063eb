//! From a polled page to the rows that account for it.

use super::absence::keep_copies;
use super::named::drop_void_keys;
use crate::engine::Context;
use crate::plan::{Clue, Link, Need, Work, lacks_key, triage};
use crate::record::{Id, Presence, Record, Side};
use crate::store::{Batch, Priority, StoreError};

const QUEUED_REMEMBERED: usize = 10_000;

pub async fn intake(
    context: &Context,
    side: Side,
    mut records: Vec<Record>,
    priority: Priority,
) -> Result<Batch, StoreError> {
    if records.is_empty() {
        return Ok(Batch::default());
    }
    drop_void_keys(context, side, &mut records).await?;
    let (state, claims) = (&context.state, &context.claims);
    let ids: Vec<Id> = records.iter().map(|record| record.id.clone()).collect();
    // Asked before the links are read: a link that is about to change cannot show that a record has not.
    let is_busy = |record: &Record| {
        claims.is_held(side, &record.id) || record.keys.iter().any(|key| claims.is_held(side.other(), key))
    };
    let busy: Vec<bool> = records.iter().map(is_busy).collect();
    let links = state.links_of(side, &ids).await?;
    let tickets = state.tickets(side).get_sparse(&ids).await?;

    let is_behind = state.counts().get(b"").await?.is_some_and(|counts| counts.pending > 0);
    let (mut batch, mut work) = (Batch::default(), Vec::new());
    keep_copies(context, side, &records, &mut batch).await?;
    for (((record, links), ticket), busy) in records.into_iter().zip(links).zip(tickets).zip(busy) {
        let need = triage(&context.mapping, side, &record, &links, ticket.map(|ticket| ticket.digest));
        // A busy record that names its counterpart is the echo of a create, and is about to be linked.
        if links.is_empty() && (!busy || record.keys.is_empty()) {
            index(context, side, &record, &mut batch);
        }
        if links.is_empty() || need != Need::Nothing {
            bury(context, side, &record, &mut batch);
            bequeath(context, &record, &links, &mut batch);
        }
        // An earlier copy of it may be waiting to be created, and has been overtaken.
        let has_left = record.presence == Presence::Unseen || (is_behind && !context.mapping.in_scope(side, &record));
        if links.is_empty() && has_left && priority == Priority::Live {
            state.graves(side).update(&mut batch, &record.id, |known| known.or(Some(Presence::Unseen)));
        }
        if busy || (need != Need::Nothing && note_queued(context, side, &record)) {
            work.push(if lacks_key(side, &record, &links) { Work::Check(record.id) } else { Work::Seen(record) });
        }
    }
    state.enqueue(&mut batch, side, priority, work, context.now());
    Ok(batch)
}

/// False if it is in the queue already with these values.
fn note_queued(context: &Context, side: Side, record: &Record) -> bool {
    let queued = &mut context.queued.lock()[side];
    if queued.len() >= QUEUED_REMEMBERED && !queued.contains_key(&record.id) {
        return true;
    }
    let digest = context.mapping.digest(side, record);
    queued.insert(record.id.clone(), digest) != Some(digest)
}

pub fn index(context: &Context, side: Side, record: &Record, batch: &mut Batch) {
    for clue in context.mapping.clues(side, record) {
        context.clues.set_clue(batch, side, clue, &record.id, true);
    }
}

/// Keeps a system's word that a record is gone. A log of deletes lists merged records too, and knows less.
pub fn bury(context: &Context, side: Side, record: &Record, batch: &mut Batch) {
    let said = record.presence.clone();
    if matches!(said, Presence::Deleted | Presence::MergedInto(_)) {
        context.state.graves(side).update(batch, &record.id, move |known| match known {
            Some(known @ Presence::MergedInto(_)) if said == Presence::Deleted => Some(known),
            _ => Some(said.clone()),
        });
    }
}

/// Leaves word, for the syncs that may meet the record that this one was converted into, of its counterpart.
fn bequeath(context: &Context, record: &Record, links: &[Link], batch: &mut Batch) {
    let Presence::ConvertedTo(Some(heir)) = &record.presence else { return };
    for &successor in &context.mapping.sync.successors {
        let successor = context.engine.store.sync(&context.engine.profile.syncs[successor].name);
        for counterpart in links.iter().map(|link| &link.ids.right).chain(&record.keys).take(1) {
            successor.set_clue(batch, Side::Right, Clue::inherited_by(heir), counterpart, true);
        }
    }
}
