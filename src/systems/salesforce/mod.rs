//! Salesforce, through its REST API and, for merges, its SOAP one.

mod describe;
mod faults;
mod login;
mod merge;
mod read;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use reqwest::Method;

use super::page_size::PageSize;
use super::{Feed, Object, Page, Spelling, System, Traits, Vault, Window, Written};
use crate::http::{Call, Client, Dialect, Reply, Route, Secrets, Session, Wire};
use crate::profile::{ProfileError, SalesforceOptions, SideProfile, SystemProfile};
use crate::record::{Column, Id, Millis, Offer, Operation, Record, Write, case_safe_id};
use crate::retry::{CallPolicy, Cause, Fault, code};
use describe::{Described, Schema};
use login::Login;

pub(super) use faults::{advice, rules};

const LARGEST_PAGE: usize = 2000;

pub struct Salesforce {
    org: Arc<Org>,
    client: Client,
    options: SalesforceOptions,
}

struct Org {
    login: Login,
    quota_reserve: f64,
    /// Calls used and calls allowed in 24 hours, by everything that uses the org.
    usage: Mutex<Option<(f64, f64)>>,
}

struct SObject {
    client: Client,
    options: SalesforceOptions,
    schema: Schema,
    merge_service: Option<String>,
    keys: Spelling,
    page_size: PageSize,
}

impl Salesforce {
    async fn describe(&self, object: &str) -> Result<Described, Fault> {
        let call = data_call(&self.options, Method::GET, "sobjects").segment(object).segment("describe");
        let described = self.client.read(call, |body| Ok(serde_json::from_slice(body)?)).await;
        let version = &self.options.api_version;
        described.map_err(|fault| match fault.status {
            Some(404) => {
                super::schema_mismatch(format!("this user sees no object {object}, or the org has no API {version}"))
            }
            _ => fault,
        })
    }

    pub fn new(
        profile: &SystemProfile,
        options: &SalesforceOptions,
        vault: Vault,
        route: Route,
    ) -> Result<Self, ProfileError> {
        let login = Login::new(&profile.access, vault)?;
        let org = Arc::new(Org { login, quota_reserve: options.quota_reserve, usage: Mutex::default() });
        let policy = super::call_policy(profile);
        Ok(Self { client: Client::new(profile, policy, org.clone(), route), org, options: options.clone() })
    }
}

pub(super) fn record_id(text: &str) -> Id {
    case_safe_id(text.trim()).unwrap_or_else(|| text.into())
}

fn data_call(options: &SalesforceOptions, method: Method, path: &str) -> Call {
    Call::new(method, format!("/services/data/v{}/{path}", options.api_version))
}

#[async_trait]
impl Dialect for Org {
    async fn login(&self, wire: &Wire, secrets: &Secrets) -> Result<Session, Fault> {
        self.login.log_in(wire, secrets).await
    }

    fn fault(&self, reply: &Reply) -> Fault {
        faults::of_call(reply)
    }

    fn is_dead_token(&self, reply: &Reply) -> bool {
        reply.status == 401 || faults::of_call(reply).code == "INVALID_SESSION_ID"
    }

    fn observe(&self, reply: &Reply) {
        let usage = || {
            let mut items = reply.header("Sforce-Limit-Info")?.split([';', ',']);
            let (used, allowed) = items.find_map(|item| item.trim().strip_prefix("api-usage="))?.split_once('/')?;
            Some((used.parse().ok()?, allowed.parse().ok()?))
        };
        if reply.is_success() {
            *self.usage.lock() = usage();
        }
    }

    fn objection(&self) -> Option<Fault> {
        let in_reserve = |&(used, allowed): &(f64, f64)| allowed - used < allowed * self.quota_reserve;
        let (used, allowed) = self.usage.lock().filter(|usage| self.quota_reserve > 0.0 && in_reserve(usage))?;
        let message = format!("the org has used {used} of its {allowed} daily calls, and the rest are left for others");
        Some(Fault::new(Cause::Unavailable, code::QUOTA_RESERVE, message))
    }
}

#[async_trait]
impl System for Salesforce {
    fn policy(&self) -> &CallPolicy {
        self.client.policy()
    }

    fn time(&self) -> Millis {
        self.client.server_time()
    }

    fn client(&self) -> Option<&Client> {
        Some(&self.client)
    }

    fn allowance(&self) -> Option<(u64, u64)> {
        self.org.usage.lock().map(|(used, allowed)| (used as u64, allowed as u64))
    }

    async fn open(&self, side: &SideProfile, keys: Spelling) -> Result<Arc<dyn Object>, Fault> {
        let described = self.describe(&side.object).await?;
        Ok(Arc::new(SObject {
            client: self.client.clone(),
            options: self.options.clone(),
            schema: Schema::new(&described, side).map_err(super::schema_mismatch)?,
            merge_service: side.merge_service.clone(),
            keys,
            page_size: PageSize::new(LARGEST_PAGE),
        }))
    }

    async fn offers(&self, object: &str) -> Result<Vec<Offer>, Fault> {
        Ok(self.describe(object).await?.offers())
    }

    async fn probe(&self, object: &str) -> Result<(), Fault> {
        let call = data_call(&self.options, Method::GET, "query");
        self.client.probe(call.query("q", format!("SELECT Id FROM {object} LIMIT 1"))).await
    }
}

#[async_trait]
impl Object for SObject {
    fn columns(&self) -> &[Column] {
        &self.schema.columns
    }

    fn traits(&self) -> Traits {
        Traits {
            resumes: true,
            finds_in_bulk: true,
            removes_in_bulk: true,
            changes_show_deletes: true,
            page_size: LARGEST_PAGE,
            ..Traits::BY_CLOCK
        }
    }

    async fn page(&self, feed: Feed, window: Window, position: Option<&str>) -> Result<Page, Fault> {
        match feed {
            Feed::Removals => self.hard_deletes(window).await,
            _ => self.page_size.heed(self.changes(window, position).await),
        }
    }

    async fn read(&self, ids: &[Id]) -> Result<Vec<Record>, Fault> {
        self.retrieve(ids).await
    }

    async fn find(&self, keys: &[Id]) -> Result<Vec<Option<Record>>, Fault> {
        self.by_link_field(keys).await
    }

    async fn write(&self, writes: &[Write]) -> Result<Vec<Result<Written, Fault>>, Fault> {
        match writes.first().map(|write| write.operation) {
            None => Ok(Vec::new()),
            Some(Operation::Create) => self.create(writes).await,
            Some(Operation::Update) => self.update(writes).await,
            Some(Operation::Delete) => self.delete(writes).await,
            Some(Operation::Merge) => self.merge(writes).await,
            Some(Operation::Restore) => Err(Fault::local(code::DELETED, "restore the record from the Recycle Bin")),
        }
    }
}
