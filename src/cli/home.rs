//! The state that the command line names: a folder, or a database.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::args::Common;
use crate::ops::OpError;
use crate::profile;
use crate::store::postgres::Database;
use crate::store::{Folder, Home, UserBook};

pub enum Whereabouts {
    Folder(Folder),
    Database(Arc<Database>),
}

/// The sole use of some tenants' state, for the length of one command.
pub struct Borrowed {
    pub home: Arc<dyn Home>,
    database: Option<(Arc<Database>, JoinSet<()>)>,
}

impl Whereabouts {
    pub async fn open(common: &Common) -> anyhow::Result<Self> {
        match common.store.as_deref().map(str::trim).filter(|url| !url.is_empty()) {
            None => Ok(Self::Folder(Folder::open(&common.state)?)),
            Some(url) if url.starts_with("postgres://") || url.starts_with("postgresql://") => {
                Ok(Self::Database(Database::open(url).await?))
            }
            Some(_) => Err(OpError::Usage("--store takes a URL that starts with postgres://".into()).into()),
        }
    }

    /// For a command that has no reason to make a state. A mistyped folder would leave an empty one behind.
    pub async fn existing(common: &Common) -> anyhow::Result<Self> {
        if common.store.is_none() && !common.state.exists() {
            profile::load_all(&common.profiles)?;
        }
        Self::open(common).await
    }

    pub fn users(&self) -> &dyn UserBook {
        match self {
            Self::Folder(folder) => folder,
            Self::Database(database) => &**database,
        }
    }

    /// None while a `run`, or another command, has any of them. `tenants` is asked only of a database.
    pub async fn borrow(
        &self,
        tenants: impl FnOnce() -> anyhow::Result<Vec<String>>,
    ) -> anyhow::Result<Option<Borrowed>> {
        let database = match self {
            Self::Folder(folder) => {
                return Ok(folder.try_hold()?.map(|held| Borrowed { home: Arc::new(held), database: None }));
            }
            Self::Database(database) if database.workers().await?.is_empty() => database.clone(),
            Self::Database(_) => return Ok(None),
        };
        let tenants = tenants()?;
        if !database.claim_all(&tenants.iter().map(String::as_str).collect::<Vec<_>>()).await? {
            return Ok(None);
        }
        let renewer = database.clone();
        let renewals = JoinSet::from_iter([async move { renewer.keep_renewing(|| false).await }]);
        Ok(Some(Borrowed { home: database.clone(), database: Some((database, renewals)) }))
    }
}

impl Borrowed {
    /// Leases that are not handed back run out by themselves.
    pub async fn hand_back(self) {
        if let Some((database, _)) = self.database {
            let _ = database.release_all().await;
        }
    }
}
