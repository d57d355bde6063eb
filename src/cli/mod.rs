//! The `tandem` command: a thin face on the operations.

mod args;
mod demo;
mod failures;
mod gateway;
mod home;
mod init;
mod logs;
mod render;
mod run;
mod users;

use std::io::Write;
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches};

use crate::ops::*;
use crate::profile::ProfileError;
use args::{Cli, Command, Common, Conflicts};
use render::Report;

pub fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let mut cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // A folder that is typed beats a database from the environment.
    let is_typed = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
    cli.common.store.take_if(|_| is_typed("state") && !is_typed("store"));
    logs::init(if matches!(cli.command, Command::Demo { .. }) { "error" } else { "info" }, cli.common.log_format);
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
        Command::Init(args) => init::init(&common, args).await,
        Command::Check => perform(&common, Check { tenant }).await,
        Command::Schema => say(&serde_json::to_string_pretty(&crate::profile::json_schema())?).map(|()| true),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tandem", &mut script);
            say(&String::from_utf8(script)?).map(|()| true)
        }
        Command::Pause { system, reason } => {
            let reason =
                format!("by {}{}", failures::login_name(), reason.map(|why| format!(": {why}")).unwrap_or_default());
            perform(&common, Pause { tenant, system, reason: Some(reason) }).await
        }
        Command::Resume { system } => perform(&common, Pause { tenant, system, reason: None }).await,
        Command::Resync { sync, ids, since } => perform(&common, Resync { tenant, sync, ids, since }).await,
        Command::Backup { file } => {
            let backup = Backup { tenant, file: std::path::absolute(file)? };
            present(&common, &backup, &gateway::back_up(&common, &backup).await?).map(|()| true)
        }
        Command::Restore { file, replace } => {
            let done = gateway::restore(&common, &file, replace).await?;
            say(&if common.json {
                serde_json::to_string_pretty(&done)?
            } else {
                render::transferred("Restored", &done)
            })
            .map(|()| true)
        }
        Command::Failures(command) => failures::dispatch(&common, command).await,
        Command::Users(command) => users::dispatch(&common, command).await,
        Command::Replay(args) => perform(&common, failures::replay(tenant, args)).await,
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
