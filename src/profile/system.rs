//! The `systems` tables.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::access::RawAuth;
use super::diagnose::Place;
use super::handler::{Handler, RawHandler, handlers};
use super::reference::RawReference;
use super::rest::{ErrorPlaces, RawObject, RestOptions, header_name};
use super::retry::{RawRetry, default_schedule};
use super::units::{Interval, Share, Span, choice};
use super::webhook::RawWebhook;
use super::{Access, ProfileError, Rate, Reference, Webhook};
use crate::retry::{CallPolicy, Rule, Schedule};

const MOST_CONCURRENCY: u32 = 256;

#[derive(Clone, Debug)]
pub struct SystemProfile {
    pub name: String,
    pub kind: SystemKind,
    pub access: Access,
    pub poll: Duration,
    pub look_back: Duration,
    pub concurrency: usize,
    pub rate_limit: Option<Rate>,
    pub batch_size: usize,
    pub call: CallPolicy,
    pub rules: Vec<Rule>,
    pub schedule: Schedule,
    pub on_fault: Vec<Handler>,
    pub webhook: Option<Webhook>,
    /// Certificates to trust beside the machine's own.
    pub ca: Option<Reference>,
    pub proxy: Option<Reference>,
}

impl SystemProfile {
    pub(super) fn addresses(&self) -> impl Iterator<Item = &Reference> {
        [&self.access.url].into_iter().chain(&self.access.token_url).chain(&self.ca).chain(&self.proxy)
    }

    /// All that a login looks up.
    pub fn secrets(&self) -> impl Iterator<Item = &Reference> {
        let headers = if let SystemKind::Rest(options) = &self.kind { &options.headers[..] } else { &[] };
        self.access.secrets().chain(headers.iter().map(|(_, value)| value))
    }
}

#[derive(Clone, Debug)]
pub enum SystemKind {
    Salesforce(SalesforceOptions),
    Reltio,
    Rest(RestOptions),
}

impl SystemKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Salesforce(_) => "salesforce",
            Self::Reltio => "reltio",
            Self::Rest(_) => "rest",
        }
    }
}

#[derive(Clone, Debug)]
pub struct SalesforceOptions {
    pub api_version: String,
    /// As a fraction of the daily allowance.
    pub quota_reserve: f64,
    pub assignment_rules: bool,
    pub duplicate_alerts: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Vendor {
    Salesforce,
    Reltio,
    Rest,
}

choice!(RawVendor: Vendor { "salesforce" => Vendor::Salesforce, "reltio" => Vendor::Reltio, "rest" => Vendor::Rest });

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RawSystem {
    kind: RawVendor,
    url: RawReference,
    auth: Option<RawAuth>,
    poll: Option<Interval>,
    look_back: Option<Span>,
    concurrency: Option<NonZeroU32>,
    rate_limit: Option<Rate>,
    batch_size: Option<NonZeroU32>,
    quota_reserve: Option<Share>,
    assignment_rules: Option<bool>,
    duplicate_alerts: Option<bool>,
    api_version: Option<String>,
    headers: Option<BTreeMap<String, RawReference>>,
    error: Option<ErrorPlaces>,
    health: Option<String>,
    objects: Option<BTreeMap<String, RawObject>>,
    webhook: Option<RawWebhook>,
    ca: Option<RawReference>,
    proxy: Option<RawReference>,
    #[serde(default)]
    retry: RawRetry,
    #[serde(default)]
    on_fault: Vec<RawHandler>,
}

impl RawSystem {
    pub fn validate(mut self, name: &str, place: &Place) -> Result<SystemProfile, ProfileError> {
        let (batch_size, largest_batch, retries) = match self.kind.0 {
            Vendor::Salesforce => (200, 200, None),
            Vendor::Reltio => (100, 1000, Some(5)),
            Vendor::Rest => (100, 10_000, Some(5)),
        };
        let at_most = |key: &str, given: Option<NonZeroU32>, default: u32, most: u32| match given {
            Some(given) if given.get() > most => Err(place.at(key).error(format!("the most allowed is {most}"))),
            _ => Ok(given.map_or(default, NonZeroU32::get) as usize),
        };
        let kind = self.kind(place)?;
        let url = self.url.url_at(place.at("url"))?;
        let access = match self.auth {
            None if self.kind.0 == Vendor::Rest => Access::open(url),
            auth => place.required("auth", auth)?.validate(url, self.kind.0, &place.at("auth"))?,
        };
        let rules = self.retry.rules.into_iter().enumerate();
        let rules = rules.map(|(index, rule)| rule.validate(&place.at("retry").at("rules").at(index)));
        Ok(SystemProfile {
            name: name.into(),
            kind,
            access,
            poll: self.poll.map_or(Duration::from_secs(30), |span| span.0),
            look_back: self.look_back.map_or(Duration::from_secs(15 * 60), |span| span.0),
            concurrency: at_most("concurrency", self.concurrency, 8, MOST_CONCURRENCY)?,
            rate_limit: self.rate_limit,
            batch_size: at_most("batch_size", self.batch_size, batch_size, largest_batch)?,
            call: self.retry.call.validate(),
            rules: rules.collect::<Result<_, _>>()?,
            schedule: self.retry.transaction.over(&default_schedule(retries)),
            on_fault: handlers(self.on_fault, place)?,
            ca: self.ca.map(|raw| raw.at(place.at("ca"))),
            proxy: self.proxy.map(|raw| raw.at(place.at("proxy"))),
            webhook: self.webhook.map(|raw| raw.validate(&place.at("webhook"))).transpose()?,
        })
    }

