//! A system's session. However many calls meet a dead token, it is renewed once, and no retry is counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use async_trait::async_trait;

use reqwest::Method;

use secrecy::ExposeSecret;
use tokio::sync::Mutex;

use super::throttle::Throttle;
use super::{Call, Reply, Route, Secrets, Session, Wire};
use crate::profile::SystemProfile;
use crate::record::Millis;
use crate::retry::{CallBudget, CallPolicy, Cause, Fault, Step};

const DEAD_TOKENS_BEFORE_PAUSE: u32 = 3;
/// A server that wants no reads for longer than this is paused, so that `status` shows it.
const LONGEST_QUIET: std::time::Duration = std::time::Duration::from_secs(60);

/// What differs between vendors.
#[async_trait]
pub trait Dialect: Send + Sync {
    async fn login(&self, wire: &Wire, secrets: &Secrets) -> Result<Session, Fault>;

    /// The fault in a reply that is not a success.
    fn fault(&self, reply: &Reply) -> Fault;

    fn is_dead_token(&self, reply: &Reply) -> bool {
        reply.status == 401
    }

    /// Sees every reply.
    fn observe(&self, _reply: &Reply) {}

    /// A reason to make no calls but probes.
    fn objection(&self) -> Option<Fault> {
        None
    }
}

/// By layer and cause.
pub type Retries = std::collections::BTreeMap<(&'static str, &'static str), u64>;

type Login = Result<Arc<Session>, Fault>;

#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    dialect: Arc<dyn Dialect>,
    wire: Wire,
    throttle: Throttle,
    policy: CallPolicy,
    secrets: Secrets,
    /// The outcome of the latest login.
    login: Arc<Mutex<Option<Login>>>,
    logins: AtomicU64,
    calls: AtomicU64,
    /// A secret may have changed, so the next call logs in again.
    renewal: AtomicBool,
    /// Why it makes no calls at all.
    hold: parking_lot::Mutex<Option<Fault>>,
    retries: parking_lot::Mutex<Retries>,
}

impl Client {
    pub fn new(profile: &SystemProfile, policy: CallPolicy, dialect: Arc<dyn Dialect>, route: Route) -> Self {
        Self(Arc::new(Shared {
            dialect,
            wire: Wire::new(route, policy.timeout),
            throttle: Throttle::new(profile.concurrency, profile.rate_limit),
            policy,
            secrets: Secrets::default(),
            hold: Default::default(),
            retries: Default::default(),
            renewal: AtomicBool::new(false),
            login: Arc::default(),
            logins: AtomicU64::new(0),
            calls: AtomicU64::new(0),
        }))
    }

    pub fn policy(&self) -> &CallPolicy {
        &self.0.policy
    }

    pub fn server_time(&self) -> Millis {
        self.0.wire.server_time()
    }

    pub fn calls_made(&self) -> u64 {
        self.0.calls.load(Ordering::Relaxed)
    }

    pub fn concurrency(&self) -> usize {
        self.0.throttle.allowed()
    }

    pub fn retries(&self) -> Retries {
        self.0.retries.lock().clone()
    }

    pub fn count_retry(&self, layer: &'static str, fault: &Fault) {
        *self.0.retries.lock().entry((layer, fault.class())).or_default() += 1;
    }

    pub fn hold(&self, why: Option<Fault>) {
        *self.0.hold.lock() = why;
    }

    pub fn is_held(&self) -> bool {
        self.0.hold.lock().is_some()
    }

    pub fn renew_login(&self) {
        self.0.renewal.store(true, Ordering::SeqCst);
    }

    /// Waits for a login that is under way, whose rotated token must reach the disk.
    pub async fn finish_login(&self) {
        drop(self.0.login.lock().await);
    }

    pub async fn read<T>(&self, call: Call, parse: impl Fn(&[u8]) -> Result<T, Fault>) -> Result<T, Fault> {
        self.read_reply(call, move |reply| parse(&reply.body)).await
    }

    /// Sends it until `parse` accepts a reply or the call layer gives up.
    pub async fn read_reply<T>(&self, call: Call, parse: impl Fn(&Reply) -> Result<T, Fault>) -> Result<T, Fault> {
        let mut budget = CallBudget::default();
        loop {
            let fault = match self.once(&call, false, &parse).await {
                Ok(parsed) => return Ok(parsed),
                Err(fault) => fault,
            };
            let Step::Again(wait) = self.0.policy.after(&fault, call.repeatable, &mut budget, fastrand::f64()) else {
                return Err(fault);
            };
            tracing::debug!(code = fault.code, ?wait, "reading again");
            self.count_retry("call", &fault);
            tokio::time::sleep(wait).await;
        }
    }

    pub async fn write<T>(&self, call: Call, parse: impl Fn(&[u8]) -> Result<T, Fault>) -> Result<T, Fault> {
        self.write_reply(call, move |reply| parse(&reply.body)).await
    }

