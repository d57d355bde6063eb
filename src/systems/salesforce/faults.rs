//! Salesforce's errors, as faults, and its rows of the retry table.

use serde::Deserialize;

use crate::http::Reply;
use crate::retry::advice::ACCESS;
use crate::retry::{Cause, Fault, Rule};

const LOCKED: &str = "UNABLE_TO_LOCK_ROW";

/// 406 and 420 come from Salesforce's edge, and pass on a retry.
pub fn rules() -> Vec<Rule> {
    vec![Rule::transient_statuses(&[406..=406, 408..=408, 420..=420, 429..=429, 500..=599])]
}

/// A whole call has `errorCode` where a row has `statusCode`.
#[derive(Default, Deserialize)]
pub struct Problem {
    #[serde(rename = "errorCode", alias = "statusCode")]
    pub code: String,
    #[serde(default)]
    pub message: Option<String>,
    #[serde(default)]
    pub fields: Option<Vec<String>>,
}

impl Problem {
    /// A trigger or a flow reports a lock inside its own error.
    fn is_lock(&self) -> bool {
        let names_lock = |message: &str| message.contains(LOCKED) || message.contains("obtain exclusive access");
        self.code == LOCKED || self.message.as_deref().is_some_and(names_lock)
    }

    fn cause(&self) -> Cause {
        match self.code.as_str() {
            _ if self.is_lock() => Cause::Locked,
            _ if self.message.iter().any(|text| text.contains("System.LimitException")) => Cause::Overloaded,
            "REQUEST_LIMIT_EXCEEDED" if self.message.iter().any(|text| text.contains("Concurrent")) => Cause::Crowded,
            "REQUEST_LIMIT_EXCEEDED" => Cause::Unavailable,
            "QUERY_TIMEOUT" | "OPERATION_TOO_LARGE" | "EXCEEDED_ID_LIMIT" => Cause::Overloaded,
            // A trigger that throws for one row can fail them all.
            "CANNOT_INSERT_UPDATE_ACTIVATE_ENTITY" => Cause::Overloaded,
            "INVALID_FIELD" | "INVALID_FIELD_FOR_INSERT_UPDATE" | "JSON_PARSER_ERROR" => Cause::Schema,
            "ENTITY_IS_DELETED" | "CANNOT_UPDATE_CONVERTED_LEAD" => Cause::Gone,
            _ => Cause::Refused,
        }
    }

    fn text(&self) -> String {
        let message = self.message.as_deref().unwrap_or_default().trim();
        match self.fields.as_deref().unwrap_or_default() {
            fields if fields.iter().all(|field| message.contains(field)) => message.into(),
            fields => format!("{message} ({})", fields.join(", ")),
        }
    }
}

pub fn of_problems(problems: &[Problem]) -> Option<Fault> {
    let decisive = problems.iter().find(|problem| problem.is_lock()).or(problems.first())?;
    let messages: Vec<String> = problems.iter().map(Problem::text).collect();
    let fields = problems.iter().flat_map(|problem| problem.fields.clone().unwrap_or_default()).collect();
    Some(Fault { fields, ..Fault::new(decisive.cause(), &decisive.code, messages.join("; ")) })
}

pub fn of_row(problems: &[Problem]) -> Fault {
    of_problems(problems).unwrap_or_else(|| Fault::malformed("a row failed with no error"))
}

pub fn of_call(reply: &Reply) -> Fault {
    let problems = serde_json::from_slice(&reply.body).ok().or_else(|| soap_fault(&reply.body).map(|one| vec![one]));
    let refusal = reply.refusal();
    if reply.status == 410 {
        return Fault {
            message: "this version of the API has been retired; set a later `api_version`".into(),
            ..refusal
        };
    }
    match of_problems(&problems.unwrap_or_default()) {
        Some(Fault { cause, code, message, .. }) => Fault { cause, code, message, ..refusal },
        None => refusal,
    }
}

fn soap_fault(body: &[u8]) -> Option<Problem> {
    let document = roxmltree::Document::parse(str::from_utf8(body).ok()?).ok()?;
    let text = |name: &str| document.descendants().find(|node| node.tag_name().name() == name)?.text();
    let code = text("faultcode")?.rsplit(':').next()?.into();
    Some(Problem { code, message: text("faultstring").map(String::from), fields: None })
}

pub fn advice(code: &str) -> Option<&'static str> {
    Some(match code {
        "FIELD_CUSTOM_VALIDATION_EXCEPTION" => {
            "A validation rule refused it. Correct the source record, or change the rule and replay."
        }
        "REQUIRED_FIELD_MISSING" => "Fill the field in the source record, or map a constant for it and replay.",
        "STRING_TOO_LONG" => "Shorten the value in the source record, or lengthen the field and replay.",
        "INVALID_EMAIL_ADDRESS" => "Correct the email address in the source record.",
        "INVALID_OR_NULL_FOR_RESTRICTED_PICKLIST" => {
            "Add the value to the picklist, or translate it with `values` in the profile, and replay."
        }
        "DUPLICATES_DETECTED" => "A duplicate rule blocked it. Merge the duplicates or add a `match` key, and replay.",
        "DUPLICATE_VALUE" => "Another record holds this value in a unique field. Correct one of the two.",
        LOCKED => "Something else kept the record or its parent locked. Replay once that has finished.",
        "CANNOT_INSERT_UPDATE_ACTIVATE_ENTITY" | "CANNOT_EXECUTE_FLOW_TRIGGER" => {
            "A trigger or a flow failed. Show the message to its owner, and replay once it is fixed."
        }
        "INVALID_CROSS_REFERENCE_KEY" | "MALFORMED_ID" => "An id in the record names nothing usable. Correct it.",
        "INVALID_FIELD_FOR_INSERT_UPDATE" => ACCESS,
        _ if code.starts_with("INSUFFICIENT_ACCESS") => ACCESS,
        _ => return None,
    })
}
