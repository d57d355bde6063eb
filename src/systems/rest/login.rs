//! How calls to a REST API prove who is asking. Secrets are looked up at each login, so a 401 picks up a rotated one.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use secrecy::ExposeSecret;
use url::Url;

use super::calls::{self, Filling};
use super::document::{self, Word};
use super::faults;
use crate::http::{Call, Dialect, Reply, Secrets, Session, Wire, login_fault};
use crate::profile::rest::{Location, Outline, Pointer, RestOptions, Slot};
use crate::profile::{Access, Auth, LoginCall, ProfileError, Reference};
use crate::retry::{Cause, Fault, code};
use crate::systems::Vault;

pub struct Api {
    pub url: Url,
    token_url: Option<Url>,
    access: Access,
    pub options: RestOptions,
    vault: Vault,
}

impl Api {
    pub fn new(access: &Access, options: &RestOptions, vault: Vault) -> Result<Self, ProfileError> {
        let (url, token_url) = (access.url.url()?, access.token_url.as_ref().map(Reference::url).transpose()?);
        if url.query().is_some() {
            return Err(access
                .url
                .error(r#"it has a query; a key goes in auth = { kind = "key", query = "NAME", … }"#));
        }
        Ok(Self { url, token_url, access: access.clone(), options: options.clone(), vault })
    }

    async fn token(&self, session: &Session, wire: &Wire, secrets: &Secrets) -> Result<String, Fault> {
        let reply = match &self.access.auth {
            Auth::Key(key) => return secrets.look_up(key),
            Auth::Basic { username, password } => {
                let password = password.as_ref().map(|it| secrets.look_up(it)).transpose()?.unwrap_or_default();
                // Many APIs take their key as the name.
                let is_key = password.is_empty() || !username.is_in_place() || password.len() == 1;
                let name = if is_key { secrets.look_up(username)? } else { username.secret()?.expose_secret().into() };
                return Ok(BASE64_STANDARD.encode(format!("{name}:{password}")));
            }
            Auth::ClientCredentials { client_id, client_secret, form, in_body } => {
                let (id, secret) = (client_id.secret()?.expose_secret().to_owned(), secrets.look_up(client_secret)?);
                secrets.keep(&BASE64_STANDARD.encode(format!("{id}:{secret}")));
                let request = wire.request(Method::POST, self.token_url.clone().unwrap_or(self.url.clone()))?;
                let mut form = [&[("grant_type", "client_credentials".into())], &form[..]].concat();
                let request = if *in_body { request } else { request.basic_auth(&id, Some(&secret)) };
                form.extend([("client_id", id), ("client_secret", secret)].into_iter().filter(|_| *in_body));
                wire.send(request.form(&form)).await?
            }
            Auth::Login(login) => {
                let base = self.token_url.as_ref().unwrap_or(&self.url).clone();
                let session = Session { headers: session.headers.clone(), ..Session::anonymous(base) };
                wire.send(login_call(login, secrets)?.request(&session, wire)?).await?
            }
            _ => return Ok(String::new()),
        };
        if !reply.is_success() {
            let Fault { message, .. } = faults::of_call(&reply, &self.options.error);
            return Err(Fault { message, ..login_fault(&reply) });
        }
        let usual = Location::Body(Pointer::to("access_token"));
        let place = if let Auth::Login(login) = &self.access.auth { &login.token_at } else { &usual };
        let body = document::parse(&reply.body).ok();
        let token = Word::at(place, &reply, body).ok_or_else(|| {
            let Fault { message, .. } = document::not_found("token_at", place, body);
            Fault::new(Cause::Unavailable, code::LOGIN_REFUSED, message)
        });
        let is_cookie = matches!(place, Location::Header(name) if name.eq_ignore_ascii_case("set-cookie"));
        Ok(token?.0.split(|c| is_cookie && c == ';').next().unwrap_or_default().into())
    }
}

fn login_call(login: &LoginCall, secrets: &Secrets) -> Result<Call, Fault> {
    let username = login.username.as_ref().map(Reference::secret).transpose()?;
    let password = secrets.look_up(&login.password)?;
    let fill = |slot| match slot {
        Slot::Username => username.as_ref().map(|name| Filling::Word(Word::text(name.expose_secret()))),
        _ => Some(Filling::Word(Word::text(password.as_str()))),
    };
    let call = calls::call(&login.request, &fill)?;
    let Some(Outline::Table(members)) = login.request.body.as_ref().filter(|_| login.is_form) else { return Ok(call) };
    let mut form = url::form_urlencoded::Serializer::new(String::new());
    for (name, member) in members {
        let value = match member {
            Outline::Text(pattern) => calls::text(pattern, &fill, false)?,
            other => calls::json(other, &fill)?.map(|json| String::from_utf8_lossy(&json).into()),
        };
        form.extend_pairs(value.map(|value| (name, value)));
    }
    Ok(call.header("Content-Type", "application/x-www-form-urlencoded").json(form.finish()))
}

#[async_trait]
impl Dialect for Api {
    async fn login(&self, wire: &Wire, secrets: &Secrets) -> Result<Session, Fault> {
        let (host, path) = (self.url.host_str().unwrap_or_default(), self.url.path().trim_end_matches('/'));
        self.vault.confirm_identity(&format!("the API at {host}{path}")).await?;
        let mut session = Session::anonymous(self.url.clone());
        session.headers.push(("Accept".into(), "application/json".into()));
        for (name, value) in &self.options.headers {
            let value = if value.is_in_place() { value.secret()? } else { secrets.look_up(value)?.into() };
            session.headers.push((name.clone(), value));
        }
        let token = self.token(&session, wire, secrets).await?.into();
        Ok(Session { token, carrier: self.access.carrier.clone(), ..session })
    }

    fn fault(&self, reply: &Reply) -> Fault {
        faults::of_call(reply, &self.options.error)
    }
}
