//! Accepts that a system, or a sync's objects, are now other ones.

use serde::{Deserialize, Serialize};

use super::{OpError, Operation, Progress, Tenant, Tenants};
use crate::engine::objects_of;
use crate::record::Side;
use crate::store::{Identity, Layout, StoreError};

#[derive(Serialize, Deserialize)]
pub struct Rebind {
    pub tenant: Option<String>,
    pub keep_links: bool,
}

impl Operation for Rebind {
    const NAME: &str = "rebind";
    const READS_ONLY: bool = false;
    /// A line for each thing that was rebound.
    type Output = Vec<String>;

    fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Vec<String>, OpError> {
        let mut done = Vec::new();
        for tenant in tenants.named(self.tenant.as_deref())? {
            let changed = changed_systems(tenant).await?;
            let syncs = affected_syncs(tenant, &changed).await?;
            if !(changed.is_empty() && syncs.is_empty()) {
                tenant.exclusively(self.rebind(tenant, &changed, &syncs)).await?;
            }
            let (name, links) =
                (tenant.name(), if self.keep_links { "keeps its links" } else { "starts with no links" });
            done.extend(
                changed.iter().map(|(it, now)| format!("{name}/{} is now {now}", tenant.profile.systems[*it].name)),
            );
            done.extend(syncs.iter().map(|&it| format!("{name}/{} {links}", tenant.profile.syncs[it].name)));
        }
        if done.is_empty() {
            return Err(OpError::NotFound("nothing to rebind: `tandem status` shows no IDENTITY_CHANGED".into()));
        }
        Ok(done)
    }
}

impl Rebind {
    /// Identities last: until then the systems stay paused, so an interrupted rebind can be repeated.
    async fn rebind(&self, tenant: &Tenant, systems: &[(usize, String)], syncs: &[usize]) -> Result<(), StoreError> {
        for sync in syncs.iter().map(|&index| &tenant.profile.syncs[index]) {
            let state = tenant.store.sync(&sync.name);
            let objects = objects_of(&tenant.profile, sync);
            let layout = match state.layout().get(b"").await? {
                Some(layout) if self.keep_links => state.rewind().await.map(|()| layout)?,
                _ => state
                    .wipe(tenant.clock.now())
                    .await
                    .map(|()| Layout { was_rebound: !self.keep_links, ..Layout::default() })?,
            };
            state.layout().save(b"", &Layout { objects, ..layout }).await?;
        }
        for (index, bound) in systems {
            let identity = Identity { bound: bound.clone(), intruder: None };
            tenant.store.identities().save(&tenant.profile.systems[*index].name, &identity).await?;
        }
        Ok(())
    }
}

/// Each with what it now is.
async fn changed_systems(tenant: &Tenant) -> Result<Vec<(usize, String)>, StoreError> {
    // A login notes who answered. Without the secrets, what the last run noted has to do.
    for (sync, engine) in tenant.profile.syncs.iter().filter_map(|sync| Some((sync, tenant.engine().ok()?))) {
        for side in Side::BOTH.map(|side| &sync.sides[side]) {
            let _ = engine.remotes[side.system].api.probe(&side.object).await;
        }
    }
    let names: Vec<&str> = tenant.profile.systems.iter().map(|system| system.name.as_str()).collect();
    let identities = tenant.store.identities().get_many(&names).await?.into_iter().enumerate();
    Ok(identities.filter_map(|(index, identity)| Some((index, identity?.intruder?))).collect())
}

async fn affected_syncs(tenant: &Tenant, systems: &[(usize, String)]) -> Result<Vec<usize>, StoreError> {
    let mut affected = Vec::new();
    for (index, sync) in tenant.profile.syncs.iter().enumerate() {
        let layout = tenant.store.sync(&sync.name).layout().get(b"").await?;
        let uses = |side: &Side| systems.iter().any(|(system, _)| *system == sync.sides[*side].system);
        if Side::BOTH.iter().any(uses)
            || layout.is_some_and(|it| it.objection(&objects_of(&tenant.profile, sync)).is_some())
        {
            affected.push(index);
        }
    }
    Ok(affected)
}
