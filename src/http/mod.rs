//! Calls to a system: its session, its limits, and the call layer for reads.
//! A write is sent once from here, because the engine must read its target again before it resends.

mod call;
mod client;
mod connections;
mod oauth;
mod secrets;
mod throttle;
mod wire;

pub use call::{Call, Session};
pub use client::{Client, Dialect, Retries};
pub use connections::{Connections, Route};
pub use oauth::login_fault;
pub use secrets::Secrets;
pub use wire::{Reply, Wire};
