//! The three OAuth logins. A rotated refresh token is on disk before the session that came with it is used.

use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use crate::http::{Secrets, Session, Wire, login_fault};
use crate::profile::{Access, Auth, ProfileError, Reference, checked_url};
use crate::retry::{Cause, Fault, code};
use crate::systems::Vault;

/// Salesforce refuses an assertion that lasts over three minutes.
const ASSERTION_SECONDS: i64 = 150;

pub struct Login {
    url: Url,
    token_url: Url,
    client_id: SecretString,
    client_secret: Option<SecretString>,
    grant: Grant,
    vault: Vault,
}

enum Grant {
    ClientCredentials,
    Jwt {
        username: String,
        audience: String,
        key: EncodingKey,
    },
    /// `latest` outlives a failure to store it.
    Refresh {
        origin: SecretString,
        latest: Mutex<Option<SecretString>>,
    },
}

#[derive(Deserialize)]
struct Granted {
    access_token: String,
    refresh_token: Option<String>,
    instance_url: Option<String>,
    /// A URL that ends in the org's id and the user's.
    id: Option<String>,
}

impl Login {
    pub fn new(access: &Access, vault: Vault) -> Result<(Self, Secrets), ProfileError> {
        let url = access.url.url()?;
        let usual_token_url = || url.join("/services/oauth2/token").map_err(|error| access.url.error(error));
        let token_url = access.token_url.as_ref().map_or_else(usual_token_url, Reference::url)?;
        let (grant, client_secret) = match &access.auth {
            Auth::ClientCredentials { client_secret } => (Grant::ClientCredentials, Some(client_secret)),
            Auth::RefreshToken { refresh_token, client_secret } => {
                (Grant::Refresh { origin: refresh_token.secret()?, latest: Mutex::default() }, client_secret.as_ref())
            }
            Auth::Jwt { username, private_key, audience } => {
                let key = EncodingKey::from_rsa_pem(private_key.secret()?.expose_secret().as_bytes());
                let key = key.map_err(|_| private_key.error("expected an unencrypted RSA private key in PEM form"))?;
                let host = url.host_str().unwrap_or_default();
                let is_sandbox = host.contains(".sandbox.") || host.contains(".scratch.") || host.starts_with("test.");
                let usual = if is_sandbox { "https://test.salesforce.com" } else { "https://login.salesforce.com" };
                (
                    Grant::Jwt { username: username.clone(), audience: audience.clone().unwrap_or(usual.into()), key },
                    None,
                )
            }
        };
        let client_secret = client_secret.map(Reference::secret).transpose()?;
        let secrets = Secrets::new(client_secret.clone());
        Ok((Self { url, token_url, client_id: access.client_id.secret()?, client_secret, grant, vault }, secrets))
    }

    pub async fn log_in(&self, wire: &Wire, secrets: &Secrets) -> Result<Session, Fault> {
        let (grant_type, proof) = self.proof(wire).await?;
        let mut form = vec![("grant_type", grant_type)];
        if !matches!(self.grant, Grant::Jwt { .. }) {
            form.push(("client_id", self.client_id.expose_secret()));
        }
        form.extend(self.client_secret.as_ref().map(|secret| ("client_secret", secret.expose_secret())));
        if let Some((name, proof)) = &proof {
            secrets.remember(proof);
            form.push((name, proof));
        }
        let reply = wire.send(wire.request(Method::POST, self.token_url.clone())?.form(&form)).await?;
        if !reply.is_success() {
            let fault = login_fault(&reply);
            let passing = fault.message.contains("already being processed");
            return Err(if passing { Fault { cause: Cause::Refused, ..fault } } else { fault });
        }
        let granted: Granted = serde_json::from_slice(&reply.body)?;
        if let (Grant::Refresh { origin, latest }, Some(token)) = (&self.grant, &granted.refresh_token) {
            secrets.remember(token);
            *latest.lock() = Some(token.as_str().into());
            self.vault.keep_token(origin.expose_secret(), token).await?;
        }
        if let Some(org) = granted.id.as_deref().and_then(|url| url.rsplit('/').nth(1)) {
            self.vault.confirm_identity(&format!("org {org}")).await?;
        }
        let unsafe_url = |why| Fault::new(Cause::Unavailable, code::LOGIN_REFUSED, format!("its instance_url: {why}"));
        let base = granted.instance_url.as_deref().map(checked_url).transpose().map_err(unsafe_url)?;
        Ok(Session { token: granted.access_token.into(), base: base.unwrap_or_else(|| self.url.clone()) })
    }

    /// The grant's type, and the form field that proves it.
    async fn proof(&self, wire: &Wire) -> Result<(&'static str, Option<(&'static str, String)>), Fault> {
        Ok(match &self.grant {
            Grant::ClientCredentials => ("client_credentials", None),
            Grant::Jwt { username, audience, key } => {
                let claims = serde_json::json!({
                    "iss": self.client_id.expose_secret(),
                    "sub": username,
                    "aud": audience,
                    "exp": wire.server_time().0 / 1000 + ASSERTION_SECONDS,
                });
                let assertion =
                    jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, key).map_err(|error| {
                        Fault::new(Cause::Unavailable, code::LOGIN_REFUSED, format!("private_key cannot sign: {error}"))
                    })?;
                ("urn:ietf:params:oauth:grant-type:jwt-bearer", Some(("assertion", assertion)))
            }
            Grant::Refresh { origin, latest } => {
                let (origin, stored) =
                    (origin.expose_secret(), self.vault.rotated_token(origin.expose_secret()).await?);
                let latest = latest.lock().as_ref().map(|token| token.expose_secret().to_owned());
                if let Some(token) = latest.as_ref().filter(|_| latest != stored) {
                    self.vault.keep_token(origin, token).await?;
                }
                ("refresh_token", Some(("refresh_token", latest.or(stored).unwrap_or(origin.into()))))
            }
        })
    }
}
