//! Layer 2: the slow, durable schedule.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    /// Retries after the first attempt; none is endless.
    pub count: Option<u32>,
    /// The wait before each retry. The last one repeats.
    pub periods: Vec<Duration>,
    pub timeout: Duration,
    pub warn_after: Duration,
}

impl Schedule {
    /// The wait after this many failed attempts, or none when the count is used up.
    pub fn wait_after(&self, failed: u32) -> Option<Duration> {
        if self.count.is_some_and(|count| failed > count) {
            return None;
        }
        self.periods.get(failed.saturating_sub(1) as usize).or(self.periods.last()).copied()
    }
}

/// Takes the schedule's place while a replay is pending.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReplayPolicy {
    pub attempts: u32,
    pub period: Duration,
}
