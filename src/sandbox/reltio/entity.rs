//! An entity is its crosswalks and what each has supplied. The latest value survives: of nested rows, for each `Type`.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::record::{Id, Millis, Print, Text};
use crate::sandbox::Fields;
use crate::sandbox::server::quoted;

/// An attribute that is a lookup: it is written as a code, and read back as a label.
const LOOKUP: &str = "Country";
const LABELS: [(&str, &str); 5] =
    [("CA", "Canada"), ("DE", "Germany"), ("JP", "Japan"), ("NO", "Norway"), ("US", "United States")];

#[derive(Clone)]
pub struct Entity {
    pub id: Id,
    pub kind: &'static str,
    pub number: u64,
    pub created: Millis,
    pub updated: Millis,
    pub crosswalks: Vec<Crosswalk>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CrosswalkKey {
    pub source: Text,
    pub table: Option<Text>,
    pub value: Text,
}

#[derive(Clone, PartialEq)]
pub struct Crosswalk {
    pub key: CrosswalkKey,
    pub ended_at: Option<Millis>,
    /// The entity that it came from in a merge.
    pub origin: Option<Id>,
    pub values: Vec<Supplied>,
}

#[derive(Clone, PartialEq)]
pub struct Supplied {
    pub attribute: Text,
    pub item: Item,
    pub recency: u64,
}

#[derive(Clone, PartialEq)]
pub enum Item {
    Plain(Text),
    Row(BTreeMap<Text, Text>),
}

impl Item {
    pub fn row_type(&self) -> Option<&str> {
        if let Item::Row(row) = self { row.get("Type").map(Text::as_str) } else { None }
    }

    fn print(&self) -> u32 {
        let print = match self {
            Item::Plain(text) => Print::of(text.as_bytes()),
            Item::Row(row) => Print::of_all(row.values().map(|text| Print::of(text.as_bytes()))),
        };
        print.0 as u32
    }
}

impl Crosswalk {
    pub fn id(&self) -> String {
        format!("{}.{:x}", self.key.source, Print::of(self.key.value.as_bytes()).0 as u32)
    }

    pub fn add(&mut self, attribute: &str, items: impl IntoIterator<Item = Item>, recency: u64) {
        self.values.extend(items.into_iter().map(|item| Supplied { attribute: attribute.into(), item, recency }));
    }
}

impl Entity {
    /// It is attached if it is not there.
    pub fn crosswalk(&mut self, key: CrosswalkKey) -> &mut Crosswalk {
        let index = self.crosswalks.iter().position(|crosswalk| crosswalk.key == key).unwrap_or_else(|| {
            self.crosswalks.push(Crosswalk { key, ended_at: None, origin: None, values: Vec::new() });
            self.crosswalks.len() - 1
        });
        &mut self.crosswalks[index]
    }

