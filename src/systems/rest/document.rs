//! JSON read and changed as text, so that no number passes through a float and no unmapped member is touched.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::value::RawValue;

use super::picker::Picker;
use crate::http::Reply;
use crate::profile::rest::{Flag, Location, Pointer};
use crate::record::Text;
use crate::retry::{Cause, Fault, code};
use crate::systems::json::{self, Members, push_all, push_string};

const SHAPE_DEPTH: usize = 3;
const SHAPE_MEMBERS: usize = 25;

pub fn parse(body: &[u8]) -> Result<&RawValue, Fault> {
    Ok(serde_json::from_slice(body)?)
}

pub fn at<'a>(document: &'a RawValue, pointer: &Pointer) -> Option<&'a RawValue> {
    if pointer.0.is_empty() {
        return Some(document);
    }
    Picker::new([Some(pointer)]).pick(document).pop().flatten()
}

/// None for a null, a blank, an array or an object.
pub fn scalar(raw: Option<&RawValue>) -> Option<Text> {
    json::text(raw?).filter(|text| !text.trim().is_empty())
}

pub fn is_raised(flag: &Flag, raw: Option<&RawValue>) -> bool {
    let compound = || raw.map(RawValue::get).filter(|json| json.starts_with(['[', '{']));
    match raw.and_then(json::text) {
        Some(text) => flag.is_raised(Some(&text)),
        None => flag.is_raised(compound().map(|json| json.split_whitespace().collect::<String>()).as_deref()),
    }
}

/// A text, and whether JSON has it with no quotes.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Word(pub Text, pub bool);

impl Word {
    pub fn text(text: impl Into<Text>) -> Self {
        Self(text.into(), false)
    }

    pub fn number(number: impl ToString) -> Self {
        Self(number.to_string().into(), true)
    }

    pub fn of(raw: Option<&RawValue>) -> Option<Self> {
        Some(Self(scalar(raw)?, !raw?.get().starts_with('"')))
    }

    pub fn at(location: &Location, reply: &Reply, document: Option<&RawValue>) -> Option<Self> {
        match location {
            Location::Body(pointer) => Self::of(at(document?, pointer)),
            Location::Header(name) => {
                reply.header(name.as_str()).map(str::trim).filter(|it| !it.is_empty()).map(Self::text)
            }
        }
    }
}

/// `what` is the profile's key.
pub fn not_found(what: &str, place: impl fmt::Display, document: Option<&RawValue>) -> Fault {
    let shown = document.map_or("not JSON".into(), shape);
    Fault::new(
        Cause::Unexpected,
        code::POINTER_NOT_FOUND,
        format!("`{what}` finds nothing usable at {place} in {shown}"),
    )
}

/// The names and types in a document, and none of its values.
pub fn shape(document: &RawValue) -> String {
    shape_to(document, SHAPE_DEPTH)
}

fn shape_to(raw: &RawValue, depth: usize) -> String {
    match raw.get().as_bytes().first() {
        Some(b'{') if depth == 0 => "{…}".into(),
        Some(b'[') if depth == 0 => "[…]".into(),
        Some(b'{') => {
            let members: Members = serde_json::from_str(raw.get()).unwrap_or_default();
            let shown =
                members.iter().take(SHAPE_MEMBERS).map(|(name, it)| format!("{name}: {}", shape_to(it, depth - 1)));
            let rest = (members.len() > SHAPE_MEMBERS).then(|| "…".into());
            format!("{{{}}}", shown.chain(rest).collect::<Vec<_>>().join(", "))
        }
        Some(b'[') => {
            format!("[{}]", items(raw).and_then(|it| Some(shape_to(it.first()?, depth - 1))).unwrap_or_default())
        }
        Some(b'"') => "text".into(),
        Some(b'n') => "null".into(),
        Some(b't' | b'f') => "boolean".into(),
        _ => "number".into(),
    }
}

/// The names of an object's members, and of theirs in place of any that is an object.
pub fn leaves(raw: &RawValue) -> Vec<String> {
    let members = |raw| serde_json::from_str::<Members>(RawValue::get(raw)).unwrap_or_default();
    let of_member = |(name, raw): (Text, _)| match members(raw) {
        inner if inner.is_empty() => vec![name.to_string()],
        inner => inner.keys().map(|leaf| format!("{name}.{leaf}")).collect(),
    };
    members(raw).into_iter().flat_map(of_member).collect()
}

/// None unless it is an array.
pub fn items(raw: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(raw.get()).ok()
}

