//! `max_destructive`: how much has been destroyed in the last hour.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::record::Millis;

const MINUTES_COUNTED: i64 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Destruction {
    Delete,
    Merge,
    /// Of the field in this slot.
    Clear(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    spent_by_minute: BTreeMap<(Destruction, i64), u32>,
}

impl Allowance {
    /// Counts one, unless `most` have been counted in the last hour.
    pub fn take(&mut self, what: Destruction, most: u32, now: Millis) -> bool {
        let minute = now.0 / 60_000;
        self.spent_by_minute.retain(|&(_, then), _| then >= minute - MINUTES_COUNTED);
        let spent: u32 = self.spent_by_minute.range((what, i64::MIN)..=(what, i64::MAX)).map(|(_, count)| count).sum();
        if spent < most {
            *self.spent_by_minute.entry((what, minute)).or_default() += 1;
        }
        spent < most
    }

    /// For a write that failed, and will be counted again when it is retried.
    pub fn refund(&mut self, what: Destruction) {
        let mut minutes = self.spent_by_minute.range_mut((what, i64::MIN)..=(what, i64::MAX));
        if let Some((_, count)) = minutes.rfind(|(_, count)| **count > 0) {
            *count -= 1;
        }
    }
}
