//! The operations that write: `create`, `update`, `delete` and `merge`.

use std::ops::RangeInclusive;

use figment::value::Value;
use reqwest::Method;
use serde::Deserialize;

use super::request::with_request;
use super::{Defaults, Flag, Location, Outline, Pattern, Piece, Pointer, Request, Slot};
use crate::profile::ProfileError;
use crate::profile::diagnose::Place;
use crate::profile::units::{OneOrMore, Statuses, choice};
use crate::record::Operation;

#[derive(Clone, Debug)]
pub struct Writing {
    pub request: Request,
    /// The outline of each item of `{records}`, if it takes a batch.
    pub item: Option<Outline>,
    /// Members that are added to `{record}`.
    pub with: Vec<(Pointer, Outline)>,
    /// It replaces the record, so all that the record holds is sent.
    pub is_whole: bool,
    pub omit: Vec<Pointer>,
    pub by: Option<CreateBy>,
    /// Where a batch's results are. With none, it passes or fails as one.
    pub results: Option<Pointer>,
    /// The rest are in a result, or in the reply to a single write.
    pub index: Option<Pointer>,
    pub reply: Pointer,
    pub id: Option<Location>,
    pub ok: Option<Flag>,
    pub failed: Option<Flag>,
    pub status: Option<Pointer>,
    pub error: Option<ErrorPlaces>,
    pub token: Option<Location>,
    pub stale: Vec<RangeInclusive<u16>>,
    /// An item with one of these statuses undoes the items before it.
    pub rolls_back: Vec<RangeInclusive<u16>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CreateBy {
    /// The new record's id is its counterpart's.
    Id,
    /// The API finds an earlier one by the link field.
    Upsert,
}

#[derive(Clone, Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct ErrorPlaces {
    pub code: Option<Pointer>,
    pub message: Option<Pointer>,
    pub fields: Option<Pointer>,
}

choice!(RawBy: CreateBy { "id" => CreateBy::Id, "upsert" => CreateBy::Upsert });
choice!(RawSend: bool { "changes" => false, "whole" => true });

with_request! {
    struct RawWriting {
        #[schemars(with = "Option<serde_json::Value>")]
        item: Option<Value>,
        #[schemars(with = "std::collections::BTreeMap<String, serde_json::Value>")]
        with: std::collections::BTreeMap<String, Value>,
        send: Option<RawSend>,
        omit: Vec<Pointer>,
        by: Option<RawBy>,
        results: Option<Pointer>,
        index: Option<Pointer>,
        reply: Option<Pointer>,
        id: Option<Location>,
        ok: Option<Flag>,
        failed: Option<Flag>,
        status: Option<Pointer>,
        error: Option<ErrorPlaces>,
        token: Option<Location>,
        stale: Option<OneOrMore<Statuses>>,
        rolls_back: Option<OneOrMore<Statuses>>,
    }
}

impl Writing {
    /// In the call, or in each item of a batch.
    pub fn uses(&self, slot: Slot) -> bool {
        self.request.uses(slot) || self.item.iter().chain(self.with.iter().map(|it| &it.1)).any(|it| it.uses(slot))
    }

    pub fn is_stale(&self, status: Option<u16>) -> bool {
        status.is_some_and(|status| self.stale.iter().any(|it| it.contains(&status)))
    }

    /// Whether each record has an idempotency key of its own.
    pub fn is_keyed(&self) -> bool {
        let mut own = self.item.iter().chain(self.with.iter().map(|it| &it.1));
        own.any(|it| it.uses(Slot::IdempotencyKey)) || (self.item.is_none() && self.request.uses(Slot::IdempotencyKey))
    }

    /// Whether an answer that comes later can be matched to it.
    pub fn is_correlated(&self) -> bool {
        self.token.is_some() || self.uses(Slot::Token)
    }
}

fn slots(operation: Operation) -> Vec<Slot> {
    let own: &[Slot] = match operation {
        Operation::Create => &[Slot::Record, Slot::Token],
        Operation::Update => &[Slot::Id, Slot::Version, Slot::Record, Slot::Token],
        Operation::Merge => &[Slot::Id, Slot::Into],
        _ => &[Slot::Id, Slot::Version],
    };
    [own, &[Slot::Key, Slot::IdempotencyKey]].concat()
}

