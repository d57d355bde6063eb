//! How far a feed has been read. It goes by the feed's own stamps or numbers, since its clock need not be ours.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::document::Word;
use crate::record::{Millis, StampFormat};

/// A stamp this old when it was read is in the past in every time zone.
const LONG_AGO: Duration = Duration::from_secs(15 * 3600);
/// For how long a sequence's `overlap` is read again.
const SEQUENCE_SETTLES: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// The first stamp, in microseconds, or the first number that is still to be read. None is the beginning.
    pub from: Option<i64>,
    pub highest: Option<Highest>,
    pub token: Option<Word>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Highest {
    pub value: i64,
    /// By our clock.
    pub first_seen: Millis,
    /// Of a stamp.
    pub format: Option<StampFormat>,
}

impl Mark {
    pub fn see(&mut self, value: i64, format: impl FnOnce() -> Option<StampFormat>, now: Millis) {
        if self.highest.as_ref().is_none_or(|highest| highest.value < value) {
            self.highest = Some(Highest { value, first_seen: now, format: format() });
        }
    }

    /// After a whole reading that `began` then. The feed's clock had reached the highest stamp when that was first
    /// seen, so the mark passes it only once `overlap` has gone by since, and an idle feed is then read for nothing.
    pub fn pass_stamps(&mut self, began: Millis, overlap: Duration) {
        let Some(Highest { value, first_seen, format }) = &self.highest else { return };
        let was_old = first_seen.since(Millis(value / 1000)) > LONG_AGO;
        let waited = began.0.saturating_sub(first_seen.0).max(if was_old { 0 } else { i64::MIN });
        let ahead = waited.saturating_sub(overlap.as_millis() as i64).saturating_mul(1000);
        let grain = format.as_ref().map_or(1, StampFormat::grain);
        self.from = self.from.max(Some(value.saturating_add(if ahead < grain { ahead.min(0) } else { grain })));
    }

    pub fn pass_numbers(&mut self, began: Millis, overlap: u32) {
        let Some(Highest { value, first_seen, .. }) = &self.highest else { return };
        let overlap = if began.since(*first_seen) < SEQUENCE_SETTLES { overlap.into() } else { 0 };
        self.from = self.from.max(Some(value.saturating_add(1 - overlap)));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        /// Changes are stamped in whole seconds by a clock that is hours out, and show up to `overlap` late.
        #[test]
        fn no_change_is_passed_before_it_shows_and_an_idle_feed_is_left(
            changes in prop::collection::vec((0..20_000i64, 0..=3000i64), 1..30),
            skew in -40_000_000..40_000_000i64,
            poll in 100..5000usize,
        ) {
            let origin = 1_800_000_000_000;
            let stamp = |made: i64| (origin + made + skew) / 1000 * 1_000_000;
            let (mut mark, mut unread) = (Mark::default(), changes.clone());
            for now in (0..40_000).step_by(poll) {
                let from = mark.from;
                let is_given = |&(made, late): &(i64, i64)| made + late <= now && from <= Some(stamp(made));
                for (made, _) in changes.iter().filter(|it| is_given(it)) {
                    mark.see(stamp(*made), || Some(StampFormat::Unix(0)), Millis(origin + now));
                }
                unread.retain(|it| !is_given(it));
                mark.pass_stamps(Millis(origin + now), Duration::from_secs(4));
            }
            prop_assert_eq!(unread, []);
            prop_assert!(changes.iter().all(|(made, _)| Some(stamp(*made)) < mark.from));
        }
    }
}
