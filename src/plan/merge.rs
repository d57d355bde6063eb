//! The three-way merge of one linked pair, field by field and in both directions.

use serde::{Deserialize, Serialize};

use super::mapping::Snag;
use super::{Field, Link, Mapping, Moment, Parent, Sent};
use crate::profile::ConflictPolicy;
use crate::record::{Direction, Millis, Print, Record, Side, Sides, Value, plain_decimal};
use crate::retry::{Answer, Edit, Fault, code};

#[derive(Debug, Default)]
pub struct Merge<'a> {
    /// By the side that they come from.
    pub changes: Sides<Vec<Change<'a>>>,
    /// Changes that cannot cross, by the side that they come from.
    pub held: Sides<Vec<Fault>>,
    pub waits: Sides<Vec<Parent>>,
    /// Fields on which only a person may choose.
    pub disputed: Vec<&'a str>,
    pub conflicts: Vec<Conflict>,
    /// Every field on which the two differ, whether or not anything follows from it.
    pub differing: Vec<&'a str>,
}

#[derive(Debug)]
pub struct Change<'a> {
    pub field: &'a Field,
    pub value: Value,
    pub sent: Sent,
    /// The print of the value that it replaces.
    pub replaces: Print,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conflict {
    pub field: String,
    pub winner: Side,
    pub kept: Value,
    pub lost: Value,
    pub at: Millis,
}

impl Merge<'_> {
    /// Whether this side's transaction has anything to do. Disputes belong to the left record.
    pub fn occupies(&self, source: Side) -> bool {
        !(self.changes[source].is_empty() && self.held[source].is_empty() && self.waits[source].is_empty())
            || (source == Side::Left && !self.disputed.is_empty())
    }
}

/// Moves the link's bases where the two sides agree, or a conflict is settled. `replay` is the side that a person
/// has replayed, with their answer.
pub fn compare<'a>(
    mapping: &'a Mapping,
    link: &mut Link,
    records: Sides<&Record>,
    replay: Option<(Side, &Answer)>,
    moment: &Moment,
) -> Merge<'a> {
    let keep = replay.and_then(|(_, answer)| answer.keep);
    let edits = Sides::from_fn(|side| replay.filter(|it| it.0 == side).map_or(&[][..], |(_, answer)| &answer.edits));
    let mut merge = Merge::default();
    for field in mapping.fields.iter().filter(|field| !field.spec.on_create_only) {
        // A target that cannot be read is taken to hold what it was last sent.
        let seen = Sides::from_fn(|side| match link.base(field.slot)[side] {
            _ if !mapping.sync.sides[side].reach.is_blind() => field.print(side, records[side]),
            Print::UNKNOWN => field.print_of(side, &Value::Null),
            sent => sent,
        });
        if seen.left == Print::UNKNOWN || seen.right == Print::UNKNOWN {
            continue;
        }
        let is_suspect = link.recognise(field.slot, seen);
        let rivals = Rivals { mapping, field, records, seen, edits, is_suspect, moment };
        if Side::BOTH.into_iter().any(|side| link.is_edited(field.slot, side, seen[side])) {
            rivals.settle(link, keep, &mut merge);
        } else if let Some((source, _)) = replay.filter(|&(side, _)| field.edit(side, edits[side]).is_some()) {
            rivals.carry(source, &mut merge);
        }
    }
    link.unconfirmed.retain(|write| write.may_yet_land(moment.now) && !write.fields.is_empty());
    merge
}

/// One field, of which at least one side is not as the base has it.
struct Rivals<'a, 'r> {
    mapping: &'a Mapping,
    field: &'a Field,
    records: Sides<&'r Record>,
    seen: Sides<Print>,
    edits: Sides<&'r [Edit]>,
    /// What one side shows is taken for a late write of ours, but could be an edit.
    is_suspect: bool,
    moment: &'r Moment<'r>,
}

