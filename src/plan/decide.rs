//! One record's transaction: a create, or an update of each record linked to it.

use std::time::Duration;

use super::link::Bounce;
use super::mapping::Snag;
use super::merge::Change;
use super::triage::key_holder;
use super::*;
use crate::profile::Repeat;
use crate::record::{Id, Operation, Print, Record, Side, Sides, Value, Write};
use crate::retry::{Fault, code};

const UNDONE_BEFORE_LOOP: u8 = 10;
/// A change this soon after our write, back to what it replaced, undoes it.
const STRAIGHT_BACK: Duration = Duration::from_secs(3600);
/// So does any change this close to it, which is too quick for a person.
const INSTANT_MILLIS: u64 = 1000;

pub fn decide(mapping: &Mapping, situation: &Situation, moment: &Moment, allowance: &mut Allowance) -> Plan {
    let mut planner = Planner { mapping, situation, moment, allowance, plan: Plan::default() };
    if mapping.sync.is_mirror {
        planner.mirrored();
    } else if let Some(winner) = &situation.winner {
        planner.merged(winner);
    } else if situation.pairs.is_empty() {
        planner.unlinked();
    } else {
        planner.linked();
    }
    planner.plan.steps.iter_mut().for_each(hand_on_key);
    planner.plan.nudges.extend(situation.contested.iter().map(|id| (Side::Right, Work::Retry(id.clone()))));
    planner.plan
}

/// When a left record is gone and its entity is not, another left record there may have to take the link field.
fn hand_on_key(step: &mut Step) {
    let after = step.write.as_ref().map(|(_, link)| link).or(step.link.as_ref());
    let ends = |link: &&Link| link.gone.left == Gone::Yes && link.gone.right == Gone::No;
    if let Some(link) = after.filter(ends).filter(|_| step.before.as_ref().is_some_and(Link::is_active)) {
        step.then.push((Side::Right, Work::Check(link.ids.right.clone())));
    }
}

pub(super) struct Planner<'a> {
    pub mapping: &'a Mapping,
    pub situation: &'a Situation,
    pub moment: &'a Moment<'a>,
    allowance: &'a mut Allowance,
    pub plan: Plan,
}

