//! A profile's file, over the bases that it `extends`.

use std::io::Read;
use std::path::Path;

use figment::Figment;
use figment::providers::{Format, Toml};
use figment::value::{Dict, Value};

use super::ProfileError;
use super::diagnose::{Place, Source};

const LARGEST_PROFILE: u64 = 4 << 20;
const MOST_BASES: usize = 8;

pub(super) fn read(path: &Path) -> std::io::Result<String> {
    let mut text = String::new();
    std::fs::File::open(path)?.take(LARGEST_PROFILE + 1).read_to_string(&mut text)?;
    if text.len() as u64 > LARGEST_PROFILE {
        return Err(std::io::Error::other(format!("a profile holds at most {} MiB", LARGEST_PROFILE >> 20)));
    }
    Ok(text)
}

/// The merged keys, and the root of every file that they came from.
pub(super) fn merged(path: &Path, text: String) -> Result<(Value, Place), ProfileError> {
    let (mut sources, mut tables) = (Vec::new(), Vec::new());
    let mut next = Some(Source::new(path, text)?);
    while let Some(source) = next.take() {
        let root = Place::root(vec![source.clone()]);
        let mut table: Dict =
            Figment::from(Toml::string(&source.text)).extract().map_err(|error| root.explain(error))?;
        if let Some(base) = table.remove("extends") {
            let wrong = |why: String| root.at("extends").error(why);
            let base = source
                .path
                .with_file_name("")
                .join(base.as_str().ok_or_else(|| wrong("expected a file's path".into()))?);
            if sources.len() == MOST_BASES {
                return Err(wrong(format!("bases go at most {MOST_BASES} deep; do they extend each other?")));
            }
            next =
                Some(Source::new(&base, read(&base).map_err(|error| wrong(format!("{}: {error}", base.display())))?)?);
        }
        sources.push(source);
        tables.push(table);
    }
    let mut whole = tables.into_iter().rev().reduce(overlay).unwrap_or_default();
    for section in ["systems", "syncs"] {
        if let Some(Value::Dict(_, named)) = whole.get_mut(section) {
            named.retain(|_, table| table.to_bool() != Some(false));
        }
    }
    Ok((whole.into(), Place::root(sources)))
}

/// Tables merge key by key. Anything else replaces, and so does a reference or a table of another `kind`.
fn overlay(mut base: Dict, own: Dict) -> Dict {
    for (key, value) in own {
        let merges = |under: &Dict, over: &Dict| {
            let is_reference = over.len() == 1
                && ["env", "file"].iter().any(|key| over.get(*key).is_some_and(|it| it.as_str().is_some()));
            !is_reference && over.get("kind").is_none_or(|kind| under.get("kind").is_none_or(|it| it == kind))
        };
        let value = match (base.remove(&key), value) {
            (Some(Value::Dict(_, under)), Value::Dict(_, over)) if merges(&under, &over) => overlay(under, over).into(),
            (_, value) => value,
        };
        base.insert(key, value);
    }
    base
}
