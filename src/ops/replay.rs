//! Queues failures again. The engine plans each afresh, so a replay can never send an old value.

use serde::{Deserialize, Serialize};

use super::{OpError, Operation, Progress, Tenant, Tenants};
use crate::record::{Id, Side};
use crate::retry::{Answer, Ticket, code};
use crate::store::{Batch, TicketKey};

const PER_COMMIT: usize = 500;

#[derive(Serialize, Deserialize)]
pub struct Replay {
    pub tenant: Option<String>,
    pub selection: Selection,
    pub keep: Option<Side>,
    pub link: Option<Id>,
    pub create: bool,
    pub user: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selection {
    Ids(Vec<String>),
    All,
    Code(String),
    Queue(String),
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

/// A ticket, and the code that it had when it was picked.
type Pick = (TicketKey, String);

impl Replay {
    pub fn of(selection: Selection, user: &str) -> Self {
        Self { tenant: None, selection, keep: None, link: None, create: false, user: user.into() }
    }

    async fn pick<'a>(&self, tenants: &'a Tenants, report: &mut Replayed) -> Result<Vec<(&'a Tenant, Pick)>, OpError> {
        let pick = |ticket: Ticket| {
            (TicketKey { sync: ticket.sync, source: ticket.source, record: ticket.record }, ticket.fault.code)
        };
        let has_sync = |tenant: &Tenant, ticket: &Ticket| tenant.profile.syncs.iter().any(|it| it.name == ticket.sync);
        let mut picks = Vec::new();
        if let Selection::Ids(ids) = &self.selection {
            for id in ids {
                let (tenant, ticket) = tenants.ticket(self.tenant.as_deref(), id).await?;
                if ticket.failure.as_ref().is_some_and(|failure| failure.closed_at.is_some()) {
                    return Err(OpError::NotDone(format!("{id} is closed already, so nothing was replayed")));
                } else if !has_sync(tenant, &ticket) {
                    return Err(OpError::NotDone(format!(
                        "the sync of {id}, `{}`, is not in the profile",
                        ticket.sync
                    )));
                }
                picks.push((tenant, pick(ticket)));
            }
            let mut seen = std::collections::HashSet::new();
            picks.retain(|(tenant, (key, _))| seen.insert((tenant.name(), key.clone())));
            return Ok(picks);
        }
        for tenant in tenants.named(self.tenant.as_deref())? {
            let visit = |ticket: Ticket| match &self.selection {
                _ if !has_sync(tenant, &ticket) => {}
                Selection::Code(code) if !code.eq_ignore_ascii_case(&ticket.fault.code) => {}
                Selection::Queue(queue) if ticket.failure.as_ref().is_none_or(|failure| failure.queue != *queue) => {}
                Selection::All | Selection::Queue(_) if code::is_decision(&ticket.fault.code) => {
                    report.decisions_skipped += 1
                }
                _ => picks.push((tenant, pick(ticket))),
            };
            tenant.each_ticket(tenant.store.open_failures(), visit).await?;
        }
        Ok(picks)
    }

    /// Every question must have its answer, and every answer its question.
    fn check_answers(&self, codes: &[&str]) -> Result<(), &'static str> {
        let by_code =
            |wanted: &str| matches!(&self.selection, Selection::Code(code) if code.eq_ignore_ascii_case(wanted));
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

    async fn queue(&self, tenant: &Tenant, picks: &[Pick], report: &mut Replayed) -> Result<(), OpError> {
        let _desk = tenant.store.desk().await;
        let (keys, mut batch): (Vec<TicketKey>, _) =
            (picks.iter().map(|(key, _)| key.clone()).collect(), Batch::default());
        let mut picks = picks.iter();
        for old in tenant.tickets(&keys).await? {
            let is_its =
                |(key, _): &&Pick| (&key.sync, key.source, &key.record) == (&old.sync, old.source, &old.record);
            // What was approved is what was picked, even if the failure has become another since.
            let Some((_, approves)) = picks.find(is_its) else { continue };
            let (matches, mut new) = (approves == code::AMBIGUOUS_MATCH, old.clone());
            let answer = Answer {
                approves: approves.clone(),
                at: tenant.clock.now(),
                keep: self.keep.filter(|_| approves == code::CONFLICT),
                link: self.link.clone().filter(|_| matches),
                create: self.create && matches,
            };
            if old.failure.is_none() {
                new.due = Some(tenant.clock.now());
            } else if !new.start_replay(answer, &self.user, tenant.clock.now()) {
                report.already_pending += 1;
                continue;
            }
            tenant.store.sync(&old.sync).set_ticket(&mut batch, Some(&old), Some(&new));
            report.queued += 1;
        }
        report.running = tenant.is_running;
        Ok(tenant.store.commit(batch).await?)
    }
}

impl Operation for Replay {
    const NAME: &str = "replay";
    const READS_ONLY: bool = false;
    type Output = Replayed;

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Replayed, OpError> {
        let mut report = Replayed::default();
        let picks = self.pick(tenants, &mut report).await?;
        let codes: Vec<&str> = picks.iter().map(|(_, (_, code))| code.as_str()).collect();
        self.check_answers(&codes).map_err(|why| OpError::Usage(why.into()))?;
        for tenant in tenants.named(None)? {
            let own: Vec<Pick> =
                picks.iter().filter(|it| it.0.name() == tenant.name()).map(|it| it.1.clone()).collect();
            for picks in own.chunks(PER_COMMIT) {
                self.queue(tenant, picks, &mut report).await?;
            }
        }
        Ok(report)
    }
}
