//! A tenant's state. Whatever must hold together is put in one [`Batch`], which commits whole or not at all.

mod archive;
mod backend;
mod folder;
mod links;
pub mod postgres;
mod queue;
mod rewind;
mod room;
mod roster;
mod rows;
mod sled_backend;
mod sync_state;
mod table;
mod tickets;
mod transfer;
mod users;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock};

pub use backend::{Backend, Home, Key, Op, Scan, Snapshot, StoreError};
pub use folder::{Contact, Folder, FolderError, Held};
pub use links::LONGEST_MERGE_CHAIN;
pub use queue::queued_at;
pub use roster::Listing;
pub use rows::{
    Checkpoint, ConflictRow, Counts, Flight, History, Identity, Intent, Layout, Order, Priority, Received, Restore,
    RotatedToken, Success, SystemFault, TicketKey, Waiter,
};
pub use sled_backend::SledBackend;
pub use sync_state::{HISTORY, SyncState};
pub use table::{Batch, Pages, Table};
pub use transfer::{TransferError, back_up, inspect, restore};
pub use users::{Role, User, UserBook, UserRow, new_token};

use crate::record::{Millis, Side};
use crate::retry::Ticket;

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    backend: Arc<dyn Backend>,
    doorbells: Mutex<HashMap<(String, Side), Arc<Doorbell>>>,
    committing: Arc<RwLock<()>>,
    desk: tokio::sync::Mutex<()>,
    /// None until it is first needed.
    roster: Mutex<Option<roster::Roster>>,
    order_placed: Notify,
}

/// Tells one direction of one sync about work that has been committed for it.
#[derive(Default)]
pub struct Doorbell {
    /// Queue rows that have not been picked up, most urgent first.
    pub rows: Mutex<BTreeSet<Key>>,
    pub ring: Notify,
    /// Rung when a mirror's reader hands changes over.
    pub relayed: Notify,
    /// Rung for the handlers when a ticket changes.
    pub errands: Notify,
}

impl Store {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self(Arc::new(Shared {
            backend,
            doorbells: Mutex::default(),
            committing: Arc::default(),
            desk: tokio::sync::Mutex::default(),
            roster: Mutex::default(),
            order_placed: Notify::new(),
        }))
    }

    pub fn sync(&self, name: &str) -> SyncState {
        SyncState::new(self.clone(), name)
    }

    /// By number.
    pub fn open_failures(&self) -> Table<TicketKey> {
        Table::packed(self, b"f".into())
    }

    /// By number.
    pub fn retrying(&self) -> Table<TicketKey> {
        Table::packed(self, b"r".into())
    }

    /// By number.
    pub fn closed_failures(&self) -> Table<Ticket> {
        Table::json(self, b"c".into())
    }

    /// The last ticket number that was given out.
    pub fn ticket_numbers(&self) -> Table<u64> {
        Table::packed(self, b"n".into())
    }

    /// Replays that are accepted and not yet on their tickets, oldest first.
    pub fn orders(&self) -> Table<Order> {
        Table::json(self, b"o".into())
    }

    pub fn order_placed(&self) -> &Notify {
        &self.0.order_placed
    }

    /// By what failed, and the code.
    pub fn system_faults(&self) -> Table<SystemFault> {
        Table::json(self, b"l".into())
    }

    /// By queue: how many failures it has shared among its members.
    pub fn turns(&self) -> Table<u64> {
        Table::packed(self, b"q".into())
    }

    /// By assignee, in lower case: their open failures.
    pub fn workloads(&self) -> Table<Counts> {
        Table::packed(self, b"w".into())
    }

    /// By system.
    pub fn rotated_tokens(&self) -> Table<RotatedToken> {
        Table::json(self, b"t".into())
    }

    /// By system.
    pub fn identities(&self) -> Table<Identity> {
        Table::json(self, b"i".into())
    }

    /// By system: why a person has paused it.
    pub fn holds(&self) -> Table<String> {
        Table::json(self, b"p".into())
    }

    /// The troubles that people have been told of.
    pub fn alerts(&self) -> Table<std::collections::BTreeMap<String, String>> {
        Table::json(self, b"e".into())
    }

    /// The latest.
    pub fn restores(&self) -> Table<Restore> {
        Table::json(self, b"b".into())
    }

    pub fn is_held(&self) -> bool {
        self.0.backend.is_held()
    }

    pub fn shortage(&self) -> Option<String> {
        self.0.backend.shortage()
    }

    /// By system: when its webhook was last called.
    pub fn notices(&self) -> Table<Millis> {
        Table::json(self, b"h".into())
    }

    /// By token: the record whose write to this object will be answered under it.
    pub fn correlations(&self, object: &str) -> Table<TicketKey> {
        Table::packed(self, [b"k", object.as_bytes(), &[0]].concat())
    }

    /// By token: this object's answers.
    pub fn receipts(&self, object: &str) -> Table<Received> {
        Table::json(self, [b"a", object.as_bytes(), &[0]].concat())
    }

    /// Held from reading a ticket until its change is committed, since operators change them too.
    pub async fn desk(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.0.desk.lock().await
    }

    pub fn doorbell(&self, sync: &str, side: Side) -> Arc<Doorbell> {
        self.0.doorbells.lock().entry((sync.into(), side)).or_default().clone()
    }

    /// Returns once the batch would survive a power cut.
    pub async fn commit(&self, batch: Batch) -> Result<(), StoreError> {
        self.apply(batch, true).await
    }

    /// For a batch whose loss in a crash would only repeat work.
    pub async fn commit_lazily(&self, batch: Batch) -> Result<(), StoreError> {
        self.apply(batch, false).await
    }

    async fn apply(&self, mut batch: Batch, durable: bool) -> Result<(), StoreError> {
        let listings = std::mem::take(&mut batch.listings);
        let (ops, announcements) = batch.finish();
        if ops.is_empty() {
            return Ok(());
        }
        let (store, guard) = (self.clone(), self.0.committing.clone().read_owned().await);
        // Its own task, so that a caller that is cancelled cannot leave queued work unannounced.
        let commit = tokio::spawn(async move {
            // After an error, the batch may or may not be on disk.
            store.0.backend.commit(ops, durable).await.inspect_err(|_| *store.0.roster.lock() = None)?;
            if !listings.is_empty()
                && let Some(roster) = &mut *store.0.roster.lock()
            {
                listings.into_iter().for_each(|(number, listing)| roster.set(number, listing));
            }
            for (sync, side, row) in announcements {
                let doorbell = store.doorbell(&sync, side);
                match row {
                    Some(row) => drop(doorbell.rows.lock().insert(row)),
                    None => doorbell.errands.notify_one(),
                }
                doorbell.ring.notify_one();
            }
            drop(guard);
            Ok(())
        });
        commit.await?
    }

    /// Waits for the commits that are under way.
    pub async fn settled(&self) {
        drop(self.0.committing.write().await);
    }

    pub async fn flush(&self) -> Result<(), StoreError> {
        self.settled().await;
        self.0.backend.commit(Vec::new(), true).await
    }

    /// A temporary store, for work that is too large for memory.
    pub fn scratch(&self) -> Result<Store, StoreError> {
        self.0.backend.scratch().map(Store::new)
    }

    /// Removes what is left on disk of overwritten and deleted rows.
    pub async fn scrub(&self) -> Result<(), StoreError> {
        self.0.backend.scrub().await
    }
}
