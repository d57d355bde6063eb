//! Reads records again, for changes that no poll showed. What is found is planned like any other change.

use serde::{Deserialize, Serialize};

use super::{OpError, Operation, Progress, Tenant, Tenants};
use crate::engine::Pass;
use crate::plan::Work;
use crate::record::{Millis, Side};
use crate::store::{Batch, Checkpoint, History, Priority};

#[derive(Serialize, Deserialize)]
pub struct Resync {
    pub tenant: Option<String>,
    pub sync: Option<String>,
    /// With neither of these, everything.
    pub since: Option<Millis>,
    pub ids: Vec<String>,
}

impl Operation for Resync {
    const NAME: &str = "resync";
    const READS_ONLY: bool = false;
    /// The syncs, each with its tenant.
    type Output = Vec<String>;

    fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Vec<String>, OpError> {
        let syncs = match &self.sync {
            Some(sync) if !self.ids.is_empty() => vec![tenants.one_sync(self.tenant.as_deref(), sync)?],
            sync => tenants.syncs(self.tenant.as_deref(), sync.as_deref())?,
        };
        for &(tenant, index) in &syncs {
            match self.ids.is_empty() {
                true => tenant.exclusively(self.rewind(tenant, index)).await?,
                false => self.queue(tenant, index).await?,
            }
        }
        Ok(syncs
            .iter()
            .map(|(tenant, index)| format!("{}/{}", tenant.name(), tenant.profile.syncs[*index].name))
            .collect())
    }
}

impl Resync {
    async fn queue(&self, tenant: &Tenant, index: usize) -> Result<(), OpError> {
        let (sync, mut batch) = (&tenant.profile.syncs[index], Batch::default());
        let mut work = crate::record::Sides::<Vec<Work>>::default();
        for id in &self.ids {
            let (ids, _) = tenant.records_named(index, id).await?;
            Side::BOTH.into_iter().for_each(|side| work[side].extend(ids[side].iter().cloned().map(Work::Retry)));
        }
        for side in Side::BOTH.into_iter().filter(|&side| sync.sides[side].reach.lists && !sync.sides[side].is_mirror) {
            if sync.is_mirror && !sync.sides[side].reach.reads {
                return Err(OpError::NotDone(format!("{} has no `read`, so resync it whole", sync.sides[side].object)));
            }
            let work = std::mem::take(&mut work[side]);
            tenant.store.sync(&sync.name).enqueue(&mut batch, side, Priority::Live, work, tenant.clock.now());
        }
        Ok(tenant.store.commit(batch).await?)
    }

    /// A feed that goes by its own marks cannot be asked for a time, so it is read whole.
    async fn rewind(&self, tenant: &Tenant, index: usize) -> Result<(), OpError> {
        let (state, mut batch) = (tenant.store.sync(&tenant.profile.syncs[index].name), Batch::default());
        for side in Side::BOTH {
            let has_marks =
                state.checkpoints(side).get(Pass::Live.name()).await?.is_some_and(|it| it.position.is_some());
            let since = self.since.filter(|_| !has_marks);
            if since.is_none() {
                state.reread(&mut batch, side, History::Rereading);
            }
            for (pass, since) in [Pass::Live, Pass::SweepRemovals].into_iter().zip([since, self.since]) {
                let back = move |old: Checkpoint| {
                    since.map_or(old.clone(), |since| Checkpoint { from: old.from.min(since), ..Checkpoint::default() })
                };
                state.checkpoints(side).update(&mut batch, pass.name(), move |old| old.map(back));
            }
        }
        Ok(tenant.store.commit(batch).await?)
    }
}
