#![doc = include_str!("../README.md")]
#![no_std]
#![deny(unsafe_code)]

#[cfg(feature = "std")]
extern crate std;

mod calibration;
mod checked;
#[cfg(feature = "std")]
mod clock;
#[cfg(feature = "std")]
#[allow(unsafe_code)]
mod counter;
mod foreign;
mod rtt;
mod scale;
mod time;

pub use calibration::{Calibration, Counter, Fallback};
pub use checked::{CheckedClock, Source};
#[cfg(feature = "std")]
pub use clock::Clock;
pub use foreign::ForeignClock;
pub use rtt::{RttEstimator, TimeoutBounds, round_trip, serialisation};
pub use time::{Instant, Nanos};
