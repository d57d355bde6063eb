//! Looking at failures, and at transactions that are waiting.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::causes::advice;
use super::{Filter, OpError, Operation, Progress, Tenant, Tenants};
use crate::profile::SyncProfile;
use crate::record::Id;
use crate::retry::{EntryStatus, Ticket};
use crate::store::{Pages, StoreError, Table, TicketKey};

#[derive(Default, Serialize, Deserialize)]
pub struct ListFailures {
    pub tenant: Option<String>,
    pub retrying: bool,
    pub filter: Filter,
    /// The oldest this many.
    pub limit: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct ShowFailure {
    pub tenant: Option<String>,
    pub id: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FailureView {
    pub id: String,
    pub tenant: String,
    pub sync: String,
    pub direction: String,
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
    pub candidates: Vec<Id>,
}

#[derive(Serialize, Deserialize)]
pub struct FailureDetail {
    #[serde(flatten)]
    pub failure: FailureView,
    /// `open` or `closed`, or `retrying` for a transaction that is no failure yet.
    pub state: String,
    pub advice: String,
    /// The values that a replay sends in place of the source's.
    pub edits: BTreeMap<String, String>,
    pub history: Vec<EntryView>,
}

#[derive(Serialize, Deserialize)]
pub struct EntryView {
    pub at: Timestamp,
    pub user: Option<String>,
    pub status: EntryStatus,
    pub message: String,
    pub attempts: Vec<AttemptView>,
}

#[derive(Serialize, Deserialize)]
pub struct AttemptView {
    pub at: Timestamp,
    pub message: String,
}

impl Operation for ListFailures {
    const NAME: &str = "failures/list";
    const READS_ONLY: bool = true;
    type Output = Vec<FailureView>;

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Vec<FailureView>, OpError> {
        let (mut views, limit) = (Vec::new(), self.limit.unwrap_or(usize::MAX));
        for tenant in tenants.named(self.tenant.as_deref())? {
            let index = if self.retrying { tenant.store.retrying() } else { tenant.store.open_failures() };
            let mut pages = tenant.ticket_pages(index);
            while views.len() < limit
                && let Some(tickets) = pages.next().await?
            {
                views.extend(tickets.iter().filter(|it| self.filter.fits(it)).map(|it| tenant.view(it)));
            }
        }
        views.truncate(limit);
        Ok(views)
    }
}

impl Operation for ShowFailure {
    const NAME: &str = "failures/show";
    const READS_ONLY: bool = true;
    type Output = FailureDetail;

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<FailureDetail, OpError> {
        let (tenant, ticket) = tenants.ticket(self.tenant.as_deref(), &self.id).await?;
        let state =
            ticket.failure.as_ref().map_or("retrying", |it| if it.closed_at.is_some() { "closed" } else { "open" });
        let failure = tenant.view(&ticket);
        let history = ticket.history.into_iter().map(|entry| {
            let attempts = entry.attempts.into_iter().map(|(at, message)| AttemptView { at: at.timestamp(), message });
            let (at, user, status, message) = (entry.at.timestamp(), entry.user, entry.status, entry.message);
            EntryView { at, user, status, message, attempts: attempts.collect() }
        });
        let edits = ticket.edits.into_iter().map(|edit| (edit.field, edit.value)).collect();
        let advice = advice(&failure.code).into();
        Ok(FailureDetail { failure, state: state.into(), advice, edits, history: history.collect() })
    }
}

impl Tenants {
    /// An id is a tenant's name and a number. The number alone will do where there is one tenant.
    pub(super) async fn ticket(&self, tenant: Option<&str>, id: &str) -> Result<(&Tenant, Ticket), OpError> {
        let (name, number) =
            id.trim().rsplit_once('-').map_or((None, id.trim()), |(name, number)| (Some(name), number));
        let mut tenants = self.named(tenant)?;
        tenants.retain(|tenant| name.is_none_or(|name| tenant.name().eq_ignore_ascii_case(name)));
        if let ([tenant], Ok(number)) = (&tenants[..], number.parse::<u64>()) {
            let (store, number) = (&tenant.store, number.to_be_bytes());
            let key = store.open_failures().get(number).await?.or(store.retrying().get(number).await?);
            let open = tenant.tickets(key.as_slice()).await?.pop().flatten().filter(|ticket| !ticket.is_completed);
            if let Some(ticket) = open.or(store.closed_failures().get(number).await?) {
                return Ok((tenant, ticket));
            }
        }
        Err(OpError::NotDone(format!("no failure has the id `{id}`; `tandem failures list` shows the ids")))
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

    pub(super) fn sync_of(&self, ticket: &Ticket) -> Result<&SyncProfile, OpError> {
        self.profile.syncs.iter().find(|sync| sync.name == ticket.sync).ok_or_else(|| {
            OpError::NotDone(format!(
                "the sync of {}, `{}`, is not in the profile",
                ticket.id(self.name()),
                ticket.sync
            ))
        })
    }

    /// The tickets in `index`, oldest first.
    pub(super) fn ticket_pages(&self, index: Table<TicketKey>) -> TicketPages<'_> {
        TicketPages { tenant: self, keys: index.pages(b"", 1000) }
    }

    /// None for any that has ended.
    pub(super) async fn tickets(&self, keys: &[TicketKey]) -> Result<Vec<Option<Ticket>>, StoreError> {
        let mut tickets = Vec::new();
        for run in keys.chunk_by(|a, b| (&a.sync, a.source) == (&b.sync, b.source)) {
            let ids: Vec<&Id> = run.iter().map(|key| &key.record).collect();
            tickets.extend(self.store.sync(&run[0].sync).tickets(run[0].source).get_many(&ids).await?);
        }
        Ok(tickets)
    }
}

pub(super) struct TicketPages<'a> {
    tenant: &'a Tenant,
    keys: Pages<TicketKey>,
}

impl TicketPages<'_> {
    pub async fn next(&mut self) -> Result<Option<Vec<Ticket>>, StoreError> {
        let Some(rows) = self.keys.next().await? else { return Ok(None) };
        let keys: Vec<TicketKey> = rows.into_iter().map(|(_, key)| key).collect();
        Ok(Some(self.tenant.tickets(&keys).await?.into_iter().flatten().filter(|it| !it.is_completed).collect()))
    }
}
