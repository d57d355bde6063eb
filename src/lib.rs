//! Tandem keeps records the same in two systems. Each module imports only from those listed above it.

#![forbid(unsafe_code)]

pub mod record;

pub mod retry;

pub mod profile;

pub mod plan;

pub mod store;

pub mod http;

pub mod systems;

pub mod engine;

pub mod ops;

pub mod admin;

pub mod sandbox;

pub mod cli;

/// The same cases on every run.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
