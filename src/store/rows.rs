//! The rows that only the store and the engine share. A change to one is a change to the state's format.

use serde::{Deserialize, Serialize};

use crate::plan::{Conflict, Link, Parent, Sent};
use crate::record::{Id, Millis, Operation, Print, Side, Sides, Text};
use crate::retry::{Answer, Fault, Receipt};

/// How far one side has been read, by that system's clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Every change stamped before this has been stored.
    pub from: Millis,
    /// The client's place in the window that starts at `from`, if it is part read.
    pub position: Option<String>,
    /// Where to end the next windows, nearest last, after a large one failed.
    pub cuts: Vec<Millis>,
    /// When a window was last finished, by our clock.
    pub finished_at: Option<Millis>,
    /// In a sweep by marks: where the sweep after the next one starts.
    #[serde(default)]
    pub ahead: Option<String>,
}

/// The reading of everything that a side already held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum History {
    /// Until it is read, nothing can be known not to be there.
    #[default]
    Unread,
    /// It is being read again, for a newly mapped field.
    Rereading,
    Read,
}

/// What a sync's rows were stored for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub objects: Sides<String>,
    /// The signature of the field in each slot. Slots are never reused.
    pub slots: Vec<String>,
    /// The parts of the mapping that history has been read for.
    pub covered: Vec<String>,
    pub match_keys: Vec<String>,
    /// The order of the values in queued records.
    pub columns: Sides<Vec<String>>,
    /// With `--fresh`.
    pub was_rebound: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub pending: i64,
    pub retrying: i64,
    pub failed: i64,
}

impl std::ops::Add for Counts {
    type Output = Counts;

    fn add(self, more: Counts) -> Counts {
        let (pending, retrying) = (self.pending + more.pending, self.retrying + more.retrying);
        Counts { pending, retrying, failed: self.failed + more.failed }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Fresh edits, which go ahead of a load.
    Live = 0,
    Bulk = 1,
}

/// A write that is about to be sent. If it is still there after a crash, it may have landed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub source: Id,
    /// The link's left id; none for a create.
    pub link: Option<Id>,
    pub fields: Vec<Sent>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TicketKey {
    pub sync: String,
    pub source: Side,
    pub record: Id,
}

/// A write that carries a token, from before it is first sent until its transaction ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flight {
    pub token: Text,
    /// What its answer will carry, if the target answers later.
    pub answer_token: Option<Text>,
    /// Of what it writes.
    pub values: Print,
    pub operation: Operation,
    /// As it is once the write has landed.
    pub link: Link,
    pub sent: Vec<Sent>,
    pub sent_at: Millis,
    /// Set while it is accepted and waiting.
    pub deadline: Option<Millis>,
    /// A mirror's record has changed meanwhile, which no link would show.
    #[serde(default)]
    pub is_overtaken: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Received {
    pub receipt: Receipt,
    pub at: Millis,
}

/// A change that has arrived, and that its source record has yet to be told of.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Success {
    pub counterpart: Id,
    pub number: Option<Text>,
}

/// Part of a large replay.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub numbers: Vec<u64>,
    pub answer: Answer,
    pub user: String,
}

/// A fault that belongs to no record, with how often it has been met.
#[derive(Serialize, Deserialize)]
pub struct SystemFault {
    pub about: String,
    /// The latest.
    pub fault: Fault,
    pub count: u64,
    pub first: Millis,
    pub last: Millis,
}

/// A record that waits for others to be linked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiter {
    /// Each with its sync's name.
    pub parents: Vec<(String, Side, Id)>,
    pub in_cycle: bool,
}

impl Waiter {
    pub fn new(parents: &[Parent], name_of: impl Fn(usize) -> String, in_cycle: bool) -> Self {
        Self {
            parents: parents.iter().map(|each| (name_of(each.sync), each.side, each.id.clone())).collect(),
            in_cycle,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConflictRow {
    pub ids: Sides<Id>,
    pub conflict: Conflict,
}

#[derive(Serialize, Deserialize)]
pub struct Restore {
    pub backup_at: Millis,
    pub at: Millis,
    pub is_complete: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RotatedToken {
    /// A print of the profile's token that it descends from. A new one in the profile replaces it.
    pub origin: u64,
    pub token: String,
    #[serde(default)]
    pub at: Millis,
}

/// Which org or tenant a system is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub bound: String,
    /// Another one that has answered in its place.
    pub intruder: Option<String>,
}
