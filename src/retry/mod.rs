//! What to do about a fault. Everything here is pure: time and chance are passed in.

pub mod advice;
mod call;
mod fault;
mod history;
mod receipt;
mod replay;
mod rules;
mod schedule;
mod ticket;

pub use call::{Backoff, CallBudget, CallPolicy, Step};
pub use fault::{Cause, Fault, Landed, code};
pub use history::{Entry, EntryStatus};
pub use receipt::Receipt;
pub use replay::{Answer, Edit};
pub use rules::{Resend, Rule, Rules, Then};
pub use schedule::{ReplayPolicy, Schedule};
pub use ticket::{DEFAULT_QUEUE, Ending, Failure, Handling, Ticket};
