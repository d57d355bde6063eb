//! The small languages of a profile's values: durations, rates, shares and fixed choices.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::time::Duration;

use figment::value::Value;
use serde::{Deserialize, Deserializer, de::Error};

use super::nearest;

const LONGEST_SPAN: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Reads a type from one of a fixed set of words, in any letter case.
macro_rules! choice {
    ($name:ident: $type:ty { $($word:literal => $value:expr),+ $(,)? }) => {
        #[derive(Clone, Copy)]
        pub(in crate::profile) struct $name(pub $type);

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).trim_start_matches("Raw").into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "enum": [$($word),+] })
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                crate::profile::units::choose(input, &[$(($word, $value)),+]).map(Self)
            }
        }
    };
}
pub(super) use choice;

pub(super) fn choose<'de, D: Deserializer<'de>, T: Copy>(input: D, words: &[(&str, T)]) -> Result<T, D::Error> {
    let given = String::deserialize(input)?;
    let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(given.trim()));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<&str> = words.iter().map(|&(word, _)| word).collect();
        D::Error::custom(format!("`{given}` is not one of {}{}", names.join(", "), nearest(&given, &names)))
    })
}

/// A duration such as `500ms`, `1h30m` or `90d`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Span(pub Duration);

impl TryFrom<Value> for Span {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        value
            .as_str()
            .and_then(duration)
            .map(Span)
            .ok_or(r#"expected a duration such as "500ms", "30s", "5m" or "90d""#)
    }
}

pub fn duration(text: &str) -> Option<Duration> {
    let span: jiff::Span = text.trim().to_lowercase().parse().ok()?;
    let signed = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?;
    Duration::try_from(signed).ok().filter(|&span| span <= LONGEST_SPAN)
}

/// A duration that would make a busy loop, or fail every call, if it were zero.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Span")]
pub(super) struct Interval(pub Duration);

impl TryFrom<Span> for Interval {
    type Error = &'static str;

    fn try_from(Span(span): Span) -> Result<Self, Self::Error> {
        if span < Duration::from_millis(1) { Err("expected a duration of at least 1ms") } else { Ok(Self(span)) }
    }
}

/// At most `calls` in any span of length `per`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Rate {
    pub calls: NonZeroU32,
    pub per: Duration,
}

impl TryFrom<Value> for Rate {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let parse = || {
            let (calls, per) = value.as_str()?.split_once('/')?;
            let per = duration(per).or_else(|| duration(&format!("1{}", per.trim())))?;
            Some(Rate { calls: calls.trim().parse().ok()?, per }).filter(|_| !per.is_zero())
        };
        parse().ok_or(r#"expected a rate such as "25/s", "600/m" or "100/10s""#)
    }
}

/// A percentage, as a fraction.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Share(pub f64);

impl TryFrom<Value> for Share {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let percent = value.as_str().and_then(|text| text.trim().strip_suffix('%')?.trim().parse::<f64>().ok());
        let share = percent.filter(|percent| (0.0..100.0).contains(percent)).map(|percent| Share(percent / 100.0));
        share.ok_or(r#"expected a share below 100%, such as "20%""#)
    }
}

/// A list, where one item alone may go without its brackets.
pub(super) struct OneOrMore<T> {
    pub items: Vec<T>,
    pub was_list: bool,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = <Value as Deserialize>::deserialize(input)?;
        let was_list = value.as_array().is_some();
        let items = value.as_array().unwrap_or(std::slice::from_ref(&value));
        if items.is_empty() {
            return Err(D::Error::custom("this list cannot be empty"));
        }
        let items = items.iter().map(|item| item.deserialize().map_err(|error| D::Error::custom(error.kind)));
        Ok(Self { items: items.collect::<Result<_, _>>()?, was_list })
    }
}

/// Text that may be typed as a bare number or flag, as Reltio's error codes are. The flag says that it was.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub struct Scalar(pub String, pub bool);

impl TryFrom<Value> for Scalar {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map(String::from);
        let text = text.or_else(|| value.to_i128().map(|number| number.to_string()));
        let text = text.or_else(|| value.to_bool().map(|flag| flag.to_string()));
        text.map(|text| Scalar(text, value.as_str().is_none()))
            .ok_or("expected a string, a whole number, true or false")
    }
}

/// An HTTP status, a range such as `"200-206"`, or a class such as `"5xx"`.
#[derive(Deserialize)]
#[serde(try_from = "Scalar")]
pub(super) struct Statuses(pub RangeInclusive<u16>);

impl TryFrom<Scalar> for Statuses {
    type Error = String;

    fn try_from(Scalar(given, _): Scalar) -> Result<Self, String> {
        let word = given.to_lowercase();
        let (first, last) = word.split_once('-').unwrap_or((&word, &word));
        match [(first, "00"), (last, "99")].map(|(end, digits)| end.trim().replace("xx", digits).parse()) {
            [Ok(first @ 100..=599), Ok(last @ 100..=599)] if first <= last => Ok(Self(first..=last)),
            _ => Err(format!(r#"`{given}` is not an HTTP status, nor a range such as "500-504" or "5xx""#)),
        }
    }
}
