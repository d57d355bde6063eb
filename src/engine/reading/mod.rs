//! From a system's pages to the queue.

pub mod absence;
mod inbox;
pub mod intake;
pub mod named;
pub mod poller;
mod reader;
pub mod scan;
