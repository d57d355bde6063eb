//! How a command reaches a running process: each operation is a POST under `/commands/`, with the state folder's token.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use subtle::ConstantTimeEq;
use tokio::sync::mpsc;

use super::Line;
use super::access::bearer;
use crate::ops::*;

struct Routes(Router<Arc<Fleet>>);

impl Registry for Routes {
    fn add<O: Operation>(&mut self) {
        self.0 = std::mem::take(&mut self.0).route(&format!("/commands/{}", O::NAME), post(perform::<O>));
    }
}

pub fn routes(token: &str) -> Router<Arc<Fleet>> {
    register_all(Routes(Router::new())).0.route_layer(from_fn_with_state(Arc::from(token), require_token))
}

async fn require_token(State(expected): State<Arc<str>>, request: Request, next: Next) -> Response {
    if bearer(request.headers()).as_bytes().ct_eq(expected.as_bytes()).into() {
        next.run(request).await
    } else {
        StatusCode::UNAUTHORIZED.into_response()
    }
}

/// A change is seen through even if its caller goes away.
async fn perform<O: Operation>(State(fleet): State<Arc<Fleet>>, Json(operation): Json<O>) -> Response {
    let (lines, mut receiver) = mpsc::unbounded_channel::<Line<O::Output>>();
    tokio::spawn(async move {
        let reporter = lines.clone();
        let progress = move |count| drop(reporter.send(Line::Progress(count)));
        tokio::select! {
            outcome = fleet.perform(&operation, None, &progress) => drop(lines.send(outcome.map_or_else(Line::Failed, Line::Done))),
            () = lines.closed(), if O::READS_ONLY => {}
        }
    });
    let encode = |line| Ok::<_, Infallible>(serde_json::to_string(&line).unwrap_or_default() + "\n");
    let lines = futures_util::stream::poll_fn(move |context| receiver.poll_recv(context).map(|line| line.map(encode)));
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}
