//! The tenant's endpoints.

use axum::http::Method;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use super::entity::{CrosswalkKey, Entity};
use super::save::{PostedCrosswalk, parse};
use super::{Hub, TENANT_PATH};
use crate::record::Millis;
use crate::sandbox::server::{Answer, Request, Service, Tokens};
use crate::sandbox::{CLIENT_ID, CLIENT_SECRET, HubQuirk};

const MOST_URIS: usize = 100;
const FEW_URIS: usize = 20;

/// A status, an `errorCode` and a message.
pub type Problem = (u16, u32, String);

pub fn problem_json((_, code, message): &Problem) -> Json {
    json!({ "severity": "Error", "errorCode": code, "errorMessage": message, "errorDetailMessage": message })
}

pub fn not_found(what: &str) -> Problem {
    (404, 101, format!("Object with id={what} not found"))
}

fn outcome(object: String) -> String {
    format!(r#"[{{"index":0,"successful":true,"object":{object}}}]"#)
}

impl Service for Hub {
    const GZIPS: bool = false;

    fn is_write(method: &Method, path: &str) -> bool {
        method != Method::GET
            && !["/_scan", "/_search", "/_byUris", "/_byCrosswalk", "/token"].iter().any(|end| path.ends_with(end))
    }

    fn answer(&mut self, request: &Request, tokens: &mut Tokens, _: &str) -> Answer {
        let refusal =
            |error, description| Answer::json(401, json!({ "error": error, "error_description": description }));
        if request.path == "/oauth/token" {
            if request.header("authorization")
                != format!("Basic {}", BASE64_STANDARD.encode(format!("{CLIENT_ID}:{CLIENT_SECRET}")))
            {
                return refusal("invalid_client", "Bad client credentials".into());
            }
            let token = tokens.any_live().unwrap_or_else(|| tokens.issue());
            return Answer::json(200, json!({ "access_token": token, "token_type": "bearer", "expires_in": 3599 }));
        }
        if !tokens.is_live(request.bearer()) {
            return refusal("invalid_token", format!("Token is invalid: {}", request.bearer()));
        }
        match self.route(request) {
            Ok(body) => Answer::typed(200, "application/json", body),
            Err(problem) => Answer::json(problem.0, problem_json(&problem)),
        }
    }
}

impl Hub {
    fn route(&mut self, request: &Request) -> Result<String, Problem> {
        let path = request.path.strip_prefix(TENANT_PATH).ok_or_else(|| not_found(&request.path))?;
        match (request.method.as_str(), &path.split('/').skip(1).collect::<Vec<_>>()[..]) {
            ("GET", ["configuration"]) if !self.has(HubQuirk::HidesConfiguration) => {
                Ok(self.configuration().to_string())
            }
            ("POST", ["entities", "_events", "_scan"]) if !self.has(HubQuirk::HidesEvents) => self.scan(request, true),
            ("GET", ["configuration"]) | ("POST", ["entities", "_events", "_scan"]) => {
                Err((403, 804, "Forbidden".into()))
            }
            ("POST", ["entities"]) => self.post(request),
            ("POST", ["entities", "_scan"]) => self.scan(request, false),

            ("POST", ["entities", "_search"]) => Ok(self
                .index
                .keys()
                .take(1)
                .map(|(_, id)| json!({ "uri": format!("entities/{id}") }))
                .collect::<Json>()
                .to_string()),
            ("POST", ["entities", "_byUris"]) => self.by_uris(&parse(&request.body)?),
            (_, ["entities", "_byCrosswalk", in_path @ ..]) => {
                let body: Json = if in_path.is_empty() { parse(&request.body)? } else { Json::Null };
                let value = &in_path.first().copied().or(body["crosswalkValue"].as_str()).unwrap_or_default();
                let (source, table) = (request.param("type").into(), Some(request.param("sourceTable").into()));
                let holder = self.holders.get(&CrosswalkKey { source, table, value: (*value).into() });
                match holder.and_then(|id| self.entity(id)) {
                    Some(entity) => Ok(outcome(entity.json(false))),
                    None if self.has(HubQuirk::MissIsEmpty) => Ok("[]".into()),
                    None if self.has(HubQuirk::MissIsErrorItem) => {
                        Ok(format!("[{}]", self.failure(0, &not_found(value))))
                    }
                    None => Err(not_found(value)),
                }
            }
            ("GET", ["entities", id]) => self.shown(id, request.param("options")).ok_or_else(|| not_found(id)),
            (_, ["entities", id, rest @ ..]) => {
                let entity = self.entity(id).ok_or_else(|| not_found(id))?.clone();
                self.items_sent += u64::from(request.is_write);
                self.on_entity(entity, rest, request)
            }
            _ => Err((400, 2003, "Invalid path".into())),
        }
    }

    fn by_uris(&self, body: &Json) -> Result<String, Problem> {
        let most = if self.has(HubQuirk::BulkReadRefusesMany) { FEW_URIS } else { MOST_URIS };
        let uris =
            body["uris"].as_array().filter(|uris| uris.len() <= most).ok_or((400, 145, "Too many uris".into()))?;
        let answered = if self.has(HubQuirk::BulkReadTruncates) { FEW_URIS } else { MOST_URIS };
        let mut items = Vec::new();
        for uri in uris.iter().take(answered).rev().filter_map(Json::as_str) {
            match self.shown(uri, body["options"].as_str().unwrap_or_default()) {
                None if self.has(HubQuirk::BulkReadFailsWhole) => return Err(not_found(uri)),
                None if self.has(HubQuirk::BulkReadListsErrors) => {
                    items.push(problem_json(&not_found(uri)).to_string())
                }
                item => items.extend(item),
            }
        }
        Ok(format!("[{}]", items.join(",")))
    }

    fn shown(&self, uri: &str, options: &str) -> Option<String> {
        let entity = self.entity(uri)?;
        let json = entity.json(options.contains("ovOnly"));
        let asked = uri.trim_start_matches("entities/");
        Some(if self.has(HubQuirk::LoserKeepsUri) { json.replacen(&*entity.id, asked, 1) } else { json })
    }

    fn on_entity(&mut self, mut entity: Entity, rest: &[&str], request: &Request) -> Result<String, Problem> {
        let crosswalk = match (request.method.as_str(), rest) {
            ("POST", ["_update"]) => return self.update(entity, &request.body),
            ("POST", ["_sameAs"]) => {
                let other = self.entity(request.param("uri")).ok_or_else(|| not_found(request.param("uri")))?.clone();
                let named = self.entity(request.param("explicitWinner")).map(|winner| winner.id.clone());
                let other_wins = named.map_or(other.number < entity.number, |winner| winner == other.id);
                let (winner, loser) = if other_wins { (other.id, entity.id) } else { (entity.id, other.id) };
                self.merge(&winner, &loser);
                return Ok(self.entities[&winner].json(false));
            }
            ("POST", ["crosswalks"]) => {
                let [posted]: [PostedCrosswalk; 1] = parse(&request.body)?;
                let key = posted.key()?;
                match self.holders.get(&key).cloned() {
                    Some(holder) if holder != entity.id => {
                        self.merge(&entity.id, &holder);
                        entity = (*self.entities[&entity.id]).clone();
                    }
                    Some(_) if self.has(HubQuirk::RefusesSecondAttach) => {
                        return Err((400, 135, "It is attached already".into()));
                    }
                    _ => {}
                }
                entity.crosswalk(key).clone()
            }
            (method @ ("PUT" | "DELETE"), ["crosswalks", id, "deleteDate"]) => {
                let crosswalk = entity.crosswalks.iter_mut().find(|it| it.id() == *id).ok_or_else(|| not_found(id))?;
                let date = || parse::<Json>(&request.body).ok()?["value"].as_str().and_then(Millis::parse);
                crosswalk.ended_at =
                    (method == "PUT").then(|| date().ok_or((400, 150, "Invalid date".into()))).transpose()?;
                crosswalk.clone()
            }
            _ => return Err((400, 2003, "Invalid path".into())),
        };
        Ok(outcome(self.publish(entity, "UPDATED").crosswalk_json(&crosswalk)))
    }

    fn configuration(&self) -> Json {
        let attribute = |(name, kind): (&String, &&str)| {
            let inner = if *kind == "Nested" { &["Type", "Number", "Extension"][..] } else { &[] };
            let inner: Vec<Json> = inner.iter().map(|name| json!({ "name": name, "type": "String" })).collect();
            json!({ "name": name, "type": kind, "attributes": inner })
        };
        let types = self.types.iter().map(|(name, attributes)| {
            json!({ "uri": format!("configuration/entityTypes/{name}"), "attributes": attributes.iter().map(attribute).collect::<Json>() })
        });
        json!({ "entityTypes": types.collect::<Json>() })
    }
}
