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
mod trend;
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
pub use fleet::{Fleet, PATIENCE, ask_worker};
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
pub use trend::{ListTrends, Trend};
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
    /// It calls their systems or changes their state, so it runs only in the process that holds them.
    const NEEDS_TENANTS: bool = true;
    type Output: Serialize + DeserializeOwned + Send;

    /// The one that it was asked of. None is all.
    fn tenant(&self) -> Option<&str>;

    fn run(&self, tenants: &Tenants, progress: &Progress)
    -> impl Future<Output = Result<Self::Output, OpError>> + Send;

    /// Before workers share it: makes the checks that need to see it whole, and gives its tenants if it names some.
    fn vet(&self, _tenants: &Tenants) -> impl Future<Output = Result<Option<Vec<String>>, OpError>> + Send {
        async { Ok(None) }
    }

    /// Puts in order the output of several workers, which has been joined.
    fn arrange(&self, _output: &mut Self::Output) {}
}

/// Something that needs to know every operation.
pub trait Registry {
    fn add<O: Operation>(&mut self);
}

pub fn register_all<R: Registry>(mut registry: R) -> R {
    registry.add::<Status>();
    registry.add::<ListFailures>();
    registry.add::<ShowFailure>();
    registry.add::<ListCauses>();
    registry.add::<ListFaults>();
    registry.add::<ListConflicts>();
    registry.add::<ListTrends>();
    registry.add::<Amend>();
    registry.add::<Replay>();
    registry.add::<Verify>();
    registry.add::<DryRun>();
    registry.add::<Explain>();
    registry.add::<Rebind>();
    registry.add::<Forget>();
    registry.add::<Check>();
    registry.add::<Pause>();
    registry.add::<Resync>();
    registry.add::<Backup>();
    registry.add::<Hook>();
    registry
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
    /// What it is about belongs to another worker.
    #[error("no worker that answered holds that tenant; try again")]
    Elsewhere,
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
