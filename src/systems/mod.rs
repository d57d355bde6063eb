//! What the engine asks of any system. Everything particular to a vendor stays in its own folder.

mod json;
mod page_size;
mod reltio;
mod salesforce;
mod vault;

use std::sync::Arc;

use async_trait::async_trait;

pub use vault::Vault;

use crate::http::Connections;
use crate::profile::{ProfileError, SideProfile, SystemKind, SystemProfile};
use crate::record::{Column, Id, Millis, Record, Write};
use crate::retry::{CallPolicy, Fault, Rules, code};

/// Gives the one spelling of a system's id that Tandem stores.
pub type Spelling = fn(&str) -> Id;

#[async_trait]
pub trait System: Send + Sync {
    fn policy(&self) -> &CallPolicy;

    /// By the server's clock. It may be a little early, but never late.
    fn time(&self) -> Millis;

    fn calls_made(&self) -> u64;

    /// Calls used and calls allowed in a day, if the system says.
    fn allowance(&self) -> Option<(u64, u64)> {
        None
    }

    /// Checks the side against the live schema. `keys` spells the ids of the opposite system.
    async fn open(&self, side: &SideProfile, keys: Spelling) -> Result<Arc<dyn Object>, Fault>;

    /// One cheap read, with no retries, to learn whether the system is up.
    async fn probe(&self, object: &str) -> Result<(), Fault>;

    /// Finishes what must not be cut short.
    async fn close(&self);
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
}

#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// A position in the changes stays valid after a failure or a restart.
    pub resumes: bool,
    /// `find` costs one call, however many keys it is given.
    pub finds_in_bulk: bool,
    /// A batch of deletes, or of merges, costs one call.
    pub removes_in_bulk: bool,
    /// The changes show most deletes, so removals need reading only now and then.
    pub changes_show_deletes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feed {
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
}

#[derive(Debug)]
pub struct Written {
    pub id: Id,
    /// The record after the write, if the reply shows it.
    pub now: Option<Record>,
}

impl From<Id> for Written {
    fn from(id: Id) -> Self {
        Self { id, now: None }
    }
}

/// Looks up the system's secrets. No call is made until one is needed.
pub fn connect(
    profile: &SystemProfile,
    vault: Vault,
    connections: Arc<Connections>,
) -> Result<Arc<dyn System>, ProfileError> {
    Ok(match &profile.kind {
        SystemKind::Salesforce(options) => Arc::new(salesforce::Salesforce::new(profile, options, vault, connections)?),
        SystemKind::Reltio => Arc::new(reltio::Reltio::new(profile, vault, connections)?),
    })
}

/// The profile's call settings, with its rules ahead of the vendor's table.
pub fn call_policy(profile: &SystemProfile) -> CallPolicy {
    let vendor = match profile.kind {
        SystemKind::Salesforce(_) => salesforce::rules(),
        SystemKind::Reltio => reltio::rules(),
    };
    CallPolicy { rules: Rules::new(&profile.rules, vendor), ..profile.call.clone() }
}

pub fn id_spelling(kind: &SystemKind) -> Spelling {
    match kind {
        SystemKind::Salesforce(_) => salesforce::record_id,
        SystemKind::Reltio => reltio::entity_id,
    }
}

fn schema_mismatch(message: String) -> Fault {
    Fault::local(code::SCHEMA_MISMATCH, message)
}
