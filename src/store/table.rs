//! Typed rows under a key prefix, and the batch that changes them.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Counts, Key, Op, Scan, Store, StoreError};
use crate::record::Side;

const FEW_NAMES: usize = 16;

/// Rows that there are millions of are packed. The rest are JSON, which can gain a field without a migration.
#[derive(Clone, Copy)]
enum Codec {
    Packed,
    Json,
}

impl Codec {
    fn encode(self, row: &impl Serialize) -> Vec<u8> {
        let encoded = match self {
            Codec::Packed => postcard::to_stdvec(row).ok(),
            Codec::Json => serde_json::to_vec(row).ok(),
        };
        encoded.expect("rows are plain data, which always encodes")
    }

    fn decode<V: DeserializeOwned>(self, bytes: &[u8]) -> Result<V, StoreError> {
        let decoded = match self {
            Codec::Packed => postcard::from_bytes(bytes).ok(),
            Codec::Json => serde_json::from_slice(bytes).ok(),
        };
        decoded.ok_or_else(|| StoreError(format!("a row of {} is damaged", std::any::type_name::<V>())))
    }
}

pub struct Table<V> {
    store: Store,
    prefix: Key,
    codec: Codec,
    row: PhantomData<fn() -> V>,
}

impl<V: Serialize + DeserializeOwned + 'static> Table<V> {
    pub(super) fn packed(store: &Store, prefix: Key) -> Self {
        Self { store: store.clone(), prefix, codec: Codec::Packed, row: PhantomData }
    }

    pub(super) fn json(store: &Store, prefix: Key) -> Self {
        Self { codec: Codec::Json, ..Self::packed(store, prefix) }
    }

    pub(super) fn key(&self, name: impl AsRef<[u8]>) -> Key {
        [&self.prefix, name.as_ref()].concat()
    }

    pub async fn get(&self, name: impl AsRef<[u8]>) -> Result<Option<V>, StoreError> {
        Ok(self.get_many(&[name]).await?.pop().flatten())
    }

    pub async fn get_many(&self, names: &[impl AsRef<[u8]>]) -> Result<Vec<Option<V>>, StoreError> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let rows = self.store.0.backend.get(names.iter().map(|name| self.key(name)).collect()).await?;
        rows.into_iter().map(|row| row.map(|bytes| self.codec.decode(&bytes)).transpose()).collect()
    }

    /// As `get_many`, for a table that is usually empty: one look then answers for all.
    pub async fn get_sparse(&self, names: &[impl AsRef<[u8]>]) -> Result<Vec<Option<V>>, StoreError> {
        if names.len() > FEW_NAMES && self.first().await?.is_none() {
            return Ok(names.iter().map(|_| None).collect());
        }
        self.get_many(names).await
    }

    /// For each of `starts`, the first `limit` rows whose names begin with it.
    pub async fn starting_with(
        &self,
        starts: &[impl AsRef<[u8]>],
        limit: usize,
    ) -> Result<Vec<Vec<(Key, V)>>, StoreError> {
        self.scan(starts.iter().map(|start| Scan { prefix: self.key(start), from: self.key(start), limit }).collect())
            .await
    }

    /// At most `limit` rows, from this name on.
    pub async fn from(&self, name: impl AsRef<[u8]>, limit: usize) -> Result<Vec<(Key, V)>, StoreError> {
        let scan = Scan { prefix: self.prefix.clone(), from: self.key(name), limit };
        Ok(self.scan(vec![scan]).await?.pop().unwrap_or_default())
    }

    pub async fn first(&self) -> Result<Option<(Key, V)>, StoreError> {
        Ok(self.starting_with(&[b""], 1).await?.pop().and_then(|mut rows| rows.pop()))
    }

    /// Every row whose name begins with `start`, `size` at a time.
    pub fn pages(self, start: impl AsRef<[u8]>, size: usize) -> Pages<V> {
        Pages { prefix: self.key(&start), from: Some(self.key(&start)), size, table: self }
    }

    async fn scan(&self, scans: Vec<Scan>) -> Result<Vec<Vec<(Key, V)>>, StoreError> {
        if scans.is_empty() {
            return Ok(Vec::new());
        }
        let row = |(key, bytes): (Key, Vec<u8>)| Ok((key[self.prefix.len()..].to_vec(), self.codec.decode(&bytes)?));
        self.store.0.backend.scan(scans).await?.into_iter().map(|rows| rows.into_iter().map(row).collect()).collect()
    }

    pub fn put(&self, batch: &mut Batch, name: impl AsRef<[u8]>, row: &V) {
        batch.ops.push(Op::Put(self.key(name), self.codec.encode(row)));
    }

    pub fn delete(&self, batch: &mut Batch, name: impl AsRef<[u8]>) {
        batch.ops.push(Op::Delete(self.key(name)));
    }

    /// For a row that several writers share. `change` runs inside the commit.
    pub fn update(
        &self,
        batch: &mut Batch,
        name: impl AsRef<[u8]>,
        change: impl Fn(Option<V>) -> Option<V> + Send + Sync + 'static,
    ) {
        batch.ops.push(update(self.key(name), self.codec, change));
    }

    /// Commits one row by itself.
    pub async fn save(&self, name: impl AsRef<[u8]>, row: &V) -> Result<(), StoreError> {
        let mut batch = Batch::default();
        self.put(&mut batch, name, row);
        self.store.commit(batch).await
    }
}

