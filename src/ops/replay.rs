//! Queues failures again. The engine plans each afresh, so a replay can never send an old value.

use serde::{Deserialize, Serialize};

use super::selection::change_each;
use super::{OpError, Operation, Progress, Selection, Tenant, Tenants};
use crate::record::{Id, Side};
use crate::retry::{Answer, Ticket, code};

#[derive(Serialize, Deserialize)]
pub struct Replay {
    pub selection: Selection,
    pub keep: Option<Side>,
    pub link: Option<Id>,
    pub create: bool,
    pub user: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Replayed {
    pub queued: usize,
    pub already_pending: usize,
    /// Left alone, because only an id or a code approves one.
    pub decisions_skipped: usize,
    /// Whether a running process will pick them up.
    pub running: bool,
}

impl Replay {
    pub fn of(selection: Selection, user: &str) -> Self {
        Self { selection, keep: None, link: None, create: false, user: user.into() }
    }

    /// Every question must have its answer, and every answer its question.
    fn check_answers(&self, codes: &[&str]) -> Result<(), &'static str> {
        let by_code =
            |wanted: &str| self.selection.filter.code.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(wanted));
        let asks = |wanted: &str| codes.contains(&wanted) || by_code(wanted);
        match (asks(code::CONFLICT), asks(code::AMBIGUOUS_MATCH)) {
            (true, _) if self.keep.is_none() => Err("a CONFLICT needs --keep left or --keep right"),
            (false, _) if self.keep.is_some() => Err("--keep answers a CONFLICT, picked by its id or by --code"),
            (_, true) if self.link.is_none() && !self.create => Err("an AMBIGUOUS_MATCH needs --link ID or --create"),
            (_, false) if self.link.is_some() || self.create => {
                Err("--link and --create answer an AMBIGUOUS_MATCH, picked by its id or by --code")
            }
            _ if self.link.is_some() && codes.len() > 1 => Err("--link answers one failure at a time"),
            _ => Ok(()),
        }
    }

    fn answer(&self, approves: &str, tenant: &Tenant, ticket: &Ticket) -> Answer {
        let matches = approves == code::AMBIGUOUS_MATCH;
        Answer {
            approves: approves.into(),
            at: tenant.clock.now(),
            keep: self.keep.filter(|_| approves == code::CONFLICT),
            link: self.link.clone().filter(|_| matches),
            create: self.create && matches,
            edits: ticket.edits.clone(),
        }
    }
}

impl Operation for Replay {
    const NAME: &str = "replay";
    const READS_ONLY: bool = false;
    type Output = Replayed;

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Replayed, OpError> {
        let (mut report, selection) = (Replayed::default(), &self.selection);
        let accept = |tenant: &Tenant, ticket: &Ticket| match (tenant.sync_of(ticket), selection.ids.is_empty()) {
            (Err(gone), false) => Err(gone),
            (Err(_), true) => Ok(false),
            (_, true) if selection.filter.code.is_none() && code::is_decision(&ticket.fault.code) => {
                report.decisions_skipped += 1;
                Ok(false)
            }
            _ => Ok(true),
        };
        let picks = selection.pick(tenants, accept).await?;
        let codes: Vec<&str> = picks.iter().map(|(_, pick)| pick.code.as_str()).collect();
        self.check_answers(&codes).map_err(|why| OpError::Usage(why.into()))?;
        change_each(&picks, |tenant, pick, ticket| {
            report.running = tenant.is_running;
            // What is approved is what was picked, even if the failure has become another since.
            let answer = self.answer(&pick.code, tenant, ticket);
            if ticket.failure.is_none() {
                ticket.due = Some(tenant.clock.now());
            } else if !ticket.start_replay(answer, &self.user, tenant.clock.now()) {
                report.already_pending += 1;
                return false;
            }
            report.queued += 1;
            true
        })
        .await?;
        Ok(report)
    }
}
