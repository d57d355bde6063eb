//! What a field's type can hold, and which spellings it treats as one value.

use bigdecimal::BigDecimal;
use compact_str::{ToCompactString, format_compact};
use jiff::civil;
use serde::{Deserialize, Serialize};

use super::{Millis, Print, Text, Value};

/// Longer numbers, and larger exponents, would cost memory out of all proportion to their text.
const MOST_DIGITS: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The system gave no type. It is compared like its counterpart, and takes any text.
    Untyped,
    Text,
    /// Stored in lower case.
    Email,
    /// Several choices in one text, `A;B`, in no order.
    Choices,
    /// An id of 15 characters, or the same with the suffix that makes it safe to compare in any case.
    CaseSafeId,
    Boolean,
    /// A boolean that is never blank: a blank is stored as false.
    Checkbox,
    Integer,
    Decimal,
    /// Accepts this many digits, but may round them to a binary double.
    Double(u8),
    Date,
    Time,
    DateTime,
    /// A date and time that loses its fraction of a second.
    WholeSeconds,
}

impl Kind {
    /// The kind to compare by, where an untyped field is paired with `other`.
    pub fn or_like(self, other: Kind) -> Kind {
        match (self, other) {
            (Kind::Untyped, Kind::Double(_) | Kind::Integer) => Kind::Decimal,
            (Kind::Untyped, Kind::Checkbox) => Kind::Boolean,
            (Kind::Untyped, Kind::WholeSeconds) => Kind::DateTime,
            (Kind::Untyped, Kind::Email | Kind::Choices | Kind::CaseSafeId) => Kind::Text,
            (Kind::Untyped, _) => other,
            _ => self,
        }
    }

    /// The value as this kind takes it, or what was expected in its place.
    pub fn accept(self, value: &Value) -> Result<Value, String> {
        match value {
            Value::Compound => Err("a plain value, not a compound one".into()),
            Value::Several(items) => Err(format!("one value, not {}", items.len())),
            Value::Json(_) if self == Kind::Untyped => Ok(value.clone()),
            Value::Json(json) if json.starts_with(['[', '{']) => self.accept(&Value::Compound),
            Value::Json(text) | Value::Text(text) if !value.is_blank() => self.accept_text(text).map(Value::Text),
            _ if self == Kind::Checkbox => Ok(Value::text("false")),
            _ => Ok(Value::Null),
        }
    }

    pub fn accept_text(self, text: &str) -> Result<Text, String> {
        let bare = text.trim_ascii();
        let (spelt, expected) = match self {
            Kind::Untyped | Kind::Text | Kind::Email | Kind::Choices => return Ok(text.into()),
            Kind::CaseSafeId => (case_safe_id(bare), "an id of 15 or 18 characters"),
            Kind::Boolean | Kind::Checkbox => (boolean(bare), "true or false"),
            Kind::Integer => (plain_decimal(bare).filter(|digits| !digits.contains('.')), "a whole number"),
            Kind::Decimal => (plain_decimal(bare), "a number"),
            Kind::Double(most) => match plain_decimal(bare) {
                Some(plain) if significant_digits(&plain) > most.into() => {
                    return Err(format!("a number of at most {most} digits"));
                }
                plain => (plain, "a number"),
            },
            Kind::Date => (date(bare).map(|date| date.to_compact_string()), "a date such as 2027-01-31"),
            Kind::Time => (time(bare).map(|time| format_compact!("{time:.3}Z")), "a time such as 13:05:00"),
            Kind::DateTime | Kind::WholeSeconds => {
                (instant(bare).map(|at| at.to_compact_string()), "a date and time such as 2027-01-31T13:05:00Z")
            }
        };
        spelt.ok_or_else(|| expected.into())
    }

    /// A value of this kind, for a field that has no type of its own and so takes what JSON has for it.
    pub fn untyped(self, text: Text) -> Value {
        match (self, self.accept_text(&text)) {
            (Kind::Boolean | Kind::Checkbox | Kind::Integer | Kind::Decimal | Kind::Double(_), Ok(json)) => {
                Value::Json(json)
            }
            (Kind::DateTime | Kind::WholeSeconds, Ok(instant)) => Value::Text(instant),
            _ => Value::Text(text),
        }
    }

