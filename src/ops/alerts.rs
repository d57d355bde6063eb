//! Tells a tenant's people when it needs them, and when it no longer does. What has been told is stored, so a
//! restart neither repeats it nor loses the all-clear.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Tenant;
use super::status::{TenantStatus, tenant_status};
use crate::engine::notify;
use crate::profile::Alerts;

const LONGEST_REST: Duration = Duration::from_secs(15);
const SHORTEST_REST: Duration = Duration::from_millis(200);

/// By what is in trouble, with the trouble.
type Troubles = BTreeMap<String, String>;

pub async fn watch(tenant: &Tenant) {
    let Some(alerts) = &tenant.profile.alerts else { return };
    let polls = tenant.profile.systems.iter().map(|system| system.poll);
    let rest = polls.min().unwrap_or(LONGEST_REST).clamp(SHORTEST_REST, LONGEST_REST);
    let mut told: Troubles = tenant.store.alerts().get(b"").await.ok().flatten().unwrap_or_default();
    let mut since: HashMap<String, Instant> = HashMap::new();
    loop {
        sleep(rest).await;
        let mut now = troubles(tenant, &tenant_status(tenant).await, alerts);
        since.retain(|subject, _| now.contains_key(subject));
        now.retain(|subject, _| {
            since.entry(subject.clone()).or_insert_with(Instant::now).elapsed() >= alerts.after
                || told.contains_key(subject)
        });
        let begun = now
            .iter()
            .filter(|(subject, _)| !told.contains_key(*subject))
            .map(|(subject, it)| format!("{subject} {it}"));
        let ended =
            told.keys().filter(|subject| !now.contains_key(*subject)).map(|subject| format!("{subject} has recovered"));
        let lines: Vec<String> = begun.chain(ended).map(|line| format!("Tandem, {}: {line}.", tenant.name())).collect();
        if lines.is_empty() {
            continue;
        }
        match notify::send(&alerts.notify, &lines.join("\n")).await {
            Ok(()) => {
                let _ = tenant.store.alerts().save(b"", &now).await;
                told = now;
            }
            Err(fault) => {
                tracing::warn!(tenant = tenant.name(), code = fault.code, "an alert could not be sent, and will be");
                sleep(LONGEST_REST).await;
            }
        }
    }
}

/// A sync is not named for what its paused system explains.
fn troubles(tenant: &Tenant, status: &TenantStatus, alerts: &Alerts) -> Troubles {
    let mut troubles = Troubles::new();
    for system in &status.systems {
        troubles.extend(
            system.reason.as_ref().map(|why| (format!("the system {}", system.name), format!("is paused: {why}"))),
        );
    }
    for (sync, profile) in status.syncs.iter().zip(&tenant.profile.syncs) {
        if [&profile.sides.left, &profile.sides.right].iter().all(|side| status.systems[side.system].reason.is_none()) {
            troubles.extend(
                sync.reason.as_ref().map(|why| (format!("the sync {}", sync.name), format!("needs attention: {why}"))),
            );
        }
        if sync.lag_seconds > alerts.lag.as_secs() {
            troubles.insert(format!("the lag of {}", sync.name), format!("is {} s", sync.lag_seconds));
        }
    }
    troubles.extend(
        tenant.profile_error.lock().as_ref().map(|why| ("the profile".into(), format!("cannot be reloaded: {why}"))),
    );
    troubles
}
