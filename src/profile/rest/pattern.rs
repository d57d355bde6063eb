//! Texts and bodies with `{placeholders}` in them. Any other brace is plain text, so a JSON filter needs no escapes.

use figment::value::Value;

use crate::profile::nearest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Id,
    Ids,
    Key,
    Into,
    Version,
    Record,
    Records,
    Token,
    IdempotencyKey,
    Since,
    Limit,
    Offset,
    Page,
    After,
    AfterStamp,
    Cursor,
    Username,
    Password,
}

impl Slot {
    pub fn name(self) -> &'static str {
        match self {
            Slot::Id => "id",
            Slot::Ids => "ids",
            Slot::Key => "key",
            Slot::Into => "into",
            Slot::Version => "version",
            Slot::Record => "record",
            Slot::Records => "records",
            Slot::Token => "token",
            Slot::IdempotencyKey => "idempotency_key",
            Slot::Since => "since",
            Slot::Limit => "limit",
            Slot::Offset => "offset",
            Slot::Page => "page",
            Slot::After => "after",
            Slot::AfterStamp => "after_stamp",
            Slot::Cursor => "cursor",
            Slot::Username => "username",
            Slot::Password => "password",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Slot(Slot),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pattern(pub Vec<Piece>);

impl Pattern {
    pub fn parse(mut text: &str, allowed: &[Slot]) -> Result<Self, String> {
        let (mut pieces, mut plain) = (Vec::new(), String::new());
        while let Some(first) = text.chars().next() {
            let Some((name, rest)) = placeholder(text) else {
                plain.push(first);
                text = &text[first.len_utf8()..];
                continue;
            };
            let Some(slot) = allowed.iter().find(|slot| slot.name().eq_ignore_ascii_case(name)) else {
                let names: Vec<String> = allowed.iter().map(|slot| format!("{{{}}}", slot.name())).collect();
                let hint = nearest(&format!("{{{name}}}"), &names);
                return Err(format!("{{{name}}} is not among the placeholders here ({}){hint}", names.join(", ")));
            };
            pieces.extend((!plain.is_empty()).then(|| Piece::Text(std::mem::take(&mut plain))));
            pieces.push(Piece::Slot(*slot));
            text = rest;
        }
        pieces.extend((!plain.is_empty()).then_some(Piece::Text(plain)));
        Ok(Self(pieces))
    }

    pub fn uses(&self, slot: Slot) -> bool {
        self.0.contains(&Piece::Slot(slot))
    }
}

/// The name in the `{name}` or `{{ name }}` that `text` starts with, and what follows it.
fn placeholder(text: &str) -> Option<(&str, &str)> {
    let between = |open: &str, close: &str| {
        let inner = text.strip_prefix(open)?;
        let is_padded = open.len() > 1;
        let end = inner.find(|c: char| !(c.is_ascii_alphabetic() || c == '_' || (is_padded && c == ' ')))?;
        Some((inner[..end].trim(), inner[end..].strip_prefix(close)?)).filter(|(name, _)| !name.is_empty())
    };
    between("{{", "}}").or_else(|| between("{", "}"))
}

/// The outline of a JSON body.
#[derive(Clone, Debug, PartialEq)]
pub enum Outline {
    /// A number or a flag, as JSON.
    Literal(String),
    Text(Pattern),
    List(Vec<Outline>),
    Table(Vec<(String, Outline)>),
}

impl Outline {
    pub fn parse(value: &Value, allowed: &[Slot]) -> Result<Self, String> {
        Ok(match value {
            Value::String(_, text) => Self::Text(Pattern::parse(text, allowed)?),
            Value::Array(_, items) => {
                Self::List(items.iter().map(|item| Self::parse(item, allowed)).collect::<Result<_, _>>()?)
            }
            Value::Dict(_, table) => {
                let member = |(name, value): (&String, _)| Ok((name.clone(), Self::parse(value, allowed)?));
                Self::Table(table.iter().map(member).collect::<Result<_, String>>()?)
            }
            other => Self::Literal(serde_json::to_string(other).map_err(|error| error.to_string())?),
        })
    }

    /// `slot`, inside one table for each of `names`.
    pub fn wrapping(slot: Slot, names: &[String]) -> Self {
        let inner = Self::Text(Pattern(vec![Piece::Slot(slot)]));
        names.iter().rev().fold(inner, |inner, name| Self::Table(vec![(name.clone(), inner)]))
    }

    pub fn uses(&self, slot: Slot) -> bool {
        match self {
            Self::Literal(_) => false,
            Self::Text(pattern) => pattern.uses(slot),
            Self::List(items) => items.iter().any(|item| item.uses(slot)),
            Self::Table(members) => members.iter().any(|(_, member)| member.uses(slot)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_a_name_in_braces_is_a_placeholder() {
        let text = |text: &str| Piece::Text(text.into());
        let pattern = Pattern::parse(r#"{"at":{"$gt":{since}}} {{ since }}"#, &[Slot::Since]).unwrap();
        assert_eq!(
            pattern.0,
            [text(r#"{"at":{"$gt":"#), Piece::Slot(Slot::Since), text("}} "), Piece::Slot(Slot::Since)]
        );
        assert!(Pattern::parse("{sinse}", &[Slot::Since]).unwrap_err().contains("did you mean `{since}`"));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_text_with_no_placeholder_is_kept_whole(text in "[{} é0-9\"]{1,12}") {
            prop_assert_eq!(Pattern::parse(&text, &[]).unwrap().0, [Piece::Text(text)]);
        }
    }
}
