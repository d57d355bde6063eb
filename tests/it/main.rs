//! The real binary against the sandboxes, and the real clients against pinned replies.

mod api;
mod commands;
mod conflicts;
mod crashes;
mod desk;
mod handlers;
mod linking;
mod mapping;
mod mock;
mod operating;
mod profiles;
mod recovery;
mod references;
mod reltio_wire;
mod removals;
mod rest_examples;
mod rest_reading;
mod rest_writing;
mod retry_rules;
mod salesforce_wire;
mod secrets;
mod servers;
mod setting_up;
mod shop;
mod syncing;
mod world;