/// The one spelling of an array or an object: no spaces, and members in the order of their names.
pub fn canonical(raw: &RawValue, depth: usize, out: &mut Vec<u8>) {
    let inner = |out: &mut Vec<u8>, raw| canonical(raw, depth.saturating_sub(1), out);
    match (raw.get().as_bytes().first().filter(|_| depth > 0), json::text(raw)) {
        (Some(b'"'), Some(text)) => push_string(out, &text),
        (_, Some(text)) if depth > 0 => out.extend(text.as_bytes()),
        (Some(b'['), _) => push_all(out, ("[", "]"), items(raw).unwrap_or_default(), inner),
        (Some(b'{'), _) if let Ok(members) = serde_json::from_str::<Members>(raw.get()) => {
            push_all(out, ("{", "}"), members, |out, (name, raw)| {
                push_string(out, &name);
                out.push(b':');
                inner(out, raw);
            });
        }
        _ => out.extend(raw.get().as_bytes()),
    }
}

/// A document that is being changed. Only the parts that a change reaches are taken apart.
pub enum Draft {
    Json(Vec<u8>),
    Object(BTreeMap<Text, Draft>),
    Array(Vec<Draft>),
}

impl Draft {
    pub fn empty() -> Self {
        Self::Object(BTreeMap::new())
    }

    pub fn of(raw: &RawValue) -> Self {
        Self::Json(raw.get().into())
    }

    /// With no `json`, the member is removed.
    pub fn set(&mut self, steps: &[String], json: Option<Vec<u8>>) {
        let Some((step, rest)) = steps.split_first() else { return *self = Self::Json(json.unwrap_or("null".into())) };
        if let Self::Json(text) = self {
            let members = serde_json::from_slice::<Members>(text).ok();
            *self = match (members, parse(text).ok().and_then(items)) {
                (Some(members), _) => {
                    Self::Object(members.into_iter().map(|(name, it)| (name, Self::of(it))).collect())
                }
                (_, Some(items)) => Self::Array(items.into_iter().map(Self::of).collect()),
                _ if json.is_none() => return,
                _ if step.parse::<u8>().is_ok() => Self::Array(Vec::new()),
                _ => Self::empty(),
            };
        }
        let blank = || Self::Json("null".into());
        match (self, step.parse::<u8>().map(usize::from)) {
            (Self::Object(members), _) if json.is_none() && rest.is_empty() => drop(members.remove(step.as_str())),
            (Self::Object(members), _) if json.is_some() || members.contains_key(step.as_str()) => {
                members.entry(step.as_str().into()).or_insert_with(blank).set(rest, json);
            }
            (Self::Array(items), Ok(index)) if json.is_some() || index < items.len() => {
                items.resize_with(items.len().max(index + 1), blank);
                items[index].set(rest, json);
            }
            (other @ Self::Array(_), Err(_)) if json.is_some() => {
                *other = Self::empty();
                other.set(steps, json);
            }
            _ => {}
        }
    }

    pub fn push(&self, out: &mut Vec<u8>) {
        match self {
            Self::Json(json) => out.extend(json),
            Self::Array(items) => push_all(out, ("[", "]"), items, |out, item| item.push(out)),
            Self::Object(members) => push_all(out, ("{", "}"), members, |out, (name, member)| {
                push_string(out, name);
                out.push(b':');
                member.push(out);
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const DOCUMENT: &str = r#"{"a":{"b":1.10,"c":[{"d":123456789012345678901234567890}]},"e/f":"x","g":null}"#;

    #[test]
    fn a_shape_shows_no_value() {
        let shown = shape(parse(DOCUMENT.as_bytes()).unwrap());
        assert_eq!(shown, "{a: {b: number, c: [{…}]}, e/f: text, g: null}");
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn what_is_set_is_found_and_the_rest_is_kept_to_the_digit(path in "(/(a|b|c|g|0|2)){1,4}") {
            let (pointer, mut out) = (Pointer::parse(&path).unwrap(), Vec::new());
            let mut draft = Draft::of(parse(DOCUMENT.as_bytes()).unwrap());
            draft.set(&pointer.0, Some(b"true".into()));
            draft.push(&mut out);
            let found = |path: &str| at(parse(&out).unwrap(), &Pointer::parse(path).unwrap()).map(RawValue::get);
            prop_assert_eq!(found(&path), Some("true"));
            prop_assert_eq!(found("/e~1f"), Some("\"x\""));
            if !path.starts_with("/a") || path.starts_with("/a/b") {
                prop_assert_eq!(found("a.c.0.d"), Some("123456789012345678901234567890"));
            }
        }
    }
}
