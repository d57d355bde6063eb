//! The log of faults that belong to no record.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{OpError, Operation, Progress, Tenants};

#[derive(Serialize, Deserialize)]
pub struct ListFaults {
    pub tenant: Option<String>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct FaultView {
    pub tenant: String,
    /// What failed, such as `polling crm for contacts`.
    pub about: String,
    pub code: String,
    /// Of the latest.
    pub message: String,
    pub http_status: Option<u16>,
    pub count: u64,
    pub first: Timestamp,
    pub last: Timestamp,
}

impl Operation for ListFaults {
    const NAME: &str = "failures/faults";
    const READS_ONLY: bool = true;
    const NEEDS_TENANTS: bool = false;
    type Output = Vec<FaultView>;

    fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Vec<FaultView>, OpError> {
        let mut views = Vec::new();
        for tenant in tenants.named(self.tenant.as_deref())? {
            views.extend(tenant.store.system_faults().pages(b"", 1000).all().await?.into_iter().map(|(_, it)| {
                FaultView {
                    tenant: tenant.name().into(),
                    about: it.about,
                    code: it.fault.code,
                    message: it.fault.message,
                    http_status: it.fault.status,
                    count: it.count,
                    first: it.first.timestamp(),
                    last: it.last.timestamp(),
                }
            }));
        }
        self.arrange(&mut views);
        Ok(views)
    }

    fn arrange(&self, views: &mut Vec<FaultView>) {
        views.sort_by_key(|view| std::cmp::Reverse(view.last));
    }
}
