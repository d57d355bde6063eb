//! The usual spellings of a stamp. An API is asked for its changes in the spelling that it uses itself.

use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{Timestamp, fmt::rfc2822};
use serde::{Deserialize, Serialize};

const SECOND: i64 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StampFormat {
    /// Since the Unix epoch, in units of ten to the minus this many seconds.
    Unix(u8),
    /// A strftime pattern, for a time in UTC or, if it is `local`, in the API's own zone.
    Text { pattern: String, local: bool },
}

impl StampFormat {
    pub fn named(name: &str) -> Result<Self, String> {
        let utc = |pattern: &str| Self::Text { pattern: pattern.into(), local: false };
        Ok(match name.trim().to_lowercase().as_str() {
            "unix" => Self::Unix(0),
            "unix_ms" => Self::Unix(3),
            "unix_us" => Self::Unix(6),
            "iso" => utc("%Y-%m-%dT%H:%M:%SZ"),
            "iso_ms" => utc("%Y-%m-%dT%H:%M:%S%.3fZ"),
            "http" => utc("%a, %d %b %Y %H:%M:%S GMT"),
            _ if name.contains('%') && jiff::fmt::strtime::format(name, &jiff::ZonedDateTime::default()).is_ok() => {
                Self::Text { pattern: name.into(), local: true }
            }
            _ => {
                return Err(
                    r#"expected iso, iso_ms, unix, unix_ms, unix_us, http, or a pattern such as "%Y-%m-%d %H:%M:%S""#
                        .into(),
                );
            }
        })
    }

    /// How `text`, which `read_stamp` accepts, is spelt.
    pub fn of(text: &str) -> Self {
        if let Some((_, digits)) = unix(text) {
            return Self::Unix(digits);
        }
        let Ok(pieces) = Pieces::parse(text) else {
            return Self::Text { pattern: "%a, %d %b %Y %H:%M:%S GMT".into(), local: false };
        };
        let fraction =
            match text.split_once('.').map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count()) {
                0 => "",
                1..=3 => "%.3f",
                _ => "%.6f",
            };
        let (gap, local) = (if text.contains(' ') { ' ' } else { 'T' }, pieces.offset().is_none());
        let pattern = match pieces.time() {
            None => "%Y-%m-%d".into(),
            Some(_) => format!("%Y-%m-%d{gap}%H:%M:%S{fraction}{}", if local { "" } else { "Z" }),
        };
        Self::Text { pattern, local }
    }

    /// The smallest step that it can show, in microseconds.
    pub fn grain(&self) -> i64 {
        match self {
            Self::Unix(digits) => (SECOND / 10i64.pow((*digits).min(6).into())).max(1),
            Self::Text { pattern, .. } if pattern.contains("3f") => 1000,
            Self::Text { pattern, .. } if pattern.contains('f') => 1,
            Self::Text { pattern, .. } if ["%H", "%T", "%s"].iter().any(|it| pattern.contains(it)) => SECOND,
            Self::Text { .. } => 86_400 * SECOND,
        }
    }

    /// Rounded down.
    pub fn spell(&self, micros: i64, zone: &TimeZone) -> String {
        let micros = micros.max(0);
        match self {
            Self::Unix(digits) => {
                (i128::from(micros) * 10i128.pow((*digits).min(9).into()) / i128::from(SECOND)).to_string()
            }
            Self::Text { pattern, local } => {
                let zone = if *local { zone.clone() } else { TimeZone::UTC };
                let at = Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MAX).to_zoned_datetime(zone);
                jiff::fmt::strtime::format(pattern, &at).unwrap_or_default()
            }
        }
    }
}

/// Microseconds since the Unix epoch. A time with no offset is in `zone`.
pub fn read_stamp(text: &str, zone: &TimeZone) -> Option<i64> {
    let civil = || Some(zone.to_timestamp(text.parse().ok()?).ok()?.as_microsecond());
    let offset = || text.parse::<Timestamp>().ok().map(|at| at.as_microsecond());
    let mail = || rfc2822::DateTimeParser::new().parse_timestamp(text).ok().map(|at| at.as_microsecond());
    unix(text).map(|(micros, _)| micros).or_else(offset).or_else(civil).or_else(mail)
}

/// The unit follows from the size: each reading puts the date between 1973 and 5138.
fn unix(text: &str) -> Option<(i64, u8)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let digits: u8 = match whole.len() {
        ..=11 => 0,
        12..=14 => 3,
        15..=17 => 6,
        _ => 9,
    };
    let millionths: i128 = format!("{fraction:0<6.6}").parse().ok()?;
    let micros = (i128::from(whole.parse::<i64>().ok()?) * i128::from(SECOND) + millionths) / 10i128.pow(digits.into());
    Some((micros.try_into().ok()?, digits))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_usual_spelling_is_read_and_given_back() {
        for (given, asked) in [
            ("2027-01-02T03:04:05Z", "2027-01-02T03:04:05Z"),
            ("2027-01-02T04:04:05.000+0100", "2027-01-02T03:04:05.000Z"),
            ("2027-01-02T03:04:05.00000+00:00", "2027-01-02T03:04:05.000000Z"),
            ("2027-01-02 03:04:05", "2027-01-02 03:04:05"),
            ("2027-01-02 03:04:05.000Z", "2027-01-02 03:04:05.000Z"),
            ("Sat, 02 Jan 2027 03:04:05 GMT", "Sat, 02 Jan 2027 03:04:05 GMT"),
            ("1798859045", "1798859045"),
            ("1798859045.0", "1798859045"),
            ("1798859045000", "1798859045000"),
            ("1798859045000000000", "1798859045000000000"),
        ] {
            assert_eq!(read_stamp(given, &TimeZone::UTC), Some(1_798_859_045 * SECOND), "{given}");
            assert_eq!(StampFormat::of(given).spell(1_798_859_045 * SECOND, &TimeZone::UTC), asked);
        }
        assert_eq!(read_stamp("01/02/2027", &TimeZone::UTC), None);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_spelt_stamp_is_never_later_and_at_most_a_grain_earlier(
            micros in 1_000_000_000 * SECOND..4_000_000_000 * SECOND,
            name in "iso|iso_ms|unix|unix_ms|unix_us|http|%Y-%m-%d",
        ) {
            let spelling = StampFormat::named(&name).unwrap();
            let read = read_stamp(&spelling.spell(micros, &TimeZone::UTC), &TimeZone::UTC).unwrap();
            prop_assert!((0..spelling.grain()).contains(&(micros - read)));
        }

        #[test]
        fn no_text_panics(text in "[-+0-9.:TZ ]{0,30}") {
            read_stamp(&text, &TimeZone::UTC).inspect(|micros| drop(StampFormat::of(&text).spell(*micros, &TimeZone::UTC)));
        }
    }
}
