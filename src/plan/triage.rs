//! What a polled record calls for, judged from the state alone. Most call for nothing: they are
//! our own writes, or re-readings. A poll may be stale, so anything else is settled by a direct read.

use super::{Gone, Link, Mapping};
use crate::record::{Print, Record, Side};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// Only that its counterpart be given its id.
    Key,
    /// A counterpart, found or created.
    Counterpart,
    Read,
}

/// `tried` is the digest on the record's ticket, if it has one.
pub fn triage(mapping: &Mapping, side: Side, record: &Record, links: &[Link], tried: Option<Print>) -> Need {
    if tried.is_none() && lacks_key(side, record, links) {
        return Need::Read;
    }
    triage_queued(mapping, side, record, links, tried)
}

/// It no longer holds an id that it was given, or was polled before it was given it.
pub fn lacks_key(side: Side, record: &Record, links: &[Link]) -> bool {
    let is_lacking = |link: &Link| link.keyed[side] && !record.keys.contains(&link.ids[side.other()]);
    record.is_live() && links.iter().any(|link| link.is_active() && !link.outside[side] && is_lacking(link))
}

/// For a copy that has waited in the queue. It lacked no key when it was stored, so any that it lacks was written since.
pub fn triage_queued(mapping: &Mapping, side: Side, record: &Record, links: &[Link], tried: Option<Print>) -> Need {
    if let Some(tried) = tried {
        return if tried == mapping.digest(side, record) { Need::Nothing } else { Need::Read };
    }
    if links.is_empty() {
        let wanted = mapping.sync.create.leaves(side) || !mapping.sync.match_keys.is_empty();
        return match record.keys.is_empty() {
            _ if !record.is_live() || !mapping.in_scope(side, record) => Need::Nothing,
            false => Need::Read,
            // Even where nothing is created, it may be the result of a create of ours.
            true if record.ended_keys.is_empty() && (wanted || !mapping.sync.sides[side].stores_key()) => {
                Need::Counterpart
            }
            true => Need::Nothing,
        };
    }
    let is_new = |key| links.iter().all(|link| link.ids[side.other()] != key);
    let has_new_key = side == Side::Right && record.keys.iter().any(is_new);
    if has_new_key || links.iter().any(|link| has_moved(mapping, side, record, link)) {
        Need::Read
    } else if key_holder(mapping, side.other(), links.iter()).is_some() {
        Need::Key
    } else {
        Need::Nothing
    }
}

/// Which of one record's links should have its id written to `target`. A link field is unique, so one at most.
pub(super) fn key_holder<'a>(mapping: &Mapping, target: Side, links: impl Iterator<Item = &'a Link>) -> Option<usize> {
    let mut first = None;
    for (index, link) in
        links.enumerate().filter(|(_, link)| link.is_active() || (target == Side::Left && link.is_squatting()))
    {
        if link.keyed[target] {
            return None;
        }
        first = first.or((link.outside == Default::default()).then_some(index));
    }
    first.filter(|_| mapping.writes_key(target))
}

fn has_moved(mapping: &Mapping, side: Side, record: &Record, link: &Link) -> bool {
    let partner = &link.ids[side.other()];
    let present = record.is_live() && !record.ended_keys.contains(partner);
    if !present || !link.is_active() {
        return present == (link.gone[side] == Gone::Yes) || link.gone[side.other()] == Gone::Owed;
    }
    let outside = !mapping.in_scope(side, record);
    if outside || link.outside[side] {
        return outside != link.outside[side];
    }
    mapping.fields.iter().any(|field| {
        (field.follows(side) || link.doubts(side, field.slot))
            && link.is_edited(field.slot, side, field.print(side, record))
    })
}
