//! The store on sled 0.34, and what it takes to make that durable.

mod parts;
mod shedding;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::{Mutex, RwLock};
use sled::transaction::TransactionError;
use tempfile::TempDir;
use tokio::sync::Semaphore;

use super::{Backend, Key, Op, Scan, StoreError, room};
use parts::{PARTS, apply, join};
use shedding::Wear;

const CACHE_BYTES: u64 = 16 << 20;
/// The folder, beside the databases, for temporary ones.
pub const SCRATCH: &str = ".scratch";

/// For all databases. Each thread that has used one keeps memory of its own, so callers wait as tasks.
static THREADS: Semaphore = Semaphore::const_new(16);

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        Self::new(error)
    }
}

pub struct SledBackend(Arc<Shared>);

struct Shared {
    path: PathBuf,
    /// Read-locked by every use, and write-locked to open or close it.
    open: RwLock<Option<Open>>,
    working: Arc<Semaphore>,
    syncing: Arc<Semaphore>,
    wear: Wear,
    _removed_on_drop: Option<TempDir>,
}

impl Shared {
    fn new(path: PathBuf, _removed_on_drop: Option<TempDir>) -> Arc<Self> {
        let [working, syncing] = [2, 1].map(|threads| Arc::new(Semaphore::new(threads)));
        Arc::new(Self { path, open: RwLock::new(None), working, syncing, wear: Wear::default(), _removed_on_drop })
    }
}

struct Open {
    /// Tells it from other openings of the same database.
    opening: u64,
    db: sled::Db,
    file: File,
    /// Write-locked by a transaction, so that no reader sees some parts of a value without the rest.
    rows: RwLock<()>,
    committed: AtomicU64,
    synced: Mutex<u64>,
}

impl SledBackend {
    /// The database is opened when it is first used.
    pub fn new(path: PathBuf) -> Self {
        Self(Shared::new(path, None))
    }

    /// One that is thrown away when it is dropped.
    pub fn temporary_in(parent: &Path) -> Result<Arc<dyn Backend>, StoreError> {
        let folder =
            tempfile::Builder::new().prefix("tandem-").permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
        Ok(Arc::new(Self(Shared::new(folder.path().join("db"), Some(folder)))))
    }

    async fn with<T: Send + 'static>(
        &self,
        own: &Arc<Semaphore>,
        job: impl FnOnce(&Open) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (shared, turns) = (self.0.clone(), (own.clone().acquire_owned().await, THREADS.acquire().await));
        tokio::task::spawn_blocking(move || {
            let _turns = turns;
            let result = loop {
                if let Some(open) = &*shared.open.read() {
                    break job(open);
                }
                let mut slot = shared.open.write();
                if slot.is_none() {
                    *slot = Some(
                        Open::at(&shared.path)
                            .inspect_err(|_| shared.path.parent().into_iter().for_each(room::drop_ballast))?,
                    );
                }
            };
            // After a failed write, as on a full disk, sled fails every write until it is reopened.
            result.inspect_err(|_| {
                *shared.open.write() = None;
                shared.path.parent().into_iter().for_each(room::drop_ballast);
            })
        })
        .await?
    }
}

#[async_trait]
impl Backend for SledBackend {
    async fn get(&self, keys: Vec<Key>) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        self.0.note_rows(keys.len());
        self.with(&self.0.working, move |open| {
            let _rows = open.rows.read();
            let get = |key: &Key| open.db.get(key)?.map(|head| join(key, &head, |part| open.db.get(part))).transpose();
            keys.iter().map(get).collect()
        })
        .await
    }

    async fn scan(&self, scans: Vec<Scan>) -> Result<Vec<Vec<(Key, Vec<u8>)>>, StoreError> {
        let scan = move |open: &Open| {
            let _rows = open.rows.read();
            scans.iter().map(|scan| open.scan(scan)).collect::<Result<Vec<_>, _>>()
        };
        self.with(&self.0.working, scan).await.inspect(|found| self.0.note_rows(found.iter().map(Vec::len).sum()))
    }

    async fn commit(&self, ops: Vec<Op>, durable: bool) -> Result<(), StoreError> {
        self.0.note_rows(ops.len());
        let _open_until_synced = self.0.wear.commits.read().await;
        let (opening, number) =
            self.with(&self.0.working, move |open| Ok((open.opening, open.transact(&ops)?))).await?;
        let number = number?;
        let sync = move |open: &Open| match open.opening == opening {
            true => open.sync_through(number),
            false => Err(StoreError::new("it was reopened before a commit had reached the disk")),
        };
        if durable { self.with(&self.0.syncing, sync).await } else { Ok(()) }
    }

    /// sled's log keeps old values until their space is reused, so the live rows are copied to a new one.
    async fn scrub(&self) -> Result<(), StoreError> {
        let shared = self.0.clone();
        tokio::task::spawn_blocking(move || {
            let mut slot = shared.open.write();
            let old = slot.take().map_or_else(|| Open::at(&shared.path), Ok)?;
            let new = Open::at(&beside(&shared.path, "new"))?;
            for row in old.db.iter() {
                let (key, value) = row?;
                new.db.insert(key, value)?;
            }
            new.sync_through(1)?;
            drop((old, new));
            fs::rename(&shared.path, beside(&shared.path, "old"))?;
            finish_scrub(&shared.path)
        })
        .await?
    }

    fn shortage(&self) -> Option<String> {
        room::shortage(self.0.path.parent()?)
    }

    fn scratch(&self) -> Result<Arc<dyn Backend>, StoreError> {
        let parent = self.0.path.with_file_name(SCRATCH);
        fs::create_dir_all(&parent)?;
        Self::temporary_in(&parent)
    }
}

