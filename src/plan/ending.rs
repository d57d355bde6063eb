//! Deletes, undeletes, merges, splits and conversions. Each is handled by the transaction of the
//! record that it happened to; the counterpart's transaction only points that one at it.

use super::decide::Planner;
use super::*;
use crate::profile::Consent;
use crate::record::{Id, Operation, Presence, Record, Side, Sides, Value, Write};
use crate::retry::code;

fn is_gone(record: &Record, partner: &Id) -> bool {
    !record.is_live() || record.ended_keys.contains(partner)
}

impl Planner<'_> {
    /// Plans a pair of which either record is gone or has moved. False if both are there.
    pub fn ended(&mut self, pair: &Pair, target: &Record) -> bool {
        let (side, other, source) = (self.situation.side, self.situation.side.other(), &self.situation.source);
        let mut link = pair.link.clone();
        if let Some(new_home) = &pair.moved_to {
            self.relink(pair, new_home, None);
            return true;
        }
        let target_merged = matches!(target.presence, Presence::MergedInto(_));
        let lost_key = other == Side::Right && link.keyed.right && !target.keys.contains(&source.id);
        match (is_gone(source, &target.id), is_gone(target, &source.id)) {
            _ if other == Side::Right && (target_merged || (lost_key && !is_gone(target, &source.id))) => {
                self.plan.nudges.push((other, Work::Retry(target.id.clone())));
            }
            (false, false) => return false,
            (true, true) if link.gone == Sides::from_fn(|_| Gone::Yes) => {}
            (true, true) if target_merged && source.is_live() => {
                self.plan.nudges.push((other, Work::Check(target.id.clone())));
            }
            (true, true) => {
                link.gone = Sides::from_fn(|_| Gone::Yes);
                self.plan.nudges.extend(pair.target_has_ticket.then(|| (other, Work::Retry(target.id.clone()))));
            }
            (true, false) if link.gone[side] == Gone::No || link.gone[other] == Gone::Owed => {
                self.deleted(pair, target);
                return true;
            }
            (true, false) if link.gone[other] == Gone::No => {}
            (false, true) if link.gone[side] == Gone::Owed => {
                self.plan.nudges.push((other, Work::Check(target.id.clone())));
            }
            (false, true) if link.gone[side] == Gone::Yes && link.gone[other] != Gone::No => {
                self.undeleted(pair, target);
                return true;
            }
            (false, true) if link.gone[other] != Gone::No => {}
            (false, true) | (true, false) => {
                link.gone[side] = if is_gone(source, &target.id) { Gone::Yes } else { Gone::No };
                self.plan.nudges.push((other, Work::Check(target.id.clone())));
            }
        }
        self.plan.steps.push(pair.step(link));
        true
    }

    fn deleted(&mut self, pair: &Pair, target: &Record) {
        let (side, other, source) = (self.situation.side, self.situation.side.other(), &self.situation.source);
        let mut step = pair.step(pair.link.clone());
        let mut link = pair.link.clone();
        link.gone[side] = Gone::Yes;
        let left_alone = link.outside[side] || !self.mapping.in_scope(other, target);
        let converted = source.is_converted();
        if side == Side::Left {
            (link.outside.left, link.keyed.left) = (link.outside.left || converted, link.keyed.left && converted);
        }
        // Without the system's word, or a time when the two agreed, it may be no delete at all.
        let (consent, question) = match self.consent(self.mapping.sync.deletes) {
            _ if left_alone || converted => (Consent::Ignore, ""),
            Consent::Ignore => (Consent::Ignore, ""),
            _ if source.presence == Presence::Unseen => (Consent::Ask, "it can no longer be read, and may be deleted"),
            _ if link.base.is_empty() => (Consent::Ask, "it was deleted before the two were linked"),
            consent => (consent, "it was deleted"),
        };
        let question = format_args!("{question}; a replay removes its counterpart {}", target.id);
        if consent == Consent::Ignore {
            link.gone[other] = Gone::No;
            step.link = Some(link);
            self.plan.nudges.extend(pair.target_has_ticket.then(|| (other, Work::Retry(target.id.clone()))));
        } else if link.gone[other] == Gone::Owed
            || self.approved(consent, Destruction::Delete, &question.to_string(), &mut step)
        {
            if link.gone[other] == Gone::No {
                step.conflicts = self.edits_lost(&link, target);
            }
            let write = self.write(Operation::Delete, &link, target);
            step.remove(link, other, write);
        }
        self.plan.steps.push(step);
    }

    /// The source is back, after its counterpart was removed as well.
    fn undeleted(&mut self, pair: &Pair, target: &Record) {
        let other = self.situation.side.other();
        if !self.mapping.sync.direction.leaves(self.situation.side) {
            return;
        }
        if target.is_live() {
            let mut link = pair.link.clone();
            link.gone[other] = Gone::Owed;
            let write = self.write(Operation::Restore, &link, target);
            let after = Link { gone: Sides::default(), ..link.clone() };
            let then = vec![(self.situation.side, Work::Check(self.situation.source.id.clone()))];
            self.plan.steps.push(Step { write: Some((write, after)), then, ..pair.step(link) });
        } else if self.situation.pairs.iter().any(|pair| pair.link.is_active()) {
            self.plan.steps.push(pair.step(pair.link.clone()));
        } else if self.situation.approves(code::COUNTERPART_DELETED) {
            if self.plan.steps.iter().all(|step| step.write.is_none()) {
                self.create(Some(pair));
            }
        } else {
            let message = format!("it is back, but its counterpart {} is not; a replay creates a new one", target.id);
            self.hold(code::COUNTERPART_DELETED, message);
        }
    }

    pub fn merged(&mut self, winner: &Winner) {
        match self.situation.side {
            Side::Left => self.situation.pairs.iter().for_each(|pair| self.left_merged(pair, winner)),
            Side::Right => self.right_merged(winner),
        }
    }

    /// The loser's counterpart is merged into the winner's.
    fn left_merged(&mut self, pair: &Pair, winner: &Winner) {
        let Some(target) = &pair.target else { return };
        if !target.is_live() || !winner.record.is_live() {
            self.ended(pair, target);
            return;
        }
        let mut step = pair.step(pair.link.clone());
        let mut link = Link { merged_from: None, ..pair.link.clone() };
        let owed = link.gone.right == Gone::Owed;
        let settled = link.gone.left == Gone::Yes && !owed;
        (link.gone.left, link.keyed.left) = (Gone::Yes, false);
        let consent = self.consent(self.mapping.sync.merges);
        let into = winner.pairs.first().and_then(|pair| pair.target.as_ref());
        let left_alone = link.outside != Sides::default() || !self.mapping.in_scope(Side::Left, &winner.record);
        match into {
            _ if settled || left_alone || consent == Consent::Ignore => step.link = Some(link),
            Some(into) if into.id == target.id || into.presence == Presence::MergedInto(target.id.clone()) => {
                link.gone.right = if owed { Gone::Yes } else { link.gone.right };
                step.link = Some(link);
            }
            Some(into) if into.is_live() || matches!(into.presence, Presence::MergedInto(_)) => {
                let question = format!("it was merged into {}; a replay merges their counterparts", winner.record.id);
                if owed || self.approved(consent, Destruction::Merge, &question, &mut step) {
                    let write = Write { into: into.id.clone(), ..self.write(Operation::Merge, &link, target) };
                    step.remove(link, Side::Right, write);
                }
            }
            Some(_) => step.link = Some(link),
            None => self.wait_for_link(Side::Left, &winner.record.id),
        }
        self.plan.steps.push(step);
    }

    /// The loser's links move to the winner at once, so that every left record follows it. Merging those
    /// records with each other is a second transaction, which needs consent.
    fn right_merged(&mut self, winner: &Winner) {
        let Situation { source, pairs, .. } = self.situation;
        let consent = self.consent(self.mapping.sync.merges);
        if !pairs.is_empty() {
            let owed = (consent != Consent::Ignore).then_some(&source.id);
            self.plan.nudges.push((Side::Right, Work::Retry(source.id.clone())));
            return pairs.iter().for_each(|pair| self.relink(pair, &winner.record.id, owed));
        }
        let present = |pair: &&Pair| pair.link.is_active() && pair.target.as_ref().is_some_and(Record::is_live);
        let survivors = winner.pairs.iter().filter(present).filter(|pair| pair.link.merged_from.is_none());
        let mut survivor =
            survivors.min_by_key(|pair| (!pair.stored, !pair.link.keyed.left)).map(|pair| &pair.link.ids.left);
        let losers = winner.pairs.iter().filter(|pair| pair.link.merged_from.as_ref() == Some(&source.id));
        for pair in losers {
            let link = Link { merged_from: None, ..pair.link.clone() };
            let mut step = pair.step(pair.link.clone());
            let target = pair.target.as_ref().filter(|_| present(&pair) && consent != Consent::Ignore);
            match (target.filter(|target| self.mapping.in_scope(Side::Left, target)), survivor) {
                (Some(target), Some(into)) => {
                    let question =
                        format!("it was merged into {}; a replay merges {} into {into}", winner.record.id, target.id);
                    if self.approved(consent, Destruction::Merge, &question, &mut step) {
                        let write = Write { into: into.clone(), ..self.write(Operation::Merge, &link, target) };
                        step.write = Some((write, Link { gone: Sides { left: Gone::Yes, right: Gone::No }, ..link }));
                    }
                }
                (target, _) => {
                    survivor = survivor.or(target.map(|target| &target.id));
                    step.link = Some(link);
                }
            }
            self.plan.steps.push(step);
        }
    }

    fn relink(&mut self, pair: &Pair, right: &Id, merged_from: Option<&Id>) {
        let mut link = pair.link.clone();
        (link.ids.right, link.keyed.left) = (right.clone(), false);
        // In a chain of merges, the question about the latest takes over from any earlier one.
        self.plan.nudges.extend(link.merged_from.take().map(|earlier| (Side::Right, Work::Retry(earlier))));
        link.merged_from = merged_from.filter(|_| link.is_active()).cloned();
        self.plan.steps.push(pair.step(link));
        self.plan.nudges.push((Side::Right, Work::Retry(right.clone())));
    }

    /// Nothing is carried against a one-way sync's direction.
    fn consent(&self, configured: Consent) -> Consent {
        if self.mapping.sync.direction.leaves(self.situation.side) { configured } else { Consent::Ignore }
    }

    /// Whether to go ahead. If not, the question is parked.
    pub fn approved(&mut self, consent: Consent, what: Destruction, question: &str, step: &mut Step) -> bool {
        let (code, plural) = match what {
            Destruction::Merge => (code::MERGED, "merges"),
            _ => (code::DELETED, "deletes"),
        };
        if self.situation.approves(code) {
            return true;
        }
        if consent == Consent::Ask {
            self.hold(code, question);
            return false;
        }
        self.may_destroy(what, plural, step)
    }

    pub fn write(&self, operation: Operation, link: &Link, target: &Record) -> Write {
        let key = link.ids[self.situation.side].clone();
        Write { original: target.original.clone(), ..Write::new(operation, target.id.clone(), key) }
    }

    /// The target's edits that had not crossed, and now never will.
    fn edits_lost(&self, link: &Link, target: &Record) -> Vec<Conflict> {
        let (winner, side) = (self.situation.side, self.situation.side.other());
        let edited = |field: &&Field| {
            let has_base = link.base(field.slot) != Sides::default();
            field.follows(side) && has_base && link.is_edited(field.slot, side, field.print(side, target))
        };
        let conflict = |field: &Field| {
            let lost = field.value(side, target).unwrap_or_default();
            Conflict { field: field.name.clone(), winner, kept: Value::Null, lost, at: self.moment.now }
        };
        self.mapping.fields.iter().filter(edited).map(conflict).collect()
    }
}

impl Step {
    /// The removal is stored as owed before it is sent, so that after a crash it is not taken for a person's.
    fn remove(&mut self, mut link: Link, target: Side, write: Write) {
        link.gone[target] = Gone::Yes;
        self.write = Some((write, link.clone()));
        link.gone[target] = Gone::Owed;
        self.link = Some(link);
    }
}
