//! The command line. The comments here are its `--help`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};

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
    /// Only this tenant
    #[arg(long, global = true, value_name = "NAME")]
    pub tenant: Option<String>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Sync a few thousand records between built-in Salesforce and Reltio sandboxes, through faults
    Demo {
        /// Stay up with a trickle of edits, so that the other commands can be tried
        #[arg(long)]
        keep_running: bool,
    },
    /// Sync until stopped; SIGTERM or Ctrl-C lets the calls in flight finish
    Run {
        /// Stop when nothing is due, with exit code 1 if anything is waiting or parked
        #[arg(long)]
        once: bool,
        /// Where the other commands reach this process; port 0 picks a free one
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
        listen: SocketAddr,
    },
    /// Show each system and sync: its state, backlog and lag
    Status,
    /// Look at the records that are parked or waiting
    #[command(subcommand)]
    Failures(Failures),
    /// Try failures again, from the records' current values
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
}

#[derive(Subcommand)]
pub enum Failures {
    /// List the open failures
    List {
        /// List the transactions that are waiting for a retry instead
        #[arg(long)]
        retrying: bool,
    },
    /// Show one failure, open or closed, with its history
    Show {
        /// As `failures list` gives it, such as acme-17
        id: String,
    },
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

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct ReplayArgs {
    /// These failures; a decision among them, such as DELETED, is approved
    #[arg(group = "which", value_name = "ID")]
    pub ids: Vec<String>,
    /// Every failure but the decisions
    #[arg(long, group = "which")]
    pub all: bool,
    /// Every failure with this code; decisions are approved
    #[arg(long, group = "which")]
    pub code: Option<String>,
    /// Every failure in this queue but the decisions
    #[arg(long, group = "which")]
    pub queue: Option<String>,
    /// For a CONFLICT: the side whose values win
    #[arg(long, value_name = "SIDE", ignore_case = true)]
    pub keep: Option<Keep>,
    /// For an AMBIGUOUS_MATCH: the record on the other side to link it to
    #[arg(long, value_name = "RECORD", conflicts_with = "create")]
    pub link: Option<String>,
    /// For an AMBIGUOUS_MATCH: link it to none of them, and create a new record
    #[arg(long)]
    pub create: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Keep {
    Left,
    Right,
}
