use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Line;
use crate::ops::*;
use crate::store::Contact;

const LARGEST_REQUEST: usize = 8 << 20;

pub struct Server {
    listener: TcpListener,
    pub contact: Contact,
}

trait Operations {
    fn operation<O: Operation>(self) -> Self;
}

impl Operations for Router<Arc<Tenants>> {
    fn operation<O: Operation>(self) -> Self {
        self.route(&format!("/api/{}", O::NAME), post(perform::<O>))
    }
}

impl Server {
    pub async fn bind(address: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(address).await?;
        let mut address = listener.local_addr()?;
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        let mut token = [0; 32];
        getrandom::fill(&mut token).map_err(io::Error::other)?;
        Ok(Self { listener, contact: Contact { address, token: hex::encode(token) } })
    }

    pub async fn serve(self, tenants: Arc<Tenants>, stop: CancellationToken) -> io::Result<()> {
        let router = Router::new()
            .operation::<Status>()
            .operation::<ListFailures>()
            .operation::<ShowFailure>()
            .operation::<ListCauses>()
            .operation::<Amend>()
            .operation::<Replay>()
            .operation::<ListConflicts>()
            .operation::<Verify>()
            .operation::<DryRun>()
            .operation::<Explain>()
            .operation::<Rebind>()
            .operation::<Forget>()
            .layer(DefaultBodyLimit::max(LARGEST_REQUEST))
            .layer(from_fn_with_state(Arc::from(format!("Bearer {}", self.contact.token)), require_token))
            .with_state(tenants);
        axum::serve(self.listener, router).with_graceful_shutdown(stop.cancelled_owned()).await
    }
}

async fn require_token(State(expected): State<Arc<str>>, request: Request, next: Next) -> Response {
    let given = request.headers().get(header::AUTHORIZATION).map_or(&b""[..], |value| value.as_bytes());
    if given.ct_eq(expected.as_bytes()).into() {
        next.run(request).await
    } else {
        StatusCode::UNAUTHORIZED.into_response()
    }
}

/// A change is seen through even if its caller goes away.
async fn perform<O: Operation>(State(tenants): State<Arc<Tenants>>, Json(operation): Json<O>) -> Response {
    let (lines, mut receiver) = mpsc::unbounded_channel::<Line<O::Output>>();
    tokio::spawn(async move {
        let reporter = lines.clone();
        let progress = move |count| drop(reporter.send(Line::Progress(count)));
        tokio::select! {
            outcome = operation.run(&tenants, &progress) => drop(lines.send(outcome.map_or_else(Line::Failed, Line::Done))),
            () = lines.closed(), if O::READS_ONLY => {}
        }
    });
    let encode = |line| Ok::<_, Infallible>(serde_json::to_string(&line).unwrap_or_default() + "\n");
    let lines = futures_util::stream::poll_fn(move |context| receiver.poll_recv(context).map(|line| line.map(encode)));
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}
