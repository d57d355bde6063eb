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
    auth: Auth,
    /// The profile's refresh token and its latest descendant, which outlives a failure to store it.
    latest: Mutex<Option<(SecretString, SecretString)>>,
    vault: Vault,
}

type Form = Vec<(&'static str, String)>;

#[derive(Deserialize)]
struct Granted {
    access_token: String,
    refresh_token: Option<String>,
    instance_url: Option<String>,
    /// A URL that ends in the org's id and the user's.
    id: Option<String>,
}

impl Login {
    pub fn new(access: &Access, vault: Vault) -> Result<Self, ProfileError> {
        let url = access.url.url()?;
        let usual_token_url = || url.join("/services/oauth2/token").map_err(|error| access.url.error(error));
        let token_url = access.token_url.as_ref().map_or_else(usual_token_url, Reference::url)?;
        if let Auth::Jwt { private_key, .. } = &access.auth {
            signing_key(private_key)?;
        }
        Ok(Self { url, token_url, auth: access.auth.clone(), latest: Mutex::default(), vault })
    }

    pub async fn log_in(&self, wire: &Wire, secrets: &Secrets) -> Result<Session, Fault> {
        let (form, origin) = self.form(wire, secrets).await?;
        let reply = wire.send(wire.request(Method::POST, self.token_url.clone())?.form(&form)).await?;
        if !reply.is_success() {
            let fault = login_fault(&reply);
            if fault.message.to_lowercase().contains("login rate exceeded") {
                return Err(Fault { retry_after: Some(std::time::Duration::from_secs(3600)), ..fault });
            }
            let passing = fault.message.contains("already being processed");
            return Err(if passing { Fault { cause: Cause::Refused, ..fault } } else { fault });
        }
        let granted: Granted = serde_json::from_slice(&reply.body)?;
        if let Some((origin, token)) = origin.zip(granted.refresh_token) {
            secrets.remember(&token);
            *self.latest.lock() = Some((origin.as_str().into(), token.as_str().into()));
            self.vault.keep_token(&origin, &token).await?;
        }
        if let Some(org) = granted.id.as_deref().and_then(|url| url.rsplit('/').nth(1)) {
            self.vault.confirm_identity(&format!("org {org}")).await?;
        }
        let unsafe_url = |why| Fault::new(Cause::Unavailable, code::LOGIN_REFUSED, format!("its instance_url: {why}"));
        let base = granted.instance_url.as_deref().map(checked_url).transpose().map_err(unsafe_url)?;
        Ok(Session::bearer(granted.access_token, base.unwrap_or_else(|| self.url.clone())))
    }

    /// Also gives the profile's refresh token, if it has one.
    async fn form(&self, wire: &Wire, secrets: &Secrets) -> Result<(Form, Option<String>), Fault> {
        let client = |grant: &str, id: &Reference, secret: Option<&Reference>| {
            let mut form = vec![("grant_type", grant.to_owned()), ("client_id", id.secret()?.expose_secret().into())];
            form.extend(secret.map(|it| secrets.look_up(it)).transpose()?.map(|secret| ("client_secret", secret)));
            Ok::<Form, Fault>(form)
        };
        match &self.auth {
            Auth::ClientCredentials { client_id, client_secret, .. } => {
                Ok((client("client_credentials", client_id, Some(client_secret))?, None))
            }
            Auth::RefreshToken { client_id, refresh_token, client_secret } => {
                let (mut form, origin) =
                    (client("refresh_token", client_id, client_secret.as_ref())?, secrets.look_up(refresh_token)?);
                let token = self.latest_of(&origin).await?;
                secrets.remember(&token);
                form.push(("refresh_token", token));
                Ok((form, Some(origin)))
            }
            Auth::Jwt { client_id, username, private_key, audience } => {
                let claims = serde_json::json!({
                    "iss": client_id.secret()?.expose_secret(),
                    "sub": username.secret()?.expose_secret(),
                    "aud": audience.as_deref().unwrap_or(self.usual_audience()),
                    "exp": wire.server_time().0 / 1000 + ASSERTION_SECONDS,
                });
                let assertion =
                    jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &signing_key(private_key)?);
                let assertion =
                    assertion.map_err(|error| private_key.error(format_args!("it cannot sign: {error}")))?;
                secrets.remember(&assertion);
                Ok((
                    vec![
                        ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer".into()),
                        ("assertion", assertion),
                    ],
                    None,
                ))
            }
            _ => {
                Err(Fault::new(Cause::Unavailable, code::LOGIN_REFUSED, "Salesforce does not take this kind of login"))
            }
        }
    }

    fn usual_audience(&self) -> &'static str {
        let host = self.url.host_str().unwrap_or_default();
        let is_sandbox = host.contains(".sandbox.") || host.contains(".scratch.") || host.starts_with("test.");
        if is_sandbox { "https://test.salesforce.com" } else { "https://login.salesforce.com" }
    }

    async fn latest_of(&self, origin: &str) -> Result<String, Fault> {
        let stored = self.vault.rotated_token(origin).await?;
        let held = self.latest.lock().clone().filter(|(of, _)| of.expose_secret() == origin);
        let held = held.map(|(_, token)| token.expose_secret().to_owned());
        if let Some(token) = held.as_ref().filter(|_| held != stored) {
            self.vault.keep_token(origin, token).await?;
        }
        Ok(held.or(stored).unwrap_or(origin.into()))
    }
}

fn signing_key(private_key: &Reference) -> Result<EncodingKey, ProfileError> {
    let key = EncodingKey::from_rsa_pem(private_key.secret()?.expose_secret().as_bytes());
    key.map_err(|_| private_key.error("expected an unencrypted RSA private key in PEM form"))
}
