//! Tests of the public API.

mod bottleneck;
mod controller;
mod properties;
mod rules;
mod settings;

use std::time::Duration;

use timely_cc::{Controller, Settings};

fn controller(change: impl FnOnce(&mut Settings)) -> Controller {
    let mut settings = Settings::default();
    change(&mut settings);
    Controller::new(&settings).unwrap()
}

fn micros(micros: u64) -> Duration {
    Duration::from_micros(micros)
}
