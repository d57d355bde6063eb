use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{OpError, Operation, Progress, Tenant, Tenants};
use crate::record::{Id, Side};
use crate::store::StoreError;

#[derive(Default, Serialize, Deserialize)]
pub struct ListConflicts {
    pub tenant: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ConflictView {
    pub tenant: String,
    pub sync: String,
    /// The left record.
    #[schema(value_type = String)]
    pub record: Id,
    #[schema(value_type = String)]
    pub counterpart: Id,
    pub field: String,
    pub kept: serde_json::Value,
    pub lost: serde_json::Value,
    #[schema(value_type = String)]
    pub winner: Side,
    pub at: Timestamp,
}

impl Operation for ListConflicts {
    const NAME: &str = "conflicts/list";
    const READS_ONLY: bool = true;
    const NEEDS_TENANTS: bool = false;
    type Output = Vec<ConflictView>;

    fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Vec<ConflictView>, OpError> {
        let mut views = Vec::new();
        for (tenant, sync) in tenants.syncs(self.tenant.as_deref(), None)? {
            views.extend(tenant.conflicts(&tenant.profile.syncs[sync].name, None).await?);
        }
        self.arrange(&mut views);
        Ok(views)
    }

    fn arrange(&self, views: &mut Vec<ConflictView>) {
        views.sort_by_key(|view| view.at);
    }
}

impl Tenant {
    /// Of one left record, or of all.
    pub(super) async fn conflicts(&self, sync: &str, left: Option<&str>) -> Result<Vec<ConflictView>, StoreError> {
        let start = left.map(|left| format!("{left}\0")).unwrap_or_default();
        let rows = self.store.sync(sync).conflicts().pages(start, 1000).all().await?;
        let oldest_kept = self.clock.now() - self.profile.retention;
        let rows = rows.into_iter().map(|(_, row)| row).filter(|row| row.conflict.at >= oldest_kept);
        let views = rows.map(|row| ConflictView {
            tenant: self.name().into(),
            sync: sync.into(),
            record: row.ids.left,
            counterpart: row.ids.right,
            field: row.conflict.field,
            kept: row.conflict.kept.to_json(),
            lost: row.conflict.lost.to_json(),
            winner: row.conflict.winner,
            at: row.conflict.at.timestamp(),
        });
        Ok(views.collect())
    }
}
