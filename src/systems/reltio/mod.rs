//! Reltio. Tandem reads an entity's surviving values, and writes only under its own crosswalk.

mod crosswalks;
mod entity;
mod faults;
mod outcome;
mod read;
mod schema;
mod slice;
mod write;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use reqwest::Method;
use secrecy::ExposeSecret;
use serde::Deserialize;
use url::Url;

use super::page_size::PageSize;
use super::{Feed, Object, Page, Spelling, System, Traits, Vault, Window, Written};
use crate::http::{Call, Client, Dialect, Reply, Route, Secrets, Session, Wire, login_fault};
use crate::profile::{Auth, ProfileError, Reference, Siblings, SideProfile, SystemProfile, checked_url};
use crate::record::{Column, Id, Millis, Offer, Operation, Record, Write};
use crate::retry::{CallPolicy, Cause, Fault};
use schema::Schema;

pub(super) use faults::{advice, rules};

const USUAL_TOKEN_URL: &str = "https://auth.reltio.com/oauth/token";

pub struct Reltio {
    client: Client,
}

struct Tenant {
    url: Url,
    id: String,
    token_url: Url,
    client_id: Reference,
    client_secret: Reference,
    vault: Vault,
}

struct Entities {
    client: Client,
    schema: Schema,
    /// The type and the source table of our crosswalks.
    source: String,
    source_table: String,
    siblings: Vec<Siblings>,
    keys: Spelling,
    is_mirror: bool,
    page_size: PageSize,
    /// Of a bulk read.
    uris_per_call: PageSize,
    lacks_events: AtomicBool,
    refuses_nulls: AtomicBool,
}

pub(super) fn entity_id(uri: &str) -> Id {
    uri.trim().trim_start_matches("entities/").into()
}

fn entity_call(method: Method, id: &str) -> Call {
    Call::new(method, "/entities").segment(id)
}

impl Reltio {
    async fn configuration(&self) -> Result<schema::Configuration, Fault> {
        let call = Call::new(Method::GET, "/configuration").query("select", "entityTypes");
        self.client.read(call, |body| Ok(serde_json::from_slice(body)?)).await
    }

    pub fn new(profile: &SystemProfile, vault: Vault, route: Route) -> Result<Self, ProfileError> {
        let access = &profile.access;
        let Auth::ClientCredentials { client_id, client_secret, .. } = &access.auth else {
            return Err(access.url.error("Reltio takes `client_credentials` only"));
        };
        let url = access.url.url()?;
        let id = url.path().trim_matches('/').rsplit('/').next().filter(|id| !["", "api"].contains(id));
        let id = id.ok_or_else(|| access.url.error("expected a URL that ends in /reltio/api/ and the tenant's id"))?;
        let usual_token_url = || checked_url(USUAL_TOKEN_URL).map_err(|why| access.url.error(why));
        let tenant = Tenant {
            id: id.into(),
            url,
            token_url: access.token_url.as_ref().map_or_else(usual_token_url, Reference::url)?,
            client_id: client_id.clone(),
            client_secret: client_secret.clone(),
            vault,
        };
        let policy = super::call_policy(profile);
        Ok(Self { client: Client::new(profile, policy, Arc::new(tenant), route) })
    }
}

#[async_trait]
impl Dialect for Tenant {
    /// A token is used until it is refused: asking early would only return the same one.
    async fn login(&self, wire: &Wire, secrets: &Secrets) -> Result<Session, Fault> {
        #[derive(Deserialize)]
        struct Granted {
            access_token: String,
        }

        self.vault.confirm_identity(&format!("tenant {}", self.id)).await?;
        let request = wire.request(Method::POST, self.token_url.clone())?;
        let (id, secret) = (self.client_id.secret()?, secrets.look_up(&self.client_secret)?);
        secrets.keep(&BASE64_STANDARD.encode(format!("{}:{secret}", id.expose_secret())));
        let request = request.basic_auth(id.expose_secret(), Some(secret));
        let reply = wire.send(request.form(&[("grant_type", "client_credentials")])).await?;
        if !reply.is_success() {
            return Err(login_fault(&reply));
        }
        let Granted { access_token } = serde_json::from_slice(&reply.body)?;
        Ok(Session::bearer(access_token, self.url.clone()))
    }

    fn fault(&self, reply: &Reply) -> Fault {
        faults::of_call(reply)
    }
}

#[async_trait]
impl System for Reltio {
    fn policy(&self) -> &CallPolicy {
        self.client.policy()
    }

    fn time(&self) -> Millis {
        self.client.server_time()
    }

    fn client(&self) -> Option<&Client> {
        Some(&self.client)
    }

    async fn open(&self, side: &SideProfile, keys: Spelling) -> Result<Arc<dyn Object>, Fault> {
        let configuration = match self.configuration().await {
            Ok(configuration) => configuration,
            Err(fault) if fault.cause == Cause::Unavailable => return Err(fault),
            // Reading it can take a role that syncing does not.
            Err(fault) => {
                self.probe(&side.object).await?;
                tracing::warn!(code = fault.code, "the configuration cannot be read, so attributes go unchecked");
                schema::Configuration::default()
            }
        };
        let (source, source_table) = side.crosswalk.clone().unwrap_or_default();
        Ok(Arc::new(Entities {
            client: self.client.clone(),
            schema: Schema::new(&configuration, side).map_err(super::schema_mismatch)?,
            source,
            source_table,
            siblings: side.siblings.clone(),
            keys,
            is_mirror: side.is_mirror,
            page_size: PageSize::new(Traits::BY_CLOCK.page_size),
            uris_per_call: PageSize::new(read::URIS_PER_CALL),
            lacks_events: AtomicBool::default(),
            refuses_nulls: AtomicBool::default(),
        }))
    }

    async fn offers(&self, object: &str) -> Result<Vec<Offer>, Fault> {
        self.configuration().await?.offers(object).map_err(super::schema_mismatch)
    }

    async fn probe(&self, object: &str) -> Result<(), Fault> {
        let filter = format!("(equals(type,'configuration/entityTypes/{object}'))");
        let search = serde_json::json!({ "filter": filter, "select": "uri", "max": 1 });
        self.client.probe(Call::new(Method::POST, "/entities/_search").json(search.to_string())).await
    }
}

#[async_trait]
impl Object for Entities {
    fn columns(&self) -> &[Column] {
        &self.schema.columns
    }

    fn traits(&self) -> Traits {
        Traits::BY_CLOCK
    }

    async fn page(&self, feed: Feed, window: Window, position: Option<&str>) -> Result<Page, Fault> {
        match feed {
            Feed::Removals => self.removals(window, position).await,
            _ => self.page_size.heed(self.changes(window, position).await),
        }
    }

    async fn read(&self, ids: &[Id]) -> Result<Vec<Record>, Fault> {
        self.by_uris(ids).await
    }

    async fn find(&self, keys: &[Id]) -> Result<Vec<Option<Record>>, Fault> {
        read::few_at_a_time(keys.iter().map(|key| self.by_crosswalk(key)).collect()).await
    }

    async fn write(&self, writes: &[Write]) -> Result<Vec<Result<Written, Fault>>, Fault> {
        match writes.first().map(|write| write.operation) {
            None => Ok(Vec::new()),
            Some(Operation::Create | Operation::Update) => self.save(writes).await,
            Some(_) => Ok(join_all(writes.iter().map(|write| self.change_crosswalk(write))).await),
        }
    }
}