    /// Equal for values that a field of this kind would store alike.
    pub fn print(self, value: &Value) -> Print {
        match value {
            Value::Unread => Print::UNKNOWN,
            Value::Compound => Print::of(b"\0compound"),
            _ if value.is_blank() && self == Kind::Checkbox => Print::of(b"false"),
            _ if value.is_blank() => Print::BLANK,
            Value::Text(text) if self == Kind::Choices => Kind::Text.print_set(text.split(';')),
            Value::Text(text) | Value::Json(text) => self.print_text(text.trim_ascii()),
            several => self.print_set(several.items().iter().map(Text::as_str)),
        }
    }

    /// As `print`, but blind to letter case as well: for match keys and filters.
    pub fn loose_print(self, text: &str) -> Print {
        let spelt = self.accept_text(text).unwrap_or_else(|_| text.into());
        Print::of(Text::from_str_to_lowercase(spelt.trim()).as_bytes())
    }

    fn print_set<'a>(self, items: impl Iterator<Item = &'a str>) -> Print {
        let items = items.map(str::trim_ascii).filter(|item| !item.is_empty());
        let mut prints: Vec<Print> = items.map(|item| self.print_text(item)).collect();
        prints.sort_unstable();
        prints.dedup();
        if let [only] = prints[..] { only } else { Print::of_all(prints) }
    }

    fn print_text(self, text: &str) -> Print {
        let normal = match self {
            Kind::Untyped | Kind::Text | Kind::Choices => None,
            Kind::Email => Some(Text::from_str_to_lowercase(text)),
            // Adding zero turns -0 into 0.
            Kind::Double(_) => text.parse::<f64>().ok().map(|number| (number + 0.0).to_compact_string()),
            Kind::WholeSeconds => instant(text).map(|at| at.whole_second().to_compact_string()),
            _ => self.accept_text(text).ok(),
        };
        Print::of(normal.as_deref().unwrap_or(text).as_bytes())
    }
}

/// The same number with no exponent and no needless zeros.
pub fn plain_decimal(text: &str) -> Option<Text> {
    if is_plain_already(text) {
        return Some(text.into());
    }
    if text.len() > MOST_DIGITS || !text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)) {
        return None;
    }
    // The standard parser has the stricter grammar: it refuses the likes of `1.+2`.
    text.parse::<f64>().ok()?;
    let number = text.parse::<BigDecimal>().ok()?;
    let modest = number.fractional_digit_count().unsigned_abs() <= MOST_DIGITS as u64;
    modest.then(|| number.normalized().to_plain_string()).filter(|plain| plain.len() <= MOST_DIGITS).map(Text::from)
}

fn is_plain_already(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').filter(|rest| *rest != "0").unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "1"));
    let is_digits =
        |part: &str| (1..=MOST_DIGITS / 2).contains(&part.len()) && part.bytes().all(|it| it.is_ascii_digit());
    is_digits(whole) && is_digits(fraction) && (whole == "0" || !whole.starts_with('0')) && !fraction.ends_with('0')
}

/// The 18-character form. Each letter of its suffix says which of five characters are capitals, so it
/// can be put right after something has changed its case.
pub fn case_safe_id(text: &str) -> Option<Text> {
    const LETTERS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ012345";
    if !matches!(text.len(), 15 | 18) || !text.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return None;
    }
    let mut id = [0; 18];
    id[..text.len()].copy_from_slice(text.as_bytes());
    let (body, suffix) = id.split_at_mut(15);
    for (block, letter) in body.chunks_mut(5).zip(suffix) {
        let given = LETTERS.iter().position(|known| *known == letter.to_ascii_uppercase());
        for (place, byte) in block.iter_mut().enumerate().filter(|_| text.len() == 18) {
            *byte = if given? >> place & 1 == 1 { byte.to_ascii_uppercase() } else { byte.to_ascii_lowercase() };
        }
        let capitals = block.iter().rev().fold(0, |bits, byte| bits << 1 | usize::from(byte.is_ascii_uppercase()));
        *letter = LETTERS[given.is_none_or(|given| given == capitals).then_some(capitals)?];
    }
    Text::from_utf8(id).ok()
}

fn significant_digits(plain: &str) -> usize {
    plain.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count()
}

fn boolean(text: &str) -> Option<Text> {
    ["true", "false"].into_iter().find(|word| word.eq_ignore_ascii_case(text)).map(Text::const_new)
}

/// A time of day would be lost in a date, so only midnight passes. An offset never moves the day.
fn date(text: &str) -> Option<civil::Date> {
    let pieces = jiff::fmt::temporal::Pieces::parse(text).ok()?;
    pieces.time().is_none_or(|time| time == civil::Time::midnight()).then(|| pieces.date())
}

