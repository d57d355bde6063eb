//! Who is asking. A handler can reach tenants only through one of these extractors, which hold just the caller's own.
//! No cookie is read, so another site's page cannot make a request in a user's name.

use std::sync::Arc;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::ops::{Fleet, OpError, Operation, Tenants};
use crate::store::{Role, User};

/// A viewer or an admin.
pub struct Reader {
    pub user: User,
    fleet: Arc<Fleet>,
}

pub struct Admin(pub Reader);

#[derive(Serialize, utoipa::ToSchema)]
pub struct Refusal {
    #[serde(skip)]
    status: StatusCode,
    error: String,
}

pub type Answer<T> = Result<Json<T>, Refusal>;

pub fn bearer(headers: &HeaderMap) -> &str {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token.trim())
}

impl Refusal {
    pub fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, error: error.to_string() }
    }
}

impl From<OpError> for Refusal {
    fn from(error: OpError) -> Self {
        let status = match error {
            OpError::Usage(_) => StatusCode::BAD_REQUEST,
            OpError::NotFound(_) => StatusCode::NOT_FOUND,
            OpError::NotDone(_) | OpError::Elsewhere => StatusCode::CONFLICT,
        };
        // Operations name their members as the command line's flags.
        let named = |text: String, name| text.replace(&format!("--{name}"), &format!("`{name}`"));
        Self::new(
            status,
            ["keep", "link", "create", "code", "tenant", "all"].into_iter().fold(error.to_string(), named),
        )
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = (self.status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self)).into_response()
    }
}

impl FromRequestParts<Arc<Fleet>> for Reader {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, fleet: &Arc<Fleet>) -> Result<Self, Refusal> {
        let user = fleet.home.users().with_token(bearer(&request.headers)).await.map_err(|error| {
            tracing::error!(%error, "the users cannot be read");
            Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the users cannot be read; the log says why")
        })?;
        let user =
            user.ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, "send a token from `tandem users add`"))?;
        Ok(Self { fleet: fleet.clone(), user })
    }
}

impl FromRequestParts<Arc<Fleet>> for Admin {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, fleet: &Arc<Fleet>) -> Result<Self, Refusal> {
        match Reader::from_request_parts(request, fleet).await? {
            reader if reader.user.role == Role::Admin => Ok(Self(reader)),
            _ => Err(Refusal::new(StatusCode::FORBIDDEN, "this needs the admin role")),
        }
    }
}

impl Reader {
    pub async fn ask<O: Operation>(&self, operation: O) -> Result<O::Output, OpError> {
        const { assert!(O::READS_ONLY) };
        self.perform(&operation).await
    }

    /// Those of theirs that run in this process.
    pub fn tenants_here(&self) -> Tenants {
        self.fleet.tenants().only(self.user.tenants.as_deref()).running_here()
    }

    async fn perform<O: Operation>(&self, operation: &O) -> Result<O::Output, OpError> {
        self.fleet.perform(operation, self.user.tenants.as_deref(), &|_| {}).await
    }
}

impl Admin {
    /// A change is seen through even if its caller goes away.
    pub async fn act<O: Operation<Output: 'static>>(self, operation: O) -> Answer<O::Output> {
        let done = tokio::spawn(async move { self.0.perform(&operation).await }).await;
        Ok(Json(done.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))??))
    }
}
