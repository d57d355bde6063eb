//! Profiles: one TOML file for each tenant, read once into types that cannot be invalid.

mod access;
mod diagnose;
mod field;
mod handler;
mod reference;
pub mod rest;
mod retry;
mod side;
mod sync;
mod system;
mod template;
mod units;
mod webhook;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use figment::Figment;
use figment::providers::{Format, Toml};
use serde::Deserialize;

pub use access::{Access, Auth, Carrier, LoginCall};
pub use diagnose::{ProfileError, nearest};
pub use field::{ConflictPolicy, End, FieldProfile, NestedPath};
pub use handler::{Handler, HandlerStep, OnSuccess, Queue, Sharing};
pub use reference::{Reference, checked_url};
pub use side::{Reach, Repeat, SideProfile};
pub use sync::{Consent, SyncProfile};
pub use system::{SalesforceOptions, SystemKind, SystemProfile};
pub use template::{Event, Told, Wording};
pub use units::{Rate, Scalar};
pub use webhook::{Hash, Proof, Webhook};

use crate::record::Side;
use crate::retry::ReplayPolicy;
use diagnose::{Place, Source};

const LARGEST_PROFILE: u64 = 4 << 20;
const LONGEST_NAME: usize = 64;

#[derive(Debug)]
pub struct Profile {
    pub tenant: String,
    pub systems: Vec<SystemProfile>,
    pub syncs: Vec<SyncProfile>,
    pub replay: ReplayPolicy,
    /// Of closed failures and conflicts.
    pub retention: Duration,
    pub on_fault: Vec<Handler>,
    pub queues: BTreeMap<String, Queue>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct RawProfile {
    systems: BTreeMap<String, system::RawSystem>,
    syncs: BTreeMap<String, sync::RawSync>,
    #[serde(default)]
    replay: retry::RawReplay,
    retention: Option<units::Span>,
    #[serde(default)]
    on_fault: Vec<handler::RawHandler>,
    #[serde(default)]
    queues: BTreeMap<String, handler::RawQueue>,
}

/// Reads every `*.toml` file directly in `folder`, in the order of their names.
pub fn load_all(folder: &Path) -> Result<Vec<Profile>, ProfileError> {
    let about_folder = |what: String| ProfileError::about(folder, what);
    let entries = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries =
        entries.map_err(|error| about_folder(format!("{error}; name the profiles folder with --profiles")))?;
    let mut paths: Vec<_> = entries.iter().map(|entry| entry.path()).filter(|path| is_profile(path)).collect();
    paths.sort();
    let mut profiles: Vec<Profile> = Vec::new();
    for path in paths {
        let profile = Profile::load(&path)?;
        if profiles.iter().any(|other| other.tenant.eq_ignore_ascii_case(&profile.tenant)) {
            return Err(about_folder(format!("two files name the tenant `{}`", profile.tenant)));
        }
        profiles.push(profile);
    }
    if profiles.is_empty() {
        return Err(about_folder("no *.toml profile is here; copy an example to start from".into()));
    }
    Ok(profiles)
}

/// Editors leave hidden lock and swap files beside the real one.
fn is_profile(path: &Path) -> bool {
    let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !hidden && !path.is_dir() && path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"))
}

impl Profile {
    pub fn load(path: &Path) -> Result<Self, ProfileError> {
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(LARGEST_PROFILE + 1).read_to_string(&mut text))
            .map_err(|error| ProfileError::about(path, error))?;
        if text.len() as u64 > LARGEST_PROFILE {
            return Err(ProfileError::about(path, format!("a profile holds at most {} MiB", LARGEST_PROFILE >> 20)));
        }
        Self::parse(path, text)
    }

    /// `path` gives the tenant's name, and is shown in errors.
    pub fn parse(path: &Path, text: String) -> Result<Self, ProfileError> {
        let tenant = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        check_name(&tenant)
            .map_err(|why| ProfileError::about(path, format!("the file names its tenant, and {why}")))?;
        let source = Arc::new(Source::new(path, text)?);
        let root = Place::root(source.clone());
        let raw: RawProfile = Figment::from(Toml::string(&source.text)).extract().map_err(|e| root.explain(e))?;

        let named = |section: &str, name: &str| {
            let place = root.at(section).at(name);
            check_name(name).map(|()| place.clone()).map_err(|why| place.error(why))
        };
        let systems = raw.systems.into_iter().map(|(name, raw)| raw.validate(&name, &named("systems", &name)?));
        let systems = systems.collect::<Result<Vec<_>, _>>()?;
        let outlines = sync::outlines(&raw.syncs);
        let syncs = raw.syncs.into_iter();
        let syncs = syncs.map(|(name, raw)| raw.validate(&name, &systems, &outlines, &named("syncs", &name)?));
        let syncs = syncs.collect::<Result<Vec<_>, _>>()?;
        if syncs.is_empty() {
            return Err(root.at("syncs").error("a profile needs at least one sync"));
        }
        let retention = raw.retention.map_or(Duration::from_secs(90 * 86_400), |span| span.0);
        let queues =
            raw.queues.into_iter().map(|(name, raw)| Ok((name.clone(), raw.validate(&named("queues", &name)?)?)));
        let (queues, on_fault) = (queues.collect::<Result<_, _>>()?, handler::handlers(raw.on_fault, &root)?);
        let profile = Self { tenant, systems, syncs, replay: raw.replay.validate(), retention, on_fault, queues };
        profile.each_handler().try_for_each(|(sync, source, handler)| handler.check_write_backs(sync, source))?;
        Ok(profile)
    }

    /// For changes that leave `source`: the sync's, the target system's, and the tenant's.
    pub fn handlers<'a>(&'a self, sync: &'a SyncProfile, source: Side) -> [&'a [Handler]; 3] {
        [&sync.on_fault, &self.systems[sync.sides[source.other()].system].on_fault, &self.on_fault]
    }

    /// Looks up each `notify` URL and each webhook's secret, so that one that is missing is found before it is needed.
    pub fn check_webhooks(&self) -> Result<(), ProfileError> {
        self.systems.iter().flat_map(|system| &system.webhook).try_for_each(|it| it.secret.secret().map(drop))?;
        self.each_handler().flat_map(|(.., handler)| &handler.steps).try_for_each(|step| match step {
            HandlerStep::Notify(url) => url.url().map(drop),
            _ => Ok(()),
        })
    }

    fn each_handler(&self) -> impl Iterator<Item = (&SyncProfile, Side, &Handler)> {
        let ways = self.syncs.iter().flat_map(|sync| Side::BOTH.map(|source| (sync, source)));
        let ways = ways.filter(|(sync, source)| sync.direction.leaves(*source));
        ways.flat_map(|(sync, source)| {
            self.handlers(sync, source).into_iter().flatten().map(move |it| (sync, source, it))
        })
    }
}

/// Names become folder names, keys and ids.
pub fn check_name(name: &str) -> Result<(), String> {
    let fits = |c: char| c.is_alphanumeric() || "-_. ".contains(c);
    if name.is_empty() || name.len() > LONGEST_NAME || name.starts_with(['.', '-']) || !name.chars().all(fits) {
        return Err(format!("a name has 1 to {LONGEST_NAME} letters, digits, spaces, `-`, `_` or `.`"));
    }
    Ok(())
}
