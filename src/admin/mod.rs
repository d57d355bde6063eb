//! How a command reaches a running process: each operation is a POST under `/api/`, with the state folder's token.

mod client;
mod server;

use serde::{Deserialize, Serialize};

pub use client::{Unreached, call};
pub use server::Server;

use crate::ops::OpError;

/// A reply is lines of JSON: any number of `progress`, and then one of the others.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line<T> {
    Progress(u64),
    Done(T),
    Failed(OpError),
}
