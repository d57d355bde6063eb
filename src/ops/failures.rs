//! Looking at failures, and at transactions that are waiting.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Filter, OpError, Operation, Progress, Tenant, Tenants};
use crate::profile::SyncProfile;
use crate::record::Id;
use crate::retry::{EntryStatus, Ticket, advice, code};
use crate::store::Listing;
use crate::systems;

const PER_READ: usize = 1000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ListFailures {
    pub tenant: Option<String>,
    pub retrying: bool,
    pub filter: Filter,
    /// The oldest this many.
    pub limit: Option<usize>,
    /// The id that the previous page ended with.
    pub after: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ShowFailure {
    pub tenant: Option<String>,
    pub id: String,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct FailureView {
    pub id: String,
    pub tenant: String,
    pub sync: String,
    pub direction: String,
    #[schema(value_type = String)]
    pub record: Id,
    pub code: String,
    pub message: String,
    pub http_status: Option<u16>,
    pub queue: Option<String>,
    pub assignee: Option<String>,
    pub attempts: u32,
    pub since: Timestamp,
    pub next_attempt: Option<Timestamp>,
    /// For an ambiguous match: the records on the other side that it might be.
    #[schema(value_type = Vec<String>)]
    pub candidates: Vec<Id>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct FailureDetail {
    #[serde(flatten)]
    pub failure: FailureView,
    /// `open` or `closed`, or `retrying` for a transaction that is no failure yet.
    pub state: String,
    /// On the target's side.
    pub object: String,
    /// Of the write that was refused, if one was sent: `create`, `update`, `delete`, `restore` or `merge`.
    #[schema(value_type = Option<String>)]
    pub operation: Option<crate::record::Operation>,
    /// Those that the target's refusal named.
    pub fields: Vec<String>,
    pub is_decision: bool,
    pub replay_pending: bool,
    /// Why it cannot be replayed.
    pub not_replayable: Option<String>,
    pub advice: String,
    /// The values that a replay sends in place of the source's.
    pub edits: BTreeMap<String, String>,
    pub history: Vec<EntryView>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct EntryView {
    pub at: Timestamp,
    pub user: Option<String>,
    #[schema(value_type = String)]
    pub status: EntryStatus,
    pub message: String,
    pub attempts: Vec<AttemptView>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct AttemptView {
    pub at: Timestamp,
    pub message: String,
}

impl Operation for ListFailures {
    const NAME: &str = "failures/list";
    const READS_ONLY: bool = true;
    const NEEDS_TENANTS: bool = false;
    type Output = Vec<FailureView>;

    fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Vec<FailureView>, OpError> {
        let (mut views, limit) = (Vec::new(), self.limit.unwrap_or(usize::MAX));
        let all = tenants.known(self.tenant.as_deref())?;
        let after = self.after.as_ref().map(|id| parse_id(&all, id).ok_or_else(|| unknown(id))).transpose()?;
        let (start, first) = after.map_or((0, 0), |(place, number)| (place, number.saturating_add(1)));
        for (place, tenant) in all.into_iter().enumerate().skip(start).filter(|(_, tenant)| tenants.acts_on(tenant)) {
            self.list(tenant, if place == start { first } else { 0 }, limit, &mut views).await?;
        }
        Ok(views)
    }

    fn arrange(&self, views: &mut Vec<FailureView>) {
        views.sort_by(|a, b| a.tenant.cmp(&b.tenant));
        views.truncate(self.limit.unwrap_or(usize::MAX));
    }
}

impl ListFailures {
    async fn list(
        &self,
        tenant: &Tenant,
        mut first: u64,
        limit: usize,
        views: &mut Vec<FailureView>,
    ) -> Result<(), OpError> {
        let (store, fits) = (&tenant.store, self.filter.test());
        while views.len() < limit {
            let size = if self.retrying { PER_READ } else { PER_READ.min(limit - views.len()) };
            let numbers: Vec<u64> = if self.retrying || self.filter == Filter::default() {
                let index = if self.retrying { store.retrying() } else { store.open_failures() };
                let rows = index.from(first.to_be_bytes(), size).await?;
                rows.iter().filter_map(|(name, _)| name.first_chunk().copied().map(u64::from_be_bytes)).collect()
            } else {
                store
                    .listings(|open| open.range(first..).filter(|it| fits(it.1)).map(|it| *it.0).take(size).collect())
                    .await?
            };
            let tickets = tenant.store.open_tickets(&numbers).await?;
            let fitting = tickets.iter().flatten().filter(|ticket| fits(&Listing::of(ticket)));
            views.extend(fitting.take(limit - views.len()).map(|ticket| tenant.view(ticket)));
            match numbers.last() {
                Some(last) if numbers.len() == size => first = last + 1,
                _ => break,
            }
        }
        Ok(())
    }
}

impl Operation for ShowFailure {
    const NAME: &str = "failures/show";
    const READS_ONLY: bool = true;
    const NEEDS_TENANTS: bool = false;
    type Output = FailureDetail;

    fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<FailureDetail, OpError> {
        let (tenant, ticket) = tenants.ticket(self.tenant.as_deref(), &self.id).await?;
        let state =
            ticket.failure.as_ref().map_or("retrying", |it| if it.closed_at.is_some() { "closed" } else { "open" });
        let (failure, sync) = (tenant.view(&ticket), tenant.sync_named(&ticket.sync));
        let object = sync.as_ref().map(|sync| sync.sides[ticket.source.other()].object.clone()).unwrap_or_default();
        let not_replayable = (state == "closed").then(|| "it is closed".into()).or(sync.err().map(|it| it.to_string()));
        let history = ticket.history.into_iter().map(|entry| {
            let attempts = entry.attempts.into_iter().map(|(at, message)| AttemptView { at: at.timestamp(), message });
            let (at, user, status, message) = (entry.at.timestamp(), entry.user, entry.status, entry.message);
            EntryView { at, user, status, message, attempts: attempts.collect() }
        });
        let edits = ticket.edits.into_iter().map(|edit| (edit.field, edit.value)).collect();
        let advice = tenant.advice(&failure.code).into();
        Ok(FailureDetail {
            is_decision: code::is_decision(&failure.code),
            replay_pending: ticket.replay.is_some(),
            operation: ticket.fault.operation,
            fields: ticket.fault.fields,
            object,
            not_replayable,
            failure,
            state: state.into(),
            advice,
            edits,
            history: history.collect(),
        })
    }
}

/// An id is a tenant's name and a number. The number alone will do where there is one tenant.
fn parse_id(tenants: &[&Tenant], id: &str) -> Option<(usize, u64)> {
    let (place, number) = match id.trim().rsplit_once('-') {
        Some((name, number)) => (tenants.iter().position(|tenant| tenant.name().eq_ignore_ascii_case(name))?, number),
        None => ((tenants.len() == 1).then_some(0)?, id.trim()),
    };
    Some((place, number.parse().ok()?))
}

fn unknown(id: &str) -> OpError {
    OpError::NotFound(format!("no failure has the id `{id}`; `tandem failures list` shows the ids"))
}

impl Tenants {
    pub(super) async fn ticket(&self, tenant: Option<&str>, id: &str) -> Result<(&Tenant, Ticket), OpError> {
        let tenants = self.known(tenant)?;
        let (place, number) = parse_id(&tenants, id).ok_or_else(|| unknown(id))?;
        if !self.acts_on(tenants[place]) {
            return Err(OpError::Elsewhere);
        }
        let (tenant, open) = (tenants[place], tenants[place].store.open_tickets(&[number]).await?.pop().flatten());
        let ticket = open.or(tenant.store.closed_failures().get(number.to_be_bytes()).await?);
        Ok((tenant, ticket.ok_or_else(|| unknown(id))?))
    }
}

impl Tenant {
    pub(super) fn view(&self, ticket: &Ticket) -> FailureView {
        let candidates = ticket.related.iter().filter(|(side, _)| *side != ticket.source);
        FailureView {
            id: ticket.id(self.name()),
            tenant: self.name().into(),
            sync: ticket.sync.clone(),
            direction: ticket.source.outward().into(),
            record: ticket.record.clone(),
            code: ticket.fault.code.clone(),
            message: ticket.fault.message.clone(),
            http_status: ticket.fault.status,
            queue: ticket.failure.as_ref().map(|failure| failure.queue.clone()),
            assignee: ticket.failure.as_ref().and_then(|failure| failure.assignee.clone()),
            attempts: ticket.attempts,
            since: ticket.since.timestamp(),
            next_attempt: ticket.due.map(|due| due.timestamp()),
            candidates: candidates.map(|(_, id)| id.clone()).collect(),
        }
    }

    pub(super) fn advice(&self, code: &str) -> &'static str {
        let of_vendor = self.profile.systems.iter().find_map(|system| systems::advice(&system.kind, code));
        of_vendor.unwrap_or_else(|| advice::of(code))
    }

    pub(super) fn sync_named(&self, name: &str) -> Result<&SyncProfile, OpError> {
        let sync = self.profile.syncs.iter().find(|sync| sync.name == name);
        sync.ok_or_else(|| OpError::NotDone(format!("the sync `{name}` is no longer in the profile")))
    }
}
