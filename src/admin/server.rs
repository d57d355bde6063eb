//! The one listener of a running process.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use axum::Json;
use axum::extract::DefaultBodyLimit;
use axum::http::header;
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::{api, commands, console, hooks, metrics};
use crate::ops::Fleet;
use crate::store::{Contact, new_token};

const LARGEST_REQUEST: usize = 8 << 20;

pub struct Server {
    listener: TcpListener,
    pub contact: Contact,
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
        Ok(Self { listener, contact: Contact { address, token: new_token()? } })
    }

    pub async fn serve(self, fleet: Arc<Fleet>, stop: CancellationToken) -> io::Result<()> {
        let (api, document) = api::routes();
        let router = api
            .route("/openapi.json", get(Json(document)))
            .merge(console::routes())
            .merge(hooks::routes())
            .merge(metrics::routes())
            .merge(commands::routes(&self.contact.token))
            .layer(DefaultBodyLimit::max(LARGEST_REQUEST))
            .layer(map_response(with_guards))
            .with_state(fleet);
        axum::serve(self.listener, router).with_graceful_shutdown(stop.cancelled_owned()).await
    }
}

async fn with_guards(response: Response) -> impl IntoResponse {
    let policy = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                  require-trusted-types-for 'script'";
    let guards = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (guards, response)
}
