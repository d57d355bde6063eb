//! The tenant's endpoints.

use axum::http::Method;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use super::entity::{CrosswalkKey, Entity};
use super::save::{PostedCrosswalk, parse};
use super::{Hub, TENANT_PATH};
use crate::record::Millis;
use crate::sandbox::server::{Answer, Request, Service, Tokens};
use crate::sandbox::{CLIENT_ID, CLIENT_SECRET};

const MOST_URIS: usize = 100;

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
            ("GET", ["configuration"]) if self.shows_configuration => Ok(self.configuration().to_string()),
            ("GET", ["configuration"]) => Err((403, 804, "Forbidden".into())),
            ("POST", ["entities"]) => self.post(request),
            ("POST", ["entities", "_scan"]) => self.scan(request, false),
            ("POST", ["entities", "_events", "_scan"]) => self.scan(request, true),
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
                Ok(outcome(holder.and_then(|id| self.entity(id)).ok_or_else(|| not_found(value))?.json(false)))
            }
            (_, ["entities", id, rest @ ..]) => {
                let entity = self.entity(id).ok_or_else(|| not_found(id))?.clone();
                self.items_sent += u64::from(request.is_write);
                self.on_entity(entity, rest, request)
            }
            _ => Err((400, 2003, "Invalid path".into())),
        }
    }

    fn by_uris(&self, body: &Json) -> Result<String, Problem> {
        let uris =
            body["uris"].as_array().filter(|uris| uris.len() <= MOST_URIS).ok_or((400, 145, "Too many uris".into()))?;
        let ov_only = body["options"].as_str().is_some_and(|options| options.contains("ovOnly"));
        let entities = uris.iter().rev().filter_map(|uri| self.entity(uri.as_str()?));
        Ok(format!("[{}]", entities.map(|entity| entity.json(ov_only)).collect::<Vec<_>>().join(",")))
    }

    fn on_entity(&mut self, mut entity: Entity, rest: &[&str], request: &Request) -> Result<String, Problem> {
        let crosswalk = match (request.method.as_str(), rest) {
            ("GET", []) => return Ok(entity.json(request.param("options").contains("ovOnly"))),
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
                entity.crosswalk(posted.key()?).clone()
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
