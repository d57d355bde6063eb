//! What has happened to a ticket, and who did it.

use serde::{Deserialize, Serialize};

use super::{Fault, Ticket};
use crate::record::Millis;

/// An endless retry must not grow its row for ever.
pub(super) const HISTORY_KEPT: usize = 50;
/// What people did and said is kept for longer.
const ACTS_KEPT: usize = 500;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Millis,
    /// None for the engine's own entries.
    pub user: Option<String>,
    pub status: EntryStatus,
    pub message: String,
    /// A replay's failed attempts.
    pub attempts: Vec<(Millis, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EntryStatus {
    Pending,
    Success,
    Failed,
}

impl Ticket {
    pub fn note_act(&mut self, user: &str, message: String, now: Millis) {
        self.note(Some(user.into()), EntryStatus::Success, message, now);
    }

    pub fn note_step(&mut self, step: &str, outcome: Result<String, Fault>, now: Millis) {
        match outcome {
            Ok(done) => self.note(None, EntryStatus::Success, format!("{step}: {done}"), now),
            Err(fault) => self.note(None, EntryStatus::Failed, format!("{step} was skipped: {fault}"), now),
        }
    }

    pub(super) fn pending_entry(&mut self) -> Option<&mut Entry> {
        self.history.iter_mut().rfind(|entry| entry.status == EntryStatus::Pending)
    }

    pub(super) fn note(&mut self, user: Option<String>, status: EntryStatus, message: String, at: Millis) {
        // The first entry says how it began, so it always stays.
        let is_alike = |entry: &Entry| entry.user.is_some() == user.is_some() && entry.status != EntryStatus::Pending;
        let kept = if user.is_some() { ACTS_KEPT } else { HISTORY_KEPT };
        if self.history.iter().filter(|entry| is_alike(entry)).count() >= kept {
            self.history.remove(1 + self.history.iter().skip(1).position(is_alike).unwrap_or(0));
        }
        self.history.push(Entry { at, user, status, message, attempts: Vec::new() });
    }
}
