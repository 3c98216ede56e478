//! A calibrated cycle-counter clock and round-trip time estimation.
#![no_std]

mod time;

pub use time::{Instant, Nanos};
