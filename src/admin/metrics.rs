//! What a monitor asks: whether the process lives, whether it serves, and Prometheus metrics.
//! Labels hold names from profiles and fixed words only, so their number is bounded.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::{Metric, Registry};

use super::access::{Reader, Refusal};
use crate::ops::{Fleet, Health, Operation, Status, StatusReport};

type Labels = Vec<(&'static str, String)>;

pub fn routes() -> Router<Arc<Fleet>> {
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics))
}

/// A paused system is no reason to turn callers away: their notices and answers can still be stored.
async fn ready(State(fleet): State<Arc<Fleet>>) -> (StatusCode, String) {
    match fleet.home.trouble().await {
        None => (StatusCode::OK, "ready\n".into()),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "the state cannot be written\n".into()),
    }
}

async fn metrics(reader: Reader) -> Result<impl IntoResponse, Refusal> {
    let report = Status::default().run(&reader.tenants_here(), &|_| {}).await?;
    let mut text = String::new();
    let encoded = prometheus_client::encoding::text::encode(&mut text, &registry(&report));
    encoded.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

fn family<M: Default + 'static>(registry: &mut Registry, name: &str, help: &str) -> Family<Labels, M>
where
    Family<Labels, M>: Metric + Clone,
{
    let family = Family::<Labels, M>::default();
    registry.register(name, help, family.clone());
    family
}

fn registry(report: &StatusReport) -> Registry {
    let mut registry = Registry::with_prefix("tandem");
    let mut gauge = |name, help| family::<Gauge>(&mut registry, name, help);
    let system_paused = gauge("system_paused", "Whether the system is paused");
    let sync_troubled = gauge("sync_troubled", "Whether status gives the sync a reason");
    let lag = gauge("lag_seconds", "Age of the oldest queued change, or of an overdue poll");
    let backlog = gauge("backlog", "Changes that are pending, retrying or failed");
    let concurrency = gauge("concurrency", "Calls that may be in flight now");
    let used = gauge("allowance_used", "Calls of the daily allowance that anyone has used");
    let limit = gauge("allowance_limit", "Calls allowed in a day");
    let broken = gauge("profile_broken", "Whether the tenant's profile cannot be loaded");
    let mut counter = |name, help| family::<Counter>(&mut registry, name, help);
    let (calls, written) = (counter("calls", "Calls made"), counter("written", "Records written"));
    let retries = counter("retries", "Retries, by layer and cause");
    for error in &report.profile_errors {
        broken.get_or_create(&vec![("tenant", error.tenant.clone())]).set(1);
    }
    for tenant in &report.tenants {
        let labels = |more: &[(&'static str, &str)]| {
            [("tenant", tenant.name.as_str())]
                .iter()
                .chain(more)
                .map(|(key, value)| (*key, value.to_string()))
                .collect()
        };
        for system in &tenant.systems {
            let own = labels(&[("system", &system.name)]);
            system_paused.get_or_create(&own).set((system.state == Health::Paused).into());
            concurrency.get_or_create(&own).set(system.concurrency as i64);
            calls.get_or_create(&own).inc_by(system.calls);
            if let Some(allowance) = &system.allowance {
                used.get_or_create(&own).set(allowance.used as i64);
                limit.get_or_create(&own).set(allowance.limit as i64);
            }
            for it in &system.retries {
                retries
                    .get_or_create(&labels(&[("system", &system.name), ("layer", &it.layer), ("cause", &it.cause)]))
                    .inc_by(it.count);
            }
        }
        for sync in &tenant.syncs {
            let own = labels(&[("sync", &sync.name)]);
            sync_troubled.get_or_create(&own).set(sync.reason.is_some().into());
            lag.get_or_create(&own).set(sync.lag_seconds as i64);
            written.get_or_create(&own).inc_by(sync.written);
            for (state, count) in [("pending", sync.pending), ("retrying", sync.retrying), ("failed", sync.failed)] {
                backlog.get_or_create(&labels(&[("sync", &sync.name), ("state", state)])).set(count);
            }
        }
    }
    registry
}
