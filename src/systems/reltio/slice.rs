//! Our slice of an entity: the values that our crosswalk supplies. A partial write replaces an
//! attribute's whole list within it, and dates all of that list anew.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashSet, HashSetExt};

use super::Entities;
use super::entity::{Crosswalk, Element, Entity, elements, surviving};
use super::schema::Path;
use crate::profile::NestedPath;
use crate::record::{Text, Value, Write};
use crate::systems::json::{self, push_all, push_string};

type Row = BTreeMap<Text, Vec<Text>>;

/// One value of a simple attribute, or one row of a nested one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    Plain(Text),
    Row(Row),
}

/// One attribute that a write changes.
#[derive(Debug)]
pub struct Edit<'a> {
    pub attribute: &'a str,
    pub wanted: Vec<Item>,
    /// What the slice holds now, each with its URI.
    pub held: Vec<(Item, Text)>,
}

impl Edit<'_> {
    /// A tenant that matches rows by a key merges into them, so a sub-attribute that was left out stays.
    pub fn has_kept_a_leaf(&self, now: &[(Item, Text)]) -> bool {
        let has = |item: &Item, leaf: &Text| matches!(item, Item::Row(row) if row.contains_key(leaf));
        let rows = self.held.iter().filter_map(|(item, _)| if let Item::Row(row) = item { Some(row) } else { None });
        rows.flat_map(Row::keys).any(|leaf| {
            now.iter().filter(|it| has(&it.0, leaf)).count() > self.wanted.iter().filter(|it| has(it, leaf)).count()
        })
    }

    pub fn is_clear(&self) -> bool {
        self.wanted.is_empty() && !self.held.is_empty()
    }

    /// Posting what the slice already holds moves no date, so it would not become the surviving value.
    pub fn is_held_already(&self) -> bool {
        self.held.len() == self.wanted.len() && self.held.iter().all(|(item, _)| self.wanted.contains(item))
    }
}

impl Item {
    fn of(element: &Element) -> Option<Item> {
        if let Value::Text(text) = element.plain() {
            return Some(Item::Plain(text));
        }
        let members = element.row()?;
        let leaf = |name: &Text| (name.clone(), surviving_or_any(elements(Some(&members), name)));
        Some(Item::Row(members.keys().map(leaf).filter(|(_, values)| !values.is_empty()).collect()))
    }

