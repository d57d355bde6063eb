//! The real engine on paused time, between two systems in memory, through a history made from a seed.
//!
//!     SEEDS=0..100000 cargo test --release --test simulation -- --nocapture seeded_histories
//!     SEEDS=17..18 TRACE=1 cargo test --test simulation -- --nocapture seeded_histories

mod disk;
mod judge;
mod network;
mod story;
mod world;

use std::ops::Range;

use story::{Safeguard, play};

const QUICK_SEEDS: Range<u64> = 0..300;

#[test]
fn seeded_histories_lose_nothing_and_go_quiet() {
    let asked = std::env::var("SEEDS").ok().map(|text| {
        let (from, to) = text.split_once("..").expect("SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    });
    let seeds = asked.unwrap_or(QUICK_SEEDS);
    let failures: Vec<String> = std::thread::scope(|scope| {
        let half = |parity: u64| {
            let seeds = seeds.clone().filter(move |seed| seed % 2 == parity);
            let failure = |seed| play(seed, None).err().map(|why| format!("seed {seed}: {why}"));
            scope.spawn(move || seeds.filter_map(failure).take(10).collect::<Vec<_>>())
        };
        [half(0), half(1)].into_iter().flat_map(|half| half.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

#[test]
fn a_seed_always_gives_the_same_history() {
    for seed in 0..10 {
        assert_eq!(play(seed, None), play(seed, None), "seed {seed}");
    }
}

/// Shows that the judge would notice.
fn assert_missed(safeguard: Safeguard) {
    let (seed, why) =
        QUICK_SEEDS.into_iter().find_map(|seed| Some((seed, play(seed, Some(safeguard)).err()?))).unwrap();
    println!("without {safeguard:?}, seed number {} fails: {why}", seed + 1);
    assert!(play(seed, None).is_ok());
}

#[test]
fn without_the_look_back_a_history_fails() {
    assert_missed(Safeguard::LookBack);
}

#[test]
fn without_the_read_before_a_write_a_history_fails() {
    assert_missed(Safeguard::ReadBeforeWrite);
}

#[test]
fn without_the_durable_intent_a_history_fails() {
    assert_missed(Safeguard::DurableIntent);
}
