//! Faults are classified once, where a reply is read. Both retry layers go by the class, never the message.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::record::Operation;

/// The codes that Tandem gives where a vendor gives none.
pub mod code {
    pub const NOT_CONNECTED: &str = "NOT_CONNECTED";
    pub const TIMEOUT: &str = "TIMEOUT";
    pub const REPLY_LOST: &str = "REPLY_LOST";
    pub const MALFORMED_REPLY: &str = "MALFORMED_REPLY";
    pub const REPLY_TOO_LARGE: &str = "REPLY_TOO_LARGE";
    pub const LOGIN_REFUSED: &str = "LOGIN_REFUSED";
    pub const QUOTA_RESERVE: &str = "QUOTA_RESERVE";
    pub const STATE_ERROR: &str = "STATE_ERROR";
    pub const DISK_FULL: &str = "DISK_FULL";
    pub const PAUSED_BY_HAND: &str = "PAUSED_BY_HAND";
    pub const SCHEMA_MISMATCH: &str = "SCHEMA_MISMATCH";
    pub const INVALID_VALUE: &str = "INVALID_VALUE";
    pub const IDENTITY_CHANGED: &str = "IDENTITY_CHANGED";
    pub const UNMAPPED_VALUE: &str = "UNMAPPED_VALUE";
    pub const CREATE_ONLY_FIELD: &str = "CREATE_ONLY_FIELD";
    pub const NOT_MERGEABLE: &str = "NOT_MERGEABLE";
    pub const WAITING_FOR_LINK: &str = "WAITING_FOR_LINK";
    pub const WAITING_FOR_SYNC: &str = "WAITING_FOR_SYNC";
    pub const LOOP: &str = "LOOP";
    pub const MERGED: &str = "MERGED";
    pub const AMBIGUOUS_MATCH: &str = "AMBIGUOUS_MATCH";
    pub const MASS_CHANGE: &str = "MASS_CHANGE";
    pub const COUNTERPART_DELETED: &str = "COUNTERPART_DELETED";
    pub const CONFLICT: &str = "CONFLICT";
    pub const DELETED: &str = "DELETED";
    pub const OUTCOME_UNKNOWN: &str = "OUTCOME_UNKNOWN";
    pub const POINTER_NOT_FOUND: &str = "POINTER_NOT_FOUND";
    pub const CURSOR_STUCK: &str = "CURSOR_STUCK";
    pub const PAGE_LOOP: &str = "PAGE_LOOP";
    pub const FOREIGN_URL: &str = "FOREIGN_URL";
    pub const FIELD_ABSENT: &str = "FIELD_ABSENT";
    pub const FIELD_NOT_KEPT: &str = "FIELD_NOT_KEPT";
    pub const STALE_VERSION: &str = "STALE_VERSION";
    pub const ITEM_REFUSED: &str = "ITEM_REFUSED";
    pub const NOT_SUPPORTED: &str = "NOT_SUPPORTED";
    pub const AWAITING_ANSWER: &str = "AWAITING_ANSWER";
    pub const ANSWER_TIMEOUT: &str = "ANSWER_TIMEOUT";
    pub const ANSWER_ERROR: &str = "ANSWER_ERROR";

    /// A decision asks for approval, so a blanket replay leaves it alone.
    pub fn is_decision(code: &str) -> bool {
        [CONFLICT, DELETED, MERGED, AMBIGUOUS_MATCH, MASS_CHANGE, OUTCOME_UNKNOWN, COUNTERPART_DELETED].contains(&code)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The request never left.
    NotSent,
    /// It left, and no whole reply came back.
    NoAnswer,
    /// A reply came back that could not be understood.
    Garbled,
    /// The server answered, and refused the call or one row of it.
    Refused,
    /// It refused a field or a type, so its schema may not be what it was.
    Schema,
    /// Another writer holds the row.
    Locked,
    /// The record to update is no longer there.
    Gone,
    /// The record is not as the write expected: it has a newer version, or exists already.
    Stale,
    /// A reply is sound, but not as the profile describes it. Asking again would not help.
    Unexpected,
    /// It was too much work: a row's whole batch, or a query's window.
    Overloaded,
    /// Too many of our calls are in flight.
    Crowded,
    /// Nothing will work until the system recovers: a refused login, or a spent allowance.
    Unavailable,
    /// Found by Tandem itself, with no call made.
    Local,
}

/// Whether a write that met a fault took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Landed {
    No,
    Maybe,
    /// It may even be still on its way, and land after a later write.
    MaybeLater,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub cause: Cause,
    pub code: String,
    pub message: String,
    /// Absent for one row of an accepted call.
    pub status: Option<u16>,
    pub method: Option<String>,
    pub retry_after: Option<Duration>,
    /// The write took several calls, and an earlier one succeeded.
    #[serde(skip)]
    pub partly_applied: bool,
    /// The fields that a refused row was refused for, if the system says.
    pub fields: Vec<String>,
    /// Of the write that met it.
    pub operation: Option<Operation>,
}

impl Fault {
    pub fn new(cause: Cause, code: impl Into<String>, message: impl Into<String>) -> Self {
        let (code, message) = (code.into(), message.into());
        Self {
            cause,
            code,
            message,
            status: None,
            method: None,
            retry_after: None,
            partly_applied: false,
            fields: Vec::new(),
            operation: None,
        }
    }

    pub fn local(code: &str, message: impl Into<String>) -> Self {
        Self::new(Cause::Local, code, message)
    }

    pub fn malformed(what: impl fmt::Display) -> Self {
        Self::new(Cause::Garbled, code::MALFORMED_REPLY, format!("the reply is malformed: {what}"))
    }

    pub fn landed(&self) -> Landed {
        match (self.cause, self.status) {
            (Cause::NoAnswer, _) | (Cause::Refused, Some(408 | 502 | 504)) => Landed::MaybeLater,
            (Cause::Garbled | Cause::Unexpected, _)
            | (Cause::Refused | Cause::Schema | Cause::Overloaded, Some(500..)) => Landed::Maybe,
            _ if self.partly_applied => Landed::Maybe,
            _ => Landed::No,
        }
    }

    /// One of a few words, for a metric's label.
    pub fn class(&self) -> &'static str {
        match self.cause {
            Cause::NotSent => "not_connected",
            Cause::NoAnswer => "no_answer",
            Cause::Garbled | Cause::Unexpected => "garbled",
            Cause::Locked => "locked",
            Cause::Stale => "stale",
            _ if self.cause == Cause::Crowded || self.status == Some(429) => "throttled",
            _ if self.status >= Some(500) => "server_error",
            _ => "refused",
        }
    }

    /// The server wants fewer calls, so splitting the batch would make it worse.
    pub fn is_throttling(&self) -> bool {
        self.status == Some(429) || self.retry_after.is_some()
    }

    /// The refusal is about who is asking, or where, and not about any record in the call.
    pub fn denies_access(&self) -> bool {
        matches!(self.status, Some(403 | 404))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Fault {}

impl From<serde_json::Error> for Fault {
    /// Gives the place only: serde's own message can quote a field's value.
    fn from(error: serde_json::Error) -> Self {
        let what = if error.is_data() { "unexpected shape" } else { "not JSON" };
        Fault::malformed(format_args!("{what} at line {}, column {}", error.line(), error.column()))
    }
}
