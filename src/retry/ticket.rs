//! The life of a transaction that did not finish at once. A record has at most one ticket in each direction.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Answer, Edit, Entry, EntryStatus, Fault, Schedule, code};
use crate::record::{Id, Millis, Print, Side};

const WAITING_RECHECK: Duration = Duration::from_secs(24 * 3600);
pub const DEFAULT_QUEUE: &str = "default";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    /// Unique in the tenant.
    pub number: u64,
    pub sync: String,
    pub source: Side,
    pub record: Id,
    /// Of the source's mapped values at the last attempt. Other values are tried at once.
    pub digest: Print,
    pub since: Millis,
    pub fault: Fault,
    /// Every attempt so far.
    pub attempts: u32,
    /// The attempts that count against the present schedule or replay.
    pub counted: u32,
    /// The next attempt; none once it is parked.
    pub due: Option<Millis>,
    /// When to open a failure, if it is still retrying then.
    pub warn_at: Option<Millis>,
    pub replay: Option<Answer>,
    /// The records that made its match ambiguous, which get another try when it ends.
    pub related: Vec<(Side, Id)>,
    pub failure: Option<Failure>,
    pub history: Vec<Entry>,
    /// Its place among the fault handlers, while they have it.
    pub handling: Option<Handling>,
    /// Fields of the source that a handler has written to, which are cleared when it succeeds.
    pub written_back: BTreeSet<String>,
    /// For replays, until the record changes.
    pub edits: Vec<Edit>,
    /// Its difference is accepted. It stays only to keep the record from being tried again with the same values.
    pub is_completed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Handling {
    /// The code that chose the handler, in upper case.
    pub code: String,
    pub scope: usize,
    pub step: usize,
    /// Those that a `retry` step has begun.
    pub retries: u32,
}

impl Handling {
    pub fn next_step(&mut self) {
        (self.step, self.retries) = (self.step + 1, 0);
    }
}

/// The part of a ticket that is in front of a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub opened_at: Millis,
    pub closed_at: Option<Millis>,
    pub queue: String,
    pub assignee: Option<String>,
}

/// How a failed attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Transient,
    /// Transient, but not shown to be this record's fault.
    Uncounted,
    /// It needs another record to be linked first, and is woken when that happens.
    Waiting,
    /// The target has accepted it, and has until then to answer.
    Awaiting(Millis),
    Permanent,
}

impl Ticket {
    pub fn new(number: u64, sync: &str, source: Side, record: Id, fault: Fault, now: Millis) -> Self {
        Self {
            number,
            sync: sync.into(),
            source,
            record,
            digest: Print::UNKNOWN,
            since: now,
            fault,
            attempts: 0,
            counted: 0,
            due: None,
            warn_at: None,
            replay: None,
            related: Vec::new(),
            failure: None,
            history: Vec::new(),
            handling: None,
            written_back: BTreeSet::new(),
            edits: Vec::new(),
            is_completed: false,
        }
    }

    pub fn id(&self, tenant: &str) -> String {
        format!("{tenant}-{}", self.number)
    }

    /// It waits at a handler's step that needs a call.
    pub fn has_errand(&self) -> bool {
        self.handling.is_some() && self.due.is_none()
    }

    pub fn is_parked(&self) -> bool {
        self.failure.is_some() && self.due.is_none() && self.handling.is_none()
    }

    /// When the engine must next look at it.
    pub fn wake_at(&self) -> Option<Millis> {
        self.due.map(|due| self.warn_at.map_or(due, |warn_at| warn_at.min(due)))
    }

