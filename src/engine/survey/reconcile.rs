//! Repairs every `reconcile`, for what no poll can show.

use std::time::Duration;

use futures_util::FutureExt;

use super::{Observer, Purpose, survey};
use crate::engine::{Context, Trouble};
use crate::store::StoreError;

const LONGEST_WAIT_AFTER_FAILURE: Duration = Duration::from_secs(3600);

struct Unobserved;

impl Observer for Unobserved {}

pub async fn keep_reconciling(context: &Context) -> Result<(), StoreError> {
    let Some(every) = context.mapping.sync.reconcile else { return Ok(()) };
    let (engine, reconciled) = (&context.engine, context.state.reconciled());
    // A first load has only just read everything.
    if reconciled.get(b"").await?.is_none() {
        reconciled.save(b"", &context.now()).await?;
    }
    // Once in each period, so that a log that always fails cannot spend the allowance on full reads.
    let mut may_hurry = true;
    loop {
        let due = reconciled.get(b"").await?.unwrap_or_default() + every;
        may_hurry = tokio::select! {
            biased;
            () = tokio::time::sleep(due.since(context.now())) => true,
            () = context.signals().reconcile_soon.notified(), if may_hurry => false,
        };
        engine.pulse.until(|| context.signals().is_loaded() && !context.is_paused()).await;
        // This reading answers any earlier call for one.
        context.signals().reconcile_soon.notified().now_or_never();
        let surveyed =
            async { survey(Context::open(engine, context.index, true).await?, Purpose::Repair, &Unobserved).await };
        match surveyed.await {
            Ok(()) => {
                reconciled.save(b"", &context.now()).await?;
                *context.signals().reconcile_fault.lock() = None;
            }
            Err(Trouble::Store(error)) => return Err(error),
            Err(Trouble::Read(_, fault) | Trouble::Unfit(fault)) => {
                tracing::warn!(code = fault.code, "reconcile could not finish, and will run again");
                engine.log_fault(format!("reconciling {}", context.state.name), &fault).await;
                *context.signals().reconcile_fault.lock() = Some(format!("reconcile failed: {fault}"));
                tokio::time::sleep(every.min(LONGEST_WAIT_AFTER_FAILURE)).await;
            }
        }
    }
}
