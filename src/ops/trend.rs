//! The console's charts. Samples grow further apart as they fill their room, until they span a week.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Fleet, OpError, Operation, Progress, Tenant, Tenants};

const MOST_SAMPLES: usize = 240;
const FIRST_GAP: Duration = Duration::from_secs(2);
const GAP_PER_TENANT: Duration = Duration::from_millis(100);
const LONGEST_GAP: Duration = Duration::from_secs(7 * 86_400 / MOST_SAMPLES as u64);

#[derive(Serialize, Deserialize)]
pub struct ListTrends {}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Trend {
    tenant: String,
    samples: Vec<Sample>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Sample {
    at: Timestamp,
    /// In all, since the tenant started.
    written: u64,
    failed: i64,
}

impl Operation for ListTrends {
    const NAME: &str = "trends";
    const READS_ONLY: bool = true;
    const NEEDS_TENANTS: bool = false;
    type Output = Vec<Trend>;

    fn tenant(&self) -> Option<&str> {
        None
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Vec<Trend>, OpError> {
        let trend = |tenant: &Tenant| Trend { tenant: tenant.name().into(), samples: tenant.samples.lock().clone() };
        Ok(tenants.named(None)?.into_iter().map(trend).collect())
    }
}

impl Fleet {
    pub(super) async fn keep_sampling(&self) -> ! {
        let mut gap = FIRST_GAP;
        loop {
            let (tenants, mut is_full) = (self.tenants(), false);
            for (tenant, engine) in tenants.all.iter().filter_map(|tenant| Some((tenant, tenant.running_engine()?))) {
                let Ok((written, failed)) = engine.totals().await else { continue };
                let mut samples = tenant.samples.lock();
                if samples.len() >= MOST_SAMPLES {
                    let (skip, step) = if gap < LONGEST_GAP { (0, 2) } else { (1, 1) };
                    (*samples, is_full) = (samples.iter().skip(skip).step_by(step).cloned().collect(), true);
                }
                samples.push(Sample { at: Timestamp::now(), written, failed });
            }
            gap = if is_full { (gap * 2).min(LONGEST_GAP) } else { gap };
            let rest = gap.max(GAP_PER_TENANT * tenants.all.len() as u32);
            drop(tenants);
            tokio::time::sleep(rest).await;
        }
    }
}
