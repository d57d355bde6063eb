//! A sync's fields, resolved once against both schemas.

use foldhash::HashMap;

use serde::{Deserialize, Serialize};

use super::{Level, fitness};
use crate::profile::{End, FieldProfile, SyncProfile};
use crate::record::{Column, Id, Kind, Presence, Print, Record, Side, Sides, Text, Value};
use crate::retry::{Edit, Fault, code};

#[derive(Debug)]
pub struct Mapping {
    pub sync: SyncProfile,
    pub fields: Vec<Field>,
    only: Sides<Vec<(usize, Kind, Vec<Print>)>>,
}

#[derive(Debug)]
pub struct Field {
    pub spec: FieldProfile,
    /// Its place in a link's base, which outlasts changes to the mapping.
    pub slot: usize,
    /// The left name, if it has one.
    pub name: String,
    /// For a constant or a template, a column made up to stand for it.
    pub columns: Sides<Column>,
    compared_as: Sides<Kind>,
    is_verbatim: bool,
}

/// A record that a reference names, on the side that the reference was read from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Parent {
    pub sync: usize,
    pub side: Side,
    pub id: Id,
}

/// The counterpart of each parent that is linked.
pub type Parents = HashMap<Parent, Id>;

/// Why a value cannot cross yet.
#[derive(Debug)]
pub enum Snag {
    Refused(Fault),
    Waits(Parent),
}

impl Mapping {
    /// `slots` has one entry for each field, and those below `known_slots` have synced before. An error names what
    /// the schemas rule out.
    pub fn new(
        sync: SyncProfile,
        columns: Sides<&[Column]>,
        slots: &[usize],
        known_slots: usize,
    ) -> Result<Self, String> {
        let fields =
            sync.fields.iter().zip(slots).map(|(spec, &slot)| Field::new(spec, slot, slot >= known_slots, columns));
        let only = Sides::from_fn(|side| {
            let filter = |(column, values): &(usize, Vec<Text>)| {
                let kind = columns[side][*column].kind;
                (*column, kind, values.iter().map(|value| kind.loose_print(value)).collect())
            };
            sync.sides[side].only.iter().map(filter).collect()
        });
        Ok(Self { fields: fields.collect::<Result<_, _>>()?, only, sync })
    }

    pub fn in_scope(&self, side: Side, record: &Record) -> bool {
        self.only[side].iter().all(|(column, kind, allowed)| match record.value(*column) {
            Value::Unread => false,
            Value::Null | Value::Absent => allowed.contains(&kind.loose_print("")),
            value => value.items().iter().any(|item| allowed.contains(&kind.loose_print(item))),
        })
    }

    /// Changes when a waiting or parked record deserves another try, and not with its stamp.
    pub fn digest(&self, side: Side, record: &Record) -> Print {
        let state = match &record.presence {
            Presence::Live if self.in_scope(side, record) => None,
            Presence::Live => Some(Print::of(b"outside")),
            Presence::Deleted => Some(Print::of(b"deleted")),
            Presence::Unseen => Some(Print::of(b"unseen")),
            Presence::ConvertedTo(_) => Some(Print::of(b"converted")),
            Presence::MergedInto(winner) => Some(Print::of(b"merged").then(winner.as_bytes())),
        };
        state.unwrap_or_else(|| {
            let fields = self.fields.iter().filter(|field| field.spec.direction.leaves(side));
            let keys = record.keys.iter().map(|key| Print::of(key.as_bytes()));
            let matched = self.sync.match_keys.iter().flatten().map(|&index| &self.fields[index]);
            Print::of_all(fields.chain(matched).map(|field| field.print(side, record)).chain(keys))
        })
    }

    /// Whether Tandem writes the counterpart's id into this side's records.
    pub fn writes_key(&self, target: Side) -> bool {
        self.sync.sides[target].stores_key() && self.sync.direction.leaves(target.other())
    }

    pub fn parents<'a>(&'a self, side: Side, record: &'a Record) -> impl Iterator<Item = Parent> + 'a {
        let references = self.fields.iter().filter(|field| field.spec.references.is_some());
        references.filter_map(move |field| field.parent(side, &field.value(side, record).ok()?))
    }
}

impl Field {
    fn new(spec: &FieldProfile, slot: usize, is_new: bool, all: Sides<&[Column]>) -> Result<Self, String> {
        let columns = fitness::columns_of(spec, all);
        for target in Side::BOTH {
            let Column { name, refers_to, .. } = &columns[target];
            if let Some(it) = fitness::of_field(spec, &columns, target).filter(|it| is_new && it.level == Level::Error)
            {
                return Err(format!("{}; {}", it.problem, it.fix));
            }
            if spec.references.is_some() && refers_to.len() > 1 {
                return Err(format!(
                    "{name} is a polymorphic lookup ({}), which cannot be mapped",
                    refers_to.join(", ")
                ));
            }
        }
        let translated = !spec.values.is_empty() || spec.references.is_some();
        let compared_as = Sides::from_fn(|side| match side {
            Side::Left if spec.list => Kind::Choices,
            _ if translated => columns[side].kind,
            _ => columns[side].kind.or_like(columns[side.other()].kind),
        });
        let name = if columns.left.name.is_empty() { &columns.right.name } else { &columns.left.name }.clone();
        let is_text =
            Side::BOTH.iter().all(|&side| matches!(columns[side].kind, Kind::Untyped | Kind::Text | Kind::Email));
        Ok(Self {
            spec: spec.clone(),
            slot,
            name,
            columns,
            compared_as,
            is_verbatim: is_text && !translated && !spec.list,
        })
    }