    pub async fn write_reply<T>(&self, call: Call, parse: impl Fn(&Reply) -> Result<T, Fault>) -> Result<T, Fault> {
        self.once(&call, true, &parse).await
    }

    /// One read, which no objection holds back, since its reply may lift the objection.
    pub async fn probe(&self, call: Call) -> Result<(), Fault> {
        let reply = self.ping(call).await?;
        if reply.status != 204 {
            serde_json::from_slice::<serde::de::IgnoredAny>(&reply.body)?;
        }
        self.0.dialect.objection().map_or(Ok(()), Err)
    }

    pub async fn ping(&self, call: Call) -> Result<Reply, Fault> {
        self.exchange(&call, false).await.map_err(|fault| self.finish(&call.method, fault))
    }

    pub fn clean(&self, fault: Fault) -> Fault {
        self.0.secrets.clean(fault)
    }

    /// Readies a fault found inside a reply to be stored and shown.
    pub fn finish(&self, method: &Method, fault: Fault) -> Fault {
        self.clean(Fault { method: Some(method.to_string()), ..fault })
    }

    async fn once<T>(
        &self,
        call: &Call,
        is_write: bool,
        parse: &impl Fn(&Reply) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if let Some(objection) = self.0.dialect.objection() {
            return Err(objection);
        }
        let parsed = self.exchange(call, is_write).await.and_then(|reply| parse(&reply));
        parsed.map_err(|fault| self.finish(&call.method, fault))
    }

    async fn exchange(&self, call: &Call, is_write: bool) -> Result<Reply, Fault> {
        let Shared { dialect, throttle, wire, .. } = &*self.0;
        let mut dead = None;
        let mut deaths = 0;
        loop {
            let unless_held = || self.0.hold.lock().clone().map_or(Ok(()), Err);
            unless_held()?;
            let session = self.session(dead.take()).await?;
            let slot = throttle.admit(is_write).await;
            unless_held()?;
            self.0.calls.fetch_add(1, Ordering::Relaxed);
            let reply = wire.send(call.request(&session, wire)?).await?;
            tracing::trace!(method = %call.method, path = call.path, status = reply.status, "call");
            dialect.observe(&reply);
            if call.accepts(&reply) {
                slot.succeeded();
                wire.note_date(&reply);
                return Ok(reply);
            }
            let fault = dialect.fault(&reply);
            // A 429 is about all of our calls. A 503 may be about this one alone.
            let quiet_for = fault.retry_after.filter(|_| reply.status == 429).unwrap_or_default();
            if quiet_for > LONGEST_QUIET && !is_write {
                return Err(Fault { cause: Cause::Unavailable, ..fault });
            } else if fault.cause == Cause::Crowded || fault.is_throttling() {
                slot.met_pressure(Some(quiet_for).filter(|it| *it <= LONGEST_QUIET).unwrap_or_default());
            }
            if !dialect.is_dead_token(&reply) {
                return Err(fault);
            }
            deaths += 1;
            if deaths == DEAD_TOKENS_BEFORE_PAUSE {
                return Err(Fault { cause: Cause::Unavailable, ..fault });
            }
            dead = Some(session);
        }
    }

    /// The present session, unless that is the `dead` one. Calls that waited for a login share its outcome.
    async fn session(&self, dead: Option<Arc<Session>>) -> Result<Arc<Session>, Fault> {
        let logins = self.0.logins.load(Ordering::SeqCst);
        let mut login = self.0.login.clone().lock_owned().await;
        match &*login {
            _ if self.0.renewal.swap(false, Ordering::SeqCst) => {}
            Some(Ok(session)) if dead.is_none_or(|dead| !Arc::ptr_eq(&dead, session)) => return Ok(session.clone()),
            Some(Err(fault)) if self.0.logins.load(Ordering::SeqCst) != logins => return Err(fault.clone()),
            _ => {}
        }
        let shared = self.0.clone();
        // Its own task: a login that was dropped half way could lose a rotated refresh token.
        let task = tokio::spawn(async move {
            let outcome = shared.dialect.login(&shared.wire, &shared.secrets).await;
            let outcome = outcome.inspect(|session| shared.secrets.remember(session.token.expose_secret()));
            // Whatever became of the login, the call that needed it was never sent.
            let outcome = outcome.map(Arc::new).map_err(|fault| match fault.cause {
                Cause::Unavailable => fault,
                _ => Fault { cause: Cause::NotSent, status: None, ..fault },
            });
            shared.logins.fetch_add(1, Ordering::SeqCst);
            login.insert(outcome).clone()
        });
        task.await.unwrap_or_else(|error| Err(Fault::new(Cause::NotSent, "LOGIN_FAILED", error.to_string())))
    }
}
