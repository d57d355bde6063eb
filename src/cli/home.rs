//! Opens the state that the command line names.

use std::sync::Arc;

use anyhow::Context;

use super::args::Common;
use super::render::transferred;
use super::say;
use crate::ops::{OpError, Transferred};
use crate::store::{self, Folder, Home};

/// The right to use the state of these tenants, or of all. None while another process has it.
pub async fn hold(common: &Common, _tenants: Option<&[String]>) -> anyhow::Result<Option<Arc<dyn Home>>> {
    Ok(Folder::open(&common.state)?.try_hold()?.map(|held| Arc::new(held) as _))
}

pub async fn restore(common: &Common, file: &std::path::Path, replace: bool) -> anyhow::Result<bool> {
    let tenants = store::inspect(file, common.tenant.as_deref()).map_err(OpError::from)?;
    let home =
        hold(common, Some(&tenants)).await?.context("the state is in use; stop `tandem run` before a restore")?;
    let rows = store::restore(&*home, &tenants, common.tenant.is_none(), replace, file).await.map_err(OpError::from)?;
    let done = Transferred { tenants, rows };
    say(&if common.json { serde_json::to_string_pretty(&done)? } else { transferred("Restored", &done) })?;
    Ok(true)
}
