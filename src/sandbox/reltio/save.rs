//! The tenant's writes. A post is answered with 200 even when every item fails.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value as Json;

use super::Hub;
use super::api::{Problem, not_found, problem_json};
use super::entity::{CrosswalkKey, Entity, Item, Supplied};
use crate::record::{Id, Millis, Text, plain_decimal};
use crate::sandbox::HubQuirk;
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

fn null_refused() -> Problem {
    (400, 135, "A value must not be null".into())
}

fn respell(item: &mut Item, kind: &str) {
    let Item::Plain(text) = item else { return };
    let offset = jiff::tz::offset(-5);
    let respelt = match kind {
        "Number" => plain_decimal(text),
        "Timestamp" => {
            Millis::parse(text).map(|at| format!("{:.3}", at.timestamp().display_with_offset(offset)).into())
        }
        _ => None,
    };
    *text = respelt.unwrap_or(text.clone());
}

impl Posted {
    fn holds_null(&self) -> bool {
        self.attributes.values().flatten().any(|element| element.value.is_null())
    }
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
        if self.has(HubQuirk::RefusesCallWithNull) && posted.iter().any(Posted::holds_null) {
            return Err(null_refused());
        }
        let (is_brief, mut saved) = (request.param("returnUriOnly") == "true", HashSet::new());
        let result = |(index, item): (usize, Posted)| match self.post_one(item, request.param("options"), &mut saved) {
            Ok(entity) => self.success(index, &entity, is_brief),
            Err(problem) => self.failure(index, &problem),
        };
        Ok(format!("[{}]", posted.into_iter().enumerate().map(result).collect::<Vec<_>>().join(",")))
    }

    fn success(&self, index: usize, entity: &Entity, is_brief: bool) -> String {
        let (status, key) =
            if self.has(HubQuirk::OldResults) { (r#""status":"OK""#, "URI") } else { (r#""successful":true"#, "uri") };
        let uri = format!(r#""{key}":"entities/{}""#, entity.id);
        let shown = match is_brief {
            true if self.has(HubQuirk::NestsUri) => format!(r#""object":{{{uri}}}"#),
            true => uri,
            false => format!(r#""object":{}"#, entity.json(false)),
        };
        format!(r#"{{"index":{index},{status},{shown}}}"#)
    }

    pub(super) fn failure(&self, index: usize, problem: &Problem) -> String {
        let status = if self.has(HubQuirk::OldResults) {
            r#""status":"failed","error""#
        } else {
            r#""successful":false,"errors""#
        };
        format!(r#"{{"index":{index},{status}:{}}}"#, problem_json(problem))
    }

    /// `saved` has the entities that earlier items of the call went to.
    fn post_one(&mut self, item: Posted, options: &str, saved: &mut HashSet<Id>) -> Result<Arc<Entity>, Problem> {
        self.items_sent += 1;
        let key = item.crosswalks.first().ok_or_else(|| unknown("a crosswalk"))?.key()?;
        let holder = self.holders.get(&key).cloned();
        let named = item.uri.as_ref().filter(|_| options.contains("preserveURIs"));
        let named =
            named.map(|uri| self.entity(uri).map(|it| it.id.clone()).ok_or((400, 242, format!("{uri} not found"))));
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
        if self.has(HubQuirk::RefusesNull) && item.holds_null() {
            return Err(null_refused());
        } else if self.has(HubQuirk::RefusesSecondItem) && !saved.insert(entity.id.clone()) {
            return Err((400, 135, "The entity is in this request twice".into()));
        }
        self.sequence += 1;
        let kinds = &self.types[entity.kind];
        let crosswalk = entity.crosswalk(key);
        crosswalk
            .values
            .retain(|held| options.contains("partialOverride") || item.attributes.contains_key(&held.attribute));
        for (name, elements) in &item.attributes {
            let mut items = items(elements);
            if self.has(HubQuirk::RespellsValues) {
                items.iter_mut().for_each(|item| respell(item, kinds[name.as_str()]));
            }
            let held: Vec<&Item> =
                crosswalk.values.iter().filter(|it| it.attribute == name).map(|it| &it.item).collect();
            for item in items.iter_mut().filter(|_| self.has(HubQuirk::MergesRows)) {
                let old = held.iter().find(|old| old.row_type() == item.row_type());
                if let (Some(Item::Row(old)), Item::Row(row)) = (old, item) {
                    *row = old.clone().into_iter().chain(row.clone()).collect();
                }
            }
            // A post that changes nothing moves no date.
            if (held.len() == items.len() && items.iter().all(|it| held.contains(&it)))
                || (items.is_empty() && self.has(HubQuirk::IgnoresNull))
            {
                continue;
            }
            if self.has(HubQuirk::AppendsRows) && held.iter().any(|item| item.row_type().is_some()) {
                items.retain(|item| !held.contains(&item));
            } else {
                crosswalk.values.retain(|it| it.attribute != name);
            }
            crosswalk.add(name, items, self.sequence);
        }
        if let Some((code, message)) = self.rule.as_mut().and_then(|rule| rule(&entity.fields())) {
            return Err((400, code.parse().unwrap_or_default(), message));
        }
        let is_unchanged =
            |old: &&Arc<Entity>| self.has(HubQuirk::KeepsStampOnNoChange) && old.crosswalks == entity.crosswalks;
        if let Some(old) = self.entities.get(&entity.id).filter(is_unchanged) {
            return Ok(old.clone());
        }
        Ok(self.publish(entity, if id.is_some() { "UPDATED" } else { "CREATED" }))
    }

    pub(super) fn update(&mut self, mut entity: Entity, body: &[u8]) -> Result<String, Problem> {
        self.sequence += 1;
        let mut recency = self.sequence;
        for change in parse::<Vec<Change>>(body)? {
            let key = change.crosswalk.key()?;
            if self.holders.get(&key).is_some_and(|holder| *holder != entity.id) {
                return Err((400, 135, "The crosswalk belongs to another entity".into()));
            }
            let values: Vec<Supplied> = entity.crosswalk(key.clone()).values.clone();
            let place = values.iter().position(|held| entity.value_uri(held) == change.uri);
            match (change.r#type.as_str(), change.uri.split('/').nth(3)) {
                ("DELETE_ATTRIBUTE", _) => {
                    let deleted = entity.crosswalk(key).values.remove(place.ok_or_else(|| not_found(&change.uri))?);
                    recency = if self.has(HubQuirk::KeepsDateOnReinsert) { deleted.recency } else { recency };
                }
                ("INSERT_ATTRIBUTE", Some(name)) => entity.crosswalk(key).add(name, items(&change.new_value), recency),
                _ => return Err((400, 2003, "Unsupported change".into())),
            }
        }
        Ok(self.publish(entity, "UPDATED").json(false))
    }
}
