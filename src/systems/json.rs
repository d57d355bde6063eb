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
        Some(b'"') if !text.contains('\\') => Value::text(&text[1..text.len() - 1]),
        Some(b'"') => serde_json::from_str(text).map_or(Value::Compound, Value::Text),
        _ => plain_decimal(text).map_or(Value::Compound, Value::Text),
    }
}

pub fn text(raw: &RawValue) -> Option<Text> {
    if let Value::Text(text) = plain(raw) { Some(text) } else { None }
}

pub fn push_string(json: &mut Vec<u8>, text: &str) {
    // With no early way out, this test is done many bytes at a time.
    if text.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        return serde_json::to_writer(json, text).expect("writing to a vector cannot fail");
    }
    json.reserve(text.len() + 2);
    json.push(b'"');
    json.extend_from_slice(text.as_bytes());
    json.push(b'"');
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
