use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// An instant, in milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Millis(pub i64);

impl Millis {
    /// Reads ISO 8601 with an offset, with or without the colon that Salesforce leaves out.
    pub fn parse(text: &str) -> Option<Self> {
        text.parse::<Timestamp>().ok().map(Self::from)
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or(if self.0 < 0 { Timestamp::MIN } else { Timestamp::MAX })
    }

    pub fn whole_second(self) -> Self {
        Self(self.0 - self.0.rem_euclid(1000))
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Millis) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

impl From<Timestamp> for Millis {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_millisecond())
    }
}

impl fmt::Display for Millis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", self.timestamp())
    }
}

fn millis_in(span: Duration) -> i64 {
    i64::try_from(span.as_millis()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Millis {
    type Output = Millis;

    fn add(self, span: Duration) -> Millis {
        Millis(self.0.saturating_add(millis_in(span)))
    }
}

impl Sub<Duration> for Millis {
    type Output = Millis;

    fn sub(self, span: Duration) -> Millis {
        Millis(self.0.saturating_sub(millis_in(span)))
    }
}

/// Our own clock. It times retries, and never decides what a server has changed.
#[derive(Clone, Copy, Debug)]
pub enum Clock {
    Wall,
    /// Reads `origin` at `start`, and follows tokio's clock, which a test can pause.
    Runtime {
        origin: Millis,
        start: tokio::time::Instant,
    },
}

impl Clock {
    pub fn now(self) -> Millis {
        match self {
            Clock::Wall => Timestamp::now().into(),
            Clock::Runtime { origin, start } => origin + start.elapsed(),
        }
    }
}
