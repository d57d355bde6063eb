//! The `systems` tables.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;

use super::diagnose::Place;
use super::handler::{Handler, RawHandler, handlers};
use super::reference::RawReference;
use super::retry::{RawRetry, default_schedule};
use super::units::{Interval, Share, Span, choice};
use super::{ProfileError, Rate, Reference};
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
}

#[derive(Clone, Debug)]
pub enum SystemKind {
    Salesforce(SalesforceOptions),
    Reltio,
}

#[derive(Clone, Debug)]
pub struct SalesforceOptions {
    pub api_version: String,
    /// As a fraction of the daily allowance.
    pub quota_reserve: f64,
    pub assignment_rules: bool,
    pub duplicate_alerts: bool,
}

#[derive(Clone, Debug)]
pub struct Access {
    pub url: Reference,
    /// Absent where the vendor's usual one serves.
    pub token_url: Option<Reference>,
    pub client_id: Reference,
    pub auth: Auth,
}

#[derive(Clone, Debug)]
pub enum Auth {
    ClientCredentials { client_secret: Reference },
    Jwt { username: String, private_key: Reference, audience: Option<String> },
    RefreshToken { refresh_token: Reference, client_secret: Option<Reference> },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Vendor {
    Salesforce,
    Reltio,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grant {
    ClientCredentials,
    Jwt,
    RefreshToken,
}

choice!(RawVendor: Vendor { "salesforce" => Vendor::Salesforce, "reltio" => Vendor::Reltio });
choice!(RawGrant: Grant {
    "client_credentials" => Grant::ClientCredentials,
    "jwt" => Grant::Jwt,
    "refresh_token" => Grant::RefreshToken,
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RawSystem {
    kind: RawVendor,
    url: RawReference,
    auth: RawAuth,
    poll: Option<Interval>,
    look_back: Option<Span>,
    concurrency: Option<NonZeroU32>,
    rate_limit: Option<Rate>,
    batch_size: Option<NonZeroU32>,
    quota_reserve: Option<Share>,
    assignment_rules: Option<bool>,
    duplicate_alerts: Option<bool>,
    api_version: Option<String>,
    #[serde(default)]
    retry: RawRetry,
    #[serde(default)]
    on_fault: Vec<RawHandler>,
}

impl RawSystem {
    pub fn validate(self, name: &str, place: &Place) -> Result<SystemProfile, ProfileError> {
        let (batch_size, largest_batch, retries) = match self.kind.0 {
            Vendor::Salesforce => (200, 200, None),
            Vendor::Reltio => (100, 1000, Some(5)),
        };
        let at_most = |key: &str, given: Option<NonZeroU32>, default: u32, most: u32| match given {
            Some(given) if given.get() > most => Err(place.at(key).error(format!("the most allowed is {most}"))),
            _ => Ok(given.map_or(default, NonZeroU32::get) as usize),
        };
        let kind = self.kind(place)?;
        let rules = self.retry.rules.into_iter().enumerate();
        let rules = rules.map(|(index, rule)| rule.validate(&place.at("retry").at("rules").at(index)));
        Ok(SystemProfile {
            name: name.into(),
            kind,
            access: self.auth.validate(self.url.url_at(place.at("url"))?, self.kind.0, &place.at("auth"))?,
            poll: self.poll.map_or(Duration::from_secs(30), |span| span.0),
            look_back: self.look_back.map_or(Duration::from_secs(15 * 60), |span| span.0),
            concurrency: at_most("concurrency", self.concurrency, 8, MOST_CONCURRENCY)?,
            rate_limit: self.rate_limit,
            batch_size: at_most("batch_size", self.batch_size, batch_size, largest_batch)?,
            call: self.retry.call.validate(),
            rules: rules.collect::<Result<_, _>>()?,
            schedule: self.retry.transaction.over(&default_schedule(retries)),
            on_fault: handlers(self.on_fault, place)?,
        })
    }

    fn kind(&self, place: &Place) -> Result<SystemKind, ProfileError> {
        if self.kind.0 == Vendor::Reltio {
            let keys = [
                ("quota_reserve", self.quota_reserve.is_some()),
                ("assignment_rules", self.assignment_rules.is_some()),
                ("duplicate_alerts", self.duplicate_alerts.is_some()),
                ("api_version", self.api_version.is_some()),
            ];
            return place.refuse(&keys, "Reltio").map(|()| SystemKind::Reltio);
        }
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct RawAuth {
    kind: RawGrant,
    token_url: Option<RawReference>,
    client_id: RawReference,
    client_secret: Option<RawReference>,
    refresh_token: Option<RawReference>,
    username: Option<String>,
    private_key: Option<RawReference>,
    audience: Option<String>,
}

impl RawAuth {
    fn validate(self, url: Reference, vendor: Vendor, place: &Place) -> Result<Access, ProfileError> {
        let grant = self.kind.0;
        if vendor == Vendor::Reltio && grant != Grant::ClientCredentials {
            return Err(place.at("kind").error("Reltio takes `client_credentials` only"));
        }
        let misplaced = [
            ("client_secret", grant == Grant::Jwt && self.client_secret.is_some()),
            ("refresh_token", grant != Grant::RefreshToken && self.refresh_token.is_some()),
            ("username", grant != Grant::Jwt && self.username.is_some()),
            ("private_key", grant != Grant::Jwt && self.private_key.is_some()),
            ("audience", grant != Grant::Jwt && self.audience.is_some()),
        ];
        place.refuse(&misplaced, "this kind of login")?;
        let needed = |key: &str, raw: Option<RawReference>| place.required(key, raw.map(|raw| raw.at(place.at(key))));
        let auth = match grant {
            Grant::ClientCredentials => {
                Auth::ClientCredentials { client_secret: needed("client_secret", self.client_secret)? }
            }
            Grant::Jwt => Auth::Jwt {
                username: place.required("username", self.username)?,
                private_key: needed("private_key", self.private_key)?,
                audience: self.audience,
            },
            Grant::RefreshToken => Auth::RefreshToken {
                refresh_token: needed("refresh_token", self.refresh_token)?,
                client_secret: self.client_secret.map(|raw| raw.at(place.at("client_secret"))),
            },
        };
        let token_url = self.token_url.map(|raw| raw.url_at(place.at("token_url"))).transpose()?;
        Ok(Access { url, token_url, client_id: self.client_id.at(place.at("client_id")), auth })
    }
}
