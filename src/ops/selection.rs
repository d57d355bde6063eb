//! Which failures an operation is about, and the changing of them in durable batches.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{OpError, Tenant, Tenants};
use crate::retry::Ticket;
use crate::store::{Batch, Listing};

const PER_COMMIT: usize = 500;

/// Either `ids`, or a `filter`, or `all`.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    pub tenant: Option<String>,
    pub ids: Vec<String>,
    pub filter: Filter,
    pub all: bool,
}

/// A failure must fit every part that is given. Letter case is ignored.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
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
    pub number: u64,
    pub code: Arc<str>,
}

pub(super) type Picks<'a> = Vec<(&'a Tenant, Vec<Pick>)>;

impl Filter {
    pub(super) fn test(&self) -> impl Fn(&Listing) -> bool {
        let sought = self.search.as_ref().map(|words| words.trim().to_lowercase());
        move |it| {
            let is = |wanted: &Option<String>, held: Option<&str>| {
                wanted.as_ref().is_none_or(|wanted| held.is_some_and(|held| held.eq_ignore_ascii_case(wanted.trim())))
            };
            let mentions = |words: &String| {
                let mut parts = it.record.as_bytes().windows(words.len().max(1));
                it.words.contains(words.as_str()) || parts.any(|part| part.eq_ignore_ascii_case(words.as_bytes()))
            };
            is(&self.code, Some(&it.code))
                && is(&self.sync, Some(&it.sync))
                && is(&self.queue, it.queue.as_deref())
                && is(&self.assignee, it.assignee.as_deref())
                && sought.as_ref().is_none_or(mentions)
        }
    }
}

impl Selection {
    pub fn of_ids(ids: Vec<String>) -> Self {
        Self { ids, ..Self::default() }
    }

    pub fn all() -> Self {
        Self { all: true, ..Self::default() }
    }

    /// The tenant and the code of each failure that it names. None if it names none.
    pub(super) async fn named(&self, tenants: &Tenants) -> Result<Option<(Vec<String>, Vec<Arc<str>>)>, OpError> {
        if self.ids.is_empty() {
            return Ok(None);
        }
        let picks = self.pick(tenants, |_, _, _| Ok(true)).await?;
        Ok(Some(
            picks
                .iter()
                .flat_map(|(tenant, picks)| picks.iter().map(|it| (tenant.name().into(), it.code.clone())))
                .unzip(),
        ))
    }

    /// `accept` may leave a ticket out, or refuse the whole operation before anything has changed.
    pub(super) async fn pick<'a>(
        &self,
        tenants: &'a Tenants,
        mut accept: impl FnMut(&Tenant, u64, &Listing) -> Result<bool, OpError>,
    ) -> Result<Picks<'a>, OpError> {
        // An empty search, as from a script's unset variable, would fit everything.
        let has_search = self.filter.search.as_ref().is_some_and(|words| !words.trim().is_empty());
        let is_blanket = self.all || has_search || Filter { search: None, ..self.filter.clone() } != Filter::default();
        if self.ids.is_empty() != is_blanket {
            return Err(OpError::Usage("give either ids, or a filter, or `all`".into()));
        }
        let mut named = Vec::new();
        for id in &self.ids {
            let (tenant, ticket) = match tenants.ticket(self.tenant.as_deref(), id).await {
                Err(OpError::Elsewhere) => continue,

                found => found?,
            };
            if ticket.failure.as_ref().is_some_and(|failure| failure.closed_at.is_some()) {
                return Err(OpError::NotDone(format!("{id} is closed already, so nothing was changed")));
            }
            named.push((tenant.name(), ticket.number, Listing::of(&ticket)));
        }
        if !is_blanket && named.is_empty() {
            return Err(OpError::Elsewhere);
        }
        let (mut all, fits) = (Vec::new(), self.filter.test());
        for tenant in tenants.named(self.tenant.as_deref())? {
            let (mut picks, mut seen) = (Vec::new(), HashSet::new());
            let mut offer = |number: u64, it: &Listing| {
                picks.extend(accept(tenant, number, it)?.then(|| Pick { number, code: it.code.clone() }));
                Ok::<_, OpError>(())
            };
            for (_, number, it) in
                named.iter().filter(|(name, number, _)| *name == tenant.name() && seen.insert(*number))
            {
                offer(*number, it)?;
            }
            if is_blanket {
                tenant
                    .store
                    .listings(|open| open.iter().filter(|it| fits(it.1)).try_for_each(|it| offer(*it.0, it.1)))
                    .await??;
            }
            all.push((tenant, picks));
        }
        Ok(all)
    }
}

impl Tenant {
    /// Stores what `change` makes of each pick that is still open. It returns false to leave one as it is.
    pub(super) async fn change_each(
        &self,
        picks: &[Pick],
        mut change: impl FnMut(&Pick, &mut Ticket) -> bool,
    ) -> Result<(), OpError> {
        for picks in picks.chunks(PER_COMMIT) {
            let (_desk, mut batch) = (self.store.desk().await, Batch::default());
            let tickets = self.store.open_tickets(&picks.iter().map(|pick| pick.number).collect::<Vec<_>>()).await?;
            for (pick, old) in picks.iter().zip(tickets) {
                let Some(old) = old else { continue };
                let mut new = old.clone();
                if change(pick, &mut new) {
                    self.store.sync(&old.sync).set_ticket(&mut batch, Some(&old), Some(&new));
                }
            }
            self.store.commit(batch).await?;
        }
        Ok(())
    }
}