    pub fn is_due(&self, now: Millis) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    /// Notes a failed attempt with the values that `digest` stands for, and sets the next. If none is due,
    /// it is for the fault handlers.
    pub fn fail(&mut self, fault: Fault, ending: Ending, digest: Print, schedule: &Schedule, now: Millis) {
        if digest != self.digest {
            (self.digest, self.counted) = (digest, 0);
            self.drop_edits(|_| true);
        }
        // A replay lasts through a wait for a link only if it carries an answer or a value.
        if self
            .replay
            .as_ref()
            .is_some_and(|it| !code::is_decision(&it.approves) && it.edits.is_empty() && it.approves != code::LOOP)
        {
            self.end_replay(&fault.to_string());
        }
        self.handling = None;
        self.note_failed(fault, ending, now);
        let wait = match ending {
            Ending::Permanent => None,
            Ending::Waiting | Ending::Awaiting(_) => Some(WAITING_RECHECK),
            Ending::Transient | Ending::Uncounted => schedule.wait_after(self.counted),
        };
        self.wait(wait, now);
        let may_never_park = self.due.is_some() && (schedule.count.is_none() || ending != Ending::Transient);
        self.warn_at = (may_never_park && self.failure.is_none()).then(|| self.since + schedule.warn_after);
        self.warn_if_late(now);
    }

    /// A replay stays pending until the answer.
    pub fn await_answer(&mut self, fault: Fault, digest: Print, until: Millis, now: Millis) {
        if self.attempts == 0 || self.fault.code != fault.code {
            self.note(None, EntryStatus::Success, fault.message.clone(), now);
            self.count(fault, Ending::Awaiting(until));
        }
        (self.digest, self.due, self.warn_at, self.handling) = (digest, Some(until), None, None);
    }

    pub fn note_failed(&mut self, fault: Fault, ending: Ending, now: Millis) {
        self.note(None, EntryStatus::Failed, fault.to_string(), now);
        self.count(fault, ending);
    }

    pub fn warn_if_late(&mut self, now: Millis) {
        if self.warn_at.is_some_and(|at| at <= now) {
            self.park(None, now);
        }
    }

    pub fn succeed(&mut self, message: &str, now: Millis) {
        let told = self.replay.as_ref().map(Answer::told).unwrap_or_default();
        match self.pending_entry() {
            Some(entry) => {
                (entry.status, entry.message) = (EntryStatus::Success, format!("replayed{told}, and {message}"))
            }
            None => self.note(None, EntryStatus::Success, message.into(), now),
        }
        (self.due, self.replay, self.handling) = (None, None, None);
        if let Some(failure) = &mut self.failure {
            failure.closed_at = Some(now);
        }
    }

    /// Opens its failure, if none is open. With no `queue`, an open one stays where it is.
    pub fn park(&mut self, queue: Option<&str>, now: Millis) -> &mut Failure {
        self.warn_at = None;
        let opened = Failure { opened_at: now, closed_at: None, queue: DEFAULT_QUEUE.into(), assignee: None };
        let failure = self.failure.get_or_insert(opened);
        if let Some(queue) = queue.filter(|queue| *queue != failure.queue) {
            (failure.queue, failure.assignee) = (queue.into(), None);
        }
        failure
    }

    pub fn complete(&mut self, user: Option<&str>, message: &str, now: Millis) {
        self.end_replay("it was completed first");
        self.park(None, now).closed_at = Some(now);
        self.note(user.map(String::from), EntryStatus::Success, message.into(), now);
        (self.due, self.handling, self.is_completed) = (None, None, true);
    }

    /// What is left of a completed ticket once its failure has been put away. It holds none of the record's values.
    pub fn remnant(&self) -> Self {
        let fault = Fault::local(&self.fault.code, "");
        let blank = Self::new(self.number, &self.sync, self.source, self.record.clone(), fault, self.since);
        Self { digest: self.digest, written_back: self.written_back.clone(), is_completed: true, ..blank }
    }

    pub(super) fn count(&mut self, fault: Fault, ending: Ending) {
        self.fault = fault;
        self.attempts = self.attempts.saturating_add(1);
        self.counted = self.counted.saturating_add((ending == Ending::Transient).into());
    }

