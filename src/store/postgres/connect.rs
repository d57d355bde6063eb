//! From a URL to connections. TLS is required and checked, except on this machine or when the URL turns it off.

use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Hook, HookError, Manager, Pool, Runtime};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::store::StoreError;

const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// Every statement goes by the primary key, which a plan that was made on an empty table would not know.
/// A commit must be durable whatever the server's default is.
const SETTINGS: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; \
                        SET idle_in_transaction_session_timeout = '1min'; \
                        SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub struct Server {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Server {
    /// No error quotes the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self, StoreError> {
        let (address, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        let (ours, theirs): (Vec<&str>, Vec<&str>) = query
            .split('&')
            .filter(|it| !it.is_empty())
            .partition(|it| it.starts_with("sslmode=") || it.starts_with("sslrootcert="));
        let ours = ours.join("&");
        let option =
            |name: &str| url::form_urlencoded::parse(ours.as_bytes()).find(|(key, _)| key == name).map(|it| it.1);
        let mut config: Config = format!("{address}?{}", theirs.join("&")).trim_end_matches('?').parse()?;
        let is_local = config.get_hosts().iter().all(|host| match host {
            Host::Tcp(name) => {
                name == "localhost" || name.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
            }
            Host::Unix(_) => true,
        });
        config.ssl_mode(match option("sslmode").as_deref() {
            Some("disable") => SslMode::Disable,
            None | Some("prefer" | "allow") if is_local && option("sslrootcert").is_none() => SslMode::Disable,
            None | Some("prefer" | "allow" | "require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err(StoreError::new("`sslmode` is `require` or `disable`")),
        });
        if let Some(password) = std::env::var_os("PGPASSWORD").filter(|_| config.get_password().is_none()) {
            config.password(password.as_encoded_bytes());
        }
        config
            .application_name("tandem")
            .connect_timeout(PATIENCE)
            .tcp_user_timeout(2 * PATIENCE)
            .keepalives_idle(PATIENCE);
        let roots = option("sslrootcert").filter(|path| path != "system");
        let tls = tls(roots.as_deref(), config.get_ssl_mode() == SslMode::Disable)
            .map_err(|why| StoreError::new(format!("TLS: {why}")))?;
        Ok(Self { config, tls })
    }

    pub fn pool(&self, size: usize) -> Result<Pool, StoreError> {
        let settle = Hook::async_fn(|client, _| {
            Box::pin(async { client.batch_execute(SETTINGS).await.map_err(HookError::Backend) })
        });
        let pool =
            Pool::builder(Manager::new(self.config.clone(), self.tls.clone())).max_size(size).post_create(settle);
        pool.runtime(Runtime::Tokio1)
            .wait_timeout(Some(LONGEST_WAIT))
            .create_timeout(Some(2 * PATIENCE))
            .build()
            .map_err(StoreError::new)
    }
}

/// With no file of `roots`, it trusts the machine's, which it need not have if TLS is off.
fn tls(roots: Option<&str>, is_off: bool) -> anyhow::Result<MakeRustlsConnect> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut store = rustls::RootCertStore::empty();
    for certificate in roots.map(CertificateDer::pem_file_iter).transpose()?.into_iter().flatten() {
        store.add(certificate?)?;
    }
    let builder = match roots.is_some() || is_off {
        true => builder.with_root_certificates(store),
        false => rustls_platform_verifier::BuilderVerifierExt::with_platform_verifier(builder)?,
    };
    Ok(MakeRustlsConnect::new(builder.with_no_client_auth()))
}
