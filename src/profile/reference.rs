//! Secrets and URLs, given in place or by reference. They are looked up only by commands that call a system.

use std::path::PathBuf;

use figment::value::Value;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::{Host, Url};

use super::diagnose::Place;
use super::{ProfileError, nearest};

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(super) enum RawReference {
    Literal(SecretString),
    Env(String),
    File(String),
}

impl TryFrom<Value> for RawReference {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let entries: Vec<_> = value.as_dict().into_iter().flatten().map(|(k, v)| (k.as_str(), v.as_str())).collect();
        match (value.as_str(), &entries[..]) {
            (Some(text), _) => Ok(Self::Literal(text.into())),
            (_, [("env", Some(name))]) => Ok(Self::Env((*name).into())),
            (_, [("file", Some(path))]) => Ok(Self::File((*path).into())),
            (_, [(key, Some(_))]) => Err(format!("unknown key `{key}`{}", nearest(key, ["env", "file"]))),
            _ => Err(r#"expected a string, { env = "NAME" } or { file = "PATH" }"#.into()),
        }
    }
}

impl RawReference {
    pub fn at(self, place: Place) -> Reference {
        Reference { raw: self, place }
    }

    /// A URL given in place is checked now, and one given by reference when it is looked up.
    pub fn url_at(self, place: Place) -> Result<Reference, ProfileError> {
        let reference = self.at(place);
        if matches!(reference.raw, Self::Literal(_)) {
            reference.url()?;
        }
        Ok(reference)
    }
}

#[derive(Clone, Debug)]
pub struct Reference {
    raw: RawReference,
    place: Place,
}

impl Reference {
    pub fn secret(&self) -> Result<SecretString, ProfileError> {
        let text = match &self.raw {
            RawReference::Literal(text) => Ok(text.expose_secret().to_owned()),
            RawReference::Env(name) => {
                let name = self.for_tenant(name);
                std::env::var(&name).map_err(|_| self.error(format!("the environment variable {name} is not set")))
            }
            RawReference::File(_) => {
                let path = self.file().unwrap_or_default();
                std::fs::read_to_string(&path).map_err(|error| self.error(format!("{}: {error}", path.display())))
            }
        }?;
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(self.error("the value is empty")),
            trimmed => Ok(trimmed.into()),
        }
    }

    /// Beside the tenant's profile or, failing that, in the working folder.
    pub fn file(&self) -> Option<PathBuf> {
        let RawReference::File(path) = &self.raw else { return None };
        let path = PathBuf::from(self.for_tenant(path));
        Some(self.place.file().with_file_name("").join(&path))
            .filter(|beside| beside.exists() || !path.exists())
            .or(Some(path))
    }

    /// A base names each tenant's own secret this way.
    fn for_tenant(&self, name: &str) -> String {
        let tenant = self.place.file().file_stem().unwrap_or_default().to_string_lossy();
        name.replace("{tenant}", &tenant).replace("{TENANT}", &variable_prefix(&tenant))
    }

    pub fn is_in_place(&self) -> bool {
        matches!(self.raw, RawReference::Literal(_))
    }

    pub fn url(&self) -> Result<Url, ProfileError> {
        checked_url(self.secret()?.expose_secret()).map_err(|why| self.error(why))
    }

    pub fn error(&self, what: impl std::fmt::Display) -> ProfileError {
        self.place.error(what)
    }
}

pub fn variable_prefix(tenant: &str) -> String {
    tenant.to_uppercase().replace(['-', '.', ' '], "_")
}

/// A URL that credentials may be sent to.
pub fn checked_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("expected a URL that starts with https:// ({error})"))?;
    let loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    match url.scheme() {
        _ if !url.username().is_empty() || url.password().is_some() => Err("credentials go in `auth`".into()),
        "https" => Ok(url),
        "http" if loopback => Ok(url),
        "http" => Err("plain http is accepted for loopback only; use https".into()),
        _ => Err("expected a URL that starts with https://".into()),
    }
}