    /// Whether an edit on this side is carried across.
    pub fn follows(&self, source: Side) -> bool {
        self.spec.direction.leaves(source) && !self.spec.on_create_only
    }

    pub fn value(&self, side: Side, record: &Record) -> Result<Value, String> {
        match &self.spec.ends[side] {
            End::Column(column) => Ok(record.value(*column).clone()),
            End::Constant(value) => Ok(value.clone()),
            End::Template(template) => template.render(record),
        }
    }

    pub fn print(&self, side: Side, record: &Record) -> Print {
        match self.spec.ends[side] {
            End::Column(column) => self.print_of(side, record.value(column)),
            _ => self.value(side, record).map_or_else(|why| Print::of(why.as_bytes()), |v| self.print_of(side, &v)),
        }
    }

    pub fn print_of(&self, side: Side, value: &Value) -> Print {
        self.compared_as[side].print(value)
    }

    /// The source record's value, as the other side takes it.
    pub fn translate(&self, source: Side, record: &Record, parents: &Parents) -> Result<Value, Snag> {
        self.translate_edited(source, record, &[], parents)
    }

    /// What a person has given this field for a replay.
    pub fn edit<'a>(&self, source: Side, edits: &'a [Edit]) -> Option<&'a str> {
        let edit = edits.iter().find(|edit| edit.field.eq_ignore_ascii_case(&self.columns[source.other()].name));
        edit.map(|edit| edit.value.as_str())
    }

    pub fn translate_edited(
        &self,
        source: Side,
        record: &Record,
        edits: &[Edit],
        parents: &Parents,
    ) -> Result<Value, Snag> {
        // Most fields are plain text on both sides, and cross as they are.
        if let (true, Some(column)) = (self.is_verbatim && edits.is_empty(), self.spec.ends[source].column())
            && let value @ Value::Text(text) = record.value(column)
            && !text.trim_ascii().is_empty()
        {
            return Ok(value.clone());
        }
        let target = &self.columns[source.other()];
        let invalid = |why: String| Snag::Refused(Fault::local(code::INVALID_VALUE, why));
        let unfit = |expected| invalid(format!("{} takes {expected}{}", target.name, self.origin(source)));
        let value = self.edit(source, edits).map_or_else(|| self.value(source, record), |text| Ok(Value::text(text)));
        let value = value.map_err(|why| invalid(format!("the template of {}: {why}", self.name)))?;
        if let Some(parent) = self.parent(source, &value) {
            return parents.get(&parent).map(|id| Value::Text(id.clone())).ok_or(Snag::Waits(parent));
        }
        if !self.spec.list || value == Value::Compound {
            let value = match value {
                blank if blank.is_blank() => blank,
                Value::Text(text) | Value::Json(text) if !self.spec.values.is_empty() => {
                    Value::Text(self.equivalent(source, text)?)
                }
                Value::Text(text) if target.kind == Kind::Untyped => self.columns[source].kind.untyped(text),
                other => other,
            };
            return target.kind.accept(&value).map_err(unfit);
        }
        let split = |item: &Text| item.split(|c| c == ';' && source == Side::Left).map(|s| s.trim().into()).collect();
        let items = value.items().iter().flat_map::<Vec<Text>, _>(split).filter(|item| !item.is_empty());
        let items = items.map(|item| target.kind.accept_text(&self.equivalent(source, item)?).map_err(unfit));
        let items = Value::set(items.collect::<Result<Vec<_>, _>>()?);
        match source {
            Side::Right if items.items().iter().any(|item| item.contains(';')) => {
                Err(unfit("no `;` in an item".into()))
            }
            Side::Right if items != Value::Null => Ok(Value::text(items.to_string())),
            _ => Ok(items),
        }
    }

    /// By the value map, where an exact spelling comes before one in another letter case.
    pub fn equivalent(&self, source: Side, text: Text) -> Result<Text, Snag> {
        let (pairs, bare) = (&self.spec.values, text.trim());
        if pairs.is_empty() {
            return Ok(text);
        }
        let found = pairs.iter().find(|pair| pair[source] == bare);
        let found = found.or_else(|| pairs.iter().find(|pair| pair[source].to_lowercase() == bare.to_lowercase()));
        found.map(|pair| pair[source.other()].clone()).ok_or_else(|| {
            let message = format!("`{bare}` is not among the `values` of {}", self.name);
            Snag::Refused(Fault::local(code::UNMAPPED_VALUE, message))
        })
    }

    fn parent(&self, side: Side, value: &Value) -> Option<Parent> {
        match (self.spec.references, value) {
            (Some(sync), Value::Text(id) | Value::Json(id)) if !value.is_blank() => {
                Some(Parent { sync, side, id: id.trim().trim_start_matches("entities/").into() })
            }
            _ => None,
        }
    }

    fn origin(&self, source: Side) -> String {
        match self.columns[source].name.as_str() {
            "" => String::new(),
            name => format!(", which the value of {name} is not"),
        }
    }
}
