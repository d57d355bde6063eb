//! Runs an operation in whichever process has the state: a running one, or else this one.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::time::{Instant, sleep};

use super::args::Common;
use super::home::Whereabouts;
use super::logs;
use crate::ops::{self, Backup, OpError, Operation, PATIENCE, Progress, Tenants, Transferred};
use crate::{admin, profile, store};

pub async fn perform<O: Operation>(common: &Common, operation: &O) -> anyhow::Result<O::Output> {
    let state = Whereabouts::existing(common).await?;
    let bar = std::sync::LazyLock::new(|| logs::bar("{spinner} {human_pos} records read"));
    let progress = move |count| bar.inc(count);
    let needed = || {
        Ok(profile::tenant_files(&common.profiles)?
            .into_iter()
            .map(|(name, _)| name)
            .filter(|_| O::NEEDS_TENANTS)
            .collect())
    };
    let mut waited = Duration::ZERO;
    while waited < PATIENCE {
        if let Some(borrowed) = state.borrow(needed).await? {
            let run = async {
                let tenants = Tenants::stopped(profile::load_all(&common.profiles)?, borrowed.home.clone());
                let output = operation.run(&tenants, &progress).await;
                tenants.close().await;
                anyhow::Ok(output?)
            };
            let output = run.await;
            borrowed.hand_back().await;
            return output;
        }
        if let Some(output) = ask_a_run(&state, operation, &progress).await? {
            return Ok(output);
        }
        let began = Instant::now();
        sleep(Duration::from_millis(20)).await;
        waited += began.elapsed();
    }
    bail!("the state is in use by another command; try again when it has finished")
}

/// None if none answers.
async fn ask_a_run<O: Operation>(
    state: &Whereabouts,
    operation: &O,
    progress: &Progress,
) -> Result<Option<O::Output>, OpError> {
    match state {
        Whereabouts::Folder(folder) => match folder.contact() {
            Some(contact) => admin::call(&contact, operation, progress).await.ok().transpose(),
            None => Ok(None),
        },
        Whereabouts::Database(database) => {
            let workers = database.workers().await?;
            let Some(worker) = fastrand::choice(&workers) else { return Ok(None) };
            ops::ask_worker(database, worker, operation).await.transpose()
        }
    }
}

/// A database gives its own consistent copy, and the file belongs on this machine.
pub async fn back_up(common: &Common, backup: &Backup) -> anyhow::Result<Transferred> {
    match Whereabouts::existing(common).await? {
        Whereabouts::Database(database) => Ok(backup.run(&Tenants::stopped(Vec::new(), database), &|_| {}).await?),
        Whereabouts::Folder(_) => perform(common, backup).await,
    }
}

pub async fn restore(common: &Common, file: &Path, replace: bool) -> anyhow::Result<Transferred> {
    let tenants = store::inspect(file, common.tenant.as_deref())?;
    let borrowed = Whereabouts::open(common).await?.borrow(|| Ok(tenants.clone())).await?;
    let borrowed = borrowed.context("the state is in use; stop `tandem run` before a restore")?;
    let rows = store::restore(&*borrowed.home, &tenants, common.tenant.is_none(), replace, file).await;
    borrowed.hand_back().await;
    Ok(Transferred { tenants, rows: rows? })
}
