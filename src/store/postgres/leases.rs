//! One lease for each tenant. Taking one raises its epoch, which every commit checks, and a holder that cannot renew
//! stops trusting its own well before the database lets anyone else have it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Database, query};
use crate::store::{Store, StoreError};

const LEASE_SECONDS: f64 = 10.0;
/// From when a renewal was asked for, which is before the database read its clock.
const TRUSTED_FOR: Duration = Duration::from_secs(7);
const BETWEEN_RENEWALS: Duration = Duration::from_secs(2);

pub struct Lease {
    pub(super) id: i32,
    pub(super) epoch: i64,
    /// None once it has lapsed, which is for good.
    trusted_until: Mutex<Option<Instant>>,
    is_given_up: AtomicBool,
    changed: Arc<Notify>,
}

/// A tenant's lease, as the database has it.
pub struct Holding {
    pub tenant: String,
    pub holder: Option<String>,
    pub free_for: Duration,
}

impl Lease {
    pub fn is_sound(&self) -> bool {
        self.trusted_until.lock().is_some_and(|until| Instant::now() < until)
    }

    pub(super) fn lapse(&self) {
        *self.trusted_until.lock() = None;
        self.changed.notify_one();
    }

    /// For when nothing more will be sent or committed under it.
    pub fn give_up(&self) {
        self.is_given_up.store(true, Ordering::SeqCst);
        self.lapse();
    }
}

impl Database {
    pub fn lease(&self, tenant: &str) -> Option<Arc<Lease>> {
        self.leases.lock().get(tenant).cloned()
    }

    /// Takes up to `most` of these tenants that nobody holds, and gives their names.
    pub async fn claim(&self, tenants: &[&str], most: usize) -> Result<Vec<String>, StoreError> {
        let sql = "INSERT INTO tandem_tenants (name) SELECT name FROM unnest($1::text[]) name
                   WHERE name NOT IN (SELECT name FROM tandem_tenants) ORDER BY name ON CONFLICT DO NOTHING";
        query(&self.control, sql, &[&tenants]).await?;
        let sql = "WITH free AS MATERIALIZED (
                       SELECT id FROM tandem_tenants WHERE name = ANY($2) AND expires_at <= now() LIMIT $3 FOR UPDATE SKIP LOCKED)
                   UPDATE tandem_tenants t SET holder = $1, epoch = epoch + 1, expires_at = now() + make_interval(secs => $4)
                   FROM free WHERE t.id = free.id RETURNING name, t.id, epoch";
        let until = Some(Instant::now() + TRUSTED_FOR);
        let rows = query(&self.control, sql, &[&self.name, &tenants, &(most as i64), &LEASE_SECONDS]).await?;
        for row in &rows {
            let (trusted_until, changed) = (until.into(), self.leases_changed.clone());
            let lease = Lease { id: row.get(1), epoch: row.get(2), trusted_until, is_given_up: false.into(), changed };
            self.leases.lock().insert(row.get(0), Arc::new(lease));
            self.stores.lock().insert(row.get(0), Store::new(self.backend(row.get(0))));
        }
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    /// Takes all of them or none.
    pub async fn claim_all(&self, tenants: &[&str]) -> Result<bool, StoreError> {
        let has_all = self.claim(tenants, tenants.len()).await?.len() == tenants.len();
        if !has_all {
            self.release_all().await?;
        }
        Ok(has_all)
    }

