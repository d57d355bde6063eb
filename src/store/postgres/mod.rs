//! The state in PostgreSQL, shared by several workers. The database decides who holds each tenant, by its own clock.

mod connect;
mod leases;
mod post;
mod rows;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use deadpool_postgres::Pool;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::{Backend, Home, Store, StoreError, UserBook, UserRow};
use connect::Server;
pub use leases::{Holding, Lease};
pub use post::{Delivery, Letter};
use rows::Rows;

/// Beside these, a worker has one for its leases and one that listens.
const CONNECTIONS: usize = 8;
/// Any number, as long as every release uses the same.
const MIGRATION_LOCK: i64 = 0x74616e64656d;
/// Each runs once, in order. One that has been released is never changed.
const MIGRATIONS: [&str; 2] = [include_str!("1-tables.sql"), include_str!("2-first-users.sql")];

pub struct Database {
    server: Server,
    pool: Pool,
    /// Apart, so that no load can starve a renewal.
    control: Pool,
    /// This process, in the `holder` column.
    pub name: String,
    leases: Mutex<HashMap<String, Arc<Lease>>>,
    /// One for each lease, since its commits must take turns.
    stores: Mutex<HashMap<String, Store>>,
    /// Rung when a lease has been given up, here or elsewhere.
    pub leases_changed: Arc<Notify>,
    pub letter_came: Notify,
}

type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

impl From<tokio_postgres::Error> for StoreError {
    /// A server's detail can quote a row, so only its message is given.
    fn from(error: tokio_postgres::Error) -> Self {
        let cause = std::error::Error::source(&error).map(|cause| format!("{error}: {cause}"));
        Self::new(error.as_db_error().map(|it| it.message().into()).or(cause).unwrap_or_else(|| error.to_string()))
    }
}

impl From<deadpool_postgres::PoolError> for StoreError {
    fn from(error: deadpool_postgres::PoolError) -> Self {
        if let deadpool_postgres::PoolError::Backend(error) = error { error.into() } else { Self::new(error) }
    }
}

async fn query(pool: &Pool, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, StoreError> {
    let client = pool.get().await?;
    Ok(client.query(&client.prepare_cached(sql).await?, parameters).await?)
}

impl Database {
    /// Brings its tables up to date.
    pub async fn open(url: &str) -> Result<Arc<Self>, StoreError> {
        let server = Server::parse(url)?;
        let host = whoami::hostname().unwrap_or_default();
        let database = Self {
            pool: server.pool(CONNECTIONS)?,
            control: server.pool(1)?,
            name: format!("{host}/{}/{:04x}", std::process::id(), fastrand::u16(..)),
            server,
            leases: Mutex::default(),
            stores: Mutex::default(),
            leases_changed: Arc::default(),
            letter_came: Notify::new(),
        };
        database.migrate().await.map(|()| Arc::new(database))
    }

    /// Without the tenant's lease, it can only be read.
    pub fn backend(&self, tenant: &str) -> Arc<dyn Backend> {
        Arc::new(Rows::new(self.pool.clone(), tenant, self.lease(tenant)))
    }

    async fn migrate(&self) -> Result<(), StoreError> {
        let mut client = self.pool.get().await?;
        let transaction = client.transaction().await?;
        transaction.execute("SELECT pg_advisory_xact_lock($1)", &[&MIGRATION_LOCK]).await?;
        if transaction.query_one("SELECT to_regclass('tandem_migrations') IS NULL", &[]).await?.get(0) {
            transaction.batch_execute("CREATE TABLE tandem_migrations (version bigint PRIMARY KEY)").await?;
        }
        let done: i64 =
            transaction.query_one("SELECT coalesce(max(version), 0) FROM tandem_migrations", &[]).await?.get(0);
        let due = MIGRATIONS
            .get(done as usize..)
            .ok_or_else(|| StoreError::new("a later release has changed its tables; use that one"))?;
        for (version, sql) in (done + 1..).zip(due) {
            transaction.batch_execute(sql).await?;
            transaction.execute("INSERT INTO tandem_migrations VALUES ($1)", &[&version]).await?;
        }
        Ok(transaction.commit().await?)
    }
}

#[async_trait]
impl Home for Database {
    fn store(&self, tenant: &str) -> Store {
        self.stores.lock().get(tenant).cloned().unwrap_or_else(|| Store::new(self.backend(tenant)))
    }

    async fn tenants(&self) -> Result<Vec<String>, StoreError> {
        let sql = r#"SELECT name FROM tandem_tenants t,
                     LATERAL (SELECT FROM tandem_rows WHERE tenant = t.id LIMIT 1) r ORDER BY name COLLATE "C""#;
        Ok(query(&self.pool, sql, &[]).await?.iter().map(|row| row.get(0)).collect())
    }

    fn users(&self) -> &dyn UserBook {
        self
    }

    async fn trouble(&self) -> Option<String> {
        query(&self.pool, "SELECT 1", &[]).await.err().map(|error| error.to_string())
    }
}

#[async_trait]
impl UserBook for Database {
    async fn rows(&self) -> Result<Vec<UserRow>, StoreError> {
        let rows = query(&self.pool, "SELECT users FROM tandem_users", &[]).await?;
        serde_json::from_str(rows.first().map_or("[]", |row| row.get(0))).map_err(StoreError::new)
    }

    async fn swap(&self, old: &[UserRow], new: &[UserRow]) -> Result<bool, StoreError> {
        let [old, new] = [old, new].map(|rows| serde_json::json!(rows).to_string());
        let sql =
            "UPDATE tandem_users SET users = $2, has_changed = true WHERE users::jsonb = $1::text::jsonb RETURNING 1";
        Ok(!query(&self.pool, sql, &[&old, &new]).await?.is_empty())
    }

    async fn seed(&self, rows: &[UserRow]) -> Result<(), StoreError> {
        let sql = "UPDATE tandem_users SET users = $1, has_changed = true WHERE users = '[]' AND NOT has_changed";
        query(&self.pool, sql, &[&serde_json::json!(rows).to_string()]).await.map(drop)
    }
}