impl RawWriting {
    pub fn validate(
        mut self,
        operation: Operation,
        defaults: &Defaults,
        place: &Place,
    ) -> Result<Writing, ProfileError> {
        let (own, has_record) = (slots(operation), operation <= Operation::Update);
        let by = self.by.map(|raw| raw.0);
        let misplaced = [
            ("by", by.is_some() && operation != Operation::Create),
            ("send", self.send.is_some() && operation != Operation::Update),
            ("with", !self.with.is_empty() && !has_record),
            ("token", self.token.is_some() && !has_record),
        ];
        place.refuse(&misplaced, "this operation")?;
        let request = self.request(operation, &own, defaults, place)?;
        let item = self.item(&request, operation, &own, place)?;
        let with = self.with.iter().map(|(name, value)| Ok((Pointer::parse(name)?, Outline::parse(value, &own)?)));
        let statuses = |list: OneOrMore<Statuses>| list.items.into_iter().map(|it| it.0).collect();
        let is_conditional = if operation == Operation::Create { by.is_some() } else { defaults.version.is_some() };
        let mut writing = Writing {
            with: with.collect::<Result<_, String>>().map_err(|why| place.at("with").error(why))?,
            is_whole: self.send.map_or(request.method == Method::PUT, |raw| raw.0),
            omit: self.omit.into_iter().chain(defaults.stamp.clone()).collect(),
            reply: self
                .reply
                .unwrap_or_else(|| if item.is_some() { Pointer::default() } else { defaults.envelope.clone() }),
            stale: self
                .stale
                .map_or_else(|| if is_conditional { vec![409..=409, 412..=412] } else { Vec::new() }, statuses),
            rolls_back: self.rolls_back.map(statuses).unwrap_or_default(),
            results: self.results,
            index: self.index,
            id: self.id,
            ok: self.ok,
            failed: self.failed,
            status: self.status,
            error: self.error,
            token: self.token,
            request,
            item,
            by,
        };
        writing.complete(operation, defaults).map_err(|why| place.error(why))?;
        Ok(writing)
    }

    fn request(
        &mut self,
        operation: Operation,
        own: &[Slot],
        defaults: &Defaults,
        place: &Place,
    ) -> Result<Request, ProfileError> {
        let is_batch = |body: &Value| Outline::parse(body, &[Slot::Records]).is_ok_and(|it| it.uses(Slot::Records));
        let is_put = self.method.is_some_and(|method| method.0 == "PUT");
        let (method, path) = match operation {
            _ if self.body.as_ref().is_some_and(is_batch) => (Method::POST, defaults.path.clone()),
            Operation::Create if is_put && self.by.is_some() => (Method::PUT, defaults.below("{key}")),
            Operation::Create | Operation::Merge => (Method::POST, defaults.path.clone()),
            Operation::Update => (Method::PATCH, defaults.below("{id}")),
            _ => (Method::DELETE, defaults.below("{id}")),
        };
        let mut request = self.take_request().validate(method, &path, &[own, &[Slot::Records]].concat(), place)?;
        if request.body.is_none() && own.contains(&Slot::Record) {
            request.body = Some(Outline::wrapping(Slot::Record, &defaults.envelope.0));
        }
        Ok(request)
    }

    fn item(
        &self,
        request: &Request,
        operation: Operation,
        own: &[Slot],
        place: &Place,
    ) -> Result<Option<Outline>, ProfileError> {
        if !request.uses(Slot::Records) {
            let keys = [
                ("item", self.item.is_some()),
                ("results", self.results.is_some()),
                ("index", self.index.is_some()),
                ("rolls_back", self.rolls_back.is_some()),
            ];
            return place.refuse(&keys, "a call with no {records} in its body").map(|()| None);
        }
        if let Some(slot) = own.iter().find(|slot| request.uses(**slot) && **slot != Slot::IdempotencyKey) {
            let name = slot.name();
            return Err(place.error(format!("{{{name}}} belongs to one record, so a batch has it in `item` or `with`")));
        }
        if self.results.is_some()
            && self.ok.is_none()
            && self.failed.is_none()
            && self.status.is_none()
            && self.index.is_some()
        {
            return Err(place.error("say with `ok`, `failed` or `status` which results are refusals"));
        }
        let usual = Outline::wrapping(if operation <= Operation::Update { Slot::Record } else { Slot::Id }, &[]);
        let item = self.item.as_ref().map_or(Ok(usual), |item| Outline::parse(item, own));
        item.map(Some).map_err(|why| place.at("item").error(why))
    }
}

impl Writing {
    /// Adds the id and the version where the table has not placed them.
    fn complete(&mut self, operation: Operation, defaults: &Defaults) -> Result<(), &'static str> {
        let slot = |slot| Outline::wrapping(slot, &[]);
        match operation {
            _ if operation <= Operation::Update && !self.uses(Slot::Record) => {
                return Err("its body needs {record}, or {records} for a batch");
            }
            Operation::Create if self.by == Some(CreateBy::Id) && !self.uses(Slot::Key) => {
                self.with.push((defaults.id.clone(), slot(Slot::Key)));
            }
            Operation::Create => {}
            _ if self.uses(Slot::Id) || self.uses(Slot::Key) => {}
            Operation::Update => self.with.push((defaults.id.clone(), slot(Slot::Id))),
            _ => return Err("it needs {id}, or it would not say which record is meant"),
        }
        match &defaults.version {
            _ if self.uses(Slot::Version) || matches!(operation, Operation::Create | Operation::Merge) => {}
            Some(Location::Header(_)) if self.item.is_none() => {
                self.request.headers.push(("If-Match".into(), Pattern(vec![Piece::Slot(Slot::Version)])));
            }
            Some(Location::Body(at)) if operation == Operation::Update && !self.omit.contains(at) => {
                self.with.push((at.clone(), slot(Slot::Version)));
            }
            Some(_) if operation == Operation::Update => {
                return Err(r#"say where {version} goes, as in headers = { If-Match = '"{version}"' }"#);
            }
            _ => {}
        }
        Ok(())
    }
}
