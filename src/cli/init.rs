//! `tandem init`: drafts syncs from the live schemas, and adds them to a tenant's profile. Nothing in it is replaced.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, ensure};

use super::args::{Common, InitArgs};
use super::home::Whereabouts;
use super::say;
use crate::engine::Engine;
use crate::ops::{OpError, Tenant};
use crate::plan::{DraftSide, draft};
use crate::profile::{self, Auth, Profile, SystemKind, nearest};
use crate::record::{Side, Sides};
use crate::store::Folder;

const USUAL: [(&str, &str); 2] = [("Account", "Organization"), ("Contact", "Individual")];

pub async fn init(common: &Common, args: InitArgs) -> anyhow::Result<bool> {
    let name = args
        .name
        .or(common.tenant.clone())
        .ok_or_else(|| OpError::Usage("name the tenant, as in `tandem init acme`".into()))?;
    profile::check_name(&name).map_err(OpError::Usage)?;
    let path = common.profiles.join(format!("{name}.toml"));
    let existing = path
        .exists()
        .then(|| std::fs::read_to_string(&path))
        .transpose()
        .with_context(|| path.display().to_string())?;
    let mut added = if existing.is_some() { String::new() } else { include_str!("init.toml").into() };
    let profile = Arc::new(Profile::parse_draft(&path, existing.clone().unwrap_or(added.clone()))?);
    let pairs = pairs(&profile, args.left.zip(args.right)).map_err(OpError::Usage)?;

    // A refresh token that a login rotates must reach the real state.
    let scratch = tempfile::tempdir()?;
    let rotates = profile.systems.iter().any(|system| matches!(system.access.auth, Auth::RefreshToken { .. }));
    let state =
        if rotates { Whereabouts::open(common).await? } else { Whereabouts::Folder(Folder::open(scratch.path())?) };
    let state = state.borrow(|| Ok(vec![name.clone()])).await?;
    let state = state.context("this profile logs in with a refresh token, so stop `tandem run` first")?;
    let engine = Tenant::stopped(state.home.store(&name), profile.clone(), Arc::default()).engine();
    let engine = engine.map_err(|error| {
        OpError::Usage(format!("{error}{}", if existing.is_none() { variables(&name) } else { String::new() }))
    })?;
    let drafts = drafts(&engine, &pairs).await;
    engine.close().await;
    state.hand_back().await;
    added += &drafts?;

    std::fs::create_dir_all(&common.profiles)?;
    std::fs::File::options().create(true).append(true).open(&path)?.write_all(added.as_bytes())?;
    let caution = added.contains("match = []").then_some(
        " No match key stood out for one: give it a `match` if any record is on both sides, or it is created again.",
    );
    let told = format!(
        "Drafted {} in {}. Read it over, and then run `tandem check`.{}",
        super::render::counted(pairs.len(), "sync"),
        path.display(),
        caution.unwrap_or_default()
    );
    say(&if common.json { serde_json::json!({ "file": path, "added": added }).to_string() } else { told })?;
    Ok(true)
}

fn variables(tenant: &str) -> String {
    let names = ["SF_URL", "SF_CLIENT_ID", "SF_SECRET", "RELTIO_URL", "RELTIO_CLIENT_ID", "RELTIO_SECRET"];
    let names = names.map(|name| format!("{}_{name}", profile::variable_prefix(tenant))).join(", ");
    format!(". A new profile needs {names}; for other systems or logins, first write its `systems` tables")
}

/// Each a system's index and an object.
type Pair = Sides<(usize, String)>;

fn pairs(profile: &Profile, asked: Option<(String, String)>) -> Result<Vec<Pair>, String> {
    let of_kind = |is: fn(&SystemKind) -> bool| profile.systems.iter().position(|system| is(&system.kind));
    let usual = Sides {
        left: of_kind(|it| matches!(it, SystemKind::Salesforce(_))),
        right: of_kind(|it| matches!(it, SystemKind::Reltio)),
    };
    let end = |side: Side, text: &str| -> Result<_, String> {
        match text.split_once(':') {
            Some((name, object)) => {
                let hint = || {
                    format!("no system is named `{name}`{}", nearest(name, profile.systems.iter().map(|it| &it.name)))
                };
                Ok((profile.systems.iter().position(|it| it.name == name).ok_or_else(hint)?, object.to_owned()))
            }
            None => Ok((
                usual[side].ok_or("say what to sync, as in --left crm:Contact --right shop:customers")?,
                text.to_owned(),
            )),
        }
    };
    let asked = asked.map_or(USUAL.map(|(left, right)| (left.into(), right.into())).into(), |pair| vec![pair]);
    let pairs =
        asked.iter().map(|(left, right)| Ok(Sides { left: end(Side::Left, left)?, right: end(Side::Right, right)? }));
    let mut pairs = pairs.collect::<Result<Vec<Pair>, String>>()?;
    let is_synced = |pair: &Pair, sync: &profile::SyncProfile| {
        Side::BOTH.iter().all(|&side| {
            sync.sides[side].system == pair[side].0 && sync.sides[side].object.eq_ignore_ascii_case(&pair[side].1)
        })
    };
    pairs.retain(|pair| !profile.syncs.iter().any(|sync| is_synced(pair, sync)));
    if pairs.is_empty() {
        Err("the profile syncs these already; name others with --left and --right".into())
    } else {
        Ok(pairs)
    }
}

async fn drafts(engine: &Engine, pairs: &[Pair]) -> anyhow::Result<String> {
    let mut text = String::new();
    for pair in pairs {
        let mut offers = Sides::<Vec<_>>::default();
        for (side, (system, object)) in Side::BOTH.map(|side| (side, &pair[side])) {
            let remote = &engine.remotes[*system];
            offers[side] =
                remote.api.offers(object).await.with_context(|| format!("{}:{object}", remote.profile.name))?;
            ensure!(!offers[side].is_empty(), "{}:{object} shows no fields to draft from", remote.profile.name);
        }
        let sides = Sides::from_fn(|side| {
            let (system, object) = (&engine.profile.systems[pair[side].0], &pair[side].1);
            let source = matches!(system.kind, SystemKind::Reltio).then_some("Salesforce");
            DraftSide { system: &system.name, kind: system.kind.name(), object, source, offers: &offers[side] }
        });
        let plural = format!("{}s", pair.left.1.to_lowercase().trim_end_matches("__c").trim_end_matches('s'));
        let is_taken = engine.profile.syncs.iter().any(|sync| sync.name == plural);
        text +=
            &draft(&if is_taken { format!("{plural}_{}", sides.right.object.to_lowercase()) } else { plural }, sides);
    }
    Ok(text)
}
