//! The `on_fault` lists, and the `queues` that they park in.

use std::collections::BTreeMap;
use std::time::Duration;

use figment::value::Value;
use serde::Deserialize;

use super::diagnose::Place;
use super::reference::RawReference;
use super::template::{FAULT_FACTS, SUCCESS_FACTS, Wording};
use super::units::{Interval, Scalar, choice};
use super::{ProfileError, Reference, SideProfile, SyncProfile, check_name, nearest};
use crate::record::{Direction, Side, Sides};
use crate::retry::DEFAULT_QUEUE;

const STEP_NAMES: [&str; 6] = ["retry", "write_back", "notify", "park", "complete", "raise"];

#[derive(Clone, Debug)]
pub struct Handler {
    /// None for a catch-all.
    pub code: Option<String>,
    /// The side that changes come from, if it takes one direction only.
    pub source: Option<Side>,
    pub steps: Vec<HandlerStep>,
    place: Place,
}

#[derive(Clone, Debug)]
pub enum HandlerStep {
    Retry { count: u32, period: Duration },
    WriteBack(Vec<(String, Wording)>),
    Notify(Reference),
    Park { queue: String, assignee: Option<Wording> },
    Complete,
    Raise,
}

/// A queue whose new failures are shared out.
#[derive(Clone, Debug)]
pub struct Queue {
    pub members: Vec<String>,
    pub sharing: Sharing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    InTurn,
    LeastLoaded,
}

choice!(RawSharing: Sharing { "in_turn" => Sharing::InTurn, "least_loaded" => Sharing::LeastLoaded });
choice!(RawSource: Option<Side> { "both" => None, "to_right" => Some(Side::Left), "to_left" => Some(Side::Right) });

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RawQueue {
    members: Vec<String>,
    assign: Option<RawSharing>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RawHandler {
    code: Option<Scalar>,
    direction: Option<RawSource>,
    #[schemars(with = "Vec<super::schema::Step>")]
    steps: Vec<Value>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "RetryStep")]
