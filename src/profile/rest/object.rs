//! One kind of record in a REST API: where its parts are, and the calls that read and write it.

use std::collections::BTreeMap;
use std::time::Duration;

use figment::value::Value;
use jiff::tz::TimeZone;
use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::listing::RawListing;
use super::request::with_request;
use super::writing::RawWriting;
use super::{Defaults, Flag, Listing, Location, Order, Pointer, Request, Slot, Writing};
use crate::profile::ProfileError;
use crate::profile::diagnose::Place;
use crate::profile::schema::Switched;
use crate::profile::units::{Interval, OneOrMore, Scalar, choice};
use crate::record::{Kind, Operation};

#[derive(Debug)]
pub struct RestObject {
    pub path: String,
    pub id: Pointer,
    pub stamp: Option<Pointer>,
    /// Of stamps that have no offset.
    pub time_zone: TimeZone,
    pub version: Option<Location>,
    pub deleted: Option<Flag>,
    /// The API's own number for a record, in the reply to a write.
    pub number: Option<Pointer>,
    pub absent_is_blank: bool,
    pub clears_with_empty_text: bool,
    pub types: Vec<(Pointer, FieldType)>,
    pub list: Option<Listing>,
    pub changes: Option<Listing>,
    pub deletions: Option<Listing>,
    pub read: Option<Lookup>,
    pub find: Option<Lookup>,
    pub create: Option<Writing>,
    pub update: Option<Writing>,
    pub delete: Option<Writing>,
    pub merge: Option<Writing>,
    pub answers: Option<Answers>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldType {
    Plain(Kind),
    /// An array, taken as a set of texts.
    List,
}

/// A call that gives particular records.
#[derive(Debug)]
pub struct Lookup {
    pub request: Request,
    /// A record, or a list of them.
    pub reply: Pointer,
}

/// How to read the answers that come after a write has been accepted.
#[derive(Debug)]
pub struct Answers {
    pub timeout: Duration,
    pub token: Pointer,
    pub status: Pointer,
    pub ok: Vec<String>,
    /// The statuses that are no answer yet.
    pub pending: Vec<String>,
    pub errors: Option<Pointer>,
    pub code: Option<Pointer>,
    pub number: Option<Pointer>,
    pub id: Option<Pointer>,
    pub pull: Option<Listing>,
}

choice!(RawAbsent: bool { "ask" => false, "blank" => true });
choice!(RawClears: bool { "null" => false, "empty" => true });
choice!(RawType: FieldType {
    "text" => FieldType::Plain(Kind::Text),
    "email" => FieldType::Plain(Kind::Email),
    "number" => FieldType::Plain(Kind::Decimal),
    "integer" => FieldType::Plain(Kind::Integer),
    "boolean" => FieldType::Plain(Kind::Boolean),
    "date" => FieldType::Plain(Kind::Date),
    "datetime" => FieldType::Plain(Kind::DateTime),
    "list" => FieldType::List,
});

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(in crate::profile) struct RawObject {
    path: Option<String>,
    envelope: Option<Pointer>,
    id: Option<Pointer>,
    stamp: Option<Pointer>,
    time_zone: Option<String>,
    version: Option<Location>,
    deleted: Option<Flag>,
    number: Option<Pointer>,
    absent: Option<RawAbsent>,
    clears: Option<RawClears>,
    #[serde(default)]
    types: BTreeMap<String, RawType>,
    list: Option<RawListing>,
    changes: Option<RawListing>,
    deletions: Option<RawListing>,

    #[schemars(with = "Option<Switched<RawLookup>>")]
    read: Option<Value>,
    #[schemars(with = "Option<Switched<RawWriting>>")]
    create: Option<Value>,
    #[schemars(with = "Option<Switched<RawWriting>>")]
    update: Option<Value>,
    #[schemars(with = "Option<Switched<RawWriting>>")]
    delete: Option<Value>,
    find: Option<RawLookup>,
    merge: Option<RawWriting>,
    answers: Option<RawAnswers>,
}

with_request! {
    struct RawLookup {
        reply: Option<Pointer>,
    }
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct RawAnswers {
    timeout: Option<Interval>,
    token: Pointer,
    status: Pointer,
    ok: OneOrMore<Scalar>,
    pending: Option<OneOrMore<Scalar>>,
    errors: Option<Pointer>,
    code: Option<Pointer>,
    number: Option<Pointer>,
    id: Option<Pointer>,
    pull: Option<RawListing>,
}

/// None if it is turned off, or is left out and not `usual`.
fn table<T: DeserializeOwned + Default>(
    given: Option<Value>,
    usual: bool,
    place: &Place,
) -> Result<Option<T>, ProfileError> {
    match given {
        None => Ok(usual.then(T::default)),
        Some(Value::Bool(_, is_on)) => Ok(is_on.then(T::default)),
        Some(table) => table.deserialize().map(Some).map_err(|error| place.explain(error)),
    }
}

impl RawObject {
    pub fn validate(self, name: &str, place: &Place) -> Result<RestObject, ProfileError> {
        let defaults = Defaults {
            path: self.path.unwrap_or_else(|| format!("/{name}")),
            envelope: self.envelope.unwrap_or_default(),
            id: self.id.unwrap_or_else(|| Pointer::to("id")),
            stamp: self.stamp,
            version: self.version,
            overlap: Duration::from_secs(5),
        };
        if self.list.is_none() {
            place.refuse(
                &[("changes", self.changes.is_some()), ("deletions", self.deletions.is_some())],
                "an object with no `list`",
            )?;
        }
        let listing =
            |key: &str, raw: Option<RawListing>| raw.map(|it| it.validate(&defaults, &place.at(key))).transpose();
        let writing = |key: &str, operation, raw: Option<RawWriting>| {
            raw.map(|it| it.validate(operation, &defaults, &place.at(key))).transpose()
        };
        let usual = |key: &str, operation, given| writing(key, operation, table(given, true, &place.at(key))?);
        let read = table::<RawLookup>(self.read, self.list.is_some(), &place.at("read"))?;
        let read =
            read.map(|it| it.validate(&defaults.below("{id}"), &[Slot::Id, Slot::Ids], &defaults, &place.at("read")));
        let find = self.find.map(|it| it.validate(&defaults.path, &[Slot::Key], &defaults, &place.at("find")));
        let types = self.types.iter().map(|(name, raw)| Ok((Pointer::parse(name)?, raw.0)));
        let time_zone = self.time_zone.map_or(Ok(TimeZone::UTC), |name| TimeZone::get(name.trim()));
        let object = RestObject {
            time_zone: time_zone
                .map_err(|_| place.at("time_zone").error(r#"expected a zone such as "Europe/Oslo""#))?,
            deleted: self.deleted,
            number: self.number,
            absent_is_blank: self.absent.is_some_and(|raw| raw.0),
            clears_with_empty_text: self.clears.is_some_and(|raw| raw.0),
            types: types.collect::<Result<_, String>>().map_err(|why| place.at("types").error(why))?,
            list: listing("list", self.list)?,
            changes: listing("changes", self.changes)?,
            deletions: listing("deletions", self.deletions)?,
            read: read.transpose()?,
            find: find.transpose()?,
            create: usual("create", Operation::Create, self.create)?,
            update: usual("update", Operation::Update, self.update)?,
            delete: usual("delete", Operation::Delete, self.delete)?,
            merge: writing("merge", Operation::Merge, self.merge)?,
            answers: self.answers.map(|raw| raw.validate(&defaults, &place.at("answers"))).transpose()?,
            path: defaults.path,
            id: defaults.id,
            stamp: defaults.stamp,
            version: defaults.version,
        };
        object.check().map_err(|(key, why)| place.at(key).error(why))?;
        Ok(object)
    }
}

impl RestObject {
    pub fn writing(&self, operation: Operation) -> Option<&Writing> {
        match operation {
            Operation::Create => self.create.as_ref(),
            Operation::Update => self.update.as_ref(),
            Operation::Delete => self.delete.as_ref(),
            Operation::Merge => self.merge.as_ref(),
            Operation::Restore => None,
        }
    }

    /// The listing that is polled.
    pub fn feed(&self) -> Option<&Listing> {
        self.changes.as_ref().or(self.list.as_ref())
    }

    /// Gives the key at fault.
    fn check(&self) -> Result<(), (&'static str, &'static str)> {
        let needs_reads = self.list.iter().chain(&self.changes).any(|it| it.ids_only) || self.version.is_some();
        let is_bulk = self.read.as_ref().is_some_and(|read| read.request.uses(Slot::Ids));
        let is_correlated = self.create.iter().chain(&self.update).any(Writing::is_correlated);
        match self {
            _ if needs_reads && self.read.is_none() => Err(("read", "`ids_only` and `version` need a `read`")),
            _ if is_bulk && matches!(self.version, Some(Location::Header(_))) => {
                Err(("read", "a version in a header needs a read of one {id} at a time"))
            }
            Self { changes: Some(Listing { order: Order::None, .. }), .. } => {
                Err(("changes", "its call needs {since}"))
            }
            Self { answers: Some(_), .. } if !is_correlated => {
                Err(("answers", "`create` or `update` must send {token}, or say with `token` where the reply has one"))
            }
            Self { answers: None, .. } if is_correlated => {
                Err(("answers", "a write has a token, so say how it is answered"))
            }
            _ => Ok(()),
        }
    }
}

impl RawLookup {
    fn validate(
        mut self,
        path: &str,
        slots: &[Slot],
        defaults: &Defaults,
        place: &Place,
    ) -> Result<Lookup, ProfileError> {
        let is_search = self.body.is_some() || !self.query.is_empty();
        let searched = self.query.values().flat_map(|it| &it.items).any(|it| it.0.contains("{id"));
        let path = if is_search && (searched || self.body.is_some()) { &defaults.path } else { path };
        let request = self.take_request().validate(Method::GET, path, slots, place)?;
        if !slots.iter().any(|slot| request.uses(*slot)) {
            return Err(place.error(format!("its call needs {{{}}}", slots[0].name())));
        }
        Ok(Lookup { request, reply: self.reply.unwrap_or_else(|| defaults.envelope.clone()) })
    }
}

impl RawAnswers {
    fn validate(self, defaults: &Defaults, place: &Place) -> Result<Answers, ProfileError> {
        let words = |list: OneOrMore<Scalar>| list.items.into_iter().map(|word| word.0).collect();
        let own =
            Defaults { id: self.token.clone(), stamp: None, overlap: Duration::from_secs(900), ..defaults.clone() };
        Ok(Answers {
            timeout: self.timeout.map_or(Duration::from_secs(86_400), |span| span.0),
            pull: self.pull.map(|raw| raw.validate(&own, &place.at("pull"))).transpose()?,
            ok: words(self.ok),
            pending: self.pending.map(words).unwrap_or_default(),
            token: self.token,
            status: self.status,
            errors: self.errors,
            code: self.code,
            number: self.number,
            id: self.id,
        })
    }
}
