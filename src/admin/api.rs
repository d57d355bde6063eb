//! The public HTTP API. The comments on its handlers are its OpenAPI summaries.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Info, OpenApi};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::access::{Admin, Answer, Reader, Refusal};
use super::export;

use crate::ops::*;
use crate::store::User;

const USUAL_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;

pub fn routes() -> (axum::Router<Arc<Fleet>>, OpenApi) {
    let (router, mut document) = OpenApiRouter::new()
        .routes(routes!(me))
        .routes(routes!(status))
        .routes(routes!(trends))
        .routes(routes!(failures))
        .routes(routes!(failures_csv))
        .routes(routes!(causes))
        .routes(routes!(failure))
        .routes(routes!(failure_values))
        .routes(routes!(faults))
        .routes(routes!(conflicts))
        .routes(routes!(explain))
        .routes(routes!(amend))
        .routes(routes!(replay))
        .split_for_parts();
    document.info = Info::new("Tandem", env!("CARGO_PKG_VERSION"));
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", scheme);
    document.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    (router, document)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct OfTenant {
    tenant: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct OfFailures {
    tenant: Option<String>,
    code: Option<String>,
    queue: Option<String>,
    sync: Option<String>,
    assignee: Option<String>,
    /// Sought in the record's id, the code and the message.
    search: Option<String>,
    /// The waiting transactions, in place of the failures.
    retrying: Option<bool>,
    /// 100 by default, and 1,000 at most.
    limit: Option<usize>,
    /// The previous page's `next`.
    after: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct OfConflicts {
    tenant: Option<String>,
    /// 100 by default, and 1,000 at most.
    limit: Option<usize>,
    /// The previous page's `next`.
    after: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct Page<T> {
    items: Vec<T>,
    /// Null on the last page.
    next: Option<String>,
}

impl From<OfFailures> for ListFailures {
    fn from(OfFailures { tenant, code, queue, sync, assignee, search, retrying, limit, after }: OfFailures) -> Self {
        Self {
            tenant,
            retrying: retrying == Some(true),
            filter: Filter { code, queue, sync, assignee, search },
            limit,
            after,
        }
    }
}

fn page_size(limit: Option<usize>) -> Result<usize, Refusal> {
    let size = Some(limit.unwrap_or(USUAL_PAGE)).filter(|size| (1..=LARGEST_PAGE).contains(size));
    size.ok_or_else(|| Refusal::new(StatusCode::BAD_REQUEST, format!("`limit` is 1 to {LARGEST_PAGE}")))
}

/// The user whose token this is
#[utoipa::path(get, path = "/api/me", responses((status = 200, body = User), (status = "4XX", body = Refusal)))]
async fn me(reader: Reader) -> Json<User> {
    Json(reader.user)
}

/// Each tenant's systems and syncs
#[utoipa::path(get, path = "/api/status", params(OfTenant), responses((status = 200, body = StatusReport)))]
async fn status(reader: Reader, Query(OfTenant { tenant }): Query<OfTenant>) -> Answer<StatusReport> {
    Ok(Json(reader.ask(Status { tenant }).await?))
}

/// Each tenant's records written and failures open, over the time since it started
#[utoipa::path(get, path = "/api/trends", responses((status = 200, body = Vec<Trend>)))]
async fn trends(reader: Reader) -> Answer<Vec<Trend>> {
    Ok(Json(reader.ask(ListTrends {}).await?))
}

/// The open failures, each tenant's oldest first
#[utoipa::path(get, path = "/api/failures", params(OfFailures), responses((status = 200, body = Page<FailureView>)))]
async fn failures(reader: Reader, Query(query): Query<OfFailures>) -> Answer<Page<FailureView>> {
    let size = page_size(query.limit)?;
    let mut items = reader.ask(ListFailures { limit: Some(size + 1), ..query.into() }).await?;
    let next = items.get(size).map(|_| items[size - 1].id.clone());
    items.truncate(size);
    Ok(Json(Page { items, next }))
}

/// Every failure that fits, for a spreadsheet
#[utoipa::path(get, path = "/api/failures.csv", params(OfFailures), responses((status = 200, content_type = "text/csv", body = String)))]
async fn failures_csv(reader: Reader, Query(query): Query<OfFailures>) -> Result<Response, Refusal> {
    Ok(export::csv(reader, query.into()).await?)
}

/// The open failures, counted by cause and queue, with advice
#[utoipa::path(get, path = "/api/causes", params(OfFailures), responses((status = 200, body = Vec<CauseView>)))]
async fn causes(reader: Reader, Query(query): Query<OfFailures>) -> Answer<Vec<CauseView>> {
    let ListFailures { tenant, filter, .. } = query.into();
    Ok(Json(reader.ask(ListCauses { tenant, filter }).await?))
}

/// One failure, open or closed, with its history
#[utoipa::path(get, path = "/api/failures/{id}", params(("id" = String, Path)), responses((status = 200, body = FailureDetail)))]
async fn failure(reader: Reader, Path(id): Path<String>) -> Answer<FailureDetail> {
    Ok(Json(reader.ask(ShowFailure { tenant: None, id }).await?))
}

/// A failure's record on both sides, read from the systems now
#[utoipa::path(get, path = "/api/failures/{id}/values", params(("id" = String, Path)), responses((status = 200, body = Explanation)))]
async fn failure_values(reader: Reader, Path(id): Path<String>) -> Answer<Explanation> {
    let FailureView { tenant, sync, record, .. } = reader.ask(ShowFailure { tenant: None, id }).await?.failure;
    Ok(Json(reader.ask(Explain { tenant: Some(tenant), sync, id: record.into() }).await?))
}

/// The faults that belong to no record, one for each cause
#[utoipa::path(get, path = "/api/faults", params(OfTenant), responses((status = 200, body = Vec<FaultView>)))]
async fn faults(reader: Reader, Query(OfTenant { tenant }): Query<OfTenant>) -> Answer<Vec<FaultView>> {
    Ok(Json(reader.ask(ListFaults { tenant }).await?))
}

/// The edits that lost to another, newest first
#[utoipa::path(get, path = "/api/conflicts", params(OfConflicts), responses((status = 200, body = Page<ConflictView>)))]
async fn conflicts(reader: Reader, Query(query): Query<OfConflicts>) -> Answer<Page<ConflictView>> {
    let (size, mut items) = (page_size(query.limit)?, reader.ask(ListConflicts { tenant: query.tenant }).await?);
    // Counted from the oldest, so that new ones do not shift a reader's place.
    items.truncate(query.after.unwrap_or(usize::MAX));
    let start = items.len().saturating_sub(size);
    Ok(Json(Page { items: items.drain(start..).rev().collect(), next: (start > 0).then(|| start.to_string()) }))
}

/// Any record on both sides, with its link, failures and conflicts (admin)
#[utoipa::path(get, path = "/api/explain", params(Explain), responses((status = 200, body = Explanation)))]
async fn explain(Admin(reader): Admin, Query(explain): Query<Explain>) -> Answer<Explanation> {
    Ok(Json(reader.ask(explain).await?))
}

/// Assign, move, edit, comment on or complete failures (admin)
#[utoipa::path(post, path = "/api/amend", request_body = Amend, responses((status = 200, body = Amended)))]
async fn amend(admin: Admin, Json(amend): Json<Amend>) -> Answer<Amended> {
    let user = admin.0.user.name.clone();
    admin.act(Amend { user, ..amend }).await
}

/// Try failures again, or answer decisions (admin)
#[utoipa::path(post, path = "/api/replay", request_body = Replay, responses((status = 200, body = Replayed)))]
async fn replay(admin: Admin, Json(replay): Json<Replay>) -> Answer<Replayed> {
    let user = admin.0.user.name.clone();
    admin.act(Replay { user, ..replay }).await
}
