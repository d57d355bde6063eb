//! Open failures grouped by their cause, with what to do about each.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{FailureView, Filter, OpError, Operation, Progress, Tenants};
use crate::store::Listing;

#[derive(Serialize, Deserialize)]
pub struct ListCauses {
    pub tenant: Option<String>,
    pub filter: Filter,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct CauseView {
    pub tenant: String,
    pub sync: String,
    pub direction: String,
    pub queue: String,
    pub code: String,
    pub count: usize,
    /// The id, the time and the message of the oldest.
    pub example: String,
    pub since: Timestamp,
    pub message: String,
    pub advice: String,
}

impl Operation for ListCauses {
    const NAME: &str = "failures/causes";
    const READS_ONLY: bool = true;
    const NEEDS_TENANTS: bool = false;
    type Output = Vec<CauseView>;

    fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Vec<CauseView>, OpError> {
        let (mut causes, fits) = (Vec::new(), self.filter.test());
        for tenant in tenants.named(self.tenant.as_deref())? {
            let group = |open: &BTreeMap<u64, Listing>| {
                let mut groups = BTreeMap::new();
                for (number, it) in open.iter().filter(|(_, it)| fits(it)) {
                    groups.entry((&it.code, &it.queue, &it.sync, it.source as u8)).or_insert((*number, 0)).1 += 1;
                }
                groups.into_values().unzip()
            };
            let (oldest, counts): (Vec<u64>, Vec<usize>) = tenant.store.listings(group).await?;
            for (ticket, count) in tenant.store.open_tickets(&oldest).await?.into_iter().zip(counts) {
                let Some(ticket) = ticket else { continue };
                let advice = tenant.advice(&ticket.fault.code).into();
                let FailureView { id: example, tenant, sync, direction, queue, code, since, message, .. } =
                    tenant.view(&ticket);
                let queue = queue.unwrap_or_default();
                causes.push(CauseView { tenant, sync, direction, queue, code, count, example, since, message, advice });
            }
        }
        self.arrange(&mut causes);
        Ok(causes)
    }

    fn arrange(&self, causes: &mut Vec<CauseView>) {
        causes.sort_by_key(|cause| std::cmp::Reverse(cause.count));
    }
}
