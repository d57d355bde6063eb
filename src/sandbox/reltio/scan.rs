//! Scans. A cursor's position is held here, so a lost reply loses a page.

use std::collections::VecDeque;

use serde_json::{Value as Json, json};

use super::api::Problem;
use super::entity::Entity;
use super::{Event, Hub};
use crate::record::{Id, Millis};
use crate::sandbox::HubQuirk;
use crate::sandbox::server::Request;

const LARGEST_PAGE: usize = 200;
const USUAL_PAGE: usize = 100;
const LARGEST_EVENT_PAGE: usize = 2000;
/// Text past this is ignored without a word.
const LONGEST_FILTER: usize = 256;

pub struct Cursor {
    remaining: VecDeque<Event>,
}

struct Filter<'a> {
    entity_type: &'a str,
    after: Millis,
    before: Millis,
}

impl<'a> Filter<'a> {
    /// A type and the bounds of a time, joined by `and`.
    fn parse(text: &'a str) -> Result<Self, Problem> {
        let mut filter = Filter { entity_type: "", after: Millis(i64::MIN), before: Millis(i64::MAX) };
        let mut apply = |term: &'a str| {
            let (operator, arguments) = term.trim_start_matches('(').trim_end_matches(')').split_once('(')?;
            match (operator, arguments.split_once(',')?) {
                ("equals", ("type" | "entity_type", name)) => {
                    filter.entity_type = name.trim_matches('\'').rsplit('/').next()?
                }
                ("gt", ("updatedTime" | "timestamp", at)) => filter.after = Millis(at.parse().ok()?),
                ("lt", ("updatedTime" | "timestamp", at)) => filter.before = Millis(at.parse().ok()?),
                _ => return None,
            }
            Some(())
        };
        let parsed = text[..text.floor_char_boundary(LONGEST_FILTER)].split(" and ").try_for_each(&mut apply);
        parsed.map(|()| filter).ok_or((400, 128, "Invalid filter".into()))
    }

    fn admits(&self, event: &Event) -> bool {
        event.entity.kind == self.entity_type && self.after < event.entity.updated && event.entity.updated < self.before
    }
}

impl Hub {
    pub(super) fn scan(&mut self, request: &Request, of_events: bool) -> Result<String, Problem> {
        let is_deaf = self.has(HubQuirk::ScanIgnoresParameters);
        let asked = request.param("max").parse().ok().filter(|_| !is_deaf).unwrap_or(USUAL_PAGE);
        if !of_events && asked > USUAL_PAGE && self.has(HubQuirk::ScanRefusesLargePages) {
            return Err((400, 127, "max is too large".into()));
        }
        let body: Json = serde_json::from_slice(&request.body).unwrap_or_default();
        let mut name = match body["cursor"]["value"].as_str() {
            Some(name) => name.to_owned(),
            None => self.open_cursor(request, of_events)?,
        };
        let mut cursor = self.cursors.remove(&name).ok_or((400, 129, "Cursor is expired".into()))?;
        let size = asked.min(if of_events { LARGEST_EVENT_PAGE } else { LARGEST_PAGE }).min(cursor.remaining.len());
        let show = |Event { kind, entity, .. }: Event| {
            let present = self.entities.get(&entity.id).filter(|_| self.has(HubQuirk::ScanIsLive)).unwrap_or(&entity);
            if of_events {
                let uri = format!("entities/{}", entity.id);
                json!({ "type": kind, "timestamp": entity.updated.0, "entity_uri": uri, "entity_type": entity.kind })
                    .to_string()
            } else if is_deaf {
                Entity { crosswalks: present.crosswalks.iter().rev().cloned().collect(), ..(**present).clone() }
                    .json(false)
            } else {
                present.json(request.param("options").contains("ovOnly"))
            }
        };
        let objects: Vec<String> = cursor.remaining.drain(..size).map(show).collect();
        if objects.is_empty() {
            return Ok(json!({ "cursor": { "value": name } }).to_string());
        }
        name.extend(self.has(HubQuirk::ScanIsLive).then_some('+'));
        self.cursors.insert(name.clone(), cursor);
        Ok(format!(r#"{{"cursor":{{"value":"{name}"}},"objects":[{}]}}"#, objects.join(",")))
    }

    fn open_cursor(&mut self, request: &Request, of_events: bool) -> Result<String, Problem> {
        self.catch_up();
        let filter = Filter::parse(request.param("filter"))?;
        let mut found: Vec<Event> = if of_events {
            self.removals
                .iter()
                .filter(|event| request.param("types").split(',').any(|it| it == event.kind))
                .cloned()
                .collect()
        } else {
            let entities = self.index.range((filter.after, Id::default())..).map(|(_, entity)| entity);
            let entities = entities.filter(|it| request.param("activeness") == "all" || it.ended_at().is_none());
            entities.map(|entity| Event { kind: "", entity: entity.clone(), visible_at: Millis(0) }).collect()
        };
        found.retain(|event| filter.admits(event));
        found.sort_by_cached_key(|event| event.entity.id.clone());
        self.sequence += 1;
        let name = format!("cursor{}", self.sequence);
        self.cursors.insert(name.clone(), Cursor { remaining: found.into() });
        Ok(name)
    }
}
