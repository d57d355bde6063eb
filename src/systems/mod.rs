//! What the engine asks of any system. Everything particular to a vendor stays in its own folder.

mod json;
mod page_size;
mod reltio;
mod rest;
mod salesforce;
mod vault;

use std::sync::Arc;

use async_trait::async_trait;
use foldhash::HashMap;

pub use rest::{named_ids, receipts};
pub use vault::Vault;

use crate::http::{Client, Connections, Route};
use crate::profile::{ProfileError, SideProfile, SystemKind, SystemProfile};
use crate::record::{Column, Id, Millis, Offer, Presence, Record, Text, Write};
use crate::retry::{CallPolicy, Fault, Receipt, Rules, code};

/// Gives the one spelling of a system's id that Tandem stores.
pub type Spelling = fn(&str) -> Id;

#[async_trait]
pub trait System: Send + Sync {
    fn policy(&self) -> &CallPolicy;

    /// By the server's clock. It may be a little early, but never late.
    fn time(&self) -> Millis;

    /// None for a stand-in that makes no calls.
    fn client(&self) -> Option<&Client> {
        None
    }

    /// Calls used and calls allowed in a day, if the system says.
    fn allowance(&self) -> Option<(u64, u64)> {
        None
    }

    /// Every field of an object that could be mapped, as far as the system says.
    async fn offers(&self, _object: &str) -> Result<Vec<Offer>, Fault> {
        Ok(Vec::new())
    }

    /// Checks the side against the live schema. `keys` spells the ids of the opposite system.
    async fn open(&self, side: &SideProfile, keys: Spelling) -> Result<Arc<dyn Object>, Fault>;

    /// One cheap read, with no retries, to learn whether the system is up.
    async fn probe(&self, object: &str) -> Result<(), Fault>;
}

/// One side of one sync. Reads retry by themselves; a write is sent once.
#[async_trait]
pub trait Object: Send + Sync {
    /// In the order of the side's `columns`.
    fn columns(&self) -> &[Column];

    fn traits(&self) -> Traits;

    /// `position` is the previous page's `next`.
    async fn page(&self, feed: Feed, window: Window, position: Option<&str>) -> Result<Page, Fault>;

    /// Current values, not an index's: one record for each id, in order.
    async fn read(&self, ids: &[Id]) -> Result<Vec<Record>, Fault>;

    /// For each id of the other side, the record that holds it.
    async fn find(&self, keys: &[Id]) -> Result<Vec<Option<Record>>, Fault>;

    /// The writes share an operation. The outer fault is the whole call's; otherwise each has its result.
    async fn write(&self, writes: &[Write]) -> Result<Vec<Result<Written, Fault>>, Fault>;

    /// A page of the answers to writes that it had accepted. `position` is the previous page's.
    async fn answers(&self, _position: Option<&str>) -> Result<Pulled, Fault> {
        Ok(Pulled::default())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub changes: Cursor,
    pub removals: Cursor,
    /// A position in the changes stays valid after a failure or a restart.
    pub resumes: bool,
    /// `find` costs one call, however many keys it is given.
    pub finds_in_bulk: bool,
    /// A batch of deletes, or of merges, costs one call.
    pub removes_in_bulk: bool,
    /// So does a batch of creates or updates.
    pub writes_in_bulk: bool,
    pub reads_in_bulk: bool,
    /// The records in a full page of changes.
    pub page_size: usize,
    /// The changes show most deletes, so removals need reading only now and then.
    pub changes_show_deletes: bool,
}

impl Traits {
    pub const BY_CLOCK: Self = Self {
        changes: Cursor::Clock,
        removals: Cursor::Clock,
        resumes: false,
        finds_in_bulk: false,
        removes_in_bulk: false,
        writes_in_bulk: true,
        reads_in_bulk: true,
        page_size: 200,
        changes_show_deletes: false,
    };

    pub fn cursor(&self, feed: Feed) -> Cursor {
        if feed == Feed::Removals { self.removals } else { self.changes }
    }
}

/// How a feed is followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cursor {
    /// In windows of the server's time.
    Clock,
    /// From where the last reading said to resume. If it `sweeps`, an old mark can be read from again.
    Mark {
        sweeps: bool,
    },
    /// Each reading is of every record.
    Whole,
    Unpolled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feed {
    /// Every record.
    All,
    /// The same, and then where to follow the changes from.
    History,
    Changes,
    Removals,
}

/// Stamps from `from`, and before `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub from: Millis,
    pub to: Option<Millis>,
}

