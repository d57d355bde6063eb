//! A mirror's transaction. The source is the truth, so there is nothing to merge: the whole record is sent under its key.

use super::decide::Planner;
use super::mapping::Snag;
use super::{Destruction, Link, Mapping, Step};
use crate::profile::Consent;
use crate::record::{Id, Operation, Presence, Print, Record, Side, Value, Write};

impl Planner<'_> {
    pub fn mirrored(&mut self) {
        let (side, source) = (self.situation.side, &self.situation.source);
        match source.presence {
            _ if self.mapping.sync.sides[side].is_mirror => {}
            Presence::Live if self.mapping.in_scope(side, source) => self.upsert(),
            Presence::Deleted | Presence::MergedInto(_) => self.remove(),
            _ => {}
        }
    }

    fn upsert(&mut self) {
        let (side, source) = (self.situation.side, &self.situation.source);
        let edits = self.situation.answer.as_ref().map_or(&[][..], |answer| &answer.edits);
        let mut write = Write::new(Operation::Create, Id::default(), source.id.clone());
        (write.store_key, write.values) =
            (self.mapping.writes_key(side.other()), Vec::with_capacity(self.mapping.fields.len()));
        for field in self.mapping.fields.iter().filter(|field| field.is_carried(side, source)) {
            match (
                field.spec.ends[side.other()].column(),
                field.translate_edited(side, source, edits, self.moment.parents),
            ) {
                (Some(column), Ok(value)) => write.values.push((column, value)),
                (_, Err(Snag::Refused(fault))) => self.plan.faults.push(fault),
                (_, Err(Snag::Waits(parent))) => self.plan.waits.push(parent),
                (None, _) => {}
            }
        }
        if self.plan.faults.is_empty() && self.plan.waits.is_empty() {
            let link = Link::new(side, source.id.clone(), Id::default());
            self.plan.steps = vec![Step { write: Some((write, link)), ..Step::default() }];
        }
    }

    /// Its copy has been looked up by its key, and is the pair's target if it is there.
    fn remove(&mut self) {
        let (sync, source) = (&self.mapping.sync, &self.situation.source);
        let (consent, what, fate) = match source.presence {
            Presence::Deleted => (sync.deletes, Destruction::Delete, "deleted"),
            _ => (sync.merges, Destruction::Merge, "merged into another"),
        };
        for (pair, target) in self.situation.pairs.iter().filter_map(|pair| Some((pair, pair.target.as_ref()?))) {
            let (mut step, question) =
                (Step::default(), format!("it was {fate}; a replay removes its copy {}", target.id));
            if consent != Consent::Ignore && self.approved(consent, what, &question, &mut step) {
                step.write = Some((self.write(Operation::Delete, &pair.link, target), pair.link.clone()));
                self.plan.steps.push(step);
            }
        }
    }
}

impl Mapping {
    /// Each carried field's name, and whether `copy` differs from what `record` would be sent as. A reference,
    /// which only its parent's link can translate, is left out.
    pub fn differences<'a>(
        &'a self,
        source: Side,
        record: &'a Record,
        copy: &'a Record,
    ) -> impl Iterator<Item = &'a str> {
        let fields =
            self.fields.iter().filter(move |field| field.spec.references.is_none() && field.is_carried(source, record));
        fields
            .filter(move |field| field.sent_print(source, record) != field.print(source.other(), copy))
            .map(|field| field.name.as_str())
    }

    /// Equal for a record on the source's side and for a true copy of it on the other.
    pub fn likeness(&self, source: Side, side: Side, record: &Record) -> Print {
        let fields = self.fields.iter().filter(|field| field.spec.references.is_none());
        Print::of_all(
            fields.map(|field| if side == source { field.sent_print(side, record) } else { field.print(side, record) }),
        )
    }
}

impl super::Field {
    /// A field that was not read is never cleared.
    fn is_carried(&self, source: Side, record: &Record) -> bool {
        self.columns[source.other()].missing.is_none()
            && self.spec.ends[source]
                .column()
                .is_none_or(|it| !matches!(record.value(it), Value::Unread | Value::Absent))
    }

    fn sent_print(&self, source: Side, record: &Record) -> Print {
        self.translate(source, record, &Default::default())
            .map_or(Print::UNKNOWN, |value| self.print_of(source.other(), &value))
    }
}