pub(super) struct RawRetry {
    count: u32,
    period: Option<Interval>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a queue's name, or a table")]
pub(super) struct RawPark {
    queue: Option<String>,
    assignee: Option<String>,
}

impl RawQueue {
    pub fn validate(self, place: &Place) -> Result<Queue, ProfileError> {
        let members: Vec<String> = self.members.iter().map(|name| name.trim().into()).collect();
        if members.is_empty() || members.iter().any(String::is_empty) {
            return Err(place.at("members").error("expected a list of one or more names"));
        }
        Ok(Queue { members, sharing: self.assign.map_or(Sharing::InTurn, |raw| raw.0) })
    }
}

/// One scope's handlers. `owner` is the table that holds the list.
pub(super) fn handlers(raws: Vec<RawHandler>, owner: &Place) -> Result<Vec<Handler>, ProfileError> {
    let mut handlers: Vec<Handler> = Vec::new();
    for (index, raw) in raws.into_iter().enumerate() {
        let new = raw.validate(owner.at("on_fault").at(index))?;
        let shares_direction = |old: &Handler| old.source.zip(new.source).is_none_or(|(old, new)| old == new);
        if handlers.iter().any(|old| old.code == new.code && shares_direction(old)) {
            return Err(new.place.error(match &new.code {
                Some(code) => format!("an earlier handler here already takes {code}"),
                None => "an earlier handler here is already the catch-all; give one of them a `code`".into(),
            }));
        }
        handlers.push(new);
    }
    Ok(handlers)
}

impl RawHandler {
    fn validate(self, place: Place) -> Result<Handler, ProfileError> {
        let list = place.at("steps");
        let steps = self.steps.iter().enumerate().map(|(index, raw)| step(raw, &list.at(index)));
        let steps = steps.collect::<Result<Vec<_>, _>>()?;
        let Some((_, earlier)) = steps.split_last() else { return Err(list.error("a handler needs a step")) };
        // Telling someone of a failure that has been parked is a natural order to write them in.
        if let Some(index) = earlier.iter().position(|step| matches!(step, HandlerStep::Complete | HandlerStep::Raise))
        {
            return Err(list
                .at(index + 1)
                .error("this step would never run, since the one before it ends the handler"));
        }
        let code = self.code.map(|code| code.0.trim().to_uppercase());
        Ok(Handler { code, source: self.direction.and_then(|raw| raw.0), steps, place })
    }
}

fn step(raw: &Value, place: &Place) -> Result<HandlerStep, ProfileError> {
    let entries: Vec<_> = raw.as_dict().into_iter().flatten().collect();
    let (name, body) = match (raw.as_str(), &entries[..]) {
        (Some(word), _) => (word.trim().to_lowercase(), None),
        (_, [(key, body)]) => (key.to_string(), Some(*body)),
        _ => return Err(place.error(r#"expected one step, such as { park = "stewards" } or "complete""#)),
    };
    let place = &if body.is_some() { place.at(&name) } else { place.clone() };
    match (name.as_str(), body) {
        ("complete", None) => Ok(HandlerStep::Complete),
        ("raise", None) => Ok(HandlerStep::Raise),
        ("park", None) => park(RawPark { queue: None, assignee: None }, place),
        ("park", Some(Value::String(_, queue))) => park(RawPark { queue: Some(queue.clone()), assignee: None }, place),
        ("park", Some(body)) => park(read(body, place)?, place),
        ("retry", Some(body)) => {
            let RawRetry { count, period } = read(body, place)?;
            Ok(HandlerStep::Retry { count, period: period.map_or(Duration::from_secs(60), |span| span.0) })
        }
        ("notify", Some(body)) => Ok(HandlerStep::Notify(read::<RawReference>(body, place)?.url_at(place.clone())?)),
        ("write_back", Some(body)) => wordings(read(body, place)?, &FAULT_FACTS, place).map(HandlerStep::WriteBack),
        ("complete" | "raise", _) => Err(place.error(format!("write this step as \"{name}\", with no value"))),
        (_, None) if STEP_NAMES.contains(&name.as_str()) => Err(place.error(format!("write {{ {name} = … }}"))),
        _ => Err(place.error(format!("unknown step `{name}`{}", nearest(&name, STEP_NAMES)))),
    }
}

fn read<'a, T: Deserialize<'a>>(body: &Value, place: &Place) -> Result<T, ProfileError> {
    body.deserialize().map_err(|error| place.explain(error))
}

fn park(raw: RawPark, place: &Place) -> Result<HandlerStep, ProfileError> {
    let queue = raw.queue.as_deref().unwrap_or(DEFAULT_QUEUE).trim().to_owned();
    check_name(&queue).map_err(|why| place.error(why))?;
    let assignee = raw
        .assignee
        .map(|text| Wording::new(Scalar(text, false), &FAULT_FACTS))
        .transpose()
        .map_err(|why| place.at("assignee").error(why))?;
    Ok(HandlerStep::Park { queue, assignee })
}

fn wordings(
    fields: BTreeMap<String, Scalar>,
    facts: &[&str],
    place: &Place,
) -> Result<Vec<(String, Wording)>, ProfileError> {
    if fields.is_empty() {
        return Err(place.error("name a field to write"));
    }
    let field = |(name, text): (String, Scalar)| {
        Ok((name.trim().into(), Wording::new(text, facts).map_err(|why| place.at(&name).error(why))?))
    };
    fields.into_iter().map(field).collect()
}

/// `place` is the `write_back` table.
fn check_write_back(
    fields: &[(String, Wording)],
    side: &SideProfile,
    sync: &str,
    place: &Place,
) -> Result<(), ProfileError> {
    // A field that the sync carries would be taken for an edit, and be sent again without end.
    let is_read = |name: &&String| side.columns.iter().chain(&side.link_field).any(|it| side.is_same_field(it, name));
    match fields.iter().map(|(name, _)| name).find(is_read) {
        Some(name) => Err(place.at(name).error(format!("the sync `{sync}` uses this field; write back to another"))),
        None if side.reach.needs_all_fields => Err(place.error(format!(
            "an update replaces a record of `{}` whole, so this needs it to have a `read`",
            side.object
        ))),
        None => Ok(()),
    }
}

impl Handler {
    pub(super) fn check_write_backs(&self, sync: &SyncProfile, source: Side) -> Result<(), ProfileError> {
        for (index, step) in self.steps.iter().enumerate().filter(|_| self.source.is_none_or(|own| own == source)) {
            if let HandlerStep::WriteBack(fields) = step {
                check_write_back(
                    fields,
                    &sync.sides[source],
                    &sync.name,
                    &self.place.at("steps").at(index).at("write_back"),
                )?;
            }
        }
        Ok(())
    }
}

/// What is written to a source record once its change has arrived.
#[derive(Clone, Debug)]
pub struct OnSuccess {
    pub source: Side,
    pub write_back: Vec<(String, Wording)>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RawOnSuccess {
    direction: Option<RawSource>,
    write_back: BTreeMap<String, Scalar>,
}

impl RawOnSuccess {
    pub fn validate(
        self,
        sync: &str,
        direction: Direction,
        sides: &Sides<SideProfile>,
        place: &Place,
    ) -> Result<OnSuccess, ProfileError> {
        let only = Side::BOTH.into_iter().find(|side| !direction.leaves(side.other()));
        let source = self.direction.and_then(|raw| raw.0).or(only).filter(|side| direction.leaves(*side));
        let source =
            source.ok_or_else(|| place.error("say with `direction` which of the sync's directions this is for"))?;
        let write_back = wordings(self.write_back, &SUCCESS_FACTS, &place.at("write_back"))?;
        check_write_back(&write_back, &sides[source], sync, &place.at("write_back"))?;
        Ok(OnSuccess { source, write_back })
    }
}