    pub fn push_list(json: &mut Vec<u8>, items: &[Item]) {
        let push_value = |json: &mut Vec<u8>, text: &Text| {
            push_all(json, (r#"{"value":"#, "}"), [text], |json, text| push_string(json, text));
        };
        push_all(json, ("[", "]"), items, |json, item| match item {
            Item::Plain(text) => push_value(json, text),
            Item::Row(row) => push_all(json, (r#"{"value":{"#, "}}"), row, |json, (name, values)| {
                push_string(json, name);
                push_all(json, (":[", "]"), values, push_value);
            }),
        });
    }
}

/// In a row that has lost, nothing survives, yet it still holds its values.
fn surviving_or_any(elements: Option<Vec<Element>>) -> Vec<Text> {
    let all = Value::set(elements.iter().flatten().flat_map(|element| element.plain().items().to_vec()));
    Some(surviving(elements)).filter(|value| *value != Value::Null).unwrap_or(all).items().to_vec()
}

fn is_picked(path: &NestedPath, row: &Row) -> bool {
    let (key, wanted) = &path.selector;
    row.get(key.as_str()).is_some_and(|items| items.iter().any(|item| item.trim().eq_ignore_ascii_case(wanted)))
}

impl Entities {
    /// `entity` is absent for a create.
    pub(super) fn edits(&self, write: &Write, entity: Option<&Entity>) -> Vec<Edit<'_>> {
        let (mut edits, mut seen) =
            (Vec::with_capacity(write.values.len()), HashSet::with_capacity(write.values.len()));
        let ours = entity.map(|entity| self.slice(entity, &write.key));
        for (column, value) in &write.values {
            let attribute = self.schema.paths[*column].attribute();
            if seen.insert(attribute) {
                let held = ours.as_ref().map(|ours| ours.values(attribute)).unwrap_or_default();
                let wanted = match &self.schema.paths[*column] {
                    Path::Simple(_) => value.items().iter().cloned().map(Item::Plain).collect(),
                    Path::Nested(_) => self.rows(attribute, write, &held, entity),
                };
                edits.push(Edit { attribute, wanted, held });
            }
        }
        edits
    }

    pub(super) fn slice<'e>(&self, entity: &'e Entity<'e>, key: &str) -> Slice<'e> {
        Slice::of(entity, self.our_crosswalks(entity).filter(|(held, _)| held == key).map(|(_, crosswalk)| crosswalk))
    }

    /// What a write clears, as it is held for our other records on the entity. Left there, it would flow back.
    /// Each comes with its crosswalk's source, table and value.
    pub(super) fn cleared_elsewhere(&self, write: &Write, entity: &Entity) -> Vec<(Text, (&str, &str, Text))> {
        let (now, mut found) = (self.client.server_time(), Vec::new());
        for sibling in &self.siblings {
            let (source, table) = (&sibling.source, &sibling.table);
            let cleared =
                write.values.iter().filter(|(column, value)| value.is_blank() && sibling.columns.contains(column));
            let cleared: Vec<&Path> = cleared.map(|(column, _)| &self.schema.paths[*column]).collect();
            if cleared.is_empty() {
                continue;
            }
            let attributes: BTreeSet<&str> = cleared.iter().map(|path| path.attribute()).collect();
            let live = entity.crosswalks.iter().flatten().filter(|it| it.is_of(source, table) && !it.is_ended(now));
            let keyed = live.filter_map(|it| Some((it, it.value.and_then(json::text)?)));
            for (crosswalk, key) in keyed.filter(|(_, key)| (self.keys)(key) != write.key) {
                let slice = Slice::of(entity, [crosswalk]);
                for attribute in &attributes {
                    let values =
                        slice.values(attribute).into_iter().filter(|it| is_emptied(attribute, &it.0, &cleared));
                    found.extend(values.map(|(_, uri)| (uri, (&**source, &**table, key.clone()))));
                }
            }
        }
        found
    }

    /// All our rows of a nested attribute. Resending dates them anew, so each mapped leaf that the write
    /// leaves alone is first brought up to its surviving value: an old one of ours would otherwise win.
    fn rows(&self, attribute: &str, write: &Write, held: &[(Item, Text)], entity: Option<&Entity>) -> Vec<Item> {
        let as_row = |item: Item| if let Item::Row(row) = item { Some(row) } else { None };
        let shown = entity.and_then(|entity| entity.elements(attribute)).unwrap_or_default();
        let survivors: Vec<Row> =
            shown.iter().filter(|it| it.survives()).filter_map(Item::of).filter_map(as_row).collect();
        let mapped = self.schema.paths.iter().enumerate().filter_map(|(column, path)| match path {
            Path::Nested(path) if path.attribute == attribute => {
                Some((path, write.values.iter().find(|(written, _)| *written == column).map(|(_, value)| value)))
            }
            _ => None,
        });
        let mut rows: Vec<Row> = held.iter().filter_map(|(item, _)| as_row(item.clone())).collect();
        for (path, _) in mapped.clone().filter(|(_, value)| value.is_some_and(|value| !value.is_blank())) {
            if !rows.iter().any(|row| is_picked(path, row)) {
                rows.push(Row::from([(path.selector.0.as_str().into(), vec![path.selector.1.as_str().into()])]));
            }
        }
        for (path, written) in mapped.clone() {
            let survivor =
                survivors.iter().filter(|row| is_picked(path, row)).find_map(|row| row.get(path.leaf.as_str()));
            let values = written.map(|value| value.items().to_vec()).or_else(|| survivor.cloned());
            for row in rows.iter_mut().filter(|row| is_picked(path, row)) {
                match values.clone().filter(|values| !values.is_empty()) {
                    Some(values) => row.insert(path.leaf.as_str().into(), values),
                    None => row.remove(path.leaf.as_str()),
                };
            }
        }
        rows.retain(|row| row.len() > 1 || !mapped.clone().any(|(path, _)| is_picked(path, row)));
        rows.sort();
        rows.dedup();
        rows.into_iter().map(Item::Row).collect()
    }
}

/// A row goes only if nothing but its selector would be left of it.
fn is_emptied(attribute: &str, item: &Item, cleared: &[&Path]) -> bool {
    let Item::Row(row) = item else { return true };
    let covers = |path: &Path, name: &Text| match path {
        Path::Nested(path) => {
            path.attribute == attribute && is_picked(path, row) && (path.leaf == *name || path.selector.0 == *name)
        }
        Path::Simple(_) => false,
    };
    row.keys().all(|name| cleared.iter().any(|path| covers(path, name)))
}

/// The values that some crosswalks supply.
pub struct Slice<'e> {
    entity: &'e Entity<'e>,
    /// Sorted. A row is named by those of its leaves.
    uris: Vec<Cow<'e, str>>,
}

impl<'e> Slice<'e> {
    fn of(entity: &'e Entity<'e>, crosswalks: impl IntoIterator<Item = &'e Crosswalk<'e>>) -> Self {
        let lists =
            crosswalks.into_iter().filter_map(|it| serde_json::from_str::<Vec<Borrowed>>(it.attributes?.get()).ok());
        let mut uris: Vec<Cow<str>> = lists.flatten().map(|it| it.0).collect();
        uris.sort_unstable();
        Self { entity, uris }
    }

    /// Each with its URI.
    pub fn values(&self, attribute: &str) -> Vec<(Item, Text)> {
        let is_its = |uri: &Text| {
            let from = &self.uris[self.uris.partition_point(|own| **own < *uri.as_str())..];
            from.iter().map_while(|own| own.strip_prefix(uri.as_str())).any(is_end_of_segment)
        };
        let item = |element: Element| Some((element.uri.and_then(json::text).filter(is_its)?, Item::of(&element)?));
        self.entity.elements(attribute).into_iter().flatten().filter_map(item).map(|(uri, item)| (item, uri)).collect()
    }
}

#[derive(serde::Deserialize)]
struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

fn is_end_of_segment(rest: &str) -> bool {
    rest.is_empty() || rest.starts_with('/')
}
