//! The console's charts. Samples grow further apart as they fill their room, until they span a week.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

use crate::ops::Fleet;

const MOST_SAMPLES: usize = 240;
const FIRST_GAP: Duration = Duration::from_secs(2);
const GAP_PER_TENANT: Duration = Duration::from_millis(100);
const LONGEST_GAP: Duration = Duration::from_secs(7 * 86_400 / MOST_SAMPLES as u64);

#[derive(Default)]
pub struct Trends(Mutex<HashMap<String, Vec<Sample>>>);

#[derive(Serialize, ToSchema)]
pub struct Trend {
    tenant: String,
    samples: Vec<Sample>,
}

#[derive(Clone, Serialize, ToSchema)]
struct Sample {
    at: Timestamp,
    /// In all, since `run` started.
    written: u64,
    failed: i64,
}

impl Trends {
    pub fn of<'a>(&self, tenants: impl Iterator<Item = &'a str>) -> Vec<Trend> {
        let all = self.0.lock();
        tenants.map(|name| Trend { tenant: name.into(), samples: all.get(name).cloned().unwrap_or_default() }).collect()
    }

    pub async fn keep_sampling(&self, fleet: &Fleet) {
        let mut gap = FIRST_GAP;
        loop {
            let (engines, mut is_full) = (fleet.tenants().engines().collect::<Vec<_>>(), false);
            for engine in &engines {
                let Ok((written, failed)) = engine.totals().await else { continue };
                let sample = Sample { at: Timestamp::now(), written, failed };
                let mut all = self.0.lock();
                let samples = all.entry(engine.profile.tenant.clone()).or_default();
                if samples.len() >= MOST_SAMPLES {
                    let (skip, step) = if gap < LONGEST_GAP { (0, 2) } else { (1, 1) };
                    (*samples, is_full) = (samples.iter().skip(skip).step_by(step).cloned().collect(), true);
                }
                samples.push(sample);
            }
            gap = if is_full { (gap * 2).min(LONGEST_GAP) } else { gap };
            tokio::time::sleep(gap.max(GAP_PER_TENANT * engines.len() as u32)).await;
        }
    }
}