    /// Renews this process's leases. A worker that `is_open` also says that it is there to take tenants and letters.
    pub async fn renew(&self, is_open: bool) -> Result<(), StoreError> {
        let leases: Vec<Arc<Lease>> = self.leases.lock().values().cloned().collect();
        let (ids, epochs): (Vec<i32>, Vec<i64>) = leases.iter().map(|lease| (lease.id, lease.epoch)).unzip();
        let sql = "WITH present AS (
                       INSERT INTO tandem_workers SELECT $1, now() + make_interval(secs => $4) WHERE $5
                       ON CONFLICT (name) DO UPDATE SET expires_at = excluded.expires_at)
                   UPDATE tandem_tenants t SET expires_at = now() + make_interval(secs => $4)
                   FROM unnest($2::integer[], $3::bigint[]) own (id, epoch)
                   WHERE (t.id, t.epoch, holder) = (own.id, own.epoch, $1) AND expires_at > now() RETURNING t.id";
        let until = Instant::now() + TRUSTED_FOR;
        let rows = query(&self.control, sql, &[&self.name, &ids, &epochs, &LEASE_SECONDS, &is_open]).await?;
        let renewed: HashSet<i32> = rows.iter().map(|row| row.get(0)).collect();
        for lease in leases {
            let mut trusted = lease.trusted_until.lock();
            *trusted = trusted.filter(|old| Instant::now() < *old && renewed.contains(&lease.id)).map(|_| until);
        }
        Ok(())
    }

    pub async fn keep_renewing(&self, is_open: impl Fn() -> bool) -> ! {
        let mut is_failing = false;
        loop {
            tokio::time::sleep(if is_failing { BETWEEN_RENEWALS / 4 } else { BETWEEN_RENEWALS }).await;
            let renewed = self.renew(is_open()).await;
            if let Some(error) = renewed.as_ref().err().filter(|_| !is_failing) {
                tracing::error!(%error, "the leases cannot be renewed; no call is sent once they lapse");
            }
            is_failing = renewed.is_err();
        }
    }

    /// Frees the leases that have been given up, and tells the other workers.
    pub async fn release(&self) -> Result<(), StoreError> {
        let given_up = |lease: &&Arc<Lease>| lease.is_given_up.load(Ordering::SeqCst);
        let (ids, epochs): (Vec<i32>, Vec<i64>) =
            self.leases.lock().values().filter(given_up).map(|it| (it.id, it.epoch)).unzip();
        if !ids.is_empty() {
            let sql = "WITH freed AS (
                           UPDATE tandem_tenants t SET holder = NULL, expires_at = now()
                           FROM unnest($1::integer[], $2::bigint[]) own (id, epoch) WHERE (t.id, t.epoch) = (own.id, own.epoch))
                       SELECT pg_notify('tandem', '')";
            query(&self.control, sql, &[&ids, &epochs]).await?;
            let freed: Vec<_> = self.leases.lock().extract_if(|_, lease| ids.contains(&lease.id)).collect();
            freed.iter().for_each(|(tenant, _)| drop(self.stores.lock().remove(tenant)));
        }
        Ok(())
    }

    pub async fn release_all(&self) -> Result<(), StoreError> {
        self.leases.lock().values().for_each(|lease| lease.give_up());
        self.release().await
    }

    /// From now on the others count without this worker. It also sweeps up after any that have died.
    pub async fn leave(&self) -> Result<(), StoreError> {
        let sql = "WITH gone AS (DELETE FROM tandem_workers WHERE name = $1 OR expires_at < now()) SELECT pg_notify('tandem', '')";
        query(&self.control, sql, &[&self.name]).await.map(drop)
    }

    /// Those that are alive, in order.
    pub async fn workers(&self) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT name FROM tandem_workers WHERE expires_at > now() ORDER BY name";
        Ok(query(&self.pool, sql, &[]).await?.iter().map(|row| row.get(0)).collect())
    }

    /// Of one tenant, or of all.
    pub async fn holdings(&self, tenant: Option<&str>) -> Result<Vec<Holding>, StoreError> {
        let sql = "SELECT name, CASE WHEN expires_at > now() THEN holder END, greatest(extract(epoch FROM now() - expires_at), 0)::float8
                   FROM tandem_tenants WHERE $1::text IS NULL OR name = $1";
        let holding = |row: &tokio_postgres::Row| Holding {
            tenant: row.get(0),
            holder: row.get(1),
            free_for: Duration::try_from_secs_f64(row.get(2)).unwrap_or_default(),
        };
        Ok(query(&self.pool, sql, &[&tenant]).await?.iter().map(holding).collect())
    }
}
