//! Reltio's errors, as faults, and its rows of the retry table.

use serde_json::Value as Json;

use crate::http::Reply;
use crate::retry::advice::BUSY;
use crate::retry::{Cause, Fault, Rule, code};

const UNKNOWN_TYPE: &str = "119";
const TOO_HEAVY: &str = "2006";
const UNKNOWN_URI: &str = "242";
pub const CHANGE_REQUEST: &str = "CHANGE_REQUEST";

/// 101 is "not found", which an entity that was just created or merged can be for a moment.
const PASSING: [&str; 3] = ["101", "2001", "2008"];

pub fn rules() -> Vec<Rule> {
    vec![Rule::transient_codes(&PASSING), Rule::transient_statuses(&[401..=599])]
}

/// What was asked is at fault, so asking for less may pass.
pub fn is_about_content(fault: &Fault) -> bool {
    fault.cause == Cause::Refused && matches!(fault.status, None | Some(400 | 413)) && !PASSING.contains(&&*fault.code)
}

fn text(problem: &Json, key: &str) -> Option<String> {
    match &problem[key] {
        Json::String(text) => Some(text.clone()),
        Json::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// Fills in what `problem` says. A dead token has the OAuth shape.
fn explained(problem: &Json, fault: Fault) -> Fault {
    let problem = problem.get(0).unwrap_or(problem);
    let keys = ["errorMessage", "errorDetailMessage", "error_description"];
    let mut parts: Vec<String> = keys.iter().filter_map(|key| text(problem, key)).collect();
    parts.extend(problem.as_str().map(String::from));
    parts.dedup();
    let code = text(problem, "errorCode").unwrap_or(fault.code);
    Fault {
        cause: match code.as_str() {
            UNKNOWN_URI => Cause::Gone,
            UNKNOWN_TYPE => Cause::Schema,
            TOO_HEAVY => Cause::Overloaded,
            _ => fault.cause,
        },
        code,
        message: if parts.is_empty() { fault.message } else { parts.join(": ") },
        ..fault
    }
}

pub fn of_call(reply: &Reply) -> Fault {
    explained(&serde_json::from_slice(&reply.body).unwrap_or_default(), reply.refusal())
}

pub fn of_item(problem: &Json) -> Fault {
    explained(problem, Fault::new(Cause::Refused, code::ITEM_REFUSED, "the item failed, and no reason was given"))
}

pub fn advice(code: &str) -> Option<&'static str> {
    match code {
        CHANGE_REQUEST => Some("The Reltio client may only suggest changes. Give it the right to update, and replay."),
        _ => PASSING.contains(&code).then_some(BUSY),
    }
}