/// A leading dot keeps these apart from every tenant's name.
fn beside(path: &Path, role: &str) -> PathBuf {
    path.with_file_name(format!(".{role}-{}", path.file_name().unwrap_or_default().display()))
}

/// The copy is complete once the original has been moved aside. Before that, it is thrown away.
fn finish_scrub(path: &Path) -> Result<(), StoreError> {
    let (new, old) = (beside(path, "new"), beside(path, "old"));
    if old.exists() && !path.exists() {
        fs::rename(&new, path)?;
        sync_folders(path)?;
    }
    Ok([new, old].iter().filter(|leftover| leftover.exists()).try_for_each(fs::remove_dir_all)?)
}

fn sync_folders(path: &Path) -> std::io::Result<()> {
    path.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
}

impl Open {
    fn at(path: &Path) -> Result<Self, StoreError> {
        finish_scrub(path)?;
        let config = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(Some(5000));
        let mut tries = 0;
        let db = loop {
            match config.open() {
                // sled lets go of its lock a moment after it is dropped.
                Err(sled::Error::Io(error)) if error.kind() == std::io::ErrorKind::Other && tries < 100 => tries += 1,
                opened => break opened?,
            }
            std::thread::sleep(Duration::from_millis(20));
        };
        if !db.was_recovered() {
            File::open(path.join("conf"))?.sync_all()?;
            sync_folders(path)?;
        }
        let file = File::open(path.join("db"))?;
        Ok(Self {
            opening: fastrand::u64(..),
            db,
            file,
            rows: RwLock::default(),
            committed: AtomicU64::new(0),
            synced: Mutex::new(0),
        })
    }

    fn scan(&self, scan: &Scan) -> Result<Vec<(Key, Vec<u8>)>, StoreError> {
        let mut rows = Vec::new();
        for row in self.db.range(scan.from.as_slice()..).take(scan.limit) {
            let (key, head) = row?;
            if !key.starts_with(&scan.prefix) || key.starts_with(&[PARTS]) {
                break;
            }
            rows.push((key.to_vec(), join(&key, &head, |part| self.db.get(part))?));
        }
        Ok(rows)
    }

    /// A transaction, because `apply_batch` hoards memory. Gives the commit's number, or why one of its updates refused.
    fn transact(&self, ops: &[Op]) -> Result<Result<u64, StoreError>, StoreError> {
        let _rows = self.rows.write();
        match self.db.transaction(|tree| ops.iter().try_for_each(|op| apply(tree, op))) {
            Ok(()) => Ok(Ok(self.committed.fetch_add(1, Ordering::SeqCst) + 1)),
            Err(TransactionError::Abort(refusal)) => Ok(Err(refusal)),
            Err(TransactionError::Storage(error)) => Err(error.into()),
        }
    }

    /// `flush` is no fsync. Commits that wait here together share one.
    fn sync_through(&self, number: u64) -> Result<(), StoreError> {
        let mut synced = self.synced.lock();
        if *synced < number {
            let covered = self.committed.load(Ordering::SeqCst);
            self.db.flush()?;
            self.file.sync_data()?;
            *synced = covered;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn large_values_survive_shrinking_scrubbing_and_reopening() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("acme");
        let store = SledBackend::new(path.clone());
        let put = |key: &[u8], value: Vec<u8>| Op::Put(key.into(), value);
        let secret = b"erase me".repeat(9000);
        store.commit(vec![put(b"a1", secret), put(b"a2", vec![2; 70_000]), put(b"b", vec![3])], true).await.unwrap();
        store.commit(vec![put(b"a1", vec![1; 7000])], true).await.unwrap();
        store.scrub().await.unwrap();
        drop(store);

        assert!(!fs::read(path.join("db")).unwrap().windows(8).any(|bytes| bytes == b"erase me"));
        let scan = Scan { prefix: b"a".into(), from: b"a".into(), limit: 10 };
        let rows = SledBackend::new(path).scan(vec![scan]).await.unwrap();
        assert_eq!(rows, [[(b"a1".to_vec(), vec![1; 7000]), (b"a2".to_vec(), vec![2; 70_000])]]);
    }
}