fn update<V: Serialize + DeserializeOwned>(
    key: Key,
    codec: Codec,
    change: impl Fn(Option<V>) -> Option<V> + Send + Sync + 'static,
) -> Op {
    let on_bytes = move |old: Option<&[u8]>| {
        let old = old.map(|bytes| codec.decode(bytes)).transpose()?;
        Ok(change(old).map(|new| codec.encode(&new)))
    };
    Op::Update(key, Box::new(on_bytes))
}

pub struct Pages<V> {
    table: Table<V>,
    prefix: Key,
    from: Option<Key>,
    size: usize,
}

impl<V: Serialize + DeserializeOwned + 'static> Pages<V> {
    pub async fn next(&mut self) -> Result<Option<Vec<(Key, V)>>, StoreError> {
        let Some(from) = self.from.take() else { return Ok(None) };
        let scan = Scan { prefix: self.prefix.clone(), from, limit: self.size };
        let rows = self.table.scan(vec![scan]).await?.pop().unwrap_or_default();
        let last = rows.last().filter(|_| rows.len() == self.size);
        self.from = last.map(|(name, _)| self.table.key([name, &[0][..]].concat()));
        Ok(Some(rows).filter(|rows| !rows.is_empty()))
    }

    pub async fn all(mut self) -> Result<Vec<(Key, V)>, StoreError> {
        let mut all = Vec::new();
        while let Some(rows) = self.next().await? {
            all.extend(rows);
        }
        Ok(all)
    }
}

/// A sync and a direction that have new work, with its queue row if it has one.
pub(super) type Announcement = (String, Side, Option<Key>);

#[derive(Default)]
#[must_use]
pub struct Batch {
    ops: Vec<Op>,
    pub(super) counts: BTreeMap<Key, Counts>,
    pub(super) announcements: Vec<Announcement>,
    /// Changes to the open failures, by number.
    pub(super) listings: Vec<(u64, Option<super::Listing>)>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.ops.is_empty()
    }

    pub(super) fn finish(mut self) -> (Vec<Op>, Vec<Announcement>) {
        for (key, more) in self.counts.into_iter().filter(|(_, more)| *more != Counts::default()) {
            self.ops.push(update(key, Codec::Packed, move |old: Option<Counts>| Some(old.unwrap_or_default() + more)));
        }
        self.announcements.dedup();
        (self.ops, self.announcements)
    }
}
