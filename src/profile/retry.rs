//! The `retry` and `replay` tables.

use std::num::NonZeroU32;
use std::time::Duration;

use figment::value::Value;
use serde::Deserialize;

use super::diagnose::Place;
use super::units::{Interval, OneOrMore, Scalar, Span, Statuses, choice};
use super::{ProfileError, nearest};
use crate::retry::{Backoff, CallPolicy, ReplayPolicy, Resend, Rule, Rules, Schedule, Then};

const METHODS: [&str; 5] = ["GET", "POST", "PUT", "PATCH", "DELETE"];

choice!(RawBackoff: Backoff { "exponential" => Backoff::Exponential, "fixed" => Backoff::Fixed });
choice!(RawResend: Resend { "retry" => Resend::Counted, "never" => Resend::Never });
choice!(RawThen: Then { "transaction" => Then::Transaction, "park" => Then::Park, "pause" => Then::Pause });

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct RawRetry {
    pub call: RawCall,
    pub transaction: RawTransaction,
    pub rules: Vec<RawRule>,
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RawCall {
    count: Option<u32>,
    lock_row_count: Option<u32>,
    delay: Option<Span>,
    backoff: Option<RawBackoff>,
    timeout: Option<Interval>,
}

impl RawCall {
    /// The rules are left empty, for the system's client to complete with its vendor's table.
    pub fn validate(self) -> CallPolicy {
        CallPolicy {
            count: self.count.unwrap_or(4),
            lock_row_count: self.lock_row_count.unwrap_or(4),
            delay: self.delay.map_or(Duration::from_millis(500), |span| span.0),
            backoff: self.backoff.map_or(Backoff::Exponential, |backoff| backoff.0),
            timeout: self.timeout.map_or(Duration::from_secs(120), |span| span.0),
            rules: Rules::default(),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Count(Option<u32>);

impl TryFrom<Value> for Count {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        if value.as_str().is_some_and(|word| word.trim().eq_ignore_ascii_case("endless")) {
            return Ok(Count(None));
        }
        let count = value.to_i128().and_then(|count| u32::try_from(count).ok());
        count.map(|count| Count(Some(count))).ok_or(r#"expected a whole number, 0 or more, or "endless""#)
    }
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RawTransaction {
    count: Option<Count>,
    period: Option<OneOrMore<Interval>>,
    timeout: Option<Interval>,
    warn_after: Option<Span>,
}

impl RawTransaction {
    pub fn over(self, base: &Schedule) -> Schedule {
        let listed = self.period.as_ref().filter(|period| period.was_list).map(|period| period.items.len() as u32);
        Schedule {
            count: self.count.map_or(listed.or(base.count), |count| count.0),
            periods: self.period.map_or(base.periods.clone(), |period| period.items.iter().map(|s| s.0).collect()),
            timeout: self.timeout.map_or(base.timeout, |span| span.0),
            warn_after: self.warn_after.map_or(base.warn_after, |span| span.0),
        }
    }
}

pub(super) fn default_schedule(count: Option<u32>) -> Schedule {
    let minutes = |count: u64| Duration::from_secs(60 * count);
    Schedule { count, periods: vec![minutes(5)], timeout: minutes(30), warn_after: minutes(60) }
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RawRule {
    status: Option<OneOrMore<Statuses>>,
    code: Option<OneOrMore<Scalar>>,
    method: Option<OneOrMore<Scalar>>,
    call: Option<RawResend>,
    then: Option<RawThen>,
}

impl RawRule {
    pub fn validate(self, place: &Place) -> Result<Rule, ProfileError> {
        let words = |list: Option<OneOrMore<Scalar>>| -> Vec<String> {
            list.into_iter().flat_map(|list| list.items).map(|word| word.0.trim().into()).collect()
        };
        if self.call.is_none() && self.then.is_none() {
            return Err(place.error("a rule needs `call`, `then` or both"));
        }
        let methods = words(self.method);
        if let Some(odd) = methods.iter().find(|name| !METHODS.iter().any(|known| known.eq_ignore_ascii_case(name))) {
            return Err(place.at("method").error(format!("`{odd}` is not an HTTP method{}", nearest(odd, METHODS))));
        }
        Ok(Rule {
            statuses: self.status.into_iter().flat_map(|list| list.items).map(|statuses| statuses.0).collect(),
            codes: words(self.code),
            methods,
            causes: Vec::new(),
            resend: self.call.map(|call| call.0),
            then: self.then.map(|then| then.0),
        })
    }
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RawReplay {
    attempts: Option<NonZeroU32>,
    period: Option<Interval>,
}

impl RawReplay {
    pub fn validate(self) -> ReplayPolicy {
        ReplayPolicy {
            attempts: self.attempts.map_or(3, NonZeroU32::get),
            period: self.period.map_or(Duration::from_secs(60), |span| span.0),
        }
    }
}
