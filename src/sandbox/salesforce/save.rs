//! The org's writes. A badly formed call fails whole; otherwise each row has its own result.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

use super::soql::{self, Refusal};
use super::{Org, Row, schema};
use crate::record::{Id, Text};
use crate::sandbox::OrgQuirk;

const MOST_ROWS: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Saving {
    Create,
    Update,
    Upsert,
}

#[derive(Deserialize)]
struct Collection<'a> {
    #[serde(borrow)]
    records: Vec<BTreeMap<&'a str, &'a RawValue>>,
}

#[derive(Deserialize)]
struct Attributes<'a> {
    r#type: &'a str,
}

/// A row's object, and its values by field.
type Sent = (usize, BTreeMap<usize, Option<Text>>);

/// A code, a message and the field at fault.
type RowError = (&'static str, String, Option<String>);

pub fn row_result(outcome: Result<Id, RowError>) -> Json {
    match outcome {
        Ok(id) => json!({ "id": id, "success": true, "errors": [] }),
        Err((code, message, field)) => {
            json!({ "success": false, "errors": [{ "statusCode": code, "message": message, "fields": field.as_slice() }] })
        }
    }
}

fn within_limit(count: usize) -> Result<(), Refusal> {
    match count {
        0 => Err(("REQUIRED_FIELD_MISSING", "At least 1 record is required".into())),
        1..=MOST_ROWS => Ok(()),
        _ => Err(("EXCEEDED_ID_LIMIT", format!("record limit reached. cannot submit more than {MOST_ROWS} records"))),
    }
}

impl Org {
    pub(super) fn save_all(&mut self, saving: Saving, body: &[u8]) -> Result<String, Refusal> {
        let Collection { records } =
            serde_json::from_slice(body).map_err(|it| ("JSON_PARSER_ERROR", it.to_string()))?;
        within_limit(records.len())?;
        let rows: Vec<_> = records.iter().map(|record| self.parse(record)).collect();
        if let Some(Err(refusal)) = rows.iter().find(|row| row.is_err() && !self.has(OrgQuirk::BadValueFailsRow)) {
            return Err(refusal.clone());
        }
        let key = if saving == Saving::Upsert { schema::LINK } else { schema::ID };
        let keys: Vec<Option<Text>> = rows.iter().map(|row| row.as_ref().ok()?.1.get(&key)?.clone()).collect();
        self.rows_sent += rows.len() as u64;
        let save = |(sent, key): (Result<Sent, Refusal>, &Option<Text>)| match (sent, key) {
            (Err((code, message)), _) => Err((code, message, None)),
            (_, Some(_)) if keys.iter().filter(|other| *other == key).count() > 1 => {
                Err(("DUPLICATE_VALUE", "Duplicate id specified".into(), None))
            }
            (Ok(sent), _) => self.save(saving, sent, key.clone()),
        };
        Ok(rows.into_iter().zip(&keys).map(save).map(row_result).collect::<Json>().to_string())
    }

    fn parse(&self, record: &BTreeMap<&str, &RawValue>) -> Result<Sent, Refusal> {
        let attributes = record.get("attributes").and_then(|raw| serde_json::from_str::<Attributes>(raw.get()).ok());
        let index =
            attributes.and_then(|it| self.object(it.r#type)).ok_or(("INVALID_TYPE", "attributes.type".into()))?;
        let (object, mut values) = (&self.objects[index], BTreeMap::new());
        for (name, raw) in record.iter().filter(|(name, _)| **name != "attributes") {
            let place = soql::field(object, name)?;
            let (field, raw) = (&object.fields[place], raw.get());
            let text: Text = serde_json::from_str(raw).unwrap_or_else(|_| if raw == "null" { "" } else { raw }.into());
            let may_be_null = field.kind != "boolean" || !self.has(OrgQuirk::RefusesNullCheckbox);
            if !(raw == "null" && may_be_null) && (raw.starts_with(['[', '{']) || !field.parses(&text)) {
                return Err(("JSON_PARSER_ERROR", format!("Cannot deserialize instance of {} from {raw}", field.kind)));
            }
            values.insert(place, field.normalised(&text, self.has(OrgQuirk::KeepsSpelling)));
        }
        Ok((index, values))
    }

    fn save(&mut self, saving: Saving, (object, mut values): Sent, key: Option<Text>) -> Result<Id, RowError> {
        let old = match (saving, key) {
            (Saving::Create, _) => None,
            (_, None) => return Err(("MISSING_ARGUMENT", "Id not specified".into(), None)),
            (Saving::Upsert, Some(key)) => self.by_link.get(&(object, key)).map(|id| &self.rows[id]),
            (Saving::Update, Some(id)) => values.remove(&schema::ID).map(|_| self.writable(&id)).transpose()?,
        };
        let mut row = old.cloned().unwrap_or_else(|| self.blank_row(object));
        for (index, value) in values {
            self.check_value(&row, index, value.as_deref())?;
            row.values[index] = value;
        }
        self.check_row(&row)?;
        let id = self.store(row);
        let changes = self.trigger.is_some().then(|| self.fields(&self.rows[&id]));
        if let Some(changes) = changes.zip(self.trigger.as_mut()).map(|(fields, trigger)| trigger(&fields)) {
            self.edit(&id, &changes.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect::<Vec<_>>());
        }
        Ok(id)
    }

    fn writable(&self, id: &str) -> Result<&Row, RowError> {
        match self.visible(id).filter(|row| !(row.is_deleted() && self.has(OrgQuirk::DeletedIsUnknown))) {
            None => Err(("INVALID_CROSS_REFERENCE_KEY", "invalid cross reference id".into(), None)),
            Some(row) if row.is_deleted() => Err(("ENTITY_IS_DELETED", "entity is deleted".into(), None)),
            Some(row)
                if self.value(row, "IsConverted") == Some("true") && !self.has(OrgQuirk::UpdatesConvertedLeads) =>
            {
                Err(("CANNOT_UPDATE_CONVERTED_LEAD", "cannot reference converted lead".into(), None))
            }
            Some(row) => Ok(row),
        }
    }

    fn check_value(&self, row: &Row, index: usize, value: Option<&str>) -> Result<(), RowError> {
        let field = &self.objects[row.object].fields[index];
        let (name, most) = (&field.name, field.length());
        let (code, message) = match value {
            _ if !(if row.id.is_empty() { field.createable } else { field.updateable }) => {
                ("INVALID_FIELD_FOR_INSERT_UPDATE", format!("Unable to create/update fields: {name}."))
            }
            Some(text) if text.chars().count() > most => {
                ("STRING_TOO_LONG", format!("{name}: data value too large: {text} (max length={most})"))
            }
            Some(id) if field.refers_to.len() == 1 && self.writable(id).is_err() => {
                ("INVALID_CROSS_REFERENCE_KEY", "invalid cross reference id".into())
            }
            _ => return Ok(()),
        };
        Err((code, message, Some(name.clone())))
    }

    fn check_row(&mut self, row: &Row) -> Result<(), RowError> {
        let mut fields = self.objects[row.object].fields.iter().zip(&row.values);
        if let Some((field, _)) = fields.find(|(field, value)| field.required && value.is_none()) {
            let name = field.name.clone();
            return Err(("REQUIRED_FIELD_MISSING", format!("Required fields are missing: [{name}]"), Some(name)));
        }
        if let Some(holder) = row.link().and_then(|link| self.by_link.get(&link)).filter(|holder| **holder != row.id) {
            let message =
                format!("duplicate value found: {} duplicates value on record with id: {holder}", schema::LINK_FIELD);
            return Err(("DUPLICATE_VALUE", message, None));
        }
        let fields = self.rule.is_some().then(|| self.fields(row));
        let refusal = fields.zip(self.rule.as_mut()).and_then(|(fields, rule)| rule(&fields));
        refusal.map_or(Ok(()), |(code, message)| Err((code, message, None)))
    }

    pub(super) fn delete_all(&mut self, ids: &str) -> Result<String, Refusal> {
        within_limit(ids.split(',').count())?;
        let delete = |id: &str| {
            self.rows_sent += 1;
            let id = self.writable(id)?.id.clone();
            self.delete(&id);
            Ok(id)
        };
        Ok(ids.split(',').map(delete).map(row_result).collect::<Json>().to_string())
    }

    pub(super) fn merge_one(&mut self, winner: &str, loser: &str, is_custom: bool) -> Result<Id, RowError> {
        self.rows_sent += 1;
        let (row, loser) = (self.writable(winner)?.clone(), self.writable(loser)?.id.clone());
        self.check_row(&row)?;
        match (self.objects[row.object].is_mergeable(), is_custom) {
            (true, _) => self.merge(&row.id, &loser),
            (false, true) => self.delete(&loser),
            (false, false) => return Err(("INVALID_TYPE", "this type cannot be merged".into(), None)),
        }
        Ok(row.id)
    }
}