fn time(text: &str) -> Option<civil::Time> {
    text.trim_end_matches('Z').parse().ok().filter(|_| !text.contains(['+', '-']))
}

/// A time with no offset names no instant, and is refused. A bare date is its midnight in UTC.
fn instant(text: &str) -> Option<Millis> {
    if text.len() >= 11 && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return jiff::Timestamp::from_millisecond(text.parse().ok()?).ok().map(Millis::from);
    }
    Millis::parse(text).or_else(|| Millis::parse(&format!("{text}T00:00:00Z")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const KINDS: [Kind; 13] = {
        use Kind::*;
        [
            Untyped,
            Text,
            Email,
            Choices,
            Boolean,
            Checkbox,
            Integer,
            Decimal,
            Double(18),
            Date,
            Time,
            DateTime,
            WholeSeconds,
        ]
    };

    #[test]
    fn values_are_spelt_as_the_target_takes_them() {
        for (kind, given, sent) in [
            (Kind::Decimal, "1.0E7", "10000000"),
            (Kind::Decimal, "1e-7", "0.0000001"),
            (Kind::Decimal, "123456789012345678901234.5", "123456789012345678901234.5"),
            (Kind::Double(18), " +007.50 ", "7.5"),
            (Kind::Integer, "5.0", "5"),
            (Kind::Checkbox, "TRUE", "true"),
            (Kind::Date, "1969-12-31T00:00:00+05:30", "1969-12-31"),
            (Kind::Time, "13:05", "13:05:00.000Z"),
            (Kind::DateTime, "2026-11-11T22:59:39.000+0100", "2026-11-11T21:59:39.000Z"),
            (Kind::DateTime, "1700000500000", "2023-11-14T22:21:40.000Z"),
            (Kind::Text, " 007 ", " 007 "),
            (Kind::CaseSafeId, "001B000001Lp1G2", "001B000001Lp1G2IAJ"),
            (Kind::CaseSafeId, "001b000001lp1g2iaj", "001B000001Lp1G2IAJ"),
        ] {
            assert_eq!(kind.accept(&Value::text(given)), Ok(Value::text(sent)), "{kind:?}");
        }
    }

    #[test]
    fn values_that_a_type_cannot_hold_are_refused() {
        for (kind, given) in [
            (Kind::Decimal, "1,5"),
            (Kind::Decimal, "1_000"),
            (Kind::Decimal, "NaN"),
            (Kind::Decimal, "1e999999999"),
            (Kind::Double(18), "1234567890123456789"),
            (Kind::Integer, "1.5"),
            (Kind::CaseSafeId, "001B000001Lp1G2ZZZ"),
            (Kind::Checkbox, "maybe"),
            (Kind::Date, "01/02/2024"),
            (Kind::Date, "2023-02-30"),
            (Kind::Date, "2024-01-02T23:00:00Z"),
            (Kind::DateTime, "2024-01-02T23:00:00"),
        ] {
            assert!(kind.accept(&Value::text(given)).is_err(), "{kind:?} took {given}");
        }
    }

    #[test]
    fn known_normalising_changes_no_print() {
        for (kind, sent, stored) in [
            (Kind::Text, "  padded ", "padded"),
            (Kind::Email, "Ann@Example.COM", "ann@example.com"),
            (Kind::Choices, "B;A", "A;B"),
            (Kind::Checkbox, "", "false"),
            (Kind::Double(18), "1234567890123456.78", "1234567890123456.8"),
            (Kind::WholeSeconds, "2026-11-11T22:59:39.750Z", "2026-11-11T22:59:39.000+0000"),
        ] {
            assert_eq!(kind.print(&Value::text(sent)), kind.print(&Value::text(stored)), "{kind:?}");
        }
        assert_ne!(Kind::Text.print(&Value::text("ann")), Kind::Text.print(&Value::text("Ann")));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn accepting_a_value_keeps_its_print(text in "[-+0-9.eE:TZ ;a]{0,12}|\\PC{0,8}|2024-0[1-9]-[0-3][0-9](T0[01]:00:00Z)?") {
            for kind in KINDS {
                if let Ok(accepted) = kind.accept(&Value::text(&text)) {
                    prop_assert_eq!(kind.print(&accepted), kind.print(&Value::text(&text)), "{:?}", kind);
                }
            }
        }
    }
}
