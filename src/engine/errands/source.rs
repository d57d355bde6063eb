//! Reads and writes fields of source records that the sync does not map, for handler steps.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Outcomes, told};
use crate::engine::Context;
use crate::engine::flights::new_token;
use crate::profile::{Event, Told, Wording};
use crate::record::{Id, Operation, Record, Side, Value, Write};
use crate::retry::{CallBudget, Cause, Fault, Step, Then, Ticket, code};
use crate::store::Success;
use crate::systems::{Object, id_spelling};

/// The length of a plain text field. A vendor's message can be far longer.
const LONGEST_VALUE: usize = 255;

pub struct Source {
    context: Arc<Context>,
    side: Side,
    /// By their fields.
    opened: HashMap<Vec<String>, Arc<dyn Object>>,
}

/// Some records, with the fields that were asked for.
struct Reading {
    object: Arc<dyn Object>,
    records: Vec<Record>,
}

impl Source {
    pub fn new(context: Arc<Context>, side: Side) -> Self {
        Self { context, side, opened: HashMap::new() }
    }

    pub async fn render(&mut self, wording: &Wording, tickets: &[Ticket]) -> Outcomes {
        let context = self.context.clone();
        let render =
            |ticket, field: &dyn Fn(&str) -> Result<String, Fault>| wording.render(&told(&context, ticket), field);
        if wording.fields().next().is_none() {
            return Some(tickets.iter().map(|ticket| render(ticket, &|_| Ok(String::new()))).collect());
        }
        let outcomes = match self.read(wording.fields().map(String::from).collect(), ids_of(tickets)).await {
            Ok(it) => {
                tickets.iter().zip(&it.records).map(|(t, record)| render(t, &|name| it.text(record, name))).collect()
            }
            Err(fault) => vec![Err(fault); tickets.len()],
        };
        self.unless_down(outcomes).await
    }

    pub async fn write_back(&mut self, fields: &[(String, Wording)], tickets: &[Ticket]) -> Outcomes {
        let context = self.context.clone();
        let written = self.write(fields, &tickets.iter().map(|it| told(&context, it)).collect::<Vec<_>>()).await;
        let names = fields.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
        self.unless_down(written.into_iter().map(|it| it.map(|()| format!("wrote {names}"))).collect()).await
    }

    /// For each, whether it needs no further try.
    pub async fn report(&mut self, fields: &[(String, Wording)], successes: &[(Id, Success)]) -> Vec<bool> {
        let context = self.context.clone();
        let (tenant, sync, source) = (&context.engine.profile.tenant, &context.state.name, self.side);
        let told = successes.iter().map(|(record, Success { counterpart, number })| {
            let event = Event::Success { id: counterpart, number: number.as_deref().unwrap_or_default() };
            Told { tenant, sync, source, record, event }
        });
        let written = self.write(fields, &told.collect::<Vec<_>>()).await;
        if let Some(fault) = written.iter().find_map(|outcome| outcome.as_ref().err()) {
            tracing::warn!(code = fault.code, "`on_success` could not write to a source record");
            context.engine.log_fault(format!("on_success for {sync}"), fault).await;
        }
        self.are_over(written).await
    }

