//! What filters need to know of each open failure, in memory, so that none has to read every ticket.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::{Store, StoreError};
use crate::record::{Id, Side};
use crate::retry::Ticket;

#[derive(Clone)]
pub struct Listing {
    pub sync: Arc<str>,
    pub source: Side,
    pub record: Id,
    pub code: Arc<str>,
    /// The code and the message, in lower case.
    pub words: Arc<str>,
    /// None for a transaction that is no failure yet.
    pub queue: Option<Arc<str>>,
    pub assignee: Option<Arc<str>>,
    pub is_replaying: bool,
}

#[derive(Default)]
pub(super) struct Roster {
    by_number: BTreeMap<u64, Listing>,
    /// Failures come in floods with one cause, so most of their text is shared.
    texts: HashSet<Arc<str>>,
}

impl Listing {
    pub fn of(ticket: &Ticket) -> Self {
        let failure = ticket.failure.as_ref();
        Self {
            sync: ticket.sync.as_str().into(),
            source: ticket.source,
            record: ticket.record.clone(),
            code: ticket.fault.code.as_str().into(),
            words: ticket.fault.to_string().to_lowercase().into(),
            queue: failure.map(|it| it.queue.as_str().into()),
            assignee: failure.and_then(|it| it.assignee.as_deref()).map(Arc::from),
            is_replaying: ticket.replay.is_some(),
        }
    }
}

impl Roster {
    pub fn set(&mut self, number: u64, listing: Option<Listing>) {
        let Some(mut it) = listing else { return drop(self.by_number.remove(&number)) };
        for text in [&mut it.sync, &mut it.code, &mut it.words].into_iter().chain(&mut it.queue).chain(&mut it.assignee)
        {
            match self.texts.get(text) {
                Some(known) => *text = known.clone(),
                None => drop(self.texts.insert(text.clone())),
            }
        }
        self.by_number.insert(number, it);
        if self.texts.len() > 8 * self.by_number.len() {
            self.texts.retain(|text| Arc::strong_count(text) > 1);
        }
    }
}

impl Store {
    /// The open failures, by number. The first call reads them all; commits keep them current from then on.
    pub async fn listings<T>(&self, look: impl FnOnce(&BTreeMap<u64, Listing>) -> T) -> Result<T, StoreError> {
        // Another worker's commits would not reach it.
        if !self.is_held() {
            return Ok(look(&self.read_roster().await?.by_number));
        }
        if let Some(roster) = &*self.0.roster.lock() {
            return Ok(look(&roster.by_number));
        }
        let _desk = self.desk().await;
        self.settled().await;
        let loaded = self.0.roster.lock().take();
        let roster = match loaded {
            Some(roster) => roster,
            None => self.read_roster().await?,
        };
        Ok(look(&self.0.roster.lock().insert(roster).by_number))
    }

    async fn read_roster(&self) -> Result<Roster, StoreError> {
        let (mut roster, mut pages) = (Roster::default(), self.open_failures().pages(b"", 1000));
        while let Some(rows) = pages.next().await? {
            let keys: Vec<_> = rows.into_iter().map(|(_, key)| key).collect();
            self.tickets(&keys).await?.iter().flatten().for_each(|it| roster.set(it.number, Some(Listing::of(it))));
        }
        Ok(roster)
    }
}
