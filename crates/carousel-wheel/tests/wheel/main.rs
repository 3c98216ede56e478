//! The crate through its public API.

mod edges;
mod model;
mod pacing;
mod phases;
mod shaping;
mod tiered;

use carousel_wheel::{Config, Horizon, Span, Time};

fn at(nanos: u64) -> Time {
    Time::from_nanos(nanos)
}

fn config(width_nanos: u64, slots: u32, beyond: Horizon) -> Config {
    Config::new(Span::from_nanos(width_nanos), slots, beyond).unwrap()
}
