//! Queues failures again. The engine plans each afresh, so a replay can never send an old value.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::selection::Pick;
use super::{OpError, Operation, Progress, Selection, Tenant, Tenants};
use crate::record::{Id, Side};
use crate::retry::{Answer, Ticket, code};
use crate::store::{Listing, Order};

/// More than this are accepted as orders, which the engine then carries out.
const MOST_AT_ONCE: usize = 2000;
const PER_ORDER: usize = 600;

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    pub selection: Selection,
    #[schema(value_type = Option<String>)]
    pub keep: Option<Side>,
    #[schema(value_type = Option<String>)]
    pub link: Option<Id>,
    #[serde(default)]
    pub create: bool,
    /// The API sets it, from the token.
    #[serde(default)]
    #[schema(read_only)]
    pub user: String,
}

#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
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
    fn check_answers(&self, codes: &[Arc<str>], count: usize) -> Result<(), OpError> {
        let by_code =
            |wanted: &str| self.selection.filter.code.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(wanted));
        let asks = |wanted: &str| codes.contains(&wanted.into()) || by_code(wanted);
        let checked = match (asks(code::CONFLICT), asks(code::AMBIGUOUS_MATCH)) {
            (true, _) if self.keep.is_none() => Err("a CONFLICT needs --keep left or --keep right"),
            (false, _) if self.keep.is_some() => Err("--keep answers a CONFLICT, picked by its id or by --code"),
            (_, true) if self.link.is_none() && !self.create => Err("an AMBIGUOUS_MATCH needs --link ID or --create"),
            (_, false) if self.link.is_some() || self.create => {
                Err("--link and --create answer an AMBIGUOUS_MATCH, picked by its id or by --code")
            }
            _ if self.link.is_some() && count > 1 => Err("--link answers one failure at a time"),
            _ => Ok(()),
        };
        checked.map_err(|why| OpError::Usage(why.into()))
    }

    fn answer(&self, approves: &str, tenant: &Tenant) -> Answer {
        let matches = approves == code::AMBIGUOUS_MATCH;
        Answer {
            approves: approves.into(),
            at: tenant.clock.now(),
            keep: self.keep.filter(|_| approves == code::CONFLICT),
            link: self.link.clone().filter(|_| matches),
            create: self.create && matches,
            edits: Vec::new(),
        }
    }

    async fn order(&self, tenant: &Tenant, mut picks: Vec<Pick>) -> Result<(), OpError> {
        picks.sort_by(|a, b| a.code.cmp(&b.code));
        let order = |picks: &[Pick]| Order {
            numbers: picks.iter().map(|pick| pick.number).collect(),
            answer: self.answer(&picks[0].code, tenant),
            user: self.user.clone(),
        };
        let orders: Vec<Order> =
            picks.chunk_by(|a, b| a.code == b.code).flat_map(|run| run.chunks(PER_ORDER)).map(order).collect();
        Ok(tenant.store.place_orders(&orders, tenant.clock.now()).await?)
    }
}

impl Operation for Replay {
    const NAME: &str = "replay";
    const READS_ONLY: bool = false;
    type Output = Replayed;

    fn tenant(&self) -> Option<&str> {
        self.selection.tenant.as_deref()
    }

    async fn vet(&self, tenants: &Tenants) -> Result<Option<Vec<String>>, OpError> {
        let Some((names, codes)) = self.selection.named(tenants).await? else { return Ok(None) };
        self.check_answers(&codes, codes.len()).map(|()| Some(names))
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Replayed, OpError> {
        let (mut report, selection) = (Replayed::default(), &self.selection);
        let mut asked = std::collections::BTreeSet::new();
        let accept = |tenant: &Tenant, _, it: &Listing| match (tenant.sync_named(&it.sync), selection.ids.is_empty()) {
            (Err(gone), false) => Err(gone),
            (Err(_), true) => Ok(false),
            (_, true) if selection.filter.code.is_none() && code::is_decision(&it.code) => {
                report.decisions_skipped += 1;
                Ok(false)
            }
            _ => {
                asked.insert(it.code.clone());
                report.already_pending += usize::from(it.is_replaying);
                Ok(!it.is_replaying)
            }
        };
        let picks = selection.pick(tenants, accept).await?;
        let count = picks.iter().map(|(_, picks)| picks.len()).sum();
        if selection.ids.is_empty() || !tenants.is_part() {
            self.check_answers(&Vec::from_iter(asked), count)?;
        }
        for (tenant, picks) in picks {
            report.running = tenant.is_running;
            if selection.ids.is_empty() && picks.len() > MOST_AT_ONCE {
                report.queued += picks.len();
                self.order(tenant, picks).await?;
                continue;
            }
            let start = |pick: &Pick, ticket: &mut Ticket| {
                // What is approved is what was picked, even if the failure has become another since.
                let answer = self.answer(&pick.code, tenant);
                if ticket.failure.is_none() {
                    ticket.due = Some(tenant.clock.now());
                } else if !ticket.start_replay(answer, &self.user, tenant.clock.now()) {
                    report.already_pending += 1;
                    return false;
                }
                report.queued += 1;
                true
            };
            tenant.change_each(&picks, start).await?;
        }
        Ok(report)
    }
}
