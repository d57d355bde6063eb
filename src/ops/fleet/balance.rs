//! A worker's share of the tenants. Each works its own out from the same list of workers, so none has to lead.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Fleet, PATIENCE};
use crate::ops::OpError;
use crate::store::StoreError;
use crate::store::postgres::Database;

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// A tenant that is free for this long is one that the workers with room have no profile for.
const UNWANTED_AFTER: Duration = Duration::from_secs(5);

/// Tenants that are held beyond its share, because none of these workers took them.
#[derive(Default)]
pub(super) struct Adopted {
    tenants: HashSet<String>,
    among: Vec<String>,
}

/// How many of `tenants` go to the worker at this place among `workers`.
fn share(tenants: usize, workers: usize, place: usize) -> usize {
    tenants / workers + usize::from(place < tenants % workers)
}

impl Fleet {
    /// It outwaits the leases of a process that has died.
    pub(super) async fn take_all(&self, database: &Database) -> Result<(), OpError> {
        let (tenants, deadline) = (self.tenants(), Instant::now() + PATIENCE);
        let names: Vec<&str> = tenants.names().collect();
        while !database.claim_all(&names).await? {
            if Instant::now() > deadline {
                return Err(OpError::NotDone("the state is in use by another `tandem run`".into()));
            }
            sleep(BETWEEN_LOOKS).await;
        }
        self.set_running(&names, true).await;
        Ok(())
    }

    pub(super) async fn balance(&self, database: &Database, adopted: &mut Adopted) -> Result<(), StoreError> {
        let tenants = self.tenants();
        let (mut held, mut lapsed) = (Vec::new(), Vec::new());
        for name in tenants.all.iter().filter(|tenant| tenant.is_running).map(|tenant| tenant.name()) {
            if database.lease(name).is_some_and(|lease| lease.is_sound()) { held.push(name) } else { lapsed.push(name) }
        }
        lapsed.retain(|_| !self.is_stopping());
        lapsed.iter().for_each(|tenant| tracing::warn!(tenant, "its lease has lapsed, so it stops here"));
        self.set_running(&lapsed, false).await;
        database.release().await?;
        let workers = database.workers().await?;
        // A worker that has joined may want them.
        if adopted.among != workers {
            *adopted = Adopted { tenants: HashSet::new(), among: workers.clone() };
        }
        let Some(place) = workers.iter().position(|name| *name == database.name).filter(|_| !self.is_stopping()) else {
            return Ok(());
        };
        adopted.tenants.retain(|name| held.contains(&name.as_str()));
        held.retain(|name| !adopted.tenants.contains(*name));
        let share = share(tenants.all.len(), workers.len(), place);
        self.set_running(held.get(share..).unwrap_or_default(), false).await;

        let holdings = database.holdings(None).await?;
        let free_for: HashMap<&str, _> =
            holdings.iter().map(|it| (it.tenant.as_str(), it.holder.is_none().then_some(it.free_for))).collect();
        self.unstartable.lock().retain(|_, at| at.elapsed() < PATIENCE);
        let free = tenants
            .names()
            .filter(|name| database.lease(name).is_none() && !self.unstartable.lock().contains_key(*name));
        let free = free.filter_map(|name| Some((name, free_for.get(name).copied().unwrap_or(Some(Duration::ZERO))?)));
        let room = share.saturating_sub(held.len());
        let wanted: Vec<&str> =
            free.filter(|(_, since)| room > 0 || *since > UNWANTED_AFTER).map(|(name, _)| name).collect();
        if !wanted.is_empty() {
            let taken = database.claim(&wanted, if room > 0 { room } else { wanted.len() }).await?;
            self.set_running(&taken.iter().map(String::as_str).collect::<Vec<_>>(), true).await;
            taken.iter().for_each(|tenant| tracing::info!(tenant, "this worker has taken it"));
            adopted.tenants.extend(taken.into_iter().filter(|_| room == 0));
        }
        Ok(())
    }

    pub(super) async fn keep_balancing(&self, database: &Database) -> ! {
        let mut adopted = Adopted::default();
        loop {
            let _ = tokio::time::timeout(BETWEEN_LOOKS, database.leases_changed.notified()).await;
            // The renewals say when the database cannot be reached.
            let _ = self.balance(database, &mut adopted).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn the_shares_cover_every_tenant_and_differ_by_one_at_most(tenants in 0..2000usize, workers in 1..40usize) {
            let shares: Vec<usize> = (0..workers).map(|place| super::share(tenants, workers, place)).collect();
            prop_assert_eq!(shares.iter().sum::<usize>(), tenants);
            prop_assert!(shares[0] - shares[workers - 1] <= 1);
        }
    }
}
