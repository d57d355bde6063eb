//! `concurrency` and `rate_limit`. Under pressure the calls in flight are halved, and they then grow back step by step.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, sleep_until};

use crate::profile::Rate;

const CALM_BEFORE_GROWING: Duration = Duration::from_secs(3);
const BETWEEN_STEPS: Duration = Duration::from_secs(1);
const STEPS_TO_FULL: usize = 16;

pub struct Throttle {
    most: usize,
    slots: Semaphore,
    width: parking_lot::Mutex<Width>,
    pace: Option<Mutex<DefaultDirectRateLimiter>>,
    reads: Mutex<()>,
}

struct Width {
    allowed: usize,
    /// Slots that are in use, and are to be withdrawn as they come free.
    excess: usize,
    narrowed_at: Instant,
    grows_at: Instant,
    /// The server has asked for no call before this.
    quiet_until: Instant,
}

pub struct Slot<'a> {
    throttle: &'a Throttle,
    permit: Option<SemaphorePermit<'a>>,
    taken_at: Instant,
}

impl Throttle {
    pub fn new(concurrency: usize, rate: Option<Rate>) -> Self {
        // Evenly spaced, with no burst: any burst would put more than `calls` into some span.
        let (quota, now) = (rate.and_then(|rate| Quota::with_period(rate.per / rate.calls.get())), Instant::now());
        Self {
            most: concurrency,
            slots: Semaphore::new(concurrency),
            width: Width { allowed: concurrency, excess: 0, narrowed_at: now, grows_at: now, quiet_until: now }.into(),
            pace: quota.map(|quota| Mutex::new(RateLimiter::direct(quota.allow_burst(NonZeroU32::MIN)))),
            reads: Mutex::default(),
        }
    }

    pub fn allowed(&self) -> usize {
        self.width.lock().allowed
    }

    /// Reads line up behind each other first, so a write never waits long after the read that it rests on.
    pub async fn admit(&self, is_write: bool) -> Slot<'_> {
        let _in_line = if is_write { None } else { Some(self.reads.lock().await) };
        let mut slot = Slot { throttle: self, permit: self.slots.acquire().await.ok(), taken_at: Instant::now() };
        while let Some(until) = { Some(self.width.lock().quiet_until) }.filter(|until| *until > Instant::now()) {
            sleep_until(until).await;
        }
        if let Some(pace) = &self.pace {
            let limiter = pace.lock().await;
            while let Err(early) = limiter.check() {
                sleep(early.wait_time_from(limiter.clock().now())).await;
            }
        }
        slot.taken_at = Instant::now();
        slot
    }
}

impl Slot<'_> {
    pub fn succeeded(self) {
        let (throttle, now) = (self.throttle, Instant::now());
        let mut width = throttle.width.lock();
        if width.allowed < throttle.most && now >= width.grows_at {
            let step = throttle.most.div_ceil(STEPS_TO_FULL).min(throttle.most - width.allowed);
            let kept = step.min(width.excess);
            (width.allowed, width.excess, width.grows_at) =
                (width.allowed + step, width.excess - kept, now + BETWEEN_STEPS);
            throttle.slots.add_permits(step - kept);
        }
    }

    /// Calls that were in flight together meet the same pressure, and count as one.
    pub fn met_pressure(self, quiet_for: Duration) {
        let (mut width, now) = (self.throttle.width.lock(), Instant::now());
        (width.quiet_until, width.grows_at) =
            (width.quiet_until.max(now + quiet_for), now + quiet_for + CALM_BEFORE_GROWING);
        if self.taken_at >= width.narrowed_at {
            let cut = width.allowed / 2;
            width.excess += cut - self.throttle.slots.forget_permits(cut);
            (width.allowed, width.narrowed_at) = (width.allowed - cut, now);
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut width = self.throttle.width.lock();
        if let Some(permit) = self.permit.take_if(|_| width.excess > 0) {
            width.excess -= 1;
            permit.forget();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn all_slots(throttle: &Throttle) -> Vec<Slot<'_>> {
        std::iter::from_fn(|| throttle.admit(true).now_or_never()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn one_burst_of_refusals_halves_the_calls_once_and_they_grow_back() {
        let throttle = Throttle::new(8, None);
        let burst = all_slots(&throttle);
        sleep(Duration::from_millis(10)).await;
        burst.into_iter().for_each(|slot| slot.met_pressure(Duration::from_secs(2)));
        assert_eq!(all_slots(&throttle).len(), 0, "Retry-After holds every call");
        let mut widths = Vec::new();
        for _ in 0..6 {
            sleep(Duration::from_secs(3)).await;
            let slots = all_slots(&throttle);
            widths.push(slots.len());
            slots.into_iter().for_each(Slot::succeeded);
        }
        assert_eq!(widths, [4, 4, 5, 6, 7, 8]);
    }
}
