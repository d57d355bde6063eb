//! `concurrency` and `rate_limit`.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use crate::profile::Rate;

const CROWDED_FOR: Duration = Duration::from_secs(60);

pub struct Throttle {
    concurrency: usize,
    slots: Arc<Semaphore>,
    /// One fewer than the slots, so that a call can always go.
    spare: Arc<Semaphore>,
    pace: Option<Mutex<DefaultDirectRateLimiter>>,
    reads: Mutex<()>,
}

impl Throttle {
    pub fn new(concurrency: usize, rate: Option<Rate>) -> Self {
        // Evenly spaced, with no burst: any burst would put more than `calls` into some span.
        let quota = rate.and_then(|rate| Quota::with_period(rate.per / rate.calls.get()));
        Self {
            concurrency,
            slots: Arc::new(Semaphore::new(concurrency)),
            spare: Arc::new(Semaphore::new(concurrency - 1)),
            pace: quota.map(|quota| Mutex::new(RateLimiter::direct(quota.allow_burst(NonZeroU32::MIN)))),
            reads: Mutex::default(),
        }
    }

    /// Reads line up behind each other first, so a write never waits long after the read that it rests on.
    pub async fn admit(&self, is_write: bool) -> Option<SemaphorePermit<'_>> {
        let _in_line = if is_write { None } else { Some(self.reads.lock().await) };
        let slot = self.slots.acquire().await.ok();
        if let Some(pace) = &self.pace {
            let limiter = pace.lock().await;
            while let Err(early) = limiter.check() {
                tokio::time::sleep(early.wait_time_from(limiter.clock().now())).await;
            }
        }
        slot
    }

    /// Takes half of the usable slots away for a while.
    pub fn narrow(&self) {
        let count = (self.spare.available_permits().min(self.concurrency) as u32).div_ceil(2);
        let Ok(spare) = self.spare.clone().try_acquire_many_owned(count) else { return };
        let slots = self.slots.clone();
        tokio::spawn(async move {
            let _withheld = (spare, slots.acquire_many_owned(count).await);
            tokio::time::sleep(CROWDED_FOR).await;
        });
    }
}
