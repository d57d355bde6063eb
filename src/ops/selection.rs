//! Which failures an operation is about, and the changing of them in durable batches.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{OpError, Tenant, Tenants};
use crate::retry::Ticket;
use crate::store::{Batch, TicketKey};

const PER_COMMIT: usize = 500;

/// These ids or, with none, every open failure that fits the filter.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    pub tenant: Option<String>,
    pub ids: Vec<String>,
    pub filter: Filter,
}

/// A failure must fit every part that is given. Letter case is ignored.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    pub code: Option<String>,
    pub queue: Option<String>,
    pub sync: Option<String>,
    pub assignee: Option<String>,
    /// Sought in the record's id, the code and the message.
    pub search: Option<String>,
}

/// A ticket as it was when it was picked.
pub(super) struct Pick {
    pub key: TicketKey,
    pub number: u64,
    pub code: String,
}

impl Filter {
    pub(super) fn fits(&self, ticket: &Ticket) -> bool {
        let is = |wanted: &Option<String>, held: Option<&String>| {
            wanted
                .as_ref()
                .is_none_or(|wanted| held.is_some_and(|it| it.to_lowercase() == wanted.trim().to_lowercase()))
        };
        let (fault, failure) = (&ticket.fault, ticket.failure.as_ref());
        let mentions = |words: &String| {
            let words = words.trim().to_lowercase();
            [ticket.record.as_str(), &fault.code, &fault.message].iter().any(|it| it.to_lowercase().contains(&words))
        };
        is(&self.code, Some(&fault.code))
            && is(&self.sync, Some(&ticket.sync))
            && is(&self.queue, failure.map(|it| &it.queue))
            && is(&self.assignee, failure.and_then(|it| it.assignee.as_ref()))
            && self.search.as_ref().is_none_or(mentions)
    }
}

impl Selection {
    pub fn of_ids(ids: Vec<String>) -> Self {
        Self { ids, ..Self::default() }
    }

    /// `accept` may leave a ticket out, or refuse the whole operation before anything has changed.
    pub(super) async fn pick<'a>(
        &self,
        tenants: &'a Tenants,
        mut accept: impl FnMut(&Tenant, &Ticket) -> Result<bool, OpError>,
    ) -> Result<Vec<(&'a Tenant, Pick)>, OpError> {
        let (mut picks, mut seen) = (Vec::new(), HashSet::new());
        let mut offer = |tenant: &'a Tenant, ticket: Ticket| {
            if accept(tenant, &ticket)? {
                let key = TicketKey { sync: ticket.sync, source: ticket.source, record: ticket.record };
                picks.push((tenant, Pick { key, number: ticket.number, code: ticket.fault.code }));
            }
            Ok::<_, OpError>(())
        };
        for id in &self.ids {
            let (tenant, ticket) = tenants.ticket(self.tenant.as_deref(), id).await?;
            if ticket.failure.as_ref().is_some_and(|failure| failure.closed_at.is_some()) {
                return Err(OpError::NotDone(format!("{id} is closed already, so nothing was changed")));
            } else if seen.insert((tenant.name(), ticket.number)) {
                offer(tenant, ticket)?;
            }
        }
        for tenant in tenants.named(self.tenant.as_deref())?.into_iter().filter(|_| self.ids.is_empty()) {
            let mut pages = tenant.ticket_pages(tenant.store.open_failures());
            while let Some(tickets) = pages.next().await? {
                tickets.into_iter().filter(|it| self.filter.fits(it)).try_for_each(|it| offer(tenant, it))?;
            }
        }
        Ok(picks)
    }
}

/// Stores what `change` makes of each pick that is still open. It returns false to leave one as it is.
pub(super) async fn change_each(
    picks: &[(&Tenant, Pick)],
    mut change: impl FnMut(&Tenant, &Pick, &mut Ticket) -> bool,
) -> Result<(), OpError> {
    for picks in
        picks.chunk_by(|a, b| a.0.name() == b.0.name()).flat_map(|run| run.chunks(PER_COMMIT)).collect::<Vec<_>>()
    {
        let (tenant, mut batch) = (picks[0].0, Batch::default());
        let _desk = tenant.store.desk().await;
        let keys: Vec<TicketKey> = picks.iter().map(|(_, pick)| pick.key.clone()).collect();
        for ((_, pick), old) in picks.iter().zip(tenant.tickets(&keys).await?) {
            let Some(old) = old.filter(|old| old.number == pick.number && !old.is_completed) else { continue };
            let mut new = old.clone();
            if change(tenant, pick, &mut new) {
                tenant.store.sync(&old.sync).set_ticket(&mut batch, Some(&old), Some(&new));
            }
        }
        tenant.store.commit(batch).await?;
    }
    Ok(())
}
