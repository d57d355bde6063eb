//! The `tandem` command: a thin face on the operations.

mod args;
mod demo;
mod gateway;
mod logs;
mod render;
mod run;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use crate::ops::*;
use crate::profile::ProfileError;
use crate::record::Side;
use args::{Cli, Command, Common, Conflicts, Failures, Keep, ReplayArgs};
use render::Report;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    logs::init(if matches!(cli.command, Command::Demo { .. }) { "error" } else { "info" });
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(cli));
        // Whatever matters has been committed, and a thread that is stuck must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(is_clean) => ExitCode::from(u8::from(!is_clean)),
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: {}", render::printable(&format!("{error:#}")));
            let is_usage = error.is::<ProfileError>() || matches!(error.downcast_ref(), Some(OpError::Usage(_)));
            ExitCode::from(if is_usage { 2 } else { 1 })
        }
    }
}

/// Whether it left everything clean.
async fn dispatch(Cli { command, common }: Cli) -> anyhow::Result<bool> {
    let tenant = common.tenant.clone();
    match command {
        Command::Demo { keep_running } => demo::demo(keep_running, common.json).await,
        Command::Run { once, listen } => run::run(&common, once, listen).await,
        Command::Status => perform(&common, Status { tenant }).await,
        Command::Failures(Failures::List { retrying }) => perform(&common, ListFailures { tenant, retrying }).await,
        Command::Failures(Failures::Show { id }) => perform(&common, ShowFailure { tenant, id }).await,
        Command::Replay(args) => perform(&common, replay(tenant, args)).await,
        Command::Conflicts(Conflicts::List) => perform(&common, ListConflicts { tenant }).await,
        Command::Verify { repair, sync } => perform(&common, Verify { tenant, sync, repair }).await,
        Command::Plan { sync } => perform(&common, DryRun { tenant, sync }).await,
        Command::Explain(record) => perform(&common, Explain { tenant, sync: record.sync, id: record.id }).await,
        Command::Rebind { keep_links, .. } => perform(&common, Rebind { tenant, keep_links }).await,
        Command::Forget(record) => perform(&common, Forget { tenant, sync: record.sync, id: record.id }).await,
    }
}

async fn perform<O: Report>(common: &Common, operation: O) -> anyhow::Result<bool> {
    let output = gateway::perform(common, &operation).await?;
    present(common, &operation, &output)?;
    Ok(operation.is_clean(&output))
}

fn present<O: Report>(common: &Common, operation: &O, output: &O::Output) -> anyhow::Result<()> {
    let text = if common.json { serde_json::to_string_pretty(output)? } else { operation.render(output) };
    say(&text)
}

/// A reader that has seen enough, such as `head`, is no error.
fn say(text: &str) -> anyhow::Result<()> {
    match logs::BARS.suspend(|| writeln!(std::io::stdout(), "{}", text.trim_end())) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn replay(tenant: Option<String>, args: ReplayArgs) -> Replay {
    let selection = match (args.all, args.code, args.queue) {
        (true, ..) => Selection::All,
        (_, Some(code), _) => Selection::Code(code),
        (.., Some(queue)) => Selection::Queue(queue),
        _ => Selection::Ids(args.ids),
    };
    let keep = args.keep.map(|keep| if matches!(keep, Keep::Left) { Side::Left } else { Side::Right });
    Replay { tenant, selection, keep, link: args.link.map(Into::into), create: args.create, user: login_name() }
}

fn login_name() -> String {
    let named = ["LOGNAME", "USER"].into_iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()));
    named.or_else(|| whoami::username().ok()).unwrap_or_else(|| "unknown".into())
}
