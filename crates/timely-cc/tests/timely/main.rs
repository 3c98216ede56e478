//! Tests of the public API.

mod properties;
mod rules;
mod settings;

use std::time::Duration;

fn micros(micros: u64) -> Duration {
    Duration::from_micros(micros)
}
