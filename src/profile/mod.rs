//! Profiles: one TOML file for each tenant, read once into types that cannot be invalid.

mod access;
mod alerts;
mod diagnose;
mod field;
mod handler;
mod layers;
mod reference;
pub mod rest;
mod retry;
mod schema;
mod side;
mod sync;
mod system;
mod template;
mod units;
mod webhook;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::ExposeSecret;
use serde::Deserialize;

pub use access::{Access, Auth, Carrier, LoginCall};
pub use alerts::Alerts;
pub use diagnose::{ProfileError, nearest};
pub use field::{ConflictPolicy, End, FieldProfile, NestedPath};
pub use handler::{Handler, HandlerStep, OnSuccess, Queue, Sharing};
pub use reference::{Reference, checked_url, variable_prefix};
pub use schema::json_schema;
pub use side::{Reach, Repeat, Siblings, SideProfile};
pub use sync::{Consent, SyncProfile};
pub use system::{SalesforceOptions, SystemKind, SystemProfile};
pub use template::{Event, Told, Wording};
pub use units::{Rate, Scalar, duration};
pub use webhook::{Hash, Proof, Webhook};

use crate::record::{Print, Side};
use crate::retry::ReplayPolicy;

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
    pub alerts: Option<Alerts>,
    /// Its own, and then its bases.
    pub files: Vec<PathBuf>,
    /// Of the text in them.
    text: Print,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct RawProfile {
    #[schemars(with = "BTreeMap<String, schema::Switched<system::RawSystem>>")]
    systems: BTreeMap<String, system::RawSystem>,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, schema::Switched<sync::RawSync>>")]
    syncs: BTreeMap<String, sync::RawSync>,
    alerts: Option<alerts::RawAlerts>,
    #[serde(default)]
    replay: retry::RawReplay,
    retention: Option<units::Span>,
    #[serde(default)]
    on_fault: Vec<handler::RawHandler>,
    #[serde(default)]
    queues: BTreeMap<String, handler::RawQueue>,
}

/// The `*.toml` files directly in `folder`, in order, each with its tenant's name.
pub fn tenant_files(folder: &Path) -> Result<Vec<(String, PathBuf)>, ProfileError> {
    let entries = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries
        .map_err(|error| ProfileError::about(folder, format!("{error}; name the profiles folder with --profiles")))?;
    let paths = entries.iter().map(|entry| entry.path()).filter(|path| is_profile(path));
    let mut files: Vec<_> = paths.map(|path| (tenant_of(&path), path)).collect();
    files.sort();
    let mut seen = std::collections::HashSet::new();
    match files.iter().find(|(name, _)| !seen.insert(name.to_ascii_lowercase())) {
        Some((name, _)) => Err(ProfileError::about(folder, format!("two files name the tenant `{name}`"))),
        None => Ok(files),
    }
}

pub fn load_all(folder: &Path) -> Result<Vec<Profile>, ProfileError> {
    let files = tenant_files(folder)?;
    if files.is_empty() {
        return Err(ProfileError::about(
            folder,
            "no *.toml profile is here; copy an example to start from, or run `tandem init`",
        ));
    }
    files.iter().map(|(_, path)| Profile::load(path)).collect()
}

fn tenant_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// Editors leave hidden lock and swap files beside the real one.
fn is_profile(path: &Path) -> bool {
    let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !hidden && !path.is_dir() && path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"))
}

impl Profile {
    pub fn load(path: &Path) -> Result<Self, ProfileError> {
        Self::parse(path, layers::read(path).map_err(|error| ProfileError::about(path, error))?)
    }

    /// `path` gives the tenant's name, and is shown in errors.
    pub fn parse(path: &Path, text: String) -> Result<Self, ProfileError> {
        Self::build(path, text, true)
    }

    /// It may have no sync yet.
    pub fn parse_draft(path: &Path, text: String) -> Result<Self, ProfileError> {
        Self::build(path, text, false)
    }

