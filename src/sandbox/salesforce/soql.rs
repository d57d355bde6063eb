//! As much SOQL as a sync needs: one object, comparisons, `IN`, and ordering by stamp.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::schema::{self, SObject};
use crate::record::{Millis, Text};

/// An error code and its message.
pub type Refusal = (&'static str, String);

pub struct Query {
    pub object: usize,
    pub fields: Vec<usize>,
    pub condition: Condition,
    pub is_ordered: bool,
    pub limit: usize,
}

pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    /// The field compares with the value in one of these ways.
    Compare(usize, &'static [Ordering], Text),
    In(usize, HashSet<Text>),
}

impl Condition {
    pub fn holds(&self, values: &[Option<Text>]) -> bool {
        match self {
            Condition::All(parts) => parts.iter().all(|part| part.holds(values)),
            Condition::Any(parts) => parts.iter().any(|part| part.holds(values)),
            Condition::Compare(field, ways, value) => {
                values[*field].as_ref().is_some_and(|it| ways.contains(&it.cmp(value)))
            }
            Condition::In(field, among) => values[*field].as_ref().is_some_and(|it| among.contains(it)),
        }
    }

    /// No row stamped before this can match.
    pub fn earliest(&self) -> Option<Millis> {
        match self {
            Condition::All(parts) => parts.iter().filter_map(Condition::earliest).max(),
            Condition::Compare(schema::STAMP, ways, at) if !ways.contains(&Ordering::Less) => Millis::parse(at),
            _ => None,
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
}

pub fn parse(text: &str, objects: &[SObject]) -> Result<Query, Refusal> {
    let mut parser = Parser { rest: text };
    parser.expect("SELECT")?;
    let names = parser.list(|parser| Ok(parser.word()))?;
    parser.expect("FROM")?;
    let name = parser.word();
    let index = objects.iter().position(|object| object.name.eq_ignore_ascii_case(name));
    let index = index.ok_or_else(|| ("INVALID_TYPE", format!("sObject type '{name}' is not supported.")))?;
    let object = &objects[index];
    let fields = names.iter().map(|name| field(object, name)).collect::<Result<Vec<_>, _>>()?;
    if fields.iter().collect::<HashSet<_>>().len() < fields.len() {
        return Err(("INVALID_FIELD", "duplicate field selected".into()));
    }
    let condition = if parser.accept("WHERE") { parser.condition(object)? } else { Condition::All(Vec::new()) };
    let is_ordered = parser.accept("ORDER");
    if is_ordered {
        ["BY", "SystemModstamp", ",", "Id"].into_iter().try_for_each(|word| parser.expect(word))?;
    }
    let limit =
        if parser.accept("LIMIT") { parser.word().parse().map_err(|_| parser.unexpected())? } else { usize::MAX };
    parser.expect("")?;
    Ok(Query { object: index, fields, condition, is_ordered, limit })
}

pub fn field(object: &SObject, name: &str) -> Result<usize, Refusal> {
    object.field(name).ok_or_else(|| ("INVALID_FIELD", format!("No such column '{name}' on entity '{}'.", object.name)))
}

impl<'a> Parser<'a> {
    /// A name, a bare literal or an operator, or else one character.
    fn word(&mut self) -> &'a str {
        let rest = self.rest.trim_start();
        let run = |belongs: fn(char) -> bool| rest.find(|c| !belongs(c)).unwrap_or(rest.len());
        let length = run(|c| c.is_ascii_alphanumeric() || "_:+-.".contains(c)).max(run(|c| "<>=!".contains(c)));
        let word;
        (word, self.rest) = rest.split_at(length.max(rest.ceil_char_boundary(1)));
        word
    }

    fn accept(&mut self, wanted: &str) -> bool {
        let before = self.rest;
        let found = self.word().eq_ignore_ascii_case(wanted);
        self.rest = if found { self.rest } else { before };
        found
    }

    fn expect(&mut self, wanted: &str) -> Result<(), Refusal> {
        if self.accept(wanted) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn unexpected(&mut self) -> Refusal {
        ("MALFORMED_QUERY", format!("unexpected token: {}", self.word()))
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T, Refusal>) -> Result<Vec<T>, Refusal> {
        let mut items = vec![item(self)?];
        while self.accept(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// AND and OR may not stand side by side without brackets.
    fn condition(&mut self, object: &SObject) -> Result<Condition, Refusal> {
        let mut parts = vec![self.term(object)?];
        let joiner = ["AND", "OR"].into_iter().find(|word| self.accept(word));
        if let Some(joiner) = joiner {
            parts.push(self.term(object)?);
            while self.accept(joiner) {
                parts.push(self.term(object)?);
            }
        }
        Ok(if joiner == Some("OR") { Condition::Any(parts) } else { Condition::All(parts) })
    }

    fn term(&mut self, object: &SObject) -> Result<Condition, Refusal> {
        if self.accept("(") {
            let inner = self.condition(object)?;
            return self.expect(")").map(|()| inner);
        }
        let index = field(object, self.word())?;
        let ways: &[Ordering] = match self.word() {
            "=" => &[Ordering::Equal],
            "<" => &[Ordering::Less],
            ">" => &[Ordering::Greater],
            "<=" => &[Ordering::Less, Ordering::Equal],
            ">=" => &[Ordering::Greater, Ordering::Equal],
            "IN" => {
                self.expect("(")?;
                let values = self.list(|parser| parser.literal(index))?;
                return self.expect(")").map(|()| Condition::In(index, values.into_iter().collect()));
            }
            _ => return Err(self.unexpected()),
        };
        Ok(Condition::Compare(index, ways, self.literal(index)?))
    }

    fn literal(&mut self, field: usize) -> Result<Text, Refusal> {
        if field == schema::STAMP {
            return Millis::parse(self.word()).map(schema::spelt).ok_or_else(|| self.unexpected());
        }
        self.expect("'")?;
        let (mut text, mut chars) = (Text::default(), self.rest.chars());
        loop {
            match chars.next() {
                Some('\'') => break,
                Some('\\') => {
                    text.push(chars.next().filter(|c| "'\"\\".contains(*c)).ok_or_else(|| self.unexpected())?)
                }
                Some(c) => text.push(c),
                None => return Err(self.unexpected()),
            }
        }
        self.rest = chars.as_str();
        Ok(text)
    }
}
