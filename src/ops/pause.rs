//! Takes a system offline by hand, and brings it back.

use serde::{Deserialize, Serialize};

use super::{OpError, Operation, Progress, Tenants};
use crate::store::Batch;

#[derive(Serialize, Deserialize)]
pub struct Pause {
    pub tenant: Option<String>,
    /// With none, every system.
    pub system: Option<String>,
    /// Who paused it, and why. With none, it resumes.
    pub reason: Option<String>,
}

impl Operation for Pause {
    const NAME: &str = "pause";
    const READS_ONLY: bool = false;
    /// The systems, each with its tenant.
    type Output = Vec<String>;

    fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Vec<String>, OpError> {
        let mut done = Vec::new();
        for (tenant, index) in tenants.systems(self.tenant.as_deref(), self.system.as_deref())? {
            let (name, mut batch) = (&tenant.profile.systems[index].name, Batch::default());
            match &self.reason {
                Some(reason) => tenant.store.holds().put(&mut batch, name, reason),
                None => tenant.store.holds().delete(&mut batch, name),
            }
            let _desk = tenant.store.desk().await;
            tenant.store.commit(batch).await?;
            tenant.running_engine().iter().for_each(|engine| engine.remotes[index].hold(self.reason.as_deref()));
            done.push(format!("{}/{name}", tenant.name()));
        }
        Ok(done)
    }
}