impl Planner<'_> {
    pub fn hold(&mut self, code: &str, message: impl Into<String>) {
        self.plan.faults.push(Fault::local(code, message));
    }

    pub fn wait_for_link(&mut self, side: Side, id: &Id) {
        self.plan.waits.push(Parent { sync: self.moment.sync, side, id: id.clone() });
    }

    /// Counts it against `max_destructive` in `step`, or parks it.
    pub fn may_destroy(&mut self, what: Destruction, plural: &str, step: &mut Step) -> bool {
        let most = self.mapping.sync.max_destructive;
        if self.situation.approves(code::MASS_CHANGE) {
            return true;
        }
        let allowed = self.allowance.take(what, most, self.moment.now);
        if allowed {
            step.destroys.push(what);
        } else {
            self.hold(code::MASS_CHANGE, format!("more than {most} {plural} in an hour; a replay approves this one"));
        }
        allowed
    }

    fn unlinked(&mut self) {
        let Situation { side, source, doubts, ambiguous, contested, suitors, .. } = self.situation;
        let buried = source.keys.is_empty() && !source.ended_keys.is_empty();
        if !source.is_live() || buried || !self.mapping.in_scope(*side, source) {
            return;
        }
        let asked = self.situation.answer.as_ref().is_some_and(|answer| answer.create);
        let is_unrepeatable = self.mapping.sync.sides[side.other()].reach.repeat == Repeat::Never;
        // An approval covers the creates that the person could know of, and not the one that it leads to.
        let waiver = self.situation.answer.as_ref().filter(|_| asked || self.situation.approves(code::OUTCOME_UNKNOWN));
        let is_waived = |doubt: &Unconfirmed| waiver.is_some_and(|answer| doubt.at < answer.at);
        let is_wanted = self.mapping.sync.create.leaves(*side) && !self.situation.belongs_to_kin;
        if !contested.is_empty() {
            self.wait_for_link(*side, &source.id);
        } else if let Some(chosen) = self.situation.answer.as_ref().and_then(|answer| answer.link.as_ref()) {
            self.hold(
                code::AMBIGUOUS_MATCH,
                format!("{chosen} cannot be linked: it is not there, or is linked already"),
            );
        } else if !ambiguous.is_empty() && !asked {
            let sharing = [&ambiguous[..], &self.situation.rivals].concat().join(", ");
            let message = format!("it shares a match key with {sharing}, and no one pair stands out");
            self.hold(code::AMBIGUOUS_MATCH, message);
        } else if is_unrepeatable && doubts.iter().any(|doubt| !is_waived(doubt)) {
            let message = "a create got no clear answer, and there is no key to look it up by; \
                           if the record is not there, a replay creates it";
            self.hold(code::OUTCOME_UNKNOWN, message);
        } else if waiver.is_none() && self.may_predate_restore() {
            self.hold(code::OUTCOME_UNKNOWN, "the state is from a backup, and this may have been created since; if it is not there, a replay creates it");
        } else if asked || (is_wanted && suitors.is_empty()) {
            self.create(None);
        } else if is_wanted {
            self.plan.waits.extend_from_slice(suitors);
        }
    }

    /// Where neither record would name the other, nothing shows that an unlinked one has a counterpart.
    fn may_predate_restore(&self) -> bool {
        let (Situation { side, source, was_in_doubt, .. }, sync) = (self.situation, &self.mapping.sync);
        let is_recognised = |side: Side| {
            sync.sides[side].reach.lists && sync.direction.leaves(side.other()) && sync.sides[side].stores_key()
        };
        let is_safe = sync.sides[side.other()].reach.repeat == Repeat::Key && !sync.direction.leaves(side.other());
        sync.create.leaves(*side)
            && !(is_safe || sync.shares_ids() || Side::BOTH.into_iter().any(is_recognised))
            && (*was_in_doubt || self.moment.restored.is_some_and(|restored| source.stamp <= restored.until[*side]))
    }

    /// `replaced` is the link to a deleted counterpart, which the new one takes over from.
    pub fn create(&mut self, replaced: Option<&Pair>) {
        let Situation { side, source, in_cycle, .. } = self.situation;
        let target = side.other();
        let mut write = Write::new(Operation::Create, Id::default(), source.id.clone());
        let mut step = Step::default();
        write.values.reserve_exact(self.mapping.fields.len());
        step.sent.reserve_exact(self.mapping.fields.len());
        let edits = self.situation.answer.as_ref().map_or(&[][..], |answer| &answer.edits);
        for field in &self.mapping.fields {
            let mut prints = Sides::from(*side, field.print(*side, source), field.print_of(target, &Value::Null));
            let column = field.spec.ends[target].column().filter(|_| field.spec.direction.leaves(*side));
            if prints[*side] == Print::UNKNOWN || field.columns[target].missing.is_some() {
                continue;
            }
            match column.map(|column| (column, field.translate_edited(*side, source, edits, self.moment.parents))) {
                Some((column, Ok(value))) if !value.is_blank() && field.columns[target].creatable => {
                    prints[target] = field.print_of(target, &value);
                    write.values.push((column, value));
                }
                // These get no base, so they are sent once they can be.
                Some((_, Ok(value))) if !value.is_blank() => {
                    step.then = vec![(*side, Work::Check(source.id.clone()))];
                    continue;
                }
                Some((_, Err(Snag::Waits(parent)))) => {
                    self.plan.waits.push(parent);
                    continue;
                }
                Some((_, Err(Snag::Refused(fault)))) => self.plan.faults.push(fault),
                _ => {}
            }
            step.sent.push(Sent { slot: field.slot, prints });
        }
        if !self.plan.faults.is_empty() || !(self.plan.waits.is_empty() || *in_cycle) {
            return;
        }
        let mut link = Link::new(*side, source.id.clone(), Id::default());
        link.confirm(&step.sent);
        // Under one idempotency key, the target keeps whichever sending came first.
        let is_replayed = |doubt: &Unconfirmed| {
            self.mapping.sync.sides[target].reach.repeat == Repeat::Token && doubt.fields != step.sent
        };
        let doubts = || self.situation.doubts.iter();
        for sent in step.sent.iter().filter(|sent| doubts().any(|it| is_replayed(it) && !it.fields.contains(sent))) {
            link.owe(sent.slot, sent.prints, *side);
            step.then = vec![(*side, Work::Check(source.id.clone()))];
        }
        link.doubt_creates(doubts().filter(|doubt| doubt.may_yet_land(self.moment.now) || is_replayed(doubt)).cloned());
        write.store_key = self.mapping.writes_key(target);
        link.keyed[target] = write.store_key;
        step.before = replaced.filter(|pair| pair.stored).map(|pair| pair.link.clone());
        step.write = Some((write, link));
        self.plan.steps.push(step);
    }

    fn linked(&mut self) {
        let Situation { side, source, pairs, .. } = self.situation;
        let mut live = Vec::new();
        for pair in pairs {
            let mut link = pair.link.clone();
            if let Some(target) = &pair.target {
                if self.ended(pair, target) {
                    continue;
                }
                let records = Sides::from(*side, source, target);
                link.gone = Sides::default();
                link.outside = Sides::from_fn(|side| !self.mapping.in_scope(side, records[side]));
                link.keyed = Sides::from_fn(|side| records[side].keys.contains(&records[side.other()].id));
            }
            live.push((pair, link));
        }
        let is_taken = pairs.iter().any(|pair| {
            (*side == Side::Right && pair.link.is_squatting())
                || pair.target.as_ref().is_some_and(|it| it.is_converted() && it.keys.contains(&source.id))
        });
        let key_holder =
            key_holder(self.mapping, side.other(), live.iter().map(|(_, link)| link)).filter(|_| !is_taken);
        for (index, (pair, link)) in live.into_iter().enumerate() {
            self.update(pair, link, key_holder == Some(index));
        }
    }

    fn update(&mut self, pair: &Pair, mut link: Link, store_key: bool) {
        let (side, other) = (self.situation.side, self.situation.side.other());
        let mut step = pair.step(Link::default());
        let mut changes = Vec::new();
        if let Some(target) = &pair.target {
            let mut occupied = false;
            if link.outside == Sides::default() {
                let records = Sides::from(side, &self.situation.source, target);
                let replay = self.situation.answer.as_ref().map(|answer| (side, answer));
                let mut merge = compare(self.mapping, &mut link, records, replay, self.moment);
                occupied = merge.occupies(other)
                    || (pair.target_has_ticket && key_holder(self.mapping, side, [&link].into_iter()).is_some());
                if side == Side::Left && !merge.disputed.is_empty() {
                    let fault = Fault::local(
                        code::CONFLICT,
                        format!("the two sides disagree on {}", merge.disputed.join(", ")),
                    );
                    self.plan
                        .faults
                        .push(Fault { fields: merge.disputed.iter().map(|&name| name.into()).collect(), ..fault });
                }
                self.plan.faults.append(&mut merge.held[side]);
                self.plan.waits.append(&mut merge.waits[side]);
                changes = std::mem::take(&mut merge.changes[side]);
                step.conflicts = merge.conflicts;
                self.plan.differing.extend(merge.differing.into_iter().map(String::from));
            }
            self.nudge_target(pair, target, &link, occupied, step.conflicts.iter().any(|each| each.winner == other));
        }

        let mut write = Write::new(Operation::Update, link.ids[other].clone(), link.ids[side].clone());
        write.store_key = store_key;
        write.original = pair.target.as_ref().and_then(|target| target.original.clone());
        let mut after = link.clone();
        after.keyed[other] |= store_key;
        after.bounces.retain(|bounce| self.moment.now.since(bounce.at) < STRAIGHT_BACK);
        for change in changes {
            let column = change.field.spec.ends[other].column();
            if let Some(column) = column.filter(|_| self.may_change(&change, &mut after, &mut step)) {
                write.values.push((column, change.value));
                step.sent.push(change.sent);
            }
        }
        if self.mapping.sync.sides[other].reach.needs_all_fields
            && !write.values.is_empty()
            && !self.fill_up(&mut write)
        {
            write.values.clear();
            step.sent.clear();
        }
        after.confirm(&step.sent);
        if let Some(target) = pair.target.as_ref().filter(|_| pair.target_has_ticket) {
            step.retouched =
                Some((self.mapping.digest(other, target), self.mapping.digest(other, &write.applied_to(target))));
        }
        step.link = Some(link);
        step.write = (store_key || !write.values.is_empty()).then_some((write, after));
        self.plan.steps.push(step);
    }

    /// Adds the fields that have not changed. False if one cannot be sent, since leaving it out would clear it.
    fn fill_up(&self, write: &mut Write) -> bool {
        let Situation { side, source, .. } = self.situation;
        for field in self.mapping.fields.iter().filter(|field| field.spec.direction.leaves(*side)) {
            let is_sent = |column: &usize| write.values.iter().any(|(sent, _)| sent == column);
            if let Some(column) = field.spec.ends[side.other()].column().filter(|column| !is_sent(column)) {
                let Ok(value) = field.translate(*side, source, self.moment.parents) else { return false };
                write.values.push((column, value));
            }
        }
        self.plan.faults.is_empty()
    }

    fn nudge_target(&mut self, pair: &Pair, target: &Record, link: &Link, occupied: bool, has_won: bool) {
        let side = self.situation.side;
        let newly_linked = !pair.stored;
        let work = if has_won || (pair.target_has_ticket && (newly_linked || !occupied)) {
            // What its ticket is about has been overtaken.
            Work::Retry(target.id.clone())
        } else if occupied {
            Work::Check(target.id.clone())
        } else if key_holder(self.mapping, side, [link].into_iter()).is_some()
            && (newly_linked || pair.link.keyed[side])
        {
            Work::Seen(Record { original: None, ..target.clone() })
        } else {
            return;
        };
        self.plan.nudges.push((side.other(), work));
    }

    /// The guards against refused fields, loops and mass clears.
    fn may_change(&mut self, change: &Change, after: &mut Link, step: &mut Step) -> bool {
        let (side, field) = (self.situation.side, change.field);
        let name = &field.columns[side.other()].name;
        if let Some(fault) = self.situation.refused.iter().find(|fault| fault.fields.contains(name)) {
            self.plan.faults.push(fault.clone());
            return false;
        }
        let earlier = after.bounces.iter().position(|bounce| bounce.slot == field.slot);
        let undoes = |bounce: &Bounce| {
            let is_instant = self.situation.source.stamp.0.abs_diff(bounce.at.0) <= INSTANT_MILLIS;
            bounce.target == side && (is_instant || bounce.replaced == change.sent.prints[side])
        };
        let mut undone = Sides::default();
        if let Some(bounce) = earlier.map(|index| after.bounces[index]).filter(undoes)
            && !self.situation.approves(code::LOOP)
        {
            undone = bounce.undone;
            undone[side] += 1;
        }
        if undone[side] >= UNDONE_BEFORE_LOOP {
            let name = &field.columns[side].name;
            self.hold(
                code::LOOP,
                format!("{name} was changed straight back after {UNDONE_BEFORE_LOOP} writes in a row"),
            );
            return false;
        }
        let clears = format_args!("clears of {}", field.columns[side.other()].name);
        if change.value.is_blank() && !self.may_destroy(Destruction::Clear(field.slot), &clears.to_string(), step) {
            return false;
        }
        after.bounces.retain(|bounce| bounce.slot != field.slot);
        let (target, at) = (side.other(), self.moment.now);
        after.bounces.push(Bounce { slot: field.slot, target, replaced: change.replaces, at, undone });
        true
    }
}
