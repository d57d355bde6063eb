//! A ticket's way through the fault handlers. Its place among them is stored with it, so a crash repeats one step at most.

use crate::profile::{Handler, HandlerStep, Profile, SyncProfile};
use crate::record::{Millis, Side};
use crate::retry::{Handling, Ticket, code};

/// The handlers of one direction of one sync, innermost scope first.
#[derive(Clone, Copy)]
pub struct Handlers<'a> {
    scopes: [&'a [Handler]; 3],
    source: Side,
}

impl<'a> Handlers<'a> {
    pub fn of(profile: &'a Profile, sync: &'a SyncProfile, source: Side) -> Self {
        Self { scopes: profile.handlers(sync, source), source }
    }

    /// For a ticket that would be parked.
    pub fn begin(self, ticket: &mut Ticket, now: Millis) {
        let code = ticket.fault.code.to_uppercase();
        ticket.handling = Some(Handling { code, scope: 0, step: 0, retries: 0 });
        self.advance(ticket, now);
    }

    /// After the step that it waited at has been carried out, or has failed.
    pub fn pass(self, ticket: &mut Ticket, now: Millis) {
        ticket.handling.iter_mut().for_each(Handling::next_step);
        self.advance(ticket, now);
    }

    /// Whether the handler that is retrying a ticket was written for the code that it has now met.
    pub fn still_takes(self, handling: &Handling, code: &str) -> bool {
        let is_catch_all = self.handler(handling).is_some_and(|handler| handler.code.is_none());
        handling.code.eq_ignore_ascii_case(code) || (is_catch_all && !code::is_decision(code))
    }

    /// None if the profile no longer has that step.
    pub fn step(self, handling: &Handling) -> Option<&'a HandlerStep> {
        self.handler(handling)?.steps.get(handling.step)
    }

    /// Takes the steps that need no call, and stops at a retry, at a step that needs one, or at the end.
    pub fn advance(self, ticket: &mut Ticket, now: Millis) {
        let Some(mut at) = ticket.handling.take() else { return };
        (ticket.due, ticket.warn_at) = (None, None);
        while at.scope < self.scopes.len() {
            match self.step(&at) {
                None if self.handler(&at).is_some() => break,
                None | Some(HandlerStep::Raise) => at = Handling { scope: at.scope + 1, step: 0, retries: 0, ..at },
                Some(HandlerStep::Retry { count, .. }) if at.retries >= *count => at.next_step(),
                Some(HandlerStep::Retry { period, .. }) => {
                    at.retries += 1;
                    ticket.due = Some(now + (*period).max(ticket.fault.retry_after.unwrap_or_default()));
                    return ticket.handling = Some(at);
                }
                Some(HandlerStep::Park { queue, assignee: None }) => {
                    ticket.park(Some(queue), now);
                    at.next_step();
                }
                Some(HandlerStep::Complete) => return ticket.complete(None, "completed by a handler", now),
                Some(step) => {
                    // Noted before the write, so that the fields are cleared even if its reply is lost.
                    if let HandlerStep::WriteBack(fields) = step {
                        ticket.written_back.extend(fields.iter().map(|(name, _)| name.clone()));
                    }
                    return ticket.handling = Some(at);
                }
            }
        }
        ticket.park(None, now);
    }

    fn handler(self, at: &Handling) -> Option<&'a Handler> {
        let own = || self.scopes.get(at.scope).copied().unwrap_or_default().iter();
        let own = || own().filter(|handler| handler.source.is_none_or(|source| source == self.source));
        let catch_all = || own().find(|handler| handler.code.is_none() && !code::is_decision(&at.code));
        own().find(|handler| handler.code.as_ref() == Some(&at.code)).or_else(catch_all)
    }
}