    pub(super) fn wait(&mut self, wait: Option<Duration>, now: Millis) {
        self.due = wait.map(|wait| now + wait.max(self.fault.retry_after.unwrap_or_default()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::retry::{Cause, ReplayPolicy};

    fn fault() -> Fault {
        Fault::new(Cause::NoAnswer, "TIMEOUT", "")
    }

    fn schedule(count: Option<u32>, seconds: &[u64]) -> Schedule {
        let periods = seconds.iter().copied().map(Duration::from_secs).collect();
        Schedule { count, periods, timeout: Duration::MAX, warn_after: Duration::from_secs(100) }
    }

    fn ticket() -> Ticket {
        Ticket::new(1, "contacts", Side::Left, "a".into(), fault(), Millis(0))
    }

    #[test]
    fn the_last_period_repeats_until_the_count_is_used_up() {
        let (mut ticket, schedule) = (ticket(), schedule(Some(3), &[1, 10]));
        let dues = [0; 4].map(|_| {
            ticket.fail(fault(), Ending::Transient, Print(7), &schedule, Millis(0));
            ticket.due.map(|due| due.0)
        });
        assert_eq!(dues, [Some(1000), Some(10_000), Some(10_000), None]);
    }

    #[test]
    fn new_values_get_a_new_count() {
        let (mut ticket, schedule) = (ticket(), schedule(Some(1), &[1]));
        for digest in 7..20 {
            ticket.fail(fault(), Ending::Transient, Print(digest), &schedule, Millis(0));
        }
        assert_eq!((ticket.due, ticket.failure), (Some(Millis(1000)), None));
    }

    #[test]
    fn an_endless_retry_opens_a_failure_on_time_and_keeps_trying() {
        let mut ticket = ticket();
        ticket.fail(fault(), Ending::Transient, Print(7), &schedule(None, &[3600]), Millis(0));
        assert_eq!(ticket.wake_at(), Some(Millis(100_000)));
        ticket.warn_if_late(Millis(100_000));
        assert!(ticket.failure.is_some());
        assert_eq!(ticket.wake_at(), Some(Millis(3_600_000)));
    }

    #[test]
    fn a_replay_outlasts_a_wait_only_with_something_to_carry_and_never_with_a_stale_value() {
        let wait = |ticket: &mut Ticket, digest| {
            let waiting = Fault::local(code::WAITING_FOR_LINK, "");
            ticket.fail(waiting, Ending::Waiting, Print(digest), &schedule(None, &[1]), Millis(1));
        };
        let mut ticket = ticket();
        wait(&mut ticket, 7);
        ticket.edits.push(Edit { field: "Title".into(), value: "Manager".into() });
        ticket.start_replay(Answer::default(), "ann", Millis(1));
        wait(&mut ticket, 7);
        assert!(ticket.replay.is_some() && !ticket.is_being_replayed(Millis(2)));
        wait(&mut ticket, 8);
        assert_eq!((ticket.replay, ticket.edits, ticket.history[1].status), (None, vec![], EntryStatus::Failed));
    }

    #[test]
    fn a_replay_is_one_entry_that_holds_its_attempts() {
        let (mut ticket, policy) = (ticket(), ReplayPolicy { attempts: 3, period: Duration::from_secs(60) });
        ticket.fail(fault(), Ending::Permanent, Print(7), &schedule(None, &[1]), Millis(0));
        ticket.park(None, Millis(0));
        assert!(ticket.start_replay(Answer::default(), "ann", Millis(1)));
        assert!(!ticket.start_replay(Answer::default(), "bob", Millis(2)));
        while ticket.due.is_some() {
            ticket.fail_replay(fault(), Ending::Transient, Print(7), policy, Millis(3));
        }
        let [_, replay] = &ticket.history[..] else { panic!("{:?}", ticket.history) };
        assert_eq!(
            (replay.user.as_deref(), replay.status, replay.attempts.len()),
            (Some("ann"), EntryStatus::Failed, 3)
        );
    }
}