    pub fn ended_at(&self) -> Option<Millis> {
        self.crosswalks.iter().map(|crosswalk| crosswalk.ended_at).collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    pub fn value_uri(&self, held: &Supplied) -> String {
        format!("entities/{}/attributes/{}/{:x}", self.id, held.attribute, held.item.print())
    }

    /// Each distinct value, by attribute, and whether it survives.
    fn values(&self) -> Vec<(&Supplied, bool)> {
        let live = || self.crosswalks.iter().filter(|it| it.ended_at.is_none()).flat_map(|it| &it.values);
        let mut values: Vec<(&Supplied, bool)> = Vec::new();
        for held in self.crosswalks.iter().flat_map(|crosswalk| &crosswalk.values) {
            let rivals =
                || live().filter(|it| it.attribute == held.attribute && it.item.row_type() == held.item.row_type());
            let latest = rivals().map(|it| it.recency).max();
            if !values.iter().any(|(it, _)| it.attribute == held.attribute && it.item == held.item) {
                values.push((held, rivals().any(|it| Some(it.recency) == latest && it.item == held.item)));
            }
        }
        values.sort_by_key(|(held, _)| &held.attribute);
        values
    }

    pub fn fields(&self) -> Fields {
        let mut lists: BTreeMap<String, Vec<&str>> = BTreeMap::from([("Id".into(), vec![self.id.as_str()])]);
        for (held, _) in self.values().into_iter().filter(|(_, survives)| *survives) {
            let (name, text) = match &held.item {
                Item::Plain(text) => (held.attribute.to_string(), Some(text)),
                Item::Row(row) => {
                    (format!("{}[{}]", held.attribute, held.item.row_type().unwrap_or_default()), row.get("Number"))
                }
            };
            lists.entry(name).or_default().extend(text.map(Text::as_str));
        }
        for crosswalk in self.crosswalks.iter().filter(|it| it.key.source == "Salesforce") {
            let name = if crosswalk.ended_at.is_some() { "Ended" } else { "Live" };
            lists.entry(name.into()).or_default().push(&crosswalk.key.value);
        }
        lists.values_mut().for_each(|list| list.sort_unstable());
        lists.into_iter().map(|(name, list)| (name, list.join(";"))).collect()
    }

    pub fn json(&self, ov_only: bool) -> String {
        let (id, kind, created, updated) = (&self.id, self.kind, self.created.0, self.updated.0);
        let mut json = String::with_capacity(4096);
        let _ = write!(
            json,
            r#"{{"uri":"entities/{id}","type":"configuration/entityTypes/{kind}","createdTime":{created},"updatedTime":{updated},"#
        );
        if let Some(at) = self.ended_at() {
            let _ = write!(json, r#""endDate":{},"#, at.0);
        }
        let mut values = self.values();
        values.retain(|(_, survives)| *survives || !ov_only);
        json += r#""attributes":{"#;
        for (index, values) in values.chunk_by(|a, b| a.0.attribute == b.0.attribute).enumerate() {
            let elements: Vec<String> = values.iter().map(|&(held, survives)| self.element(held, survives)).collect();
            let _ = write!(
                json,
                r#"{}"{}":[{}]"#,
                if index > 0 { "," } else { "" },
                values[0].0.attribute,
                elements.join(",")
            );
        }
        let crosswalks: Vec<String> = self.crosswalks.iter().map(|crosswalk| self.crosswalk_json(crosswalk)).collect();
        let _ = write!(json, r#"}},"crosswalks":[{}]}}"#, crosswalks.join(","));
        json
    }

    fn element(&self, held: &Supplied, survives: bool) -> String {
        let (uri, kind, name) = (self.value_uri(held), self.kind, &held.attribute);
        let value = match &held.item {
            Item::Plain(code) if name == LOOKUP => match LABELS.iter().find(|(known, _)| known == code) {
                Some((code, label)) => format!(r#""{label}","lookupCode":"{code}""#),
                None => format!(r#"{},"lookupError":"no mapping""#, quoted(code)),
            },
            Item::Plain(text) => quoted(text),
            Item::Row(row) => {
                let leaf = |(leaf, text): (&Text, &Text)| {
                    format!(r#""{leaf}":[{{"ov":{survives},"value":{},"uri":"{uri}/{leaf}/1"}}]"#, quoted(text))
                };
                format!("{{{}}}", row.iter().map(leaf).collect::<Vec<_>>().join(","))
            }
        };
        format!(
            r#"{{"type":"configuration/entityTypes/{kind}/attributes/{name}","ov":{survives},"value":{value},"uri":"{uri}"}}"#
        )
    }

    pub fn crosswalk_json(&self, crosswalk: &Crosswalk) -> String {
        let CrosswalkKey { source, table, value } = &crosswalk.key;
        let table = table.as_ref().map(|table| format!(r#""sourceTable":{},"#, quoted(table))).unwrap_or_default();
        let ended = crosswalk.ended_at.map(|at| format!(r#""deleteDate":"{at}","#)).unwrap_or_default();
        let uris: Vec<String> = crosswalk.values.iter().map(|held| format!(r#""{}""#, self.value_uri(held))).collect();
        let (uri, value, uris) =
            (format!("entities/{}/crosswalks/{}", self.id, crosswalk.id()), quoted(value), uris.join(","));
        format!(
            r#"{{"uri":"{uri}","type":"configuration/sources/{source}",{table}{ended}"value":{value},"attributes":[{uris}]}}"#
        )
    }
}
