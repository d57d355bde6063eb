//! A REST API's errors, as faults, and its rows of the retry table.

use serde_json::value::RawValue;

use super::document::{self, at, scalar};
use crate::http::Reply;
use crate::profile::rest::{ErrorPlaces, Pointer};
use crate::retry::{Cause, Fault, Rule};
use crate::systems::json::{self, Members};

/// Where a message usually is, if the profile does not say.
const USUAL_MESSAGES: [&str; 8] =
    ["message", "error_description", "detail", "error", "errors", "reason", "title", "msg"];
const DEEPEST_MESSAGE: usize = 4;

pub fn rules() -> Vec<Rule> {
    vec![Rule::transient_statuses(&[408..=408, 429..=429, 500..=599])]
}

pub fn of_call(reply: &Reply, places: &ErrorPlaces) -> Fault {
    let mut refusal = reply.refusal();
    if let Some(location) = reply.header("location").filter(|_| (300..400).contains(&reply.status)) {
        let path = location.split('?').next().unwrap_or_default();
        refusal.message += &format!(" to {path}, and redirects are not followed");
    }
    document::parse(&reply.body).into_iter().fold(refusal, |fault, body| explained(body, places, fault))
}

/// Fills in what `problem` says.
pub fn explained(problem: &RawValue, places: &ErrorPlaces, fault: Fault) -> Fault {
    let find = |pointer: &Option<Pointer>| at(problem, pointer.as_ref()?);
    let usual = || USUAL_MESSAGES.iter().find_map(|name| words(at(problem, &Pointer::to(name))?));
    let usual = || usual().or_else(|| words(problem).filter(|_| fault.status.is_some()));
    let code = scalar(find(&places.code)).map_or(fault.code.clone(), String::from);
    let message = find(&places.message).and_then(words).or_else(usual);
    let fields = find(&places.fields).map(|raw| document::items(raw).unwrap_or(vec![raw])).unwrap_or_default();
    Fault {
        cause: if code == "UNABLE_TO_LOCK_ROW" { Cause::Locked } else { fault.cause },
        message: message.unwrap_or(fault.message),
        fields: fields.into_iter().filter_map(json::text).map(String::from).collect(),
        code,
        ..fault
    }
}

/// A message may be a text, a list of them, or objects that hold them.
pub fn words(raw: &RawValue) -> Option<String> {
    words_to(raw, DEEPEST_MESSAGE)
}

fn words_to(raw: &RawValue, depth: usize) -> Option<String> {
    let inner = |raw| words_to(raw, depth.checked_sub(1)?);
    let parts: Vec<String> = match (document::items(raw), serde_json::from_str::<Members>(raw.get())) {
        (Some(items), _) => items.into_iter().filter_map(inner).collect(),
        (_, Ok(members)) => match members.iter().find(|(name, _)| name.eq_ignore_ascii_case("message")) {
            Some((_, message)) => return inner(message),
            None => members.iter().filter_map(|(name, it)| Some(format!("{name}: {}", inner(it)?))).collect(),
        },
        _ => return scalar(Some(raw)).filter(|text| !["true", "false"].contains(&text.as_str())).map(String::from),
    };
    (!parts.is_empty()).then(|| parts.join("; "))
}
