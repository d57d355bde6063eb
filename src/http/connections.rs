//! The connection pools, which a process's tenants share: one for each way of reaching a server.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::{Certificate, ClientBuilder, Proxy};
use secrecy::ExposeSecret;

use super::wire::describe;
use crate::profile::{ProfileError, Reference, SystemProfile};
use crate::record::Print;
use crate::retry::{Cause, Fault, code};
use crate::store::Store;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Shorter than servers keep a connection, so that a write is seldom sent down one that is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(Default)]
pub struct Connections(Mutex<HashMap<Print, reqwest::Client>>);

/// How one system's servers are reached. The default trusts the machine's roots, and obeys its proxy variables.
#[derive(Clone, Default)]
pub struct Route {
    connections: Arc<Connections>,
    roots: Vec<Certificate>,
    proxy: Option<Proxy>,
    /// Of the other two.
    print: Print,
    /// Nothing is sent unless this process holds it.
    tenant: Option<Store>,
}

impl Route {
    pub fn to(system: &SystemProfile, tenant: Store, connections: Arc<Connections>) -> Result<Self, ProfileError> {
        let mut route = Self { connections, tenant: Some(tenant), ..Self::default() };
        let mut text = |reference: &Reference| {
            reference.secret().inspect(|it| route.print = route.print.then(it.expose_secret().as_bytes()))
        };
        if let Some(ca) = &system.ca {
            let roots =
                Certificate::from_pem_bundle(text(ca)?.expose_secret().as_bytes()).ok().filter(|it| !it.is_empty());
            route.roots = roots
                .ok_or_else(|| ca.error(r#"expected certificates in PEM form, as in ca = { file = "ca.pem" }"#))?;
        }
        if let Some(proxy) = &system.proxy {
            let url = text(proxy)?;
            let is_http = ["http://", "https://"].iter().any(|scheme| url.expose_secret().starts_with(scheme));
            let parsed = Proxy::all(url.expose_secret()).ok().filter(|_| is_http);
            route.proxy = Some(parsed.ok_or_else(|| proxy.error("expected a URL such as http://proxy.example:3128"))?);
        }
        Ok(route)
    }

    pub fn check_lease(&self) -> Result<(), Fault> {
        let lost = || Fault::new(Cause::Unavailable, code::STATE_ERROR, "this worker's lease of the tenant has lapsed");
        if self.tenant.as_ref().is_none_or(Store::is_held) { Ok(()) } else { Err(lost()) }
    }

    pub fn client(&self, url: &url::Url) -> Result<reqwest::Client, Fault> {
        let is_secure = url.scheme() == "https";
        let (key, mut pools) = (if is_secure { self.print } else { Print::BLANK }, self.connections.0.lock());
        if let Some(client) = pools.get(&key) {
            return Ok(client.clone());
        }
        let builder = reqwest::Client::builder()
            .user_agent(concat!("tandem/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT);
        // Plain http is loopback: it must not go to a proxy, and needs no certificates on the machine.
        let builder = match is_secure {
            true => self.proxy.iter().cloned().fold(builder, ClientBuilder::proxy).tls_certs_merge(self.roots.clone()),
            false => builder.no_proxy().tls_certs_only([]),
        };
        let client =
            builder.build().map_err(|error| Fault::new(Cause::NotSent, code::NOT_CONNECTED, describe(error)))?;
        Ok(pools.entry(key).or_insert(client).clone())
    }
}