    fn build(path: &Path, text: String, needs_sync: bool) -> Result<Self, ProfileError> {
        let tenant = tenant_of(path);
        check_name(&tenant)
            .map_err(|why| ProfileError::about(path, format!("the file names its tenant, and {why}")))?;
        let (keys, root) = layers::merged(path, text)?;
        let raw: RawProfile = keys.deserialize().map_err(|error| root.explain(error))?;
        let named = |section: &str, name: &str| {
            let place = root.at(section).at(name);
            check_name(name).map(|()| place.clone()).map_err(|why| place.error(why))
        };
        let systems = raw.systems.into_iter().map(|(name, raw)| raw.validate(&name, &named("systems", &name)?));
        let systems = systems.collect::<Result<Vec<_>, _>>()?;
        let outlines = sync::outlines(&raw.syncs);
        let syncs = raw.syncs.into_iter();
        let syncs = syncs.map(|(name, raw)| raw.validate(&name, &systems, &outlines, &named("syncs", &name)?));
        let mut syncs = syncs.collect::<Result<Vec<_>, _>>()?;
        sync::introduce_kin(&mut syncs);
        if syncs.is_empty() && needs_sync {
            return Err(root.at("syncs").error("a profile needs at least one sync"));
        }
        let retention = raw.retention.map_or(Duration::from_secs(90 * 86_400), |span| span.0);
        let queues =
            raw.queues.into_iter().map(|(name, raw)| Ok((name.clone(), raw.validate(&named("queues", &name)?)?)));
        let (queues, on_fault) = (queues.collect::<Result<_, _>>()?, handler::handlers(raw.on_fault, &root)?);
        let profile = Self {
            tenant,
            systems,
            syncs,
            replay: raw.replay.validate(),
            retention,
            on_fault,
            queues,
            alerts: raw.alerts.map(|raw| raw.validate(&root.at("alerts"))).transpose()?,
            files: root.sources().iter().map(|source| source.path.clone()).collect(),
            text: Print::of_all(root.sources().iter().map(|source| Print::of(source.text.as_bytes()))),
        };
        profile.each_handler().try_for_each(|(sync, source, handler)| handler.check_write_backs(sync, source))?;
        Ok(profile)
    }

    /// Changes when its tenant must be restarted: with its text, or with where its systems are and how they are reached.
    pub fn print(&self) -> Print {
        let values = self.systems.iter().flat_map(SystemProfile::addresses).filter_map(|it| it.secret().ok());
        values.fold(self.text, |print, value| print.then(value.expose_secret().as_bytes()))
    }

    /// The files that its systems' secrets and addresses are in.
    pub fn secret_files(&self) -> Vec<PathBuf> {
        self.systems
            .iter()
            .flat_map(|system| system.addresses().chain(system.secrets()))
            .filter_map(Reference::file)
            .collect()
    }

    /// For changes that leave `source`: the sync's, the target system's, and the tenant's.
    pub fn handlers<'a>(&'a self, sync: &'a SyncProfile, source: Side) -> [&'a [Handler]; 3] {
        [&sync.on_fault, &self.systems[sync.sides[source.other()].system].on_fault, &self.on_fault]
    }

    /// This sync, and each that it leads to through references.
    pub fn ancestry(&self, sync: usize) -> Vec<usize> {
        let (mut reached, mut next) = (vec![sync], 0);
        while let Some(&sync) = reached.get(next) {
            for parent in self.syncs[sync].fields.iter().filter_map(|field| field.references) {
                if !reached.contains(&parent) {
                    reached.push(parent);
                }
            }
            next += 1;
        }
        reached
    }

    /// Looks up each `notify` URL and each webhook's secret, so that one that is missing is found before it is needed.
    pub fn check_webhooks(&self) -> Result<(), ProfileError> {
        self.alerts.iter().try_for_each(|alerts| alerts.notify.url().map(drop))?;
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
