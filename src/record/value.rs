use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub type Text = compact_str::CompactString;

/// Numbers, dates and flags stay text from one side to the other, so that nothing rounds or shifts them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value {
    /// The reply did not include this field, which says nothing about what it holds.
    Unread,
    #[default]
    Null,
    Text(Text),
    /// Two or more values, in no order.
    Several(Vec<Text>),
    /// An object or a nested row where a plain value was expected.
    Compound,
    /// A number, a flag, an array or an object, from a system with no schema to say that it is not text.
    Json(Text),
    /// The record has no such member. It is blank, but no evidence that anyone cleared it.
    Absent,
}

impl Value {
    pub fn text(text: impl Into<Text>) -> Self {
        Value::Text(text.into())
    }

    /// Sorted and without repeats, since no system promises an order.
    pub fn set(items: impl IntoIterator<Item = Text>) -> Self {
        let mut items: Vec<Text> = items.into_iter().collect();
        items.sort_unstable();
        items.dedup();
        if items.len() > 1 { Value::Several(items) } else { items.pop().map_or(Value::Null, Value::Text) }
    }

    pub fn items(&self) -> &[Text] {
        match self {
            Value::Text(text) | Value::Json(text) => std::slice::from_ref(text),
            Value::Several(items) => items,
            _ => &[],
        }
    }

    pub fn is_blank(&self) -> bool {
        *self != Value::Compound && self.items().iter().all(|text| text.trim_ascii().is_empty())
    }

    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Value::Unread | Value::Null | Value::Absent => serde_json::Value::Null,
            Value::Several(items) => items.iter().map(Text::as_str).collect(),
            other => other.to_string().into(),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Compound => f.write_str("(compound value)"),
            other => f.write_str(&other.items().join(";")),
        }
    }
}

/// A fingerprint of a normalised value. Links store these in place of the values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Print(pub u64);

impl Print {
    /// No common value is known, or the field was not read.
    pub const UNKNOWN: Print = Print(0);
    pub const BLANK: Print = Print(1);

    pub fn of(bytes: &[u8]) -> Print {
        Print::UNKNOWN.then(bytes)
    }

    /// A print of this one followed by `bytes`.
    pub fn then(self, bytes: &[u8]) -> Print {
        Print(xxh3_64_with_seed(bytes, self.0).max(Print::BLANK.0 + 1))
    }

    pub fn of_all(prints: impl IntoIterator<Item = Print>) -> Print {
        prints.into_iter().fold(Print::BLANK, |all, print| all.then(&print.0.to_le_bytes()))
    }
}
