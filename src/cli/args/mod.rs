//! The command line. The comments here are its `--help`.

mod failures;

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};

pub use failures::{Failures, FilterArgs, Keep, ReplayArgs, Which};

use crate::record::{Clock, Millis, read_stamp};

const AFTER_HELP: &str = "\
Start with `tandem demo`, which needs no account.

Results go to stdout and logs to stderr; set RUST_LOG=debug for more.
Exit codes: 0 done and clean; 1 not done, or failures or differences remain; 2 bad usage or profile.";

/// Keeps records the same in two systems, in both directions, and accounts for every change
#[derive(Parser)]
#[command(name = "tandem", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Options of every command")]
pub struct Common {
    /// The folder of profiles: one *.toml file for each tenant
    #[arg(long, global = true, env = "TANDEM_PROFILES", default_value = "profiles", value_name = "DIR")]
    pub profiles: PathBuf,
    /// The folder of checkpoints, links and failures
    #[arg(long, global = true, env = "TANDEM_STATE", default_value = "state", value_name = "DIR")]
    pub state: PathBuf,
    /// A PostgreSQL database for the state in its place, which several workers can share
    #[arg(long, global = true, env = "TANDEM_STORE", hide_env_values = true, value_name = "URL")]
    pub store: Option<String>,
    /// Only this tenant
    #[arg(long, global = true, value_name = "NAME")]
    pub tenant: Option<String>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// How log lines are written
    #[arg(
        long,
        global = true,
        env = "TANDEM_LOG_FORMAT",
        default_value = "text",
        ignore_case = true,
        value_name = "FORMAT"
    )]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Sync a few thousand records between built-in Salesforce and Reltio sandboxes, through faults
    Demo {
        /// Stay up with a trickle of edits, so that the other commands can be tried
        #[arg(long)]
        keep_running: bool,
    },
    /// Draft syncs from the live schemas, in a new profile or at the end of one
    Init(InitArgs),
    /// Test the logins, objects and fields of each profile, and estimate its daily calls
    Check,
    /// Sync until stopped; SIGTERM or Ctrl-C lets the calls in flight finish
    Run {
        /// Stop when nothing is due, with exit code 1 if anything is waiting or parked
        #[arg(long)]
        once: bool,
        /// Where to serve the console, the API and the other commands; port 0 picks a free one
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
        listen: SocketAddr,
    },
    /// Show each system and sync: its state, backlog and lag
    Status,
    /// Look at the records that are parked or waiting, and work through them
    #[command(subcommand)]
    Failures(Failures),
    /// Try failures again, from current values; only an id or --code approves a decision, such as DELETED
    Replay(ReplayArgs),
    /// Look at the edits that lost to another
    #[command(subcommand)]
    Conflicts(Conflicts),
    /// Read both sides in full and list each record on which they differ
    Verify {
        /// Queue each difference like any change, so that the side that moved wins
        #[arg(long)]
        repair: bool,
        /// Only this sync
        #[arg(long, value_name = "NAME")]
        sync: Option<String>,
    },
    /// Show what a run would create, link, update and park, without writing anything
    Plan {
        /// Only this sync
        #[arg(long, value_name = "NAME")]
        sync: Option<String>,
    },
    /// Show one record's link, its fields on both sides, its failures and its conflicts
    Explain(RecordArgs),
    /// Accept that a system or a sync is now another one, after IDENTITY_CHANGED
    #[command(group = ArgGroup::new("links").required(true))]
    Rebind {
        /// The records kept their ids, as in a full copy: keep the links, and read both sides again
        #[arg(long, group = "links")]
        keep_links: bool,
        /// They are other records: drop the links, queues and open failures, and start as on a first run
        #[arg(long, group = "links")]
        fresh: bool,
    },
    /// Erase one person's values from the state; neither system is touched
    Forget(RecordArgs),
    /// Make no calls to a system until `resume`; its changes wait, and nothing is counted or parked
    Pause {
        /// Its name in the profile; without it, every system
        system: Option<String>,
        /// For `status` to show
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// End a pause, whoever or whatever made it
    Resume {
        /// Its name in the profile; without it, every system
        system: Option<String>,
    },
    /// Read records again and sync what differs: all of them, those changed since a time, or some by id
    Resync {
        /// Its name in the profile; without it, every sync
        sync: Option<String>,
        /// Records, on either side
        #[arg(value_name = "ID", conflicts_with = "since")]
        ids: Vec<String>,
        /// A time such as 2027-01-31T09:00Z, in UTC if it has no offset, or a span back from now such as 2h
        #[arg(long, value_name = "TIME", value_parser = past_time)]
        since: Option<Millis>,
    },
    /// Write a consistent copy of the state to a file, also while `run` is running
    Backup { file: PathBuf },
    /// Put a backup's state back; `run` must be stopped
    Restore {
        file: PathBuf,
        /// Replace the state that its tenants have now
        #[arg(long)]
        replace: bool,
    },
    /// Print the JSON Schema of profiles, for an editor
    Schema,
    /// Print a script that completes these commands in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },

    /// Issue and withdraw tokens for the console and the HTTP API
    #[command(subcommand)]
    Users(Users),
}

#[derive(Subcommand)]
pub enum Users {
    /// Add a user and print their token, which cannot be shown again
    Add {
        /// As history will show it
        name: String,
        /// An admin acts; a viewer reads failures and history
        #[arg(long, ignore_case = true, default_value = "viewer")]
        role: RoleArg,
        /// Only these tenants; without it, all of them
        #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
        tenants: Vec<String>,
    },
    /// List the users, with their roles and tenants
    List,
    /// Remove a user; their token stops working at once
    Remove { name: String },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum RoleArg {
    Admin,
    Viewer,
}

fn past_time(text: &str) -> Result<Millis, &'static str> {
    let ago = crate::profile::duration(text).map(|span| Clock::Wall.now() - span);
    // A bare year would pass for seconds since 1970.
    let at = || {
        read_stamp(text.trim(), &jiff::tz::TimeZone::UTC).filter(|_| text.len() > 8).map(|micros| Millis(micros / 1000))
    };
    ago.or_else(at).ok_or("expected a time such as 2027-01-31T09:00Z, or a span such as 2h")
}

#[derive(Args)]
pub struct InitArgs {
    /// The tenant, whose profile is TENANT.toml
    #[arg(value_name = "TENANT")]
    pub name: Option<String>,
    /// An object to sync, in place of accounts and contacts
    #[arg(long, value_name = "[SYSTEM:]OBJECT", requires = "right")]
    pub left: Option<String>,
    /// Its counterpart
    #[arg(long, value_name = "[SYSTEM:]OBJECT", requires = "left")]
    pub right: Option<String>,
}

#[derive(Subcommand)]
pub enum Conflicts {
    /// List each conflict, with the value that was kept and the one that was lost
    List,
}

#[derive(Args)]
pub struct RecordArgs {
    /// The sync's name in the profile
    pub sync: String,
    /// The record's id, on either side
    pub id: String,
}
