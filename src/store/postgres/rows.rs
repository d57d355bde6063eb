//! One tenant's rows. A commit is a single statement that checks the lease, so a worker that freezes holds no lock,
//! and one that has lost its lease changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use deadpool_postgres::{ClientWrapper, Object, Pool};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Lease, query};
use crate::store::{Backend, Key, Op, Scan, SledBackend, Snapshot, StoreError};

const COMMIT: &str = "
    WITH lease AS (SELECT FROM tandem_tenants WHERE (id, epoch) = ($1, $2) AND expires_at > now() FOR KEY SHARE),
    gone AS (DELETE FROM tandem_rows WHERE tenant = $1 AND key = ANY($3) AND EXISTS (SELECT FROM lease)),
    put AS (INSERT INTO tandem_rows SELECT $1, * FROM unnest($4::bytea[], $5::bytea[]) WHERE EXISTS (SELECT FROM lease)
            ON CONFLICT (tenant, key) DO UPDATE SET value = excluded.value)
    SELECT FROM lease";
const GET: &str = "SELECT key, value FROM tandem_rows WHERE tenant = (SELECT id FROM tandem_tenants WHERE name = $1) AND key = ANY($2)";
const SCAN: &str = "
    SELECT place, key, value FROM unnest($2::bytea[], $3::bytea[], $4::bigint[]) WITH ORDINALITY scan (first, beyond, most, place),
    LATERAL (SELECT key, value FROM tandem_rows WHERE tenant = (SELECT id FROM tandem_tenants WHERE name = $1)
             AND key >= first AND key < beyond ORDER BY key LIMIT most) found
    ORDER BY place, key";

#[derive(Clone)]
pub struct Rows(Arc<Shared>);

struct Shared {
    pool: Pool,
    tenant: String,
    lease: Option<Arc<Lease>>,
    /// Commits that arrive while one is under way go together in the next.
    waiting: Mutex<Vec<Waiting>>,
    committing: tokio::sync::Mutex<()>,
}

type Waiting = (Vec<Op>, oneshot::Sender<Result<(), StoreError>>);
/// None for a row that is to be deleted.
type Changes = BTreeMap<Key, Option<Vec<u8>>>;

fn unleased() -> StoreError {
    StoreError::new("this worker does not hold the tenant's lease")
}

impl Rows {
    pub fn new(pool: Pool, tenant: &str, lease: Option<Arc<Lease>>) -> Self {
        Self(Arc::new(Shared {
            pool,
            tenant: tenant.into(),
            lease,
            waiting: Mutex::default(),
            committing: Default::default(),
        }))
    }

    async fn read(&self, keys: &[&Key]) -> Result<HashMap<Key, Vec<u8>>, StoreError> {
        if keys.is_empty() {
            return Ok(HashMap::default());
        }
        Ok(query(&self.0.pool, GET, &[&self.0.tenant, &keys])
            .await?
            .iter()
            .map(|row| (row.get(0), row.get(1)))
            .collect())
    }

    async fn commit_waiting(self) {
        let _turn = self.0.committing.lock().await;
        let (commits, told): (Vec<Vec<Op>>, Vec<_>) = std::mem::take(&mut *self.0.waiting.lock()).into_iter().unzip();
        let outcomes = if commits.is_empty() { Ok(Vec::new()) } else { self.commit_together(commits).await };
        for (index, sender) in told.into_iter().enumerate() {
            let _ = sender.send(outcomes.as_ref().map_or_else(|error| Err(error.clone()), |each| each[index].clone()));
        }
    }

    /// Only the lease's holder writes, so a row that is read here is still the same when the statement runs.
    async fn commit_together(&self, commits: Vec<Vec<Op>>) -> Result<Vec<Result<(), StoreError>>, StoreError> {
        let lease = self.0.lease.as_ref().filter(|lease| lease.is_sound()).ok_or_else(unleased)?;
        let updated =
            commits.iter().flatten().filter_map(|op| if let Op::Update(key, _) = op { Some(key) } else { None });
        let (stored, mut changes) = (self.read(&updated.collect::<Vec<_>>()).await?, Changes::new());
        let outcomes =
            commits.into_iter().map(|ops| resolve(ops, &changes, &stored).map(|own| changes.extend(own))).collect();
        let gone: Vec<&Key> = changes.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| key).collect();
        let (keys, values): (Vec<&Key>, Vec<&Vec<u8>>) =
            changes.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))).unzip();
        let leased = query(&self.0.pool, COMMIT, &[&lease.id, &lease.epoch, &gone, &keys, &values]).await;
        // A statement with no answer may yet land. A new epoch is what makes sure that it cannot.
        leased
            .and_then(|rows| if rows.is_empty() { Err(unleased()) } else { Ok(outcomes) })
            .inspect_err(|_| lease.lapse())
    }
}

