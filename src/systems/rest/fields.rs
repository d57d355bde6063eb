//! A record's JSON, to and from the values of one side's columns.

use std::sync::Arc;

use serde_json::value::RawValue;

use super::document::{self, Word, is_raised, scalar};
use super::picker::Picker;
use crate::profile::SideProfile;
use crate::profile::rest::{FieldType, Pointer, RestObject};
use crate::record::{Column, Id, Kind, LONGEST_ID, Millis, Presence, Record, Text, Value, plain_decimal, read_stamp};
use crate::systems::Spelling;
use crate::systems::json::{self, push_all, push_string};

/// An array or an object is compared in one spelling down to this depth, and as it is written below it.
const DEEPEST_VALUE: usize = 32;
/// The id, the stamp, the flag of a delete and the link field come before the columns.
const OWN_POINTERS: usize = 4;

pub struct Fields {
    pub object: Arc<RestObject>,
    pub columns: Vec<Column>,
    pub pointers: Vec<Pointer>,
    is_list: Vec<bool>,
    pub link_field: Option<Pointer>,
    keys: Spelling,
    picker: Picker,
}

impl Fields {
    pub fn new(object: Arc<RestObject>, side: &SideProfile, keys: Spelling) -> Self {
        let pointer = |name: &String| Pointer::parse(name).unwrap_or_default();
        let (pointers, link_field) =
            (side.columns.iter().map(pointer).collect(), side.link_field.as_ref().map(pointer));
        let (columns, is_list, picker) = Default::default();
        let mut fields = Self { object, columns, pointers, is_list, link_field, keys, picker };
        for (index, name) in side.columns.iter().enumerate() {
            let declared = fields.type_of(&fields.pointers[index]);
            let kind = match declared {
                Some(FieldType::Plain(kind)) => kind,
                _ => Kind::Untyped,
            };
            fields.columns.push(Column {
                updatable: fields.object.update.is_some() || side.is_mirror,
                ..Column::writable(name, kind)
            });
            fields.is_list.push(declared == Some(FieldType::List) || side.lists.contains(&index));
        }
        fields.picker = Picker::new(fields.wanted(&Pointer::default()).iter().map(Option::as_ref));
        fields
    }

    fn type_of(&self, pointer: &Pointer) -> Option<FieldType> {
        self.object.types.iter().find(|(at, _)| at == pointer).map(|(_, declared)| *declared)
    }

    /// What `record` needs picked out of a document that holds the record at `place`.
    pub fn wanted(&self, place: &Pointer) -> Vec<Option<Pointer>> {
        let RestObject { id, stamp, deleted, .. } = &*self.object;
        let own: [_; OWN_POINTERS] =
            [Some(id), stamp.as_ref(), deleted.as_ref().map(|it| &it.at), self.link_field.as_ref()];
        let inside = |pointer: &Pointer| Pointer([&place.0[..], &pointer.0].concat());
        own.into_iter().chain(self.pointers.iter().map(Some)).map(|pointer| pointer.map(inside)).collect()
    }

    /// The columns that were not there to be picked.
    pub fn unshown(picked: &[Option<&RawValue>]) -> Vec<usize> {
        picked[OWN_POINTERS..].iter().enumerate().filter(|(_, raw)| raw.is_none()).map(|(column, _)| column).collect()
    }

    pub fn pick<'a>(&self, raw: &'a RawValue) -> Vec<Option<&'a RawValue>> {
        self.picker.pick(raw)
    }

    /// None if it has no id.
    pub fn whole_record(&self, raw: &RawValue) -> Option<Record> {
        let picked = self.pick(raw);
        Some(self.record(scalar(picked[0])?, &picked))
    }

    pub fn record(&self, id: Id, picked: &[Option<&RawValue>]) -> Record {
        let stamp = scalar(picked[1]).and_then(|text| read_stamp(&text, &self.object.time_zone));
        let is_deleted = self.object.deleted.as_ref().is_some_and(|flag| is_raised(flag, picked[2]));
        Record {
            id,
            stamp: Millis(stamp.unwrap_or(0) / 1000),
            presence: if is_deleted { Presence::Deleted } else { Presence::Live },
            values: picked[OWN_POINTERS..]
                .iter()
                .zip(&self.is_list)
                .map(|(raw, &is_list)| self.value(*raw, is_list))
                .collect(),
            keys: scalar(picked[3])
                .filter(|key| key.len() <= LONGEST_ID)
                .map(|key| (self.keys)(&key))
                .into_iter()
                .collect(),
            ..Record::default()
        }
    }

    fn value(&self, raw: Option<&RawValue>, is_list: bool) -> Value {
        let Some(raw) = raw else { return if self.object.absent_is_blank { Value::Null } else { Value::Absent } };
        match raw.get().as_bytes().first() {
            Some(b'"' | b'n') => json::plain(raw),
            Some(b'[') if is_list => {
                let items = document::items(raw).unwrap_or_default().into_iter().filter(|item| item.get() != "null");
                items.map(json::text).collect::<Option<Vec<Text>>>().map_or(Value::Compound, Value::set)
            }
            Some(b'[' | b'{') => {
                let mut json = Vec::new();
                document::canonical(raw, DEEPEST_VALUE, &mut json);
                Value::Json(Text::from_utf8_lossy(&json))
            }
            _ => json::text(raw).map_or(Value::Compound, Value::Json),
        }
    }

    pub fn push_value(&self, out: &mut Vec<u8>, column: usize, value: &Value) {
        let kind = self.columns[column].kind;
        match value {
            _ if self.is_list[column] => {
                // From the right, a list arrives as one text.
                let is_joined = value.items().len() == 1 && !matches!(value, Value::Json(_));
                let items = value.items().iter().flat_map(|item| item.split(move |c| is_joined && c == ';'));
                match value {
                    Value::Json(json) if json.starts_with('[') => out.extend(json.as_bytes()),
                    _ => push_all(out, ("[", "]"), items, push_string),
                }
            }
            Value::Json(json) => out.extend(json.as_bytes()),
            Value::Text(text) if matches!(kind, Kind::Boolean | Kind::Integer | Kind::Decimal) => {
                out.extend(text.as_bytes())
            }
            Value::Text(text) => push_string(out, text),
            Value::Several(_) => push_string(out, &value.to_string()),
            _ if self.object.clears_with_empty_text && matches!(kind, Kind::Untyped | Kind::Text | Kind::Email) => {
                out.extend(b"\"\"")
            }
            _ => out.extend(b"null"),
        }
    }

    /// An id as the field at `pointer` takes it.
    pub fn word(&self, id: &str, pointer: &Pointer) -> Word {
        let is_number = matches!(self.type_of(pointer), Some(FieldType::Plain(Kind::Integer | Kind::Decimal)));
        Word(id.into(), is_number && plain_decimal(id).is_some_and(|plain| plain == id))
    }
}
