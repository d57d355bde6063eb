//! Whether a sync's mapping fits the two schemas. `check` lists all that is found, and `run` stops at an error.

use serde::{Deserialize, Serialize};

use crate::profile::{End, FieldProfile, SyncProfile};
use crate::record::{Column, Kind, Offer, Side, Sides};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    Warning,
}

#[derive(Debug)]
pub struct Finding {
    pub level: Level,
    pub problem: String,
    pub fix: String,
}

impl Finding {
    pub fn new(level: Level, problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { level, problem: problem.into(), fix: fix.into() }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Any,
    Flag,
    Number,
    Day,
    Instant,
    TimeOfDay,
}

fn family(kind: Kind) -> (Family, &'static str) {
    match kind {
        Kind::Boolean | Kind::Checkbox => (Family::Flag, "true or false"),
        Kind::Integer => (Family::Number, "a whole number"),
        Kind::Decimal | Kind::Double(_) => (Family::Number, "a number"),
        Kind::Date => (Family::Day, "a date"),
        Kind::DateTime | Kind::WholeSeconds => (Family::Instant, "a date and time"),
        Kind::Time => (Family::TimeOfDay, "a time of day"),
        _ => (Family::Any, "text"),
    }
}

/// What stands against carrying `field` into `target`.
pub fn of_field(field: &FieldProfile, columns: &Sides<Column>, target: Side) -> Option<Finding> {
    let (from, into) = (&columns[target.other()], &columns[target]);
    if !field.direction.leaves(target.other()) || from.missing.is_some() || into.missing.is_some() {
        return None;
    }
    let (name, (given, holds), (wanted, takes)) = (&into.name, family(from.kind), family(into.kind));
    let mismatch = format!("{} holds {holds}, and {name} takes {takes}", from.name);
    let is_plain = field.values.is_empty() && field.references.is_none() && from.kind != Kind::Untyped;
    let (level, problem, fix) = match (&field.ends[target.other()], given, wanted) {
        _ if !into.creatable && !into.updatable => {
            let fix = format!("grant access to it, or map it with direction = \"{}\"", target.outward());
            (Level::Error, format!("{name} is read-only"), fix)
        }
        (End::Constant(value), ..) if into.kind.accept(value).is_err() && field.values.is_empty() => {
            (Level::Error, format!("{name} takes {takes}, which its `value` is not"), "correct the `value`".into())
        }
        (End::Column(_), ..)
            if is_plain
                && given != wanted
                && wanted != Family::Any
                && (given, wanted) != (Family::Day, Family::Instant) =>
        {
            let may_pass = matches!(
                (given, wanted),
                (Family::Any, _) | (Family::Instant, Family::Day) | (Family::Number, Family::Instant)
            );
            let fix = "map fields of one type, or translate with `values` or a `template`; a value that does not fit is parked";
            (if may_pass { Level::Warning } else { Level::Error }, mismatch, fix.into())
        }
        _ if !into.updatable && !field.on_create_only => {
            let fix = "add on = \"create\", or later edits are parked as CREATE_ONLY_FIELD";
            (Level::Warning, format!("{name} can be set only on create"), fix.into())
        }
        _ => return None,
    };
    Some(Finding::new(level, problem, fix))
}

pub fn columns_of(field: &FieldProfile, all: Sides<&[Column]>) -> Sides<Column> {
    Sides::from_fn(|side| match field.ends[side].column() {
        Some(column) => all[side][column].clone(),
        None => Column::writable("", Kind::Text),
    })
}

/// `offers` are all the fields of each side, where its system lists them.
pub fn of_sync(sync: &SyncProfile, columns: Sides<&[Column]>, offers: Sides<&[Offer]>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for side in Side::BOTH {
        let (own, absent) = (&sync.sides[side], columns[side].iter().filter_map(|it| it.missing.as_ref()));
        findings.extend(
            absent.map(|why| Finding::new(Level::Error, why, "correct the name, or let the API user see the field")),
        );
        findings.extend(sync.fields.iter().filter_map(|field| of_field(field, &columns_of(field, columns), side)));
        if sync.create.leaves(side.other()) {
            let is_mapped =
                |name: &str| own.columns.iter().chain(&own.link_field).any(|it| own.is_same_field(it, name));
            for Offer { column, .. } in offers[side].iter().filter(|it| it.is_required && !is_mapped(&it.column.name)) {
                let problem = format!("a new {} needs {}, which is not mapped", own.object, column.name);
                findings.push(Finding::new(Level::Warning, problem, "map it, give it a `value`, or limit `create`"));
            }
            if own.reach.repeat == crate::profile::Repeat::Never {
                let problem = format!("a create of {} that gets no clear answer will be parked", own.object);
                findings.push(Finding::new(
                    Level::Warning,
                    problem,
                    "give that side a `link_field`, or its create a key",
                ));
            }
        }
    }
    findings
}
