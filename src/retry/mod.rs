//! What to do about a fault. Everything here is pure: time and chance are passed in.

mod call;
mod fault;
mod receipt;
mod rules;
mod schedule;
mod ticket;

pub use call::{Backoff, CallBudget, CallPolicy, Step};
pub use fault::{Cause, Fault, Landed, code};
pub use receipt::Receipt;
pub use rules::{Resend, Rule, Rules, Then};
pub use schedule::{ReplayPolicy, Schedule};
pub use ticket::{Answer, DEFAULT_QUEUE, Edit, Ending, Entry, EntryStatus, Failure, Handling, Ticket};
