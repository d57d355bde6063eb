//! Places in a reply: a JSON pointer into its body, or a header.

use std::fmt;

use figment::value::Value;
use serde::Deserialize;

use crate::profile::units::{OneOrMore, Scalar};

const DEEPEST: usize = 32;

/// `/address/city`, or the same as `address.city`. The empty one is the whole document.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Pointer(pub Vec<String>);

impl Pointer {
    pub fn parse(text: &str) -> Result<Self, String> {
        let steps: Vec<String> = match text.trim() {
            "" | "/" => Vec::new(),
            text if text.starts_with('/') => {
                text[1..].split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
            }
            text if text.starts_with("$.") || text.contains('[') => {
                return Err(format!("`{text}` is not a JSON pointer; write it as in /phones/0/number"));
            }
            text => text.split('.').map(String::from).collect(),
        };
        if steps.len() > DEEPEST || steps.iter().any(String::is_empty) {
            return Err(format!("a pointer has up to {DEEPEST} steps, and none of them is empty"));
        }
        Ok(Self(steps))
    }

    pub fn to(name: &str) -> Self {
        Self(vec![name.into()])
    }
}

impl TryFrom<String> for Pointer {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("\"\"");
        }
        self.0.iter().try_for_each(|step| write!(f, "/{}", step.replace('~', "~0").replace('/', "~1")))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub enum Location {
    Body(Pointer),
    Header(String),
}

impl TryFrom<Value> for Location {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let header = value.as_dict().filter(|table| table.len() == 1).and_then(|table| table.get("header")?.as_str());
        match (value.as_str(), header) {
            (Some(text), _) => Pointer::parse(text).map(Self::Body),
            (_, Some(name)) => header_name(name).map(Self::Header),
            _ => Err(r#"expected a pointer such as "/next", or { header = "NAME" }"#.into()),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Body(pointer) => pointer.fmt(f),
            Self::Header(name) => write!(f, "the header {name}"),
        }
    }
}

pub fn header_name(name: &str) -> Result<String, String> {
    let parsed = reqwest::header::HeaderName::try_from(name.trim());
    parsed.map(|_| name.trim().into()).map_err(|_| format!("`{name}` is not a header's name"))
}

/// Something that a document says or does not: a value that is set, or that is one of some words.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub struct Flag {
    pub at: Pointer,
    words: Vec<String>,
}

impl Flag {
    /// `text` is none where the value is absent or null.
    pub fn is_raised(&self, text: Option<&str>) -> bool {
        let is_among = |text: &str, word: &str| word.eq_ignore_ascii_case(text.trim());
        text.is_some_and(|text| match &self.words[..] {
            [] => !["", "false", "0", "[]", "{}"].iter().any(|word| is_among(text, word)),
            words => words.iter().any(|word| is_among(text, word)),
        })
    }
}

impl TryFrom<Value> for Flag {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Table {
            at: Pointer,
            is: OneOrMore<Scalar>,
        }
        if let Some(text) = value.as_str() {
            return Ok(Self { at: Pointer::parse(text)?, words: Vec::new() });
        }
        let expected = r#"expected a pointer such as "/deleted", or { at = "/status", is = ["gone"] }"#;
        let Table { at, is } = value.deserialize().map_err(|_| expected)?;
        Ok(Self { at, words: is.items.into_iter().map(|word| word.0).collect() })
    }
}
