//! HTTP faces on the operations: the public API, the console, and the route that commands take.

mod access;
mod api;
mod client;
mod commands;
mod console;
mod export;
mod hooks;
mod metrics;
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
