//! The long-lived process.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::try_join_all;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::args::Common;
use super::home::Whereabouts;
use super::{logs, present};
use crate::admin::Server;
use crate::ops::{Fleet, OpError, Operation, Status, StatusReport};
use crate::profile::{self, Profile};
use crate::store::Held;

const SERVER_DRAIN: Duration = Duration::from_secs(1);
/// A smaller backlog is gone before a bar could be read.
const SMALLEST_LOAD: u64 = 200;

/// The engines and the server.
pub struct Service {
    pub fleet: Arc<Fleet>,
    pub address: SocketAddr,
    stop: CancellationToken,
    /// None if the state is in a database.
    held: Option<Arc<Held>>,
    server: JoinSet<std::io::Result<()>>,
    _house: JoinSet<()>,
}

impl Service {
    pub async fn start(
        profiles: &Path,
        loaded: Vec<Profile>,
        state: Whereabouts,
        listen: SocketAddr,
        once: bool,
    ) -> anyhow::Result<Self> {
        let bind = async || Server::bind(listen).await.with_context(|| format!("cannot listen on {listen}"));
        let (server, fleet, held) = match state {
            Whereabouts::Database(database) => (
                bind().await?,
                Fleet::start(profiles.into(), loaded, database.clone(), Some(database), once).await?,
                None,
            ),
            Whereabouts::Folder(folder) => {
                let hold = move || folder.hold_for_run(|| tracing::info!("waiting for a command that has the state"));
                let held = Arc::new(tokio::task::spawn_blocking(hold).await??);
                let (server, fleet) =
                    (bind().await?, Fleet::start(profiles.into(), loaded, held.clone(), None, once).await?);
                held.announce(&server.contact)?;
                (server, fleet, Some(held))
            }
        };
        let (address, stop) = (server.contact.address, CancellationToken::new());
        tracing::info!(tenants = fleet.tenants().names().count(), listening = %address, "started");
        let server = JoinSet::from_iter([server.serve(fleet.clone(), stop.clone())]);
        Ok(Self { server, _house: JoinSet::from_iter([fleet.clone().keep_house()]), fleet, address, stop, held })
    }

    /// When files change, and at each SIGHUP.
    async fn keep_reloading(&self, mut hangups: Signal) {
        let on_hangup = async {
            while hangups.recv().await.is_some() {
                self.fleet.reload(true).await;
            }
        };
        tokio::join!(on_hangup, self.fleet.keep_reloading());
    }

    pub async fn status(&self) -> Result<StatusReport, OpError> {
        Status::default().run(&self.fleet.tenants().only(None).running_here(), &|_| {}).await
    }

    pub async fn until_nothing_is_due(&self) -> anyhow::Result<()> {
        try_join_all(self.fleet.tenants().engines().map(async |engine| engine.until_nothing_is_due().await)).await?;
        anyhow::ensure!(self.fleet.tenants().are_all_held(), "a tenant's lease was lost; run it again");
        Ok(())
    }

    /// Shows a bar whenever there is a load to work through, until `work` ends.
    pub async fn with_progress<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            outcome = work => outcome,
            never = self.show_progress(), if !logs::BARS.is_hidden() => never,
        }
    }

    async fn show_progress(&self) -> ! {
        let mut load = None;
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let Ok(report) = self.status().await else { continue };
            let pending: u64 = report.syncs().map(|sync| sync.pending.unsigned_abs()).sum();
            let handled: u64 = self.fleet.tenants().engines().map(|engine| engine.changes_handled()).sum();
            if pending == 0 {
                load = None;
            } else if load.is_some() || pending >= SMALLEST_LOAD {
                let template = "syncing [{bar:30}] {human_pos}/{human_len} changes, {msg}";
                let (bar, before) = load.get_or_insert_with(|| (logs::bar(template), handled));
                bar.set_length(handled - *before + pending);
                bar.set_position(handled - *before);
                let (retrying, failed) =
                    report.syncs().fold((0, 0), |sum, it| (sum.0 + it.retrying, sum.1 + it.failed));
                bar.set_message(format!("{retrying} retrying, {failed} failed"));
            }
        }
    }

    /// Gives the status that it ended with.
    pub async fn shut_down(mut self) -> Result<StatusReport, OpError> {
        self.stop.cancel();
        self.fleet.shut_down().await;
        let _ = tokio::time::timeout(SERVER_DRAIN, self.server.join_next()).await;
        // A task that is still being dropped may hold the folder until the process ends.
        self.held.iter().for_each(|held| held.tidy());
        self.status().await
    }
}

/// Resolves on SIGTERM or Ctrl-C, which from now on do not end the process by themselves.
pub fn interruption() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub async fn run(common: &Common, once: bool, listen: SocketAddr) -> anyhow::Result<bool> {
    let mut interrupted = std::pin::pin!(interruption()?);
    if common.tenant.is_some() {
        return Err(OpError::Usage("`run` serves every tenant in --profiles, and takes no --tenant".into()).into());
    }
    let hangups = signal(SignalKind::hangup())?;
    let profiles = profile::load_all(&common.profiles)?;
    let start =
        async { Service::start(&common.profiles, profiles, Whereabouts::open(common).await?, listen, once).await };
    let service = tokio::select! {
        service = start => service?,
        () = &mut interrupted => return Ok(true),
    };
    let ended = tokio::select! {
        done = service.with_progress(service.until_nothing_is_due()), if once => Some(done),
        () = service.with_progress(service.keep_reloading(hangups)), if !once => None,
        () = interrupted => None,
    };
    tracing::info!("stopping");
    let report = service.shut_down().await;
    let Some(done) = ended else { return Ok(true) };
    let report = done.and(report.map_err(Into::into))?;
    present(common, &Status::default(), &report)?;
    // With no pause, whatever is pending was polled after the work was done, and is the next run's.
    Ok(report.is_clean() && report.syncs().all(|sync| sync.retrying == 0))
}
