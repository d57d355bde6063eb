//! The arguments of `failures` and `replay`. The comments here are their `--help`.

use clap::{ArgGroup, Args, Subcommand, ValueEnum};

#[derive(Subcommand)]
pub enum Failures {
    /// List the open failures
    List {
        /// List the transactions that are waiting for a retry instead
        #[arg(long)]
        retrying: bool,
        /// Only the oldest this many
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        /// Start after this failure, for the next page
        #[arg(long, value_name = "ID")]
        after: Option<String>,
        #[command(flatten)]
        filter: FilterArgs,
    },
    /// Count the open failures by cause, and say what to do about each
    Causes(FilterArgs),
    /// List the faults that belong to no record, such as a failed poll, login or webhook
    Faults,
    /// Show one failure, open or closed, with its history
    Show {
        /// As `failures list` gives it, such as acme-17
        id: String,
    },
    /// Take failures, or give them to someone
    Assign {
        #[command(flatten)]
        which: Which,
        /// This person, in place of you
        #[arg(long, value_name = "NAME")]
        to: Option<String>,
        /// Leave them unassigned
        #[arg(long, conflicts_with = "to")]
        nobody: bool,
    },
    /// Put failures in another queue
    Move {
        #[command(flatten)]
        which: Which,
        /// The queue; a new name makes a new one
        #[arg(long, value_name = "QUEUE")]
        to: String,
    },
    /// Give values for a replay to send in place of the source's; the source is not changed
    Edit {
        #[command(flatten)]
        which: Which,
        /// A field, by its name on either side, and a value as the source would hold it; may be repeated
        #[arg(long, value_name = "FIELD=VALUE", value_parser = field_and_value, required_unless_present = "reset")]
        set: Vec<(String, String)>,
        /// Drop the values that were given earlier
        #[arg(long, conflicts_with = "set")]
        reset: bool,
    },
    /// Add a comment to the history of failures
    Comment {
        #[command(flatten)]
        which: Which,
        /// The comment
        #[arg(long, short, value_name = "TEXT")]
        message: String,
    },
    /// Close failures without a retry, and accept each difference until its record next changes
    Complete(Which),
}

fn field_and_value(text: &str) -> Result<(String, String), &'static str> {
    // A nested attribute's name holds an `=` of its own, as in Phone[Type=Work].Number.
    let is_outside_brackets = |at: &usize| text[..*at].matches('[').count() == text[..*at].matches(']').count();
    let at = text.match_indices('=').map(|(at, _)| at).find(is_outside_brackets).ok_or("expected FIELD=VALUE")?;
    Ok((text[..at].into(), text[at + 1..].into()))
}

#[derive(Args)]
pub struct FilterArgs {
    /// Failures with this code
    #[arg(long)]
    pub code: Option<String>,
    /// Failures in this queue
    #[arg(long)]
    pub queue: Option<String>,
    /// Failures of this sync
    #[arg(long, value_name = "NAME")]
    pub sync: Option<String>,
    /// Failures assigned to this person
    #[arg(long, value_name = "NAME")]
    pub assignee: Option<String>,
    /// Failures with this text in their record's id, their code or their message
    #[arg(long, value_name = "TEXT")]
    pub search: Option<String>,
}

const FILTERS: [&str; 6] = ["all", "code", "queue", "sync", "assignee", "search"];

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true).multiple(true).arg("ids").args(FILTERS))]
pub struct Which {
    /// These failures
    #[arg(value_name = "ID", conflicts_with_all = FILTERS)]
    pub ids: Vec<String>,
    /// Every open failure
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub filter: FilterArgs,
}

#[derive(Args)]
pub struct ReplayArgs {
    #[command(flatten)]
    pub which: Which,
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
