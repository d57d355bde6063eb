//! The planner: pure functions from what was stored and what was read to what should be written.
//! Polls, retries, replays, `verify` and `plan` all go through [`decide`].

mod allowance;
mod decide;
mod draft;
mod ending;
pub mod fitness;
mod handling;
mod link;
mod mapping;
mod merge;
mod mirror;
mod pairing;
mod situation;
mod triage;

pub use allowance::{Allowance, Destruction};
pub use decide::decide;
pub use draft::{DraftSide, draft};
pub use fitness::{Finding, Level};
pub use handling::Handlers;
pub use link::{Base, Gone, Link, Sent, Unconfirmed};
pub use mapping::{Field, Mapping, Parent, Parents};
pub use merge::{Conflict, compare};
pub use pairing::{Candidate, Clue, Pairing, choose};
pub use situation::{Moment, Pair, Plan, Restored, Situation, Step, Winner, Work};
pub use triage::{Need, lacks_key, triage, triage_queued};

#[cfg(test)]
mod tests;
