//! Runs an operation in whichever process has the state: a running one, or else this one.

use std::time::Duration;

use anyhow::bail;
use tokio::time::{Instant, sleep};

use super::args::Common;
use super::logs;
use crate::ops::{Operation, Tenants};
use crate::store::Folder;
use crate::{admin, profile};

/// Longer than a `run` takes to start, or to drain.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn open_state(common: &Common) -> anyhow::Result<Folder> {
    // Without this, a mistyped folder would leave an empty state behind.
    if !common.state.exists() {
        profile::load_all(&common.profiles)?;
    }
    Ok(Folder::open(&common.state)?)
}

pub async fn perform<O: Operation>(common: &Common, operation: &O) -> anyhow::Result<O::Output> {
    let folder = open_state(common)?;
    let bar = std::sync::LazyLock::new(|| logs::bar("{spinner} {human_pos} records read"));
    let progress = move |count| bar.inc(count);
    let mut waited = Duration::ZERO;
    while waited < PATIENCE {
        if let Some(held) = folder.try_hold()? {
            let tenants = Tenants::stopped(profile::load_all(&common.profiles)?, std::sync::Arc::new(held));
            let output = operation.run(&tenants, &progress).await;
            tenants.close().await;
            return Ok(output?);
        }
        if let Some(contact) = folder.contact()
            && let Ok(output) = admin::call(&contact, operation, &progress).await
        {
            return Ok(output?);
        }
        let began = Instant::now();
        sleep(Duration::from_millis(20)).await;
        waited += began.elapsed();
    }
    bail!("the state in {} is in use by another command; try again when it has finished", common.state.display())
}
