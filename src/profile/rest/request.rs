//! What every operation's table says of its call.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use figment::value::Value;
use reqwest::Method;

use super::pattern::{Outline, Pattern, Slot};
use super::pointer::header_name;
use crate::profile::ProfileError;
use crate::profile::diagnose::Place;
use crate::profile::units::{OneOrMore, Scalar, Statuses, choice};

choice!(RawMethod: &'static str { "GET" => "GET", "POST" => "POST", "PUT" => "PUT", "PATCH" => "PATCH", "DELETE" => "DELETE" });

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub path: Pattern,
    pub query: Vec<(String, Pattern)>,
    pub headers: Vec<(String, Pattern)>,
    pub body: Option<Outline>,
    /// Empty for any 2xx.
    pub accept: Vec<RangeInclusive<u16>>,
}

impl Request {
    pub fn uses(&self, slot: Slot) -> bool {
        self.path.uses(slot)
            || self.query.iter().chain(&self.headers).any(|(_, pattern)| pattern.uses(slot))
            || self.body.as_ref().is_some_and(|body| body.uses(slot))
    }
}

#[derive(Default)]
pub(in crate::profile) struct RawRequest {
    pub method: Option<RawMethod>,
    pub path: Option<String>,
    pub query: BTreeMap<String, OneOrMore<Scalar>>,
    pub headers: BTreeMap<String, Scalar>,
    pub body: Option<Value>,
    pub accept: Option<OneOrMore<Statuses>>,
}

/// Declares a table that has a call's keys beside its own. serde's `flatten` would let unknown keys pass.
macro_rules! with_request {
    (struct $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* }) => {
        #[derive(Default, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields, expecting = "a table")]
        pub(in crate::profile) struct $name {
            method: Option<super::request::RawMethod>,
            path: Option<String>,
            query: std::collections::BTreeMap<String, crate::profile::units::OneOrMore<crate::profile::units::Scalar>>,
            headers: std::collections::BTreeMap<String, crate::profile::units::Scalar>,
            #[schemars(with = "Option<serde_json::Value>")]
            body: Option<figment::value::Value>,
            accept: Option<crate::profile::units::OneOrMore<crate::profile::units::Statuses>>,
            $($(#[$meta])* $field: $type,)*
        }

        impl $name {
            fn take_request(&mut self) -> super::request::RawRequest {
                super::request::RawRequest {
                    method: self.method.take(),
                    path: self.path.take(),
                    query: std::mem::take(&mut self.query),
                    headers: std::mem::take(&mut self.headers),
                    body: self.body.take(),
                    accept: self.accept.take(),
                }
            }
        }
    };
}
pub(super) use with_request;

impl RawRequest {
    /// `method` and `path` serve where the table gives none.
    pub fn validate(self, method: Method, path: &str, slots: &[Slot], place: &Place) -> Result<Request, ProfileError> {
        let pattern = |text: &str, place: Place| Pattern::parse(text, slots).map_err(|why| place.error(why));
        let whole = self.path.as_deref().unwrap_or(path).trim();
        if whole.starts_with("http://") || whole.starts_with("https://") || whole.contains('#') {
            return Err(place.at("path").error("expected a path, which is added to the system's `url`"));
        }
        let (path, inline) = whole.split_once('?').unwrap_or((whole, ""));
        let slash = if path.is_empty() || path.starts_with('/') { "" } else { "/" };
        let (mut query, mut headers) = (Vec::new(), Vec::new());
        for (name, text) in url::form_urlencoded::parse(inline.as_bytes()) {
            query.push((name.into(), pattern(&text, place.at("path"))?));
        }
        for (name, values) in &self.query {
            for value in &values.items {
                query.push((name.clone(), pattern(&value.0, place.at("query").at(name))?));
            }
        }
        for (name, value) in &self.headers {
            let place = place.at("headers").at(name);
            headers.push((header_name(name).map_err(|why| place.error(why))?, pattern(&value.0, place)?));
        }
        let body = self.body.map(|body| Outline::parse(&body, slots)).transpose();
        Ok(Request {
            method: self.method.and_then(|given| given.0.parse().ok()).unwrap_or(method),
            path: pattern(&format!("{slash}{path}"), place.at("path"))?,
            query,
            headers,
            body: body.map_err(|why| place.at("body").error(why))?,
            accept: self.accept.into_iter().flat_map(|list| list.items).map(|statuses| statuses.0).collect(),
        })
    }
}
