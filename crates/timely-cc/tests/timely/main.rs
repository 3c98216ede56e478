//! Tests of the public API.

mod bottleneck;
mod bounds;
mod controller;
mod flow;
mod properties;
mod rules;
mod settings;
mod signals;

use std::time::Duration;

use proptest::test_runner::{Config as ProptestConfig, RngSeed};
use timely_cc::{Controller, Settings};

fn controller(change: impl FnOnce(&mut Settings)) -> Controller {
    let mut settings = Settings::default();
    change(&mut settings);
    Controller::new(&settings).unwrap()
}

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

fn micros(micros: u64) -> Duration {
    Duration::from_micros(micros)
}
