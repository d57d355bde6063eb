//! sled keeps the pages of a load in memory, whatever its cache's size. So a database that has worked hard is closed
//! once it is quiet, and its next use opens it again.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Shared;
use crate::store::room;

/// Rows read or written. Fewer leave too little behind to be worth an opening.
const HARD_WORK: usize = 20_000;
const QUIET: Duration = Duration::from_secs(30);
const MOST_WHILE_QUIET: usize = 1000;
/// Opening takes up to a millisecond for each megabyte, and the tenant waits for it.
const LARGEST_FILE: u64 = 1 << 30;

#[derive(Default)]
pub struct Wear {
    rows: AtomicUsize,
    /// Read-locked from a commit until its sync, which must find the same opening.
    pub commits: tokio::sync::RwLock<()>,
}

impl Shared {
    pub(super) fn note_rows(self: &Arc<Self>, count: usize) {
        let before = self.wear.rows.fetch_add(count, Ordering::Relaxed);
        if before < HARD_WORK && before + count >= HARD_WORK {
            tokio::spawn(shed_when_quiet(Arc::downgrade(self)));
        }
    }

    fn close_if_safe(&self) {
        let mut slot = self.open.write();
        // Opening needs free space.
        let has_room = self.path.parent().and_then(room::shortage).is_none();
        slot.take_if(|open| {
            has_room
                && open.file.metadata().is_ok_and(|file| file.len() <= LARGEST_FILE)
                && open.sync_through(open.committed.load(Ordering::SeqCst)).is_ok()
        });
    }
}

async fn shed_when_quiet(database: Weak<Shared>) -> Option<()> {
    let rows = || Some(database.upgrade()?.wear.rows.load(Ordering::Relaxed));
    loop {
        let before = rows()?;
        tokio::time::sleep(QUIET).await;
        if rows()? - before <= MOST_WHILE_QUIET {
            break;
        }
    }
    let shared = database.upgrade()?;
    let (_no_commit, closing) = (shared.wear.commits.write().await, shared.clone());
    shared.wear.rows.store(0, Ordering::Relaxed);
    tokio::task::spawn_blocking(move || closing.close_if_safe()).await.ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Backend, Op, Scan, SledBackend};

    #[tokio::test(start_paused = true)]
    async fn it_is_closed_only_after_hard_work_and_a_quiet_spell_and_keeps_every_commit() {
        let folder = tempfile::tempdir().unwrap();
        let (store, mut rows) = (SledBackend::new(folder.path().join("acme")), 0usize);
        let mut is_closed_after = async |spells: &[usize]| {
            for &count in spells {
                let puts = (rows..rows + count).map(|row| Op::Put(row.to_be_bytes().into(), vec![1]));
                store.commit(puts.collect(), false).await.unwrap();
                rows += count;
                tokio::time::sleep(QUIET * 6 / 10).await;
            }
            store.0.open.read().is_none()
        };
        assert!(!is_closed_after(&[10, 0, 0, 0]).await);
        assert!(!is_closed_after(&[HARD_WORK, 2000, 2000]).await);
        assert!(is_closed_after(&[10, 10, 10]).await);

        let all = Scan { prefix: Vec::new(), from: Vec::new(), limit: usize::MAX };
        assert_eq!(store.scan(vec![all]).await.unwrap()[0].len(), rows);
    }
}
