//! Copying a whole state out to a backup, and back in. Neither knows which database it is in.

use std::path::{Path, PathBuf};

use tokio::sync::mpsc;

use super::archive::{ArchiveReader, ArchiveWriter, Entry};
use super::{Batch, Home, Key, Op, Restore, RotatedToken, Scan, Store, StoreError};
use crate::record::Clock;

const ROWS_PER_COMMIT: usize = 2000;
const BYTES_PER_COMMIT: usize = 4 << 20;

fn about(path: &Path) -> impl Fn(std::io::Error) -> TransferError {
    move |error| TransferError::File(path.into(), error)
}

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("{0}: {1}")]
    File(PathBuf, std::io::Error),
    #[error("{0} has state already; add --replace to replace it with the backup's")]
    Occupied(String),
    #[error("the backup has no tenant named `{0}`")]
    NoTenant(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Each tenant is as it was at one instant. Gives the count of rows.
pub async fn back_up(home: &dyn Home, tenants: &[String], with_users: bool, path: &Path) -> Result<u64, TransferError> {
    // A mistyped path must not cost a file that is something else.
    if path.metadata().is_ok_and(|it| it.len() > 0) {
        ArchiveReader::open(path).map_err(|_| about(path)(std::io::Error::other("it exists, and is not a backup")))?;
    }
    let (mut writer, target) = (ArchiveWriter::beside(path).map_err(about(path))?, path.to_owned());
    let (sender, mut entries) = mpsc::channel::<Vec<Entry>>(4);
    let writing = tokio::task::spawn_blocking(move || {
        std::iter::from_fn(|| entries.blocking_recv())
            .flatten()
            .try_for_each(|entry| writer.add(entry))
            .map(|()| writer)
    });
    let mut count = 0;
    // A send fails only when the writer has, and its error is the one to give.
    if with_users {
        let _ = sender.send(vec![Entry::Users(home.users().rows().await?)]).await;
    }
    for name in tenants {
        let store = home.store(name);
        let _still = store.0.committing.write().await;
        let _ = sender.send(vec![Entry::Tenant(name.clone(), Clock::Wall.now())]).await;
        let mut pages = store.0.backend.clone().snapshot().await?;
        while let Some(rows) = pages.next_rows().await?.filter(|_| !sender.is_closed()) {
            count += rows.len() as u64;
            let _ = sender.send(rows.into_iter().map(|(key, value)| Entry::Row(key, value)).collect()).await;
        }
    }
    drop(sender);
    let writer = writing.await.map_err(StoreError::from)?.map_err(about(path))?;
    tokio::task::spawn_blocking(move || writer.finish(&target))
        .await
        .map_err(StoreError::from)?
        .map_err(about(path))?;
    Ok(count)
}

/// Reads the whole file, and gives the tenants in it that would be restored.
pub fn inspect(path: &Path, only: Option<&str>) -> Result<Vec<String>, TransferError> {
    let (mut reader, mut names) = (ArchiveReader::open(path).map_err(about(path))?, Vec::new());
    while let Some(entry) = reader.next_entry().map_err(about(path))? {
        if let Entry::Tenant(name, _) = entry {
            names.extend(only.is_none_or(|only| only.eq_ignore_ascii_case(&name)).then_some(name));
        }
    }
    only.filter(|_| names.is_empty()).map_or(Ok(names), |name| Err(TransferError::NoTenant(name.into())))
}

/// `tenants` are from `inspect`. One that is cut short is marked so, and does not run. Gives the count of rows.
pub async fn restore(
    home: &dyn Home,
    tenants: &[String],
    with_users: bool,
    replace: bool,
    path: &Path,
) -> Result<u64, TransferError> {
    for name in tenants.iter().filter(|_| !replace) {
        if home.store(name).has_synced().await? {
            return Err(TransferError::Occupied(name.clone()));
        }
    }
    let (mut reader, mut count) = (ArchiveReader::open(path).map_err(about(path))?, 0);
    let mut loading: Option<Loading> = None;
    while let Some(entry) = reader.next_entry().map_err(about(path))? {
        match (entry, &mut loading) {
            (Entry::Users(users), _) if with_users && !users.is_empty() => home.users().seed(&users).await?,
            (Entry::Tenant(name, backup_at), _) => {
                Loading::finish(loading.take()).await?;
                if tenants.contains(&name) {
                    let restore = Restore { backup_at, at: Clock::Wall.now(), is_complete: false };
                    loading = Some(Loading::begin(home.store(&name), restore).await?);
                }
            }
            (Entry::Row(key, value), Some(loading)) => count += loading.add(key, value).await.map(|()| 1)?,
            _ => {}
        }
    }
    Ok(Loading::finish(loading).await.map(|()| count)?)
}

struct Loading {
    store: Store,
    restore: Restore,
    ops: Vec<Op>,
    bytes: usize,
}

impl Store {
    /// A login alone leaves rows too, and those are no state to lose.
    async fn has_synced(&self) -> Result<bool, StoreError> {
        let syncs = Scan { prefix: b"s".into(), from: b"s".into(), limit: 1 };
        Ok(!self.0.backend.scan(vec![syncs]).await?.concat().is_empty())
    }
}

impl Loading {
    async fn begin(store: Store, restore: Restore) -> Result<Self, StoreError> {
        store.restores().save(b"", &restore).await?;
        let (kept, mut from) = ([store.restores().key(b""), store.rotated_tokens().key(b"")], Key::new());
        loop {
            let rows =
                store.0.backend.scan(vec![Scan { prefix: Key::new(), from, limit: ROWS_PER_COMMIT }]).await?.concat();
            let Some((last, _)) = rows.last() else { return Ok(Self { store, restore, ops: Vec::new(), bytes: 0 }) };
            from = [last, &[0][..]].concat();
            let doomed = rows.into_iter().filter(|(key, _)| !kept.iter().any(|prefix| key.starts_with(prefix)));
            store.0.backend.commit(doomed.map(|(key, _)| Op::Delete(key)).collect(), false).await?;
        }
    }

    async fn add(&mut self, key: Key, value: Vec<u8>) -> Result<(), StoreError> {
        let tokens = self.store.rotated_tokens();
        // A refresh token dies when it is used, so the newer one is the only one that works.
        if let Some(system) = key.strip_prefix(&tokens.key(b"")[..]) {
            let (token, mut batch): (RotatedToken, _) =
                (serde_json::from_slice(&value).map_err(StoreError::new)?, Batch::default());
            tokens.update(&mut batch, system, move |held| {
                held.filter(|held| held.at >= token.at).or(Some(token.clone()))
            });
            return self.store.commit(batch).await;
        }
        self.bytes += value.len();
        self.ops.extend((key != self.store.restores().key(b"")).then_some(Op::Put(key, value)));
        if self.ops.len() >= ROWS_PER_COMMIT || self.bytes >= BYTES_PER_COMMIT {
            self.bytes = 0;
            self.store.0.backend.commit(std::mem::take(&mut self.ops), false).await?;
        }
        Ok(())
    }

    async fn finish(loading: Option<Self>) -> Result<(), StoreError> {
        let Some(Self { store, restore, ops, .. }) = loading else { return Ok(()) };
        store.0.backend.commit(ops, true).await?;
        store.restores().save(b"", &Restore { is_complete: true, ..restore }).await
    }
}
