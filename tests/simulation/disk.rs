//! A store in memory that forgets, in a crash, whatever had not been made durable.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tandem_sync::store::{Backend, Key, Op, Scan, StoreError};

use crate::network::Life;

#[derive(Default)]
pub struct Disk {
    rows: BTreeMap<Key, Vec<u8>>,
    /// What each write since the last fsync replaced.
    undo: Vec<(Key, Option<Vec<u8>>)>,
    pub is_full: bool,
}

impl Disk {
    pub fn lose_power(&mut self) {
        for (key, old) in std::mem::take(&mut self.undo).into_iter().rev() {
            self.set(key, old);
        }
    }

    pub fn drop_rows(&mut self, prefix: &[u8]) {
        self.rows.retain(|key, _| !key.starts_with(prefix));
    }

    fn set(&mut self, key: Key, value: Option<Vec<u8>>) -> Option<Vec<u8>> {
        match value {
            Some(value) => self.rows.insert(key, value),
            None => self.rows.remove(&key),
        }
    }
}

/// The disk, as one life of the process has it open.
pub struct Mounted {
    pub disk: Arc<Mutex<Disk>>,
    pub life: Arc<Life>,
}

#[async_trait]
impl Backend for Mounted {
    async fn get(&self, keys: Vec<Key>) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        self.life.step().await;
        let rows = keys.iter().map(|key| self.disk.lock().rows.get(key).cloned()).collect();
        // As with a real store, other tasks may commit before the caller acts on what it has read.
        tokio::task::yield_now().await;
        Ok(rows)
    }

    async fn scan(&self, scans: Vec<Scan>) -> Result<Vec<Vec<(Key, Vec<u8>)>>, StoreError> {
        self.life.step().await;
        let scan = |scan: &Scan| {
            let disk = self.disk.lock();
            let rows = disk.rows.range(scan.from.clone()..).take_while(|(key, _)| key.starts_with(&scan.prefix));
            rows.take(scan.limit).map(|(key, value)| (key.clone(), value.clone())).collect()
        };
        let rows = scans.iter().map(scan).collect();
        tokio::task::yield_now().await;
        Ok(rows)
    }

    async fn commit(&self, ops: Vec<Op>, durable: bool) -> Result<(), StoreError> {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..5))).await;
        self.life.step().await;
        if self.disk.lock().is_full {
            return Err(StoreError::new("No space left on device"));
        }
        for op in ops {
            let mut disk = self.disk.lock();
            let (key, value) = match op {
                Op::Put(key, value) => (key, Some(value)),
                Op::Delete(key) => (key, None),
                Op::Update(key, change) => (key.clone(), change(disk.rows.get(&key).map(Vec::as_slice))?),
            };
            let old = disk.set(key.clone(), value);
            disk.undo.push((key, old));
        }
        if durable {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..10))).await;
            self.life.step().await;
            self.disk.lock().undo.clear();
            self.life.step().await;
        }
        Ok(())
    }

    async fn scrub(&self) -> Result<(), StoreError> {
        Ok(())
    }

    fn scratch(&self) -> Result<Arc<dyn Backend>, StoreError> {
        Ok(Arc::new(Mounted { disk: Arc::default(), life: self.life.clone() }))
    }
}
