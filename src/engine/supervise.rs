//! Starting, restarting and draining a tenant's tasks. A sync that fails is restarted alone.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::errands::Errands;
use super::health::patience;
use super::lane::Lane;
use super::reading::poller;
use super::survey::reconcile;
use super::{Context, Engine, Pass, Trouble, orders, outage, restored, retention, round, waiters};
use crate::record::Side;
use crate::retry::Fault;
use crate::store::StoreError;

/// How long calls in flight may take to finish. The intents of the rest are on disk.
const DRAIN: Duration = Duration::from_secs(10);
/// A sync that ran this long before it failed is restarted promptly.
const HEALTHY_RUN: Duration = Duration::from_secs(600);
const HALT_CHECK: Duration = Duration::from_millis(20);
const PANIC_REST: Duration = Duration::from_secs(1);
const STORE_CHECK: Duration = Duration::from_secs(1);

impl Engine {
    /// Runs until `stop`, and then drains.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let span = tracing::error_span!("tenant", tenant = self.profile.tenant);
        let mut waits = patience(PANIC_REST);
        while !stop.is_cancelled() {
            let session = stop.child_token();
            *self.interrupt.lock() = session.clone();
            let running = self.running.read().await;
            let tasks = AssertUnwindSafe(self.run_tasks(&session).instrument(span.clone()));
            if tasks.catch_unwind().await.is_err() {
                tracing::error!(tenant = self.profile.tenant, "an internal error; the tenant is restarted");
                self.syncs
                    .iter()
                    .for_each(|sync| *sync.problem.lock() = Some("an internal error; the log has it".into()));
                session.cancel();
                drop(running);
                stop.run_until_cancelled(sleep(waits.next().unwrap_or(PANIC_REST))).await;
            }
        }
    }

    /// Keeps the state from being taken for idle until `earlier`, an engine that this one replaces, has finished with it.
    pub async fn hold_back(&self, earlier: impl Future) {
        let _running = self.running.read().await;
        earlier.await;
    }

    /// Waits for any login, whose rotated token must be stored, and makes the last commits durable.
    pub async fn close(&self) {
        let _ = timeout(
            DRAIN / 4,
            futures_util::future::join_all(self.remotes.iter().filter_map(|it| Some(it.api.client()?.finish_login()))),
        )
        .await;
        let _ = self.store.flush().await;
    }

    /// Drains the tasks, and starts them again when the guard is dropped.
    pub async fn halt(&self) -> impl Send + '_ {
        let mut halted = std::pin::pin!(self.running.write());
        loop {
            // Asking for the lock first keeps the tasks from starting again at once.
            if let Ok(guard) = timeout(HALT_CHECK, &mut halted).await {
                return guard;
            }
            self.interrupt.lock().cancel();
        }
    }

    async fn heed_holds(&self) -> Result<(), StoreError> {
        let _desk = self.store.desk().await;
        let holds =
            self.store.holds().get_many(&self.remotes.iter().map(|it| &it.profile.name).collect::<Vec<_>>()).await?;
        self.remotes.iter().zip(holds).for_each(|(remote, reason)| remote.hold(reason.as_deref()));
        Ok(())
    }

    async fn run_tasks(self: &Arc<Self>, stop: &CancellationToken) {
        // Nothing is called until it is known which systems a person has paused.
        while let Err(error) = self.heed_holds().await {
            self.syncs.iter().for_each(|sync| *sync.problem.lock() = Some(Fault::from(error.clone()).to_string()));
            self.pulse.beat();
            let Some(()) = stop.run_until_cancelled(sleep(STORE_CHECK)).await else { return };
        }
        let mut syncs = JoinSet::new();
        for (index, sync) in self.profile.syncs.iter().enumerate() {
            syncs.spawn(
                self.clone().supervise(index, stop.clone()).instrument(tracing::error_span!("sync", sync = sync.name)),
            );
        }
        let probes = futures_util::future::join_all(self.remotes.iter().map(|remote| remote.watch_over()));
        stop.run_until_cancelled(async {
            futures_util::join!(probes, waiters::watch(self), orders::carry_out(self), retention::enforce(self))
        })
        .await;
        let _ = timeout(DRAIN, async { while syncs.join_next().await.is_some() {} }).await;
        syncs.shutdown().await;
        self.store.settled().await;
    }

    async fn supervise(self: Arc<Self>, index: usize, stop: CancellationToken) {
        let poll = self.profile.systems[self.profile.syncs[index].sides.left.system].poll;
        let mut waits = patience(poll);
        while !stop.is_cancelled() {
            let began = Instant::now();
            let mut task = JoinSet::new();
            task.spawn(self.clone().run_sync(index, stop.clone()).in_current_span());
            let ended = task.join_next().await;
            if let Some(Ok(Err(Trouble::Read(_, fault) | Trouble::Unfit(fault)))) = &ended {
                self.log_fault(format!("starting {}", self.profile.syncs[index].name), fault).await;
            }
            let is_of_store = matches!(ended, Some(Ok(Err(Trouble::Store(_)))));
            let problem = match ended {
                None | Some(Ok(Ok(()))) => continue,
                Some(Ok(Err(Trouble::Read(side, fault)))) => {
                    if stop.run_until_cancelled(self.blames_system(index, side, &fault)).await != Some(false) {
                        continue;
                    }
                    fault.to_string()
                }
                Some(Ok(Err(trouble))) => Fault::from(trouble).to_string(),
                Some(Err(panic)) => format!("an internal error: {panic}"),
            };
            if self.syncs[index].problem.lock().replace(problem.clone()).as_ref() != Some(&problem) {
                tracing::error!(problem, "the sync is paused");
            }
            self.pulse.beat();
            if began.elapsed() > HEALTHY_RUN {
                waits = patience(poll);
            }
            let rest = waits.next().unwrap_or(poll);
            let wait = async {
                // Looking at the disk costs no call, so the sync goes on as soon as there is room.
                let was_short = is_of_store && self.store.shortage().is_some();
                while self.store.shortage().is_some() && is_of_store {
                    sleep(STORE_CHECK).await;
                }
                sleep(if was_short {
                    Duration::ZERO
                } else if is_of_store {
                    rest.min(STORE_CHECK * 10)
                } else {
                    rest
                })
                .await;
            };
            stop.run_until_cancelled(wait).await;
        }
    }

    async fn run_sync(self: Arc<Self>, index: usize, stop: CancellationToken) -> Result<(), Trouble> {
        let opening = async {
            outage::outlast(&self, index).await?;
            self.store.settled().await;
            let context = Context::open(&self, index, false).await?;
            for side in Side::BOTH {
                round::recover(&context, side).await?;
                poller::prepare(&context, side).await?;
            }
            Ok::<_, Trouble>(Arc::new(context))
        };
        let Some(context) = stop.run_until_cancelled(opening).await.transpose()? else { return Ok(()) };
        *context.signals().problem.lock() = None;
        context.signals().relayed.store(0, std::sync::atomic::Ordering::SeqCst);
        *context.signals().missing_fields.lock() = context.missing_fields();

        let (mut tasks, outer, stop) = (JoinSet::new(), stop.clone(), stop.child_token());
        let (watcher, reopen) = (context.clone(), stop.clone());
        let watch = async move {
            let looks = Side::BOTH.map(|side| watcher.watch_schema(side));
            tokio::select! {
                _ = watcher.schema_watch.outdated.run_until_cancelled(futures_util::future::join_all(looks)) => {}
                () = watcher.signals().reopen.notified() => {}
            }
            reopen.cancel();
            Ok(())
        };
        tasks.spawn(until(outer, watch).in_current_span());
        for side in Side::BOTH {
            tasks.spawn(Lane::new(context.clone(), side, stop.clone()).run().in_current_span());
            tasks.spawn(until(stop.clone(), Errands::new(context.clone(), side).run()).in_current_span());
            for (pass, context) in Pass::ALL.map(|pass| (pass, context.clone())) {
                let reading = async move { poller::keep_reading(&context, side, pass).await };
                tasks.spawn(until(stop.clone(), reading).in_current_span());
            }
        }
        if let Some((side, context)) = context.mapping.sync.mirrored().zip(Some(context.clone())) {
            let relaying =
                async move { tokio::try_join!(context.keep_committing(side), context.keep_mending(side)).map(drop) };
            tasks.spawn(until(stop.clone(), relaying).in_current_span());
        }
        let restored = context.clone();
        tasks.spawn(until(stop.clone(), async move { restored::catch_up(&restored).await }).in_current_span());
        tasks.spawn(until(stop, async move { reconcile::keep_reconciling(&context).await }).in_current_span());
        while let Some(ended) = tasks.join_next().await {
            ended.unwrap_or_else(|error| match error.try_into_panic() {
                Ok(panic) => std::panic::resume_unwind(panic),
                Err(_) => Ok(()),
            })?;
        }
        Ok(())
    }
}

async fn until(stop: CancellationToken, task: impl Future<Output = Result<(), StoreError>>) -> Result<(), StoreError> {
    stop.run_until_cancelled(task).await.unwrap_or(Ok(()))
}
