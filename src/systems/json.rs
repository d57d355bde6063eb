//! Values straight from a reply's text, so that no number passes through a float.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::record::{Text, Value, plain_decimal};

pub type Members<'a> = BTreeMap<Text, &'a RawValue>;

/// What cannot be read as a plain value becomes a compound one, which parks its record and no other.
pub fn plain(raw: &RawValue) -> Value {
    let text = raw.get();
    match text.as_bytes().first() {
        Some(b'n') => Value::Null,
        Some(b't' | b'f') => Value::text(text),
        Some(b'"') => serde_json::from_str(text).map_or(Value::Compound, Value::Text),
        _ => plain_decimal(text).map_or(Value::Compound, Value::Text),
    }
}

pub fn text(raw: &RawValue) -> Option<Text> {
    if let Value::Text(text) = plain(raw) { Some(text) } else { None }
}

pub fn push_string(json: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(json, text).expect("writing to a vector cannot fail");
}

/// Appends `open`, the items with commas between them, and `close`.
pub fn push_all<T>(
    json: &mut Vec<u8>,
    (open, close): (&str, &str),
    items: impl IntoIterator<Item = T>,
    mut push: impl FnMut(&mut Vec<u8>, T),
) {
    json.extend(open.as_bytes());
    for (index, item) in items.into_iter().enumerate() {
        json.extend((index > 0).then_some(b','));
        push(json, item);
    }
    json.extend(close.as_bytes());
}
