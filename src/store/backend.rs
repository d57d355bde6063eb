//! The narrow interface that a database must offer: ordered bytes, read in bulk and committed atomically.

use std::sync::Arc;

use async_trait::async_trait;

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
pub trait Backend: Send + Sync {
    async fn get(&self, keys: Vec<Key>) -> Result<Vec<Option<Vec<u8>>>, StoreError>;

    async fn scan(&self, scans: Vec<Scan>) -> Result<Vec<Vec<(Key, Vec<u8>)>>, StoreError>;

    /// A durable commit makes every earlier one durable too.
    async fn commit(&self, ops: Vec<Op>, durable: bool) -> Result<(), StoreError>;

    async fn scrub(&self) -> Result<(), StoreError>;

    /// An empty store that is thrown away when it is dropped.
    fn scratch(&self) -> Result<Arc<dyn Backend>, StoreError>;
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