    async fn write(&mut self, fields: &[(String, Wording)], all: &[Told<'_>]) -> Vec<Result<(), Fault>> {
        let read = fields.iter().map(|(name, _)| name.as_str()).chain(fields.iter().flat_map(|(_, it)| it.fields()));
        let values = |reading: &Reading, index: usize| {
            let mut values = Vec::new();
            for (name, wording) in fields {
                let text = wording.render(&all[index], &|name| reading.text(&reading.records[index], name))?;
                // An update may be answered with no number, and the one from its create must stay.
                if !text.is_empty() || matches!(all[index].event, Event::Failure(_)) {
                    values.push(
                        reading.value(name, wording.value(&text.chars().take(LONGEST_VALUE).collect::<String>()))?,
                    );
                }
            }
            Ok(values)
        };
        self.update(read.map(String::from).collect(), all.iter().map(|told| told.record.into()).collect(), values).await
    }

    async fn are_over(&self, written: Vec<Result<(), Fault>>) -> Vec<bool> {
        let (rules, count) = (&self.context.remote(self.side).api.policy().rules, written.len());
        let is_over = |outcome: Result<(), Fault>| outcome.err().is_none_or(|it| rules.decide(&it).1 == Then::Park);
        self.unless_down(written).await.map_or(vec![false; count], |written| written.into_iter().map(is_over).collect())
    }

    /// Gives the ids that need no further try.
    pub async fn clear(&mut self, fields: &[String], ids: &[Id]) -> Vec<Id> {
        // A field that the object lacks was never written either.
        let blanks =
            |reading: &Reading, _| Ok(fields.iter().flat_map(|name| reading.value(name, Value::Null)).collect());
        let written = self.update(fields.to_vec(), ids.to_vec(), blanks).await;
        ids.iter().zip(self.are_over(written).await).filter(|(_, is_over)| *is_over).map(|(id, _)| id.clone()).collect()
    }

    async fn unless_down<T>(&self, outcomes: Vec<Result<T, Fault>>) -> Option<Vec<Result<T, Fault>>> {
        let rules = &self.context.remote(self.side).api.policy().rules;
        let mut faults = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
        match faults.find(|fault| rules.decide(fault).1 != Then::Park) {
            Some(fault) if self.context.engine.blames_system(self.context.index, self.side, fault).await => None,
            _ => Some(outcomes),
        }
    }

    async fn read(&mut self, fields: Vec<String>, ids: Vec<Id>) -> Result<Reading, Fault> {
        let object = match self.opened.get(&fields) {
            Some(object) => object.clone(),
            None => {
                let side = self.context.mapping.sync.sides[self.side].with_only_columns(&fields);
                let side = side.map_err(|why| Fault::local(code::SCHEMA_MISMATCH, why))?;
                let keys = id_spelling(&self.context.remote(self.side.other()).profile.kind);
                self.context.remote(self.side).api.open(&side, keys).await?
            }
        };
        // Kept only once it has proved right, so that a change of the schema is met afresh.
        self.opened.remove(&fields);
        let records = object.read(&ids).await?;
        if object.columns().iter().all(|column| column.missing.is_none()) {
            self.opened.insert(fields, object.clone());
        }
        Ok(Reading { object, records })
    }

    /// One outcome for each id. A value that the record holds already is not sent.
    async fn update(
        &mut self,
        fields: Vec<String>,
        ids: Vec<Id>,
        values: impl Fn(&Reading, usize) -> Result<Vec<(usize, Value)>, Fault>,
    ) -> Vec<Result<(), Fault>> {
        let mut outcomes = vec![Ok(()); ids.len()];
        let reading = match self.read(fields, ids).await {
            Ok(reading) => reading,
            Err(fault) => return vec![Err(fault); outcomes.len()],
        };
        let mut writes = Vec::new();
        for (index, record) in reading.records.iter().enumerate() {
            match values(&reading, index).and_then(|values| self.write_of(record, values)) {
                Ok(write) if write.values.is_empty() => {}
                Ok(write) => writes.push((index, write)),
                Err(fault) => outcomes[index] = Err(fault),
            }
        }
        for batch in writes.chunks(self.context.remote(self.side).profile.batch_size) {
            self.send(&*reading.object, batch, &mut outcomes).await;
        }
        outcomes
    }

    fn write_of(&self, record: &Record, mut values: Vec<(usize, Value)>) -> Result<Write, Fault> {
        let refuse = |why: &str| Err(Fault::local(code::INVALID_VALUE, why));
        if !record.is_live() {
            return refuse("the source record is no longer there");
        } else if record.keys.is_empty() && self.context.mapping.sync.sides[self.side].crosswalk.is_some() {
            return refuse("the entity has no crosswalk of ours yet, to hold the values");
        }
        values.retain(|(column, value)| record.value(*column) != value);
        let write = Write::new(Operation::Update, record.id.clone(), record.keys.first().cloned().unwrap_or_default());
        Ok(Write { values, original: record.original.clone(), token: new_token(), ..write })
    }

    async fn send(&self, object: &dyn Object, batch: &[(usize, Write)], outcomes: &mut [Result<(), Fault>]) {
        let policy = self.context.remote(self.side).api.policy();
        let mut unsent: Vec<_> =
            batch.iter().map(|(index, write)| (*index, write.clone(), CallBudget::default())).collect();
        while !unsent.is_empty() {
            let writes: Vec<Write> = unsent.iter().map(|(_, write, _)| write.clone()).collect();
            let results =
                object.write(&writes).await.unwrap_or_else(|it| writes.iter().map(|_| Err(it.clone())).collect());
            let mut wait = Duration::ZERO;
            for ((index, write, mut budget), result) in std::mem::take(&mut unsent).into_iter().zip(results) {
                if let Some(Step::Again(pause)) =
                    result.as_ref().err().map(|it| policy.after(it, true, &mut budget, fastrand::f64()))
                {
                    wait = wait.max(pause);
                    // With no record to rest on, a client that checks versions reads it again.
                    let is_stale = result.as_ref().is_err_and(|fault| fault.cause == Cause::Stale);
                    unsent.push((
                        index,
                        Write { original: write.original.clone().filter(|_| !is_stale), ..write },
                        budget,
                    ));
                }
                outcomes[index] = result.map(drop);
            }
            tokio::time::sleep(wait).await;
        }
    }
}

impl Reading {
    fn column(&self, name: &str) -> Result<usize, Fault> {
        let columns = self.object.columns();
        let index = columns.iter().position(|column| column.name.eq_ignore_ascii_case(name));
        let why = index.map_or(Some(format!("there is no field {name}")), |index| columns[index].missing.clone());
        index.filter(|_| why.is_none()).ok_or_else(|| Fault::local(code::SCHEMA_MISMATCH, why.unwrap_or_default()))
    }

    fn text(&self, record: &Record, name: &str) -> Result<String, Fault> {
        let value = record.value(self.column(name)?);
        Ok(if *value == Value::Unread { String::new() } else { value.to_string() })
    }

    fn value(&self, name: &str, value: Value) -> Result<(usize, Value), Fault> {
        let index = self.column(name)?;
        let accepted = self.object.columns()[index].kind.accept(&value);
        Ok((index, accepted.map_err(|expected| Fault::local(code::INVALID_VALUE, format!("{name} takes {expected}")))?))
    }
}

fn ids_of(tickets: &[Ticket]) -> Vec<Id> {
    tickets.iter().map(|ticket| ticket.record.clone()).collect()
}
