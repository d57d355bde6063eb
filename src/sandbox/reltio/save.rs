//! The tenant's writes. A post is answered with 200 even when every item fails.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value as Json;

use super::Hub;
use super::api::{Problem, not_found, problem_json};
use super::entity::{CrosswalkKey, Entity, Item, Supplied};
use crate::record::Text;
use crate::sandbox::server::Request;

const MOST_ITEMS: usize = 1000;
const SOURCES: [&str; 3] = ["Reltio", "Salesforce", "ERP"];

#[derive(Deserialize)]
struct Posted {
    r#type: String,
    uri: Option<Text>,
    #[serde(default)]
    attributes: BTreeMap<Text, Vec<Element>>,
    crosswalks: Vec<PostedCrosswalk>,
}

#[derive(Deserialize)]
struct Element {
    value: Json,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PostedCrosswalk {
    r#type: String,
    source_table: Option<Text>,
    value: Text,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    r#type: String,
    uri: String,
    #[serde(default)]
    new_value: Vec<Element>,
    crosswalk: PostedCrosswalk,
}

pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Problem> {
    serde_json::from_slice(body).map_err(|error| (400, 150, error.to_string()))
}

fn unknown(what: &str) -> Problem {
    (500, 119, format!("{what} is not found in the configuration"))
}

impl PostedCrosswalk {
    pub fn key(&self) -> Result<CrosswalkKey, Problem> {
        let source =
            self.r#type.rsplit('/').next().filter(|it| SOURCES.contains(it)).ok_or_else(|| unknown(&self.r#type))?;
        Ok(CrosswalkKey { source: source.into(), table: self.source_table.clone(), value: self.value.clone() })
    }
}

fn items(elements: &[Element]) -> Vec<Item> {
    let item = |element: &Element| match &element.value {
        Json::Object(row) => Some(Item::Row(
            row.iter().filter_map(|(name, it)| Some((name.into(), it[0]["value"].as_str()?.into()))).collect(),
        )),
        value => value.as_str().map(|text| Item::Plain(text.into())),
    };
    elements.iter().filter_map(item).collect()
}

impl Hub {
    pub(super) fn post(&mut self, request: &Request) -> Result<String, Problem> {
        let posted: Vec<Posted> = parse(&request.body)?;
        if posted.len() > MOST_ITEMS {
            return Err((400, 145, "Too many objects in one request".into()));
        }
        let result = |(index, item): (usize, Posted)| match self.post_one(item, request.param("options")) {
            Ok(entity) if request.param("returnUriOnly") == "true" => {
                format!(r#"{{"index":{index},"successful":true,"uri":"entities/{}"}}"#, entity.id)
            }
            Ok(entity) => format!(r#"{{"index":{index},"successful":true,"object":{}}}"#, entity.json(false)),
            Err(problem) => format!(r#"{{"index":{index},"successful":false,"errors":{}}}"#, problem_json(&problem)),
        };
        Ok(format!("[{}]", posted.into_iter().enumerate().map(result).collect::<Vec<_>>().join(",")))
    }

    fn post_one(&mut self, item: Posted, options: &str) -> Result<std::sync::Arc<Entity>, Problem> {
        self.items_sent += 1;
        let key = item.crosswalks.first().ok_or_else(|| unknown("a crosswalk"))?.key()?;
        let holder = self.holders.get(&key).cloned();
        let named = item.uri.filter(|_| options.contains("preserveURIs"));
        let named =
            named.map(|uri| self.entity(&uri).map(|it| it.id.clone()).ok_or((400, 242, format!("{uri} not found"))));
        let id = match (named.transpose()?, holder) {
            (Some(named), Some(holder)) => {
                self.merge(&named, &holder);
                Some(named)
            }
            (named, holder) => named.or(holder),
        };
        let known = id.as_ref().and_then(|id| self.entity(id).cloned());
        let mut entity = known.or_else(|| self.blank_entity(&item.r#type)).ok_or_else(|| unknown(&item.r#type))?;
        if let Some(name) = item.attributes.keys().find(|name| !self.types[entity.kind].contains_key(name.as_str())) {
            return Err(unknown(name));
        }
        self.sequence += 1;
        let crosswalk = entity.crosswalk(key);
        crosswalk
            .values
            .retain(|held| options.contains("partialOverride") || item.attributes.contains_key(&held.attribute));
        for (name, elements) in &item.attributes {
            let mut items = items(elements);
            let held: Vec<&Item> =
                crosswalk.values.iter().filter(|it| it.attribute == name).map(|it| &it.item).collect();
            for item in items.iter_mut().filter(|_| self.merges_rows) {
                let old = held.iter().find(|old| old.row_type() == item.row_type());
                if let (Some(Item::Row(old)), Item::Row(row)) = (old, item) {
                    *row = old.clone().into_iter().chain(row.clone()).collect();
                }
            }
            // A post that changes nothing moves no date.
            if (held.len() == items.len() && items.iter().all(|it| held.contains(&it)))
                || (items.is_empty() && !self.null_clears)
            {
                continue;
            }
            if self.appends_rows && held.iter().any(|item| item.row_type().is_some()) {
                items.retain(|item| !held.contains(&item));
            } else {
                crosswalk.values.retain(|it| it.attribute != name);
            }
            crosswalk.add(name, items, self.sequence);
        }
        if let Some((code, message)) = self.rule.as_mut().and_then(|rule| rule(&entity.fields())) {
            return Err((400, code.parse().unwrap_or_default(), message));
        }
        Ok(self.publish(entity, if id.is_some() { "UPDATED" } else { "CREATED" }))
    }

    pub(super) fn update(&mut self, mut entity: Entity, body: &[u8]) -> Result<String, Problem> {
        self.sequence += 1;
        for change in parse::<Vec<Change>>(body)? {
            let key = change.crosswalk.key()?;
            if self.holders.get(&key).is_some_and(|holder| *holder != entity.id) {
                return Err((400, 135, "The crosswalk belongs to another entity".into()));
            }
            let values: Vec<Supplied> = entity.crosswalk(key.clone()).values.clone();
            let place = values.iter().position(|held| entity.value_uri(held) == change.uri);
            match (change.r#type.as_str(), change.uri.split('/').nth(3)) {
                ("DELETE_ATTRIBUTE", _) => {
                    drop(entity.crosswalk(key).values.remove(place.ok_or_else(|| not_found(&change.uri))?))
                }
                ("INSERT_ATTRIBUTE", Some(name)) => {
                    entity.crosswalk(key).add(name, items(&change.new_value), self.sequence)
                }
                _ => return Err((400, 2003, "Unsupported change".into())),
            }
        }
        Ok(self.publish(entity, "UPDATED").json(false))
    }
}
