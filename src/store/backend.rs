//! The narrow interface that a database must offer: ordered bytes, read in bulk and committed atomically.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Store, UserBook};

pub type Key = Vec<u8>;

pub enum Op {
    Put(Key, Vec<u8>),
    Delete(Key),
    /// Changes a row within the commit. The function may be called more than once, and none deletes the row.
    Update(Key, Box<Change>),
}

type Change = dyn Fn(Option<&[u8]>) -> Result<Option<Vec<u8>>, StoreError> + Send + Sync;

/// Up to `limit` rows that start with `prefix`, in order, from `from` on.
pub struct Scan {
    pub prefix: Key,
    pub from: Key,
    pub limit: usize,
}

#[async_trait]
pub trait Backend: Send + Sync + 'static {
    async fn get(&self, keys: Vec<Key>) -> Result<Vec<Option<Vec<u8>>>, StoreError>;

    async fn scan(&self, scans: Vec<Scan>) -> Result<Vec<Vec<(Key, Vec<u8>)>>, StoreError>;

    /// A durable commit makes every earlier one durable too.
    async fn commit(&self, ops: Vec<Op>, durable: bool) -> Result<(), StoreError>;

    async fn scrub(&self) -> Result<(), StoreError>;

    /// Whether this process alone may write it, and so may act for its tenant.
    fn is_held(&self) -> bool {
        true
    }

    /// Why nothing more should be taken in for now.
    fn shortage(&self) -> Option<String> {
        None
    }

    /// Every row. The caller makes no commit meanwhile.
    async fn snapshot(self: Arc<Self>) -> Result<Box<dyn Snapshot>, StoreError> {
        Ok(Box::new(Scanning(self, Some(Key::new()))))
    }

    /// An empty store that is thrown away when it is dropped.
    fn scratch(&self) -> Result<Arc<dyn Backend>, StoreError>;
}

#[async_trait]
pub trait Snapshot: Send {
    async fn next_rows(&mut self) -> Result<Option<Vec<(Key, Vec<u8>)>>, StoreError>;
}

struct Scanning<B: ?Sized>(Arc<B>, Option<Key>);

#[async_trait]
impl<B: Backend + ?Sized> Snapshot for Scanning<B> {
    async fn next_rows(&mut self) -> Result<Option<Vec<(Key, Vec<u8>)>>, StoreError> {
        let Some(from) = self.1.take() else { return Ok(None) };
        let rows = self.0.scan(vec![Scan { prefix: Key::new(), from, limit: 500 }]).await?.pop().unwrap_or_default();
        self.1 = rows.last().map(|(key, _)| [key, &[0][..]].concat());
        Ok(Some(rows))
    }
}

/// Where every tenant's state is, and the users.
#[async_trait]
pub trait Home: Send + Sync {
    fn store(&self, tenant: &str) -> Store;

    /// Those that have state, in order.
    async fn tenants(&self) -> Result<Vec<String>, StoreError>;

    fn users(&self) -> &dyn UserBook;

    /// Why it cannot take writes now.
    async fn trouble(&self) -> Option<String>;
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("the state cannot be read or written: {0}")]
pub struct StoreError(pub String);

impl StoreError {
    pub fn new(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

impl From<tokio::task::JoinError> for StoreError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::new(error)
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}

impl From<StoreError> for crate::retry::Fault {
    fn from(error: StoreError) -> Self {
        Self::new(crate::retry::Cause::Unavailable, crate::retry::code::STATE_ERROR, error.to_string())
    }
}