fn resolve(ops: Vec<Op>, earlier: &Changes, stored: &HashMap<Key, Vec<u8>>) -> Result<Changes, StoreError> {
    let mut own = Changes::new();
    for op in ops {
        let (key, value) = match op {
            Op::Put(key, value) => (key, Some(value)),
            Op::Delete(key) => (key, None),
            Op::Update(key, change) => {
                let old = own.get(&key).or_else(|| earlier.get(&key)).map_or_else(|| stored.get(&key), Option::as_ref);
                let new = change(old.map(Vec::as_slice))?;
                (key, new)
            }
        };
        own.insert(key, value);
    }
    Ok(own)
}

/// The first key that does not start with `prefix`. No key starts with the highest byte.
fn beyond(prefix: &[u8]) -> Key {
    let Some(last) = prefix.iter().rposition(|&byte| byte < u8::MAX) else { return vec![u8::MAX] };
    [&prefix[..last], &[prefix[last] + 1]].concat()
}

#[async_trait]
impl Backend for Rows {
    async fn get(&self, keys: Vec<Key>) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        let found = self.read(&keys.iter().collect::<Vec<_>>()).await?;
        Ok(keys.iter().map(|key| found.get(key).cloned()).collect())
    }

    async fn scan(&self, scans: Vec<Scan>) -> Result<Vec<Vec<(Key, Vec<u8>)>>, StoreError> {
        let firsts: Vec<&Key> = scans.iter().map(|scan| &scan.from).collect();
        let (ends, limits): (Vec<Key>, Vec<i64>) =
            scans.iter().map(|it| (beyond(&it.prefix), it.limit.try_into().unwrap_or(i64::MAX))).unzip();
        let mut found = vec![Vec::new(); scans.len()];
        for row in query(&self.0.pool, SCAN, &[&self.0.tenant, &firsts, &ends, &limits]).await? {
            found[row.get::<_, i64>(0) as usize - 1].push((row.get(1), row.get(2)));
        }
        Ok(found)
    }

    /// Every commit is durable.
    async fn commit(&self, ops: Vec<Op>, _durable: bool) -> Result<(), StoreError> {
        if ops.is_empty() {
            return Ok(());
        }
        let (sender, outcome) = oneshot::channel();
        self.0.waiting.lock().push((ops, sender));
        tokio::spawn(self.clone().commit_waiting());
        outcome.await.map_err(StoreError::new)?
    }

    async fn scrub(&self) -> Result<(), StoreError> {
        Ok(self.0.pool.get().await?.batch_execute("VACUUM tandem_rows").await?)
    }

    fn is_held(&self) -> bool {
        self.0.lease.as_ref().is_some_and(|lease| lease.is_sound())
    }

    async fn snapshot(self: Arc<Self>) -> Result<Box<dyn Snapshot>, StoreError> {
        // Out of the pool, so that its transaction ends with it.
        let client = Object::take(self.0.pool.get().await?);
        client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        Ok(Box::new(Frozen { client, tenant: self.0.tenant.clone(), from: Key::new() }))
    }

    fn scratch(&self) -> Result<Arc<dyn Backend>, StoreError> {
        SledBackend::temporary_in(&std::env::temp_dir())
    }
}

struct Frozen {
    client: ClientWrapper,
    tenant: String,
    from: Key,
}

#[async_trait]
impl Snapshot for Frozen {
    async fn next_rows(&mut self) -> Result<Option<Vec<(Key, Vec<u8>)>>, StoreError> {
        let rows =
            self.client.query(SCAN, &[&self.tenant, &vec![&self.from], &vec![beyond(b"")], &vec![1000i64]]).await?;
        let rows: Vec<(Key, Vec<u8>)> = rows.iter().map(|row| (row.get(1), row.get(2))).collect();
        let Some((last, _)) = rows.last() else { return Ok(None) };
        self.from = [last, &[0][..]].concat();
        Ok(Some(rows))
    }
}