#[derive(Debug, Default)]
pub struct Page {
    pub records: Vec<Record>,
    /// None on the last page.
    pub next: Option<String>,
    /// On the last page of a feed that is followed by marks: where its next reading starts.
    pub resume: Option<String>,
    pub gap: Option<Gap>,
    /// Records that have changed, and could not be read.
    pub unread: Vec<Id>,
}

/// What a page cannot show, and why.
#[derive(Debug)]
pub enum Gap {
    /// Some items have no id.
    Items(Fault),
    /// The system gives no log of removals.
    NoLog(Fault),
    /// The log no longer holds all of this window.
    Purged(Fault),
}

#[derive(Default)]
pub struct Pulled {
    pub receipts: Vec<Receipt>,
    pub position: Option<String>,
    pub is_end: bool,
}

#[derive(Debug)]
pub struct Written {
    pub id: Id,
    /// The record after the write, if the reply shows it.
    pub now: Option<Record>,
    /// The target's own number for the record.
    pub number: Option<Text>,
    /// It is only accepted, and will be answered.
    pub is_awaited: bool,
    /// What the answer will carry, if the target chooses that.
    pub token: Option<Text>,
    /// The columns that it accepted a value for, and then showed blank.
    pub dropped: Vec<usize>,
}

impl From<Id> for Written {
    fn from(id: Id) -> Self {
        Self { id, now: None, number: None, is_awaited: false, token: None, dropped: Vec::new() }
    }
}

/// Looks up the system's secrets. No call is made until one is needed.
pub fn connect(
    profile: &SystemProfile,
    vault: Vault,
    connections: Arc<Connections>,
) -> Result<Arc<dyn System>, ProfileError> {
    profile.access.url.url()?;
    profile.secrets().try_for_each(|it| it.secret().map(drop))?;
    let route = Route::to(profile, vault.store.clone(), connections)?;
    Ok(match &profile.kind {
        SystemKind::Rest(options) => Arc::new(rest::Rest::new(profile, options, vault, route)?),
        SystemKind::Salesforce(options) => Arc::new(salesforce::Salesforce::new(profile, options, vault, route)?),
        SystemKind::Reltio => Arc::new(reltio::Reltio::new(profile, vault, route)?),
    })
}

/// The profile's call settings, with its rules ahead of the vendor's table.
pub fn call_policy(profile: &SystemProfile) -> CallPolicy {
    let vendor = match profile.kind {
        SystemKind::Salesforce(_) => salesforce::rules(),
        SystemKind::Reltio => reltio::rules(),
        SystemKind::Rest(_) => rest::rules(),
    };
    CallPolicy { rules: Rules::new(&profile.rules, vendor), ..profile.call.clone() }
}

/// What to do about a code, if it is one of this vendor's own.
pub fn advice(kind: &SystemKind, code: &str) -> Option<&'static str> {
    match kind {
        SystemKind::Salesforce(_) => salesforce::advice(code),
        SystemKind::Reltio => reltio::advice(code),
        SystemKind::Rest(_) => None,
    }
}

pub fn id_spelling(kind: &SystemKind) -> Spelling {
    match kind {
        SystemKind::Salesforce(_) => salesforce::record_id,
        SystemKind::Reltio => reltio::entity_id,
        SystemKind::Rest(_) => |id| id.into(),
    }
}

/// One record for each id. Those that were not found are `Unseen`.
fn in_order(ids: &[Id], mut found: HashMap<Id, Record>) -> Vec<Record> {
    let last_places: HashMap<&Id, usize> = ids.iter().zip(0..).collect();
    let take = |(place, id): (usize, &Id)| {
        let record = if last_places[id] == place { found.remove(id) } else { found.get(id).cloned() };
        record.unwrap_or_else(|| Record::absent(id.clone(), Presence::Unseen))
    };
    ids.iter().enumerate().map(take).collect()
}

fn schema_mismatch(message: String) -> Fault {
    Fault::local(code::SCHEMA_MISMATCH, message)
}
