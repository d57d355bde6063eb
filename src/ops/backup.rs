use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{OpError, Operation, Progress, Tenants};
use crate::store::{TransferError, back_up};

#[derive(Serialize, Deserialize)]
pub struct Backup {
    pub tenant: Option<String>,
    /// Absolute, since a running process may be the one to write it.
    pub file: PathBuf,
}

/// What a backup holds, or a restore has put back.
#[derive(Serialize, Deserialize)]
pub struct Transferred {
    pub tenants: Vec<String>,
    pub rows: u64,
}

impl From<TransferError> for OpError {
    fn from(error: TransferError) -> Self {
        Self::NotDone(error.to_string())
    }
}

impl Operation for Backup {
    const NAME: &str = "backup";
    const READS_ONLY: bool = true;
    type Output = Transferred;

    fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Transferred, OpError> {
        let home = tenants.home.as_deref().ok_or_else(|| OpError::NotDone("this needs the whole state".into()))?;
        // A tenant that has lost its profile has state too.
        let mut names = home.tenants().await?;
        if let Some(only) = &self.tenant {
            names.retain(|name| name.eq_ignore_ascii_case(only));
            if names.is_empty() {
                tenants.named(Some(only))?;
            }
        }
        let rows = back_up(home, &names, self.tenant.is_none(), &self.file).await?;
        Ok(Transferred { tenants: names, rows })
    }
}
