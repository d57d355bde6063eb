//! The `alerts` table: whom to tell when a tenant needs a person.

use std::time::Duration;

use serde::Deserialize;

use super::diagnose::Place;
use super::reference::RawReference;
use super::units::Span;
use super::{ProfileError, Reference};

#[derive(Debug)]
pub struct Alerts {
    pub notify: Reference,
    pub lag: Duration,
    /// How long trouble must last before it is told.
    pub after: Duration,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RawAlerts {
    notify: RawReference,
    lag: Option<Span>,
    after: Option<Span>,
}

impl RawAlerts {
    pub fn validate(self, place: &Place) -> Result<Alerts, ProfileError> {
        Ok(Alerts {
            notify: self.notify.url_at(place.at("notify"))?,
            lag: self.lag.map_or(Duration::from_secs(900), |span| span.0),
            after: self.after.map_or(Duration::ZERO, |span| span.0),
        })
    }
}
