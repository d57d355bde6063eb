//! What goes into the planner, and what comes out.

use serde::{Deserialize, Serialize};

use super::{Conflict, Destruction, Link, Parent, Parents, Sent, Unconfirmed};
use crate::record::{Id, Millis, Print, Record, Side, Sides, Write};
use crate::retry::{Answer, Fault, code};

/// Everything known about one record whose transaction is being attempted.
#[derive(Debug)]
pub struct Situation {
    pub side: Side,
    pub source: Record,
    pub pairs: Vec<Pair>,
    /// Earlier creates of its counterpart that may have landed.
    pub doubts: Vec<Unconfirmed>,
    /// The records that it might be, where no one can be chosen.
    pub ambiguous: Vec<Id>,
    /// The records on its own side that share the key.
    pub rivals: Vec<Id>,
    /// Other right records, to which left ones that it names are still linked.
    pub contested: Vec<Id>,
    pub winner: Option<Winner>,
    pub answer: Option<Answer>,
    /// What this attempt has been refused already, by field.
    pub refused: Vec<Fault>,
    /// It waits for a parent that waits for it.
    pub in_cycle: bool,
    /// Another sync has its counterpart, so this one makes none.
    pub belongs_to_kin: bool,
    /// Another sync's records that may take it. Whether one does is known only once they are linked.
    pub suitors: Vec<Parent>,
    /// It has been parked as a create that may exist already.
    pub was_in_doubt: bool,
}

#[derive(Debug)]
pub struct Pair {
    pub link: Link,
    /// False for a link that has just been found.
    pub stored: bool,
    /// None if it was not read, because only its key is missing.
    pub target: Option<Record>,
    pub target_has_ticket: bool,
    /// The right record that now holds the left one's id, after a split.
    pub moved_to: Option<Id>,
}

/// The record that the source was merged into, at the end of any chain.
#[derive(Debug)]
pub struct Winner {
    pub record: Record,
    /// Its links, and any left records that it names but is not linked to yet.
    pub pairs: Vec<Pair>,
}

/// What a whole batch shares.
#[derive(Debug)]
pub struct Moment<'a> {
    pub now: Millis,
    /// The index of this sync.
    pub sync: usize,
    pub parents: &'a Parents,
    pub restored: Option<Restored>,
}

/// While a state that was restored catches up: the span that it knows nothing of, by each side's clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Restored {
    pub backup_at: Sides<Millis>,
    pub until: Sides<Millis>,
}

impl Restored {
    /// Whether its latest change may have been made in that span.
    pub fn covers(&self, side: Side, record: &Record) -> bool {
        record.stamp == Millis(0) || (self.backup_at[side]..=self.until[side]).contains(&record.stamp)
    }
}

/// An item in a queue of changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    Seen(Record),
    /// Read it and plan, unless it is waiting or parked with the same values.
    Check(Id),
    /// Read it and plan.
    Retry(Id),
}

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// Work for other records, which this one's has uncovered.
    pub nudges: Vec<(Side, Work)>,
    /// What keeps the transaction open even if every write succeeds.
    pub faults: Vec<Fault>,
    pub waits: Vec<Parent>,
    /// The fields on which it differs from a counterpart.
    pub differing: Vec<String>,
}

/// What becomes of one link.
#[derive(Debug, Default)]
pub struct Step {
    /// The link as it is stored now.
    pub before: Option<Link>,
    /// The link to store ahead of the write. None for a create.
    pub link: Option<Link>,
    /// The write, and the link once it has landed.
    pub write: Option<(Write, Link)>,
    pub sent: Vec<Sent>,
    pub conflicts: Vec<Conflict>,
    pub destroys: Vec<Destruction>,
    /// The digest of a target that has a ticket, before the write and after it. Our write is no change to it.
    pub retouched: Option<(Print, Print)>,
    /// Records that have more to send once this step is done.
    pub then: Vec<(Side, Work)>,
}

impl Situation {
    pub fn new(side: Side, source: Record) -> Self {
        Self {
            side,
            source,
            pairs: Vec::new(),
            doubts: Vec::new(),
            ambiguous: Vec::new(),
            rivals: Vec::new(),
            contested: Vec::new(),
            winner: None,
            answer: None,
            refused: Vec::new(),
            in_cycle: false,
            belongs_to_kin: false,
            suitors: Vec::new(),
            was_in_doubt: false,
        }
    }

    pub fn approves(&self, code: &str) -> bool {
        self.answer.as_ref().is_some_and(|answer| answer.approves == code)
    }
}

impl Pair {
    pub fn new(link: Link, stored: bool) -> Self {
        Self { link, stored, target: None, target_has_ticket: false, moved_to: None }
    }

    /// A step that keeps `link` in this pair's place.
    pub fn step(&self, link: Link) -> Step {
        Step { before: self.stored.then(|| self.link.clone()), link: Some(link), ..Step::default() }
    }
}

impl Plan {
    /// The one fault that stands for all that keeps the transaction open. A decision comes first, since it can be answered.
    pub fn fault(&self) -> Option<Fault> {
        let Some(first) = self.faults.iter().min_by_key(|fault| !code::is_decision(&fault.code)) else {
            let ids: Vec<&str> = self.waits.iter().map(|parent| parent.id.as_str()).collect();
            let message = format!("it waits for {} to be linked", ids.join(" and "));
            return (!ids.is_empty()).then(|| Fault::local(code::WAITING_FOR_LINK, message));
        };
        let mut messages: Vec<&str> = self.faults.iter().map(|fault| fault.message.as_str()).collect();
        messages.dedup();
        Some(Fault { message: messages.join("; "), ..first.clone() })
    }

    pub fn has_effect(&self) -> bool {
        let changes = |step: &Step| step.write.is_some() || step.link != step.before;
        self.steps.iter().any(changes) || !(self.nudges.is_empty() && self.faults.is_empty() && self.waits.is_empty())
    }
}

impl Work {
    pub fn record(&self) -> Option<&Record> {
        if let Work::Seen(record) = self { Some(record) } else { None }
    }

    pub fn id(&self) -> &Id {
        match self {
            Work::Seen(record) => &record.id,
            Work::Check(id) | Work::Retry(id) => id,
        }
    }
}
