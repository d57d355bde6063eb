//! What there is to do about one record, from the queue to its verdict.

use std::sync::Arc;

use super::claims::{Claim, Claims, KeyClaim};
use super::flights::Landing;
use super::relay::Parcel;
use crate::plan::{Situation, Work};
use crate::record::{Id, Millis, Print, Record};
use crate::retry::{CallBudget, Fault, Ticket};
use crate::store::{Flight, Priority};

#[derive(Debug)]
pub enum Reason {
    /// Its ticket has fallen due.
    Timer,
    Seen(Record),
    Check,
    Retry,
}

pub struct Job {
    pub id: Id,
    pub reason: Reason,
    pub queued_at: Millis,
    pub priority: Priority,
    pub rows: Vec<Arc<[u8]>>,
    /// The pages of a mirror that wait for it.
    pub parcels: Vec<Arc<Parcel>>,
    pub setbacks: u32,
}

impl Job {
    pub fn new(id: Id, reason: Reason) -> Self {
        Self {
            id,
            reason,
            queued_at: Millis(0),
            priority: Priority::Live,
            rows: Vec::new(),
            parcels: Vec::new(),
            setbacks: 0,
        }
    }

    pub fn of(work: Work) -> Self {
        match work {
            Work::Seen(record) => Job::new(record.id.clone(), Reason::Seen(record)),
            Work::Check(id) => Job::new(id, Reason::Check),
            Work::Retry(id) => Job::new(id, Reason::Retry),
        }
    }

    pub fn relayed(record: Record, parcel: Arc<Parcel>, now: Millis) -> Self {
        Self { queued_at: now, parcels: vec![parcel], ..Self::of(Work::Seen(record)) }
    }

    pub fn add_row(&mut self, row: &[u8]) {
        self.rows.push(row.into());
    }

    /// What was seen may be old by the time that the job runs again.
    pub fn forget_values(&mut self) {
        if matches!(self.reason, Reason::Seen(_)) {
            self.reason = Reason::Check;
        }
    }

    /// Where jobs come `in_order`, what the later one saw stands.
    pub fn absorb(&mut self, other: Job, in_order: bool) {
        let same = |a: &Record, b: &Record| (&a.presence, &a.values, &a.keys) == (&b.presence, &b.values, &b.keys);
        self.reason = match (std::mem::replace(&mut self.reason, Reason::Timer), other.reason) {
            (Reason::Timer, reason) | (reason, Reason::Timer) => reason,
            (_, seen @ Reason::Seen(_)) | (seen @ Reason::Seen(_), _) if in_order => seen,
            (Reason::Retry, _) | (_, Reason::Retry) => Reason::Retry,
            (Reason::Seen(a), Reason::Seen(b)) if same(&a, &b) && a.ended_keys == b.ended_keys => Reason::Seen(b),
            _ => Reason::Check,
        };
        self.queued_at = self.queued_at.max(other.queued_at);
        self.rows.extend(other.rows);
        self.parcels.extend(other.parcels);
    }
}

/// A job, for the length of its attempt.
pub struct Case {
    pub job: Job,
    pub claim: Claim,
    pub keys: Option<KeyClaim>,
    pub budget: CallBudget,
    pub ticket: Option<Ticket>,
    /// Of the source's values, once a round has planned from them.
    pub digest: Option<Print>,
    pub in_cycle: bool,
    /// Refusals that named some of an update's fields.
    pub refused: Vec<Fault>,
    /// A write has found its target gone.
    pub met_gone: bool,
    /// How many writes have found their target otherwise than it was read.
    pub met_stale: u32,
    /// The fault of a write that is in doubt, and cannot be sent again.
    pub doubt: Option<Box<Fault>>,
    pub flight: Option<Box<Flight>>,
    /// Set when this round has nothing more to gather for it.
    pub found: Option<Found>,
}

pub enum Found {
    Nothing,
    Blocked,
    /// It must wait for longer than memory should hold it.
    Deferred(Box<Fault>),
    Situation(Box<Situation>),
    Landing(Box<Landing>),
}

impl Case {
    pub fn new(job: Job, claims: &Claims) -> Self {
        Self {
            job,
            claim: claims.start(),
            keys: None,
            budget: CallBudget::default(),
            ticket: None,
            digest: None,
            in_cycle: false,
            refused: Vec::new(),
            met_gone: false,
            met_stale: 0,
            doubt: None,
            flight: None,
            found: None,
        }
    }
}
