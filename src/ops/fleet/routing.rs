//! Takes an operation to the workers that hold its tenants, and puts their results together.
//! Each runs the same operation on its own tenants, so none is written twice.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tokio::time::{Instant, sleep, timeout};

use super::Fleet;
use crate::ops::{OpError, Operation, Progress, Registry, register_all};
use crate::store::postgres::{Database, Delivery};

/// Longer than a dead worker's leases last.
pub const PATIENCE: Duration = Duration::from_secs(30);
const REST: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct Errand {
    name: String,
    operation: Json,
    /// The tenants that its caller may know of. None is all.
    visible: Option<Vec<String>>,
    /// Those to run it on. With none, its reader routes it.
    here: Option<HashSet<String>>,
}

/// None if nothing was done, and it can be asked again elsewhere.
type Outcome<T> = Option<Result<T, OpError>>;
type Handler = for<'a> fn(&'a Fleet, Errand) -> BoxFuture<'a, Outcome<Json>>;

struct Handlers(HashMap<&'static str, Handler>);

impl Registry for Handlers {
    fn add<O: Operation>(&mut self) {
        self.0.insert(O::NAME, |fleet, errand| Box::pin(fleet.carry_out::<O>(errand)));
    }
}

static HANDLERS: LazyLock<Handlers> = LazyLock::new(|| register_all(Handlers(HashMap::new())));

fn misunderstood(error: impl std::fmt::Display) -> OpError {
    OpError::NotDone(format!("a worker did not understand ({error}); are they all the same release?"))
}

/// Has one worker see an operation through.
pub async fn ask_worker<O: Operation>(database: &Database, worker: &str, operation: &O) -> Outcome<O::Output> {
    let errand = Errand { name: O::NAME.into(), operation: serde_json::json!(operation), visible: None, here: None };
    Some(
        send::<O>(database, worker, &errand)
            .await?
            .and_then(|json| serde_json::from_value(json).map_err(misunderstood)),
    )
}

async fn send<O: Operation>(database: &Database, worker: &str, errand: &Errand) -> Outcome<Json> {
    match database.post(worker, &serde_json::json!(errand).to_string()).await {
        Ok(Delivery::Replied(reply)) => {
            serde_json::from_str(&reply).unwrap_or_else(|error| Some(Err(misunderstood(error))))
        }
        Ok(Delivery::Lost) if !O::READS_ONLY => {
            Some(Err(OpError::NotDone(format!("{worker} stopped before it answered; check what was done"))))
        }
        Ok(Delivery::NotTaken | Delivery::Lost) => None,
        Err(error) => Some(Err(error.into())),
    }
}

impl Fleet {
    /// On the tenants that are `visible`, or on all, wherever they run.
    pub async fn perform<O: Operation>(
        &self,
        operation: &O,
        visible: Option<&[String]>,
        progress: &Progress,
    ) -> Result<O::Output, OpError> {
        let Some(database) = &self.database else { return self.run_here(operation, visible, None, progress).await };
        let (tenants, json) = (self.tenants().only(visible), serde_json::json!(operation));
        let mut unserved: HashSet<String> = match operation.vet(&tenants).await? {
            Some(names) => names.into_iter().collect(),
            None => tenants.named(operation.tenant())?.iter().map(|tenant| tenant.name().into()).collect(),
        };
        let (deadline, mut results) = (Instant::now() + PATIENCE, Vec::new());
        loop {
            let only = unserved.iter().next().filter(|_| unserved.len() == 1).cloned();
            let mut groups: BTreeMap<Option<String>, HashSet<String>> = BTreeMap::new();
            let holders: HashMap<_, _> =
                database.holdings(only.as_deref()).await?.into_iter().map(|it| (it.tenant, it.holder)).collect();
            for name in unserved.drain() {
                groups.entry(holders.get(&name).cloned().flatten()).or_default().insert(name);
            }
            let serve = async |(holder, here): (Option<String>, HashSet<String>)| {
                let errand = Errand {
                    name: O::NAME.into(),
                    operation: json.clone(),
                    visible: visible.map(Vec::from),
                    here: Some(here.clone()),
                };
                let outcome = match holder.filter(|holder| *holder != database.name) {
                    Some(holder) => send::<O>(database, &holder, &errand).await,
                    None => None,
                };
                match outcome {
                    None => self.run_part(operation, visible, &here, progress).await.ok_or(here),
                    Some(outcome) => Ok(outcome),
                }
            };
            for outcome in join_all(groups.into_iter().map(&serve)).await {
                outcome.map_or_else(|again| unserved.extend(again), |result| results.push(result));
            }
            match unserved.iter().next() {
                None if results.is_empty() => return self.run_here(operation, visible, None, progress).await,
                None => return merged(operation, results),
                Some(name) if Instant::now() > deadline => {
                    return Err(OpError::NotDone(format!(
                        "no worker answers for {name}; it may have been done for others"
                    )));
                }
                Some(_) => sleep(REST).await,
            }
        }
    }

    async fn run_here<O: Operation>(
        &self,
        operation: &O,
        visible: Option<&[String]>,
        here: Option<&HashSet<String>>,
        progress: &Progress,
    ) -> Result<O::Output, OpError> {
        if O::READS_PROFILES {
            self.reload(true).await;
        }
        operation.run(&self.tenants().only(visible).acting_on(here), progress).await
    }

    /// What only reads the state can do that for tenants that nobody answers for.
    async fn run_part<O: Operation>(
        &self,
        operation: &O,
        visible: Option<&[String]>,
        here: &HashSet<String>,
        progress: &Progress,
    ) -> Outcome<Json> {
        let held = self.tenants().all.iter().filter(|it| here.contains(it.name()) && it.is_held()).count();
        if O::NEEDS_TENANTS && held < here.len() {
            return None;
        }
        Some(self.run_here(operation, visible, Some(here), progress).await.map(|output| serde_json::json!(output)))
    }

    async fn carry_out<O: Operation>(&self, errand: Errand) -> Outcome<Json> {
        let operation: O = match serde_json::from_value(errand.operation) {
            Ok(operation) => operation,
            Err(error) => return Some(Err(misunderstood(error))),
        };
        match &errand.here {
            Some(here) => self.run_part(&operation, errand.visible.as_deref(), here, &|_| {}).await,
            None => {
                Some(self.perform(&operation, errand.visible.as_deref(), &|_| {}).await.map(|it| serde_json::json!(it)))
            }
        }
    }

    pub(super) async fn keep_answering(self: &Arc<Self>, database: &Arc<Database>) -> ! {
        loop {
            let _ = timeout(Duration::from_secs(1), database.letter_came.notified()).await;
            for letter in database.take_letters().await.unwrap_or_default() {
                let (fleet, database) = (self.clone(), database.clone());
                let work = tokio::spawn(async move {
                    let errand: Errand = serde_json::from_str(&letter.body).ok()?;
                    Some(HANDLERS.0.get(errand.name.as_str())?(&fleet, errand).await)
                });
                tokio::spawn(async move {
                    let outcome = work.await.ok().flatten().unwrap_or_else(|| Some(Err(misunderstood("or it failed"))));
                    let reply = serde_json::json!(outcome).to_string();
                    // Its sender waits for as long as this worker lives.
                    while database.reply(letter.id, &reply).await.is_err() {
                        sleep(Duration::from_secs(1)).await;
                    }
                });
            }
        }
    }
}

/// That something is not among one worker's tenants is no error if another found it.
fn merged<O: Operation>(operation: &O, results: Vec<Result<Json, OpError>>) -> Result<O::Output, OpError> {
    let (mut whole, mut missing) = (None, OpError::Elsewhere);
    for result in results {
        match result {
            Ok(part) => whole = Some(whole.take().into_iter().fold(part, |part, earlier| add(earlier, part))),
            Err(OpError::Elsewhere) => {}
            Err(error @ OpError::NotFound(_)) => missing = error,
            Err(error) => return Err(error),
        }
    }
    let mut output = serde_json::from_value(whole.ok_or(missing)?).map_err(misunderstood)?;
    operation.arrange(&mut output);
    Ok(output)
}

/// Lists are joined, and counts are summed.
fn add(one: Json, other: Json) -> Json {
    match (one, other) {
        (Json::Array(one), Json::Array(other)) => one.into_iter().chain(other).collect(),
        (Json::Object(one), mut other @ Json::Object(_)) => {
            one.into_iter().map(|(key, it)| (key.clone(), add(it, other[key].take()))).collect()
        }
        (Json::Number(one), Json::Number(other)) => (one.as_u64().unwrap_or(0) + other.as_u64().unwrap_or(0)).into(),
        (Json::Bool(one), Json::Bool(other)) => (one || other).into(),
        (one, _) => one,
    }
}