impl<'a> Rivals<'a, '_> {
    fn settle(&self, link: &mut Link, keep: Option<Side>, merge: &mut Merge<'a>) {
        let (field, seen, base) = (self.field, self.seen, link.base(self.field.slot));
        let is_unsure = |side: Side| {
            self.mapping.sync.sides[side].reach.is_blind() && link.owed.contains(&(field.slot, side.other()))
        };
        let agrees = self.agrees_from(Side::Left) || (self.agrees_from(Side::Right) && !self.is_reparented(link));
        if agrees && !Side::BOTH.into_iter().any(is_unsure) {
            return link.set_base(field.slot, seen);
        }
        merge.differing.push(&field.name);
        let (is_outdated, is_unproven) = self.doubt_base(link);
        if is_outdated {
            link.set_base(field.slot, Sides::default());
        }
        let first = base == Sides::default() || is_outdated;
        // With no common past, whoever has a value has "changed" it, so a blank never replaces one.
        let edited = Sides::from_fn(|side| {
            if first { !self.value(side).is_blank() } else { link.is_edited(field.slot, side, seen[side]) }
        });
        let source = match Side::BOTH.map(|side| edited[side] && field.follows(side)) {
            [true, false] => Side::Left,
            [false, true] => Side::Right,
            [false, false] if first => return link.set_base(field.slot, seen),
            [false, false] => return,
            [true, true] if let Some(parents) = self.unlinked_parents() => return merge.waits.left.extend(parents),
            [true, true] => {
                let policy = if first { self.mapping.sync.first_conflict } else { field.spec.conflict };
                let Some(winner) = self.winner(policy).or(keep) else { return merge.disputed.push(&field.name) };
                winner
            }
        };
        let target = source.other();
        if (edited[target] || self.is_suspect || is_unproven) && field.spec.ends[source].column().is_some() {
            // Settled once and for all: later stamps, ours among them, cannot turn it round.
            link.owe(field.slot, seen, source);
            let kept = field.edit(source, self.edits[source]).map_or_else(|| self.value(source), Value::text);
            let lost = self.value(target);
            merge.conflicts.push(Conflict {
                field: field.name.clone(),
                winner: source,
                kept,
                lost,
                at: self.moment.now,
            });
        }
        self.carry(source, merge);
    }

    /// Only the left reference has changed. The right one may lead to the same record by way of a merge, and is
    /// rewritten all the same, or the outcome would depend on which sync went first.
    fn is_reparented(&self, link: &Link) -> bool {
        let is_edited = |side: Side| link.is_edited(self.field.slot, side, self.seen[side]);
        self.field.spec.references.is_some()
            && self.field.follows(Side::Left)
            && Side::BOTH.map(is_edited) == [true, false]
            && self.field.translate(Side::Left, self.records.left, self.moment.parents).is_ok()
    }

    /// Two references to records that are not linked may yet turn out to name one and the same.
    fn unlinked_parents(&self) -> Option<[Parent; 2]> {
        match Side::BOTH.map(|side| self.field.translate(side, self.records[side], self.moment.parents)) {
            [Err(Snag::Waits(left)), Err(Snag::Waits(right))] => Some([left, right]),
            _ => None,
        }
    }

    /// A restored base may be older than the last value that both sides held, so a side that still shows it may have
    /// been changed back. Gives whether the base is no use, and whether the value that loses must be recorded.
    fn doubt_base(&self, link: &Link) -> (bool, bool) {
        let is_edited = |side: Side| link.is_edited(self.field.slot, side, self.seen[side]);
        let Some(restored) = self.moment.restored.filter(|_| self.field.spec.direction == Direction::Both) else {
            return (false, false);
        };
        let Some(edited) =
            Side::BOTH.into_iter().find(|&side| is_edited(side) && restored.covers(side, self.records[side]))
        else {
            return (false, false);
        };
        let other = self.records[edited.other()];
        let may_be_reverted = !is_edited(edited.other())
            && (other.stamp >= restored.backup_at[edited.other()] || other.stamp == Millis(0));
        let is_cleared = Side::BOTH.into_iter().any(|side| is_edited(side) && self.value(side).is_blank());
        (
            is_cleared || (may_be_reverted && other.stamp.whole_second() >= self.records[edited].stamp.whole_second()),
            is_cleared || may_be_reverted,
        )
    }

    fn carry(&self, source: Side, merge: &mut Merge<'a>) {
        let (field, target) = (self.field, source.other());
        if !field.columns[target].updatable {
            let message =
                format!("{} cannot be updated: it is set only on create, or is read-only", field.columns[target].name);
            return merge.held[source].push(Fault::local(code::CREATE_ONLY_FIELD, message));
        }
        if self.value(source) == Value::Absent && field.edit(source, self.edits[source]).is_none() {
            let name = &field.columns[source].name;
            let message =
                format!("the record no longer has {name}; if its API leaves out blank fields, set absent = \"blank\"");
            return merge.held[source].push(Fault::local(code::FIELD_ABSENT, message));
        }
        match field.translate_edited(source, self.records[source], self.edits[source], self.moment.parents) {
            Ok(value) => {
                let prints = Sides::from(source, self.seen[source], field.print_of(target, &value));
                let sent = Sent { slot: field.slot, prints };
                merge.changes[source].push(Change { field, value, sent, replaces: self.seen[target] });
            }
            Err(Snag::Refused(fault)) => merge.held[source].push(fault),
            Err(Snag::Waits(parent)) => merge.waits[source].push(parent),
        }
    }

    /// Either way round will do: what one side stores of the other's value is no difference.
    fn agrees_from(&self, source: Side) -> bool {
        let (field, target) = (self.field, source.other());
        field.spec.ends[target].column().is_some()
            && (field.translate(source, self.records[source], self.moment.parents)).is_ok_and(|value| {
                field.print_of(target, &value) == self.seen[target] || self.is_retyped(&value, target)
            })
    }

    /// An API may keep a number as a text, with zeros of its own.
    fn is_retyped(&self, value: &Value, target: Side) -> bool {
        matches!(value, Value::Json(number) if matches!(self.value(target), Value::Text(text) if text.contains('.') && plain_decimal(&text).as_ref() == Some(number)))
    }

    fn winner(&self, policy: ConflictPolicy) -> Option<Side> {
        let left_is_later = self.records.left.stamp > self.records.right.stamp;
        match policy {
            ConflictPolicy::Latest => Some(if left_is_later { Side::Left } else { Side::Right }),
            ConflictPolicy::Keep(side) => Some(side),
            ConflictPolicy::Ask => None,
        }
    }

    fn value(&self, side: Side) -> Value {
        self.field.value(side, self.records[side]).unwrap_or(Value::Compound)
    }
}
