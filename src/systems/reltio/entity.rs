//! An entity's JSON, read in place.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::schema::Path;
use super::{Entities, entity_id};
use crate::profile::NestedPath;
use crate::record::{Column, Id, Millis, Presence, Record, Text, Value};
use crate::retry::Fault;
use crate::systems::json::{self, Members};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entity<'a> {
    #[serde(alias = "URI")]
    pub uri: Text,
    #[serde(borrow)]
    pub r#type: Option<&'a RawValue>,
    updated_time: Option<i64>,
    created_time: Option<i64>,
    #[serde(borrow)]
    end_date: Option<&'a RawValue>,
    #[serde(borrow)]
    attributes: Option<Members<'a>>,
    #[serde(borrow)]
    pub crosswalks: Option<Vec<Crosswalk<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Crosswalk<'a> {
    #[serde(borrow, alias = "URI")]
    pub uri: Option<&'a RawValue>,
    #[serde(borrow)]
    r#type: Option<&'a RawValue>,
    #[serde(borrow)]
    pub value: Option<&'a RawValue>,
    source_table: Option<Text>,
    #[serde(borrow)]
    delete_date: Option<&'a RawValue>,
    /// The URIs of the values that it supplied.
    #[serde(borrow)]
    pub attributes: Option<&'a RawValue>,
}

/// One value of an attribute, or one row of a nested one.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Element<'a> {
    #[serde(borrow, alias = "URI")]
    pub uri: Option<&'a RawValue>,
    ov: Option<bool>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    #[serde(borrow)]
    lookup_code: Option<&'a RawValue>,
}

/// None if the attribute is not a list of values.
pub fn elements<'a>(members: Option<&Members<'a>>, name: &str) -> Option<Vec<Element<'a>>> {
    members.and_then(|members| members.get(name)).map_or(Some(Vec::new()), |raw| serde_json::from_str(raw.get()).ok())
}

/// The surviving values among `elements`.
pub fn surviving(elements: Option<Vec<Element>>) -> Value {
    let Some(elements) = elements else { return Value::Compound };
    let mut items = Vec::new();
    for element in elements.iter().filter(|element| element.survives()) {
        match element.plain() {
            Value::Text(text) => items.push(text),
            Value::Compound => return Value::Compound,
            _ => {}
        }
    }
    Value::set(items)
}

fn has_passed(date: Option<&RawValue>, now: Millis) -> bool {
    let parse = |text: Text| text.parse().ok().map(Millis).or_else(|| Millis::parse(&text));
    // Our clock for the server runs a little early, and a date set just now has passed.
    date.and_then(json::text).and_then(parse).is_some_and(|at| at.0 > 0 && at.since(now).as_secs() < 60)
}

impl<'a> Element<'a> {
    pub fn survives(&self) -> bool {
        self.ov != Some(false)
    }

    /// A lookup is written as its code and read back as its label, so the code is what is synced.
    pub fn plain(&self) -> Value {
        self.lookup_code.or(self.value).map_or(Value::Null, json::plain)
    }

    pub fn row(&self) -> Option<Members<'a>> {
        serde_json::from_str(self.value?.get()).ok()
    }
}

impl Crosswalk<'_> {
    pub fn is_of(&self, source: &str, table: &str) -> bool {
        self.source_table.as_deref().unwrap_or_default() == table
            && self.r#type.and_then(json::text).is_some_and(|kind| kind.rsplit('/').next() == Some(source))
    }

    pub fn is_ended(&self, now: Millis) -> bool {
        has_passed(self.delete_date, now)
    }
}

impl<'a> Entity<'a> {
    pub fn elements(&self, name: &str) -> Option<Vec<Element<'a>>> {
        elements(self.attributes.as_ref(), name)
    }

    /// Read by a loser's URI, the winner may be shown under that. Its crosswalks' URIs still say whose they are.
    fn true_id(&self) -> Option<Id> {
        let owner = |crosswalk: &Crosswalk| Some(entity_id(json::text(crosswalk.uri?)?.split_once("/crosswalks/")?.0));
        let mut owners = self.crosswalks.iter().flatten().map(owner);
        let first = owners.next()??;
        (!first.is_empty() && !first.contains('/') && owners.all(|it| it.as_ref() == Some(&first))).then_some(first)
    }

    fn value(&self, path: &Path) -> Value {
        let Path::Nested(path) = path else { return surviving(self.elements(path.attribute())) };
        let rows = self.elements(&path.attribute);
        let rows = rows.iter().flatten().filter(|element| element.survives()).filter_map(Element::row);
        let leaves = rows.filter(|row| selects(path, row)).map(|row| elements(Some(&row), &path.leaf));
        surviving(leaves.collect::<Option<Vec<_>>>().map(|leaves| leaves.into_iter().flatten().collect()))
    }
}

fn selects(path: &NestedPath, row: &Members) -> bool {
    let (key, wanted) = &path.selector;
    surviving(elements(Some(row), key)).items().iter().any(|item| item.trim().eq_ignore_ascii_case(wanted))
}

impl Entities {
    /// Each with the id that it holds.
    pub(super) fn our_crosswalks<'e, 'a>(
        &self,
        entity: &'e Entity<'a>,
    ) -> impl Iterator<Item = (Id, &'e Crosswalk<'a>)> {
        entity.crosswalks.iter().flatten().filter_map(|crosswalk| {
            let is_ours = crosswalk.is_of(&self.source, &self.source_table);
            Some(((self.keys)(&crosswalk.value.filter(|_| is_ours).and_then(json::text)?), crosswalk))
        })
    }

    pub(super) fn record(&self, entity: &Entity, now: Millis) -> Result<Record, Fault> {
        let mut record = Record::absent(entity_id(&entity.uri), Presence::Live);
        if record.id.is_empty() || record.id.contains('/') {
            return Err(Fault::malformed("an entity has no uri"));
        }
        let kind = entity.r#type.and_then(json::text);
        if kind.is_some_and(|kind| kind.rsplit('/').next() != Some(&self.schema.name)) {
            return Ok(Record { presence: Presence::Unseen, ..record });
        }
        // It was not read whole, and its blanks must not be taken for cleared fields.
        if entity.crosswalks.is_none() && entity.attributes.is_none() {
            return Err(Fault::malformed("an entity has neither attributes nor crosswalks"));
        }
        for (key, crosswalk) in self.our_crosswalks(entity) {
            if crosswalk.is_ended(now) { record.ended_keys.push(key) } else { record.keys.push(key) }
        }
        record.keys.sort();
        record.keys.dedup();
        record.ended_keys.retain(|key| !record.keys.contains(key));
        // An entity also ends when its last crosswalk does, and if that is ours it can be brought back.
        if has_passed(entity.end_date, now) && (record.ended_keys.is_empty() || !record.keys.is_empty()) {
            record.presence = Presence::Deleted;
        }
        record.stamp = Millis(entity.updated_time.or(entity.created_time).unwrap_or_default());
        let value = |(path, column): (&Path, &Column)| {
            if column.missing.is_some() { Value::Unread } else { entity.value(path) }
        };
        record.values = self.schema.paths.iter().zip(&self.schema.columns).map(value).collect();
        Ok(record)
    }

    /// Keeps the JSON, from which a write learns what our crosswalk has supplied.
    pub(super) fn whole_record(&self, raw: &RawValue) -> Result<Record, Fault> {
        let entity: Entity = serde_json::from_str(raw.get())?;
        let record = self.record(&entity, self.client.server_time())?;
        Ok(Record { id: entity.true_id().unwrap_or(record.id), original: Some(raw.get().into()), ..record })
    }
}
