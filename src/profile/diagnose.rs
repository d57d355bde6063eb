//! Errors that give the file, the line and the key. They never quote the line, which may hold a secret.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use figment::error::{Actual, Kind};
use toml::de::{DeTable, DeValue};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ProfileError(String);

impl ProfileError {
    pub(super) fn about(path: &Path, what: impl Display) -> Self {
        Self(format!("{}: {what}", path.display()))
    }
}

#[derive(Clone)]
pub(super) struct Source {
    pub path: PathBuf,
    pub text: Arc<str>,
}

impl Source {
    /// Checks the syntax, for which figment would give a message that quotes the line.
    pub fn new(path: &Path, text: String) -> Result<Self, ProfileError> {
        let source = Self { path: path.into(), text: text.into() };
        // One slip leads to more errors below it, and they do not come in order.
        let errors = DeTable::parse_recoverable(&source.text).1.into_iter();
        match errors.map(|error| (error.span().map_or(0, |span| span.start), error)).min_by_key(|(at, _)| *at) {
            Some((at, error)) => Err(source.error_at(at, error.message())),
            None => Ok(source),
        }
    }

    fn error_at(&self, offset: usize, what: impl Display) -> ProfileError {
        let line = 1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        ProfileError(format!("{}:{line}: {what}", self.path.display()))
    }

    /// Where the key is, or else the nearest table around it that exists, and how deep that is.
    fn offset_of(&self, keys: &[String]) -> (usize, usize) {
        let Ok(root) = DeTable::parse(&self.text) else { return (0, 0) };
        let root = DeValue::Table(root.into_inner());
        let (mut value, mut offset) = (&root, 0);
        for (depth, key) in keys.iter().enumerate() {
            let inner = match value {
                DeValue::Table(table) => {
                    table.iter().find(|(name, _)| name.get_ref() == key).map(|(name, inner)| (name.span(), inner))
                }
                _ => key.parse::<usize>().ok().and_then(|index| value.get(index)).map(|inner| (inner.span(), inner)),
            };
            let Some((span, inner)) = inner else { return (offset, depth) };
            (value, offset) = (inner.get_ref(), span.start);
        }
        (offset, keys.len())
    }
}

/// A key in a profile.
#[derive(Clone)]
pub(super) struct Place {
    /// The tenant's own file, and then its bases.
    sources: Arc<[Source]>,
    keys: Vec<String>,
}

impl Place {
    pub fn root(sources: Vec<Source>) -> Self {
        Self { sources: sources.into(), keys: Vec::new() }
    }

    pub fn at(&self, key: impl ToString) -> Self {
        Self { sources: self.sources.clone(), keys: [&self.keys[..], &[key.to_string()]].concat() }
    }

    pub fn file(&self) -> &Path {
        &self.sources[0].path
    }

    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    pub fn error(&self, what: impl Display) -> ProfileError {
        let found = self.sources.iter().rev().map(|source| (source, source.offset_of(&self.keys)));
        let (source, (offset, _)) = found.max_by_key(|(_, (_, depth))| *depth).unwrap_or((&self.sources[0], (0, 0)));
        let whose =
            if source.path == self.file() { String::new() } else { format!(" (a base of {})", self.file().display()) };
        let key = if self.keys.is_empty() { String::new() } else { format!("{self}: ") };
        source.error_at(offset, format_args!("{key}{what}{whose}"))
    }

    pub fn required<T>(&self, key: &str, value: Option<T>) -> Result<T, ProfileError> {
        value.ok_or_else(|| self.error(format_args!("the key `{key}` is missing")))
    }

    /// Refuses the first of `keys` that is given, since they do not apply to `what`.
    pub fn refuse(&self, keys: &[(&str, bool)], what: &str) -> Result<(), ProfileError> {
        match keys.iter().find(|(_, given)| *given) {
            Some((key, _)) => Err(self.at(key).error(format_args!("this key does not apply to {what}"))),
            None => Ok(()),
        }
    }

    pub fn explain(&self, error: figment::Error) -> ProfileError {
        let place = error.path.iter().fold(self.clone(), |place, key| place.at(key));
        match error.kind {
            Kind::UnknownField(name, known) => place.error(format_args!("unknown key{}", nearest(&name, known))),
            Kind::MissingField(name) => place.error(format_args!("the key `{name}` is missing")),
            Kind::InvalidType(found, wanted) | Kind::InvalidValue(found, wanted) => {
                place.error(format_args!("expected {}, found {}", in_plain_words(&wanted), describe(&found)))
            }
            Kind::Message(message) if message.starts_with("TOML parse error") => {
                place.error(format_args!("{} (profiles are TOML 1.0)", message.lines().next().unwrap_or_default()))
            }
            other => place.error(other),
        }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.keys.join("."))
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

fn in_plain_words(wanted: &str) -> &str {
    match wanted {
        "u32" | "u16" => "a whole number, 0 or more",
        "a nonzero u32" | "a nonzero u16" => "a whole number, 1 or more",
        "a sequence" => "a list",
        "a map" => "a table",
        other => other,
    }
}

fn describe(found: &Actual) -> String {
    match found {
        Actual::Str(_) | Actual::Char(_) => "a string".into(),
        Actual::Seq => "a list".into(),
        Actual::Map => "a table".into(),
        Actual::Signed(number) => number.to_string(),
        other => other.to_string(),
    }
}

/// A suffix for a message, which offers the closest of `known`.
pub fn nearest(given: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let given = given.to_lowercase();
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&given, &name.as_ref().to_lowercase()), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score > 0.7 => format!("; did you mean `{}`?", name.as_ref()),
        Some((_, name)) => format!("; the nearest is `{}`", name.as_ref()),
        None => String::new(),
    }
}
