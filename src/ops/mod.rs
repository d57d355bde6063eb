//! What an operator can do, each written once. The CLI runs these itself, or asks a running process to.

mod alerts;
mod amend;
mod backup;
mod causes;
mod check;
mod conflicts;
mod explain;
mod failures;
mod faults;
mod fleet;
mod forget;
mod hook;
mod pause;
mod plan;
mod rebind;
mod replay;
mod resync;
mod selection;
mod status;
mod tenants;
mod verify;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use amend::{Amend, Amended, Change};
pub use backup::{Backup, Transferred};
pub use causes::{CauseView, ListCauses};
pub use check::{Check, Checked};
pub use conflicts::{ConflictView, ListConflicts};
pub use explain::{Explain, Explanation};
pub use failures::{FailureDetail, FailureView, ListFailures, ShowFailure};
pub use faults::{FaultView, ListFaults};
pub use fleet::Fleet;
pub use forget::Forget;
pub use hook::Hook;
pub use pause::Pause;
pub use plan::{DryRun, Outlook};
pub use rebind::Rebind;
pub use replay::{Replay, Replayed};
pub use resync::Resync;
pub use selection::{Filter, Selection};
pub use status::{Health, Status, StatusReport};
pub use tenants::{Tenant, Tenants};
pub use verify::{Verified, Verify};

use crate::engine::Trouble;
use crate::profile::ProfileError;
use crate::store::StoreError;

pub trait Operation: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &str;
    /// It changes nothing, so it can be dropped half way or asked again.
    const READS_ONLY: bool;
    /// It is about the profiles as they are on disk, so a running process first reloads them.
    const READS_PROFILES: bool = false;
    type Output: Serialize + DeserializeOwned + Send;

    fn run(&self, tenants: &Tenants, progress: &Progress)
    -> impl Future<Output = Result<Self::Output, OpError>> + Send;
}

/// Told how many more records a long operation has read.
pub type Progress = dyn Fn(u64) + Send + Sync;

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OpError {
    /// The request, or a profile, is wrong.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    NotDone(String),
    #[error("{0}")]
    NotFound(String),
}

impl From<StoreError> for OpError {
    fn from(error: StoreError) -> Self {
        Self::NotDone(error.to_string())
    }
}

impl From<Trouble> for OpError {
    fn from(trouble: Trouble) -> Self {
        Self::NotDone(trouble.to_string())
    }
}

impl From<ProfileError> for OpError {
    fn from(error: ProfileError) -> Self {
        Self::Usage(error.to_string())
    }
}