    fn kind(&mut self, place: &Place) -> Result<SystemKind, ProfileError> {
        let of_salesforce = [
            ("quota_reserve", self.quota_reserve.is_some()),
            ("assignment_rules", self.assignment_rules.is_some()),
            ("duplicate_alerts", self.duplicate_alerts.is_some()),
            ("api_version", self.api_version.is_some()),
        ];
        let of_rest = [
            ("headers", self.headers.is_some()),
            ("error", self.error.is_some()),
            ("health", self.health.is_some()),
            ("objects", self.objects.is_some()),
        ];
        match self.kind.0 {
            Vendor::Salesforce => place.refuse(&of_rest, "Salesforce").and_then(|()| self.salesforce(place)),
            Vendor::Reltio => place.refuse(&[of_salesforce, of_rest].concat(), "Reltio").map(|()| SystemKind::Reltio),
            Vendor::Rest => place.refuse(&of_salesforce, "a REST API").and_then(|()| self.rest(place)),
        }
    }

    fn rest(&mut self, place: &Place) -> Result<SystemKind, ProfileError> {
        let headers = self.headers.take().into_iter().flatten().map(|(name, raw)| {
            let place = place.at("headers").at(&name);
            Ok((header_name(&name).map_err(|why| place.error(why))?, raw.at(place)))
        });
        let objects = place.required("objects", self.objects.take())?.into_iter().map(|(name, raw)| {
            raw.validate(&name, &place.at("objects").at(&name)).map(|object| (name, Arc::new(object)))
        });
        Ok(SystemKind::Rest(RestOptions {
            headers: headers.collect::<Result<_, _>>()?,
            error: self.error.take().unwrap_or_default(),
            health: self.health.as_ref().map(|path| format!("/{}", path.trim().trim_start_matches('/'))),
            objects: objects.collect::<Result<_, _>>()?,
        }))
    }

    fn salesforce(&self, place: &Place) -> Result<SystemKind, ProfileError> {
        let version = self.api_version.as_deref().unwrap_or("68.0").trim_start_matches(['v', 'V']);
        // Collections gained upsert in version 46.
        let Ok(major @ 46..) = version.trim_end_matches(".0").parse::<u16>() else {
            return Err(place.at("api_version").error(r#"expected a version from "46.0" on, such as "68.0""#));
        };
        Ok(SystemKind::Salesforce(SalesforceOptions {
            api_version: format!("{major}.0"),
            quota_reserve: self.quota_reserve.map_or(0.2, |share| share.0),
            assignment_rules: self.assignment_rules.unwrap_or(false),
            duplicate_alerts: self.duplicate_alerts.unwrap_or(true),
        }))
    }
}
