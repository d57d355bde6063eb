//! A person's request to try a ticket again. It is one entry in the history, however many attempts it takes.

use serde::{Deserialize, Serialize};

use super::history::HISTORY_KEPT;
use super::{Ending, EntryStatus, Fault, ReplayPolicy, Ticket, code};
use crate::record::{Id, Millis, Print, Side};

/// A value to send as if the source held it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    /// Its name on the target's side.
    pub field: String,
    pub value: String,
}

/// What a replay approves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// The code of the failure that was replayed. Any other decision still has to be asked.
    pub approves: String,
    pub at: Millis,
    pub keep: Option<Side>,
    pub link: Option<Id>,
    pub create: bool,
    pub edits: Vec<Edit>,
}

impl Answer {
    /// What was decided, for the history.
    pub(super) fn told(&self) -> String {
        let choice = match (self.keep, &self.link) {
            (Some(side), _) => format!(" to keep the {} values", side.name()),
            (_, Some(id)) => format!(" to link it to {id}"),
            _ if self.create => " to create a counterpart".into(),
            _ => String::new(),
        };
        choice + if self.edits.is_empty() { "" } else { " with edited values" }
    }
}

impl Ticket {
    /// False if a replay is already pending, which a second one leaves as it is.
    pub fn start_replay(&mut self, answer: Answer, user: &str, now: Millis) -> bool {
        if self.replay.is_some() {
            return false;
        }
        let answer = Answer { edits: self.edits.clone(), ..answer };
        self.note(Some(user.into()), EntryStatus::Pending, format!("replay requested{}", answer.told()), now);
        (self.replay, self.counted, self.due, self.handling) = (Some(answer), 0, Some(now), None);
        true
    }

    pub fn fail_replay(&mut self, fault: Fault, ending: Ending, digest: Print, policy: ReplayPolicy, now: Millis) {
        let message = fault.to_string();
        if std::mem::replace(&mut self.digest, digest) != digest {
            self.drop_edits(|_| true);
        }
        self.count(fault, ending);
        let again = matches!(ending, Ending::Transient | Ending::Uncounted) && self.counted < policy.attempts;
        self.wait(again.then_some(policy.period), now);
        if let Some(entry) = self.pending_entry() {
            entry.attempts.push((now, message.clone()));
            entry.attempts.drain(..entry.attempts.len().saturating_sub(HISTORY_KEPT));
        }
        if !again {
            self.end_replay(&message);
        }
    }

    pub(super) fn end_replay(&mut self, why: &str) {
        let told = self.replay.take().map(|answer| answer.told()).unwrap_or_default();
        if let Some(entry) = self.pending_entry() {
            (entry.status, entry.message) = (EntryStatus::Failed, format!("the replay{told} failed: {why}"));
        }
    }

    /// For values that a later change has overtaken.
    pub fn drop_edits(&mut self, is_stale: impl Fn(&Edit) -> bool) {
        self.edits.retain(|edit| !is_stale(edit));
        self.replay.iter_mut().for_each(|answer| answer.edits.retain(|edit| !is_stale(edit)));
    }

    /// A replay that is waiting for another record's link has nothing on its way.
    pub fn is_being_replayed(&self, now: Millis) -> bool {
        self.replay.is_some() && (self.fault.code != code::WAITING_FOR_LINK || self.is_due(now))
    }
}
