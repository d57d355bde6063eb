//! What each write's result means for the state.

use std::sync::atomic::Ordering;

use super::doubts::doubt;
use super::{Outcome, Outgoing, Sender};
use crate::engine::settle::Verdict;
use crate::plan::{Conflict, Field, Link, Sent, Work};
use crate::record::{Operation, Print, Record, Side, Sides, Write};
use crate::retry::{Cause, Ending, Fault, Landed, Then, code};
use crate::store::Intent;
use crate::systems::Written;

impl Sender<'_> {
    pub(super) fn accepted(&mut self, outgoing: Outgoing, written: Written) {
        if let Some(intent) = outgoing.intent() {
            doubt(self.context, self.side, intent, true, &mut self.round.batch);
        }
        if let Some(flight) = &outgoing.flight {
            let verdict =
                self.flights().accepted(&mut self.round.batch, &outgoing.situation.source.id, flight, written);
            self.round.outcomes[outgoing.case] = Outcome::Ended(verdict);
        }
    }

    pub(super) fn landed(
        &mut self,
        write: &Write,
        Outgoing { case, situation, step, mut after, flight }: Outgoing,
        written: Written,
    ) {
        let (target, source) = (self.side.other(), &situation.source);
        tracing::debug!(record = %source.id, counterpart = %written.id, operation = ?write.operation, "written");
        let is_mirror = self.context.mapping.sync.is_mirror;
        if write.operation == Operation::Create {
            after.ids[target] = written.id;
        }
        if write.operation == Operation::Create && !is_mirror {
            self.unlist(self.side, source, !situation.doubts.is_empty());
            if self.side == Side::Left {
                self.context.tell_kin(source, &after.ids.right, &mut self.round.batch);
            }
            self.round.made_links = true;
        }
        if write.operation != Operation::Update || !write.values.is_empty() {
            self.context.signals().written.fetch_add(1, Ordering::Relaxed);
        }
        let is_dropped =
            |field: &&Field| field.spec.ends[target].column().is_some_and(|it| written.dropped.contains(&it));
        for field in self.context.mapping.fields.iter().filter(|_| !written.dropped.is_empty()).filter(is_dropped) {
            // With no common value, its blank replaces nothing.
            after.set_base(field.slot, Sides::default());
            let message =
                format!("the target accepted a value for {}, but does not show it", field.columns[target].name);
            self.round.outcomes[case] =
                Outcome::Ended(Verdict::failed(Fault::local(code::FIELD_NOT_KEPT, message), Ending::Permanent));
        }
        if !is_mirror {
            self.context.state.set_link(&mut self.round.batch, step.link.as_ref().or(step.before.as_ref()), &after);
        }
        if flight.is_some() {
            self.flights().set(&mut self.round.batch, &source.id, flight.as_deref(), None);
        }
        if !write.values.is_empty() && matches!(self.round.outcomes[case], Outcome::Ended(Verdict::Done)) {
            self.flights().report(&mut self.round.batch, &source.id, &after.ids[target], written.number);
        }
        if let Some((before, now)) = step.retouched {
            let fields =
                self.context.mapping.fields.iter().filter(|field| step.sent.iter().any(|it| it.slot == field.slot));
            let overtaken: Vec<String> = fields.map(|field| field.columns[self.side].name.clone()).collect();
            self.context.state.tickets(target).update(&mut self.round.batch, &write.id, move |ticket| {
                let mut ticket = ticket?;
                ticket.digest = if ticket.digest == before { now } else { ticket.digest };
                ticket.drop_edits(|edit| overtaken.iter().any(|name| name.eq_ignore_ascii_case(&edit.field)));
                Some(ticket)
            });
        }
        step.then.into_iter().for_each(|(side, work)| self.nudges[side].push(work));
        if let Some(now) = written.now {
            self.note_overruled(&after, &step.sent, source, &now);
        }
    }

    /// Where another value has survived in place of ours, it flows back, though no stamp may have moved.
    fn note_overruled(&mut self, link: &Link, sent: &[Sent], source: &Record, now: &Record) {
        let (context, target) = (self.context, self.side.other());
        let mut overruled = false;
        for field in context.mapping.fields.iter().filter(|field| field.follows(target)) {
            let Some(sent) = sent.iter().find(|sent| sent.slot == field.slot) else { continue };
            if ![Print::UNKNOWN, sent.prints[target]].contains(&field.print(target, now)) {
                let [kept, lost] =
                    [(target, now), (self.side, source)].map(|(s, r)| field.value(s, r).unwrap_or_default());
                let conflict = Conflict { field: field.name.clone(), winner: target, kept, lost, at: context.now() };
                context.state.record_conflict(&mut self.round.batch, link, conflict);
                overruled = true;
            }
        }
        self.nudges[target].extend(overruled.then(|| Work::Check(link.ids[target].clone())));
    }

    pub(super) fn failed(&mut self, Outgoing { situation, step, flight, .. }: Outgoing, fault: &Fault) {
        // A target may remember a refusal under its key, and give it again to the replay.
        let rules = &self.context.remote(self.side.other()).api.policy().rules;
        let is_refused =
            fault.landed() == Landed::No && (rules.decide(fault).1 == Then::Park || fault.cause == Cause::Stale);
        if flight.is_some() && is_refused && situation.doubts.is_empty() {
            self.flights().set(&mut self.round.batch, &situation.source.id, flight.as_deref(), None);
        }
        step.destroys.iter().for_each(|&what| self.context.allowance.lock().refund(what));
        let may_overtake = self.context.mapping.sync.is_mirror && fault.landed() == Landed::MaybeLater;
        if may_overtake || (fault.landed() != Landed::No && !step.sent.is_empty()) {
            let left = step.link.map(|link| link.ids.left);
            let intent = Intent { source: situation.source.id.clone(), link: left, fields: step.sent };
            doubt(self.context, self.side, intent, fault.landed() == Landed::MaybeLater, &mut self.round.batch);
        }
    }
}
