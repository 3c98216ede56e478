//! Timely congestion control: RTT samples in, sending rate out.
//!
//! ```
//! use core::time::Duration;
//! use timely_cc::{Params, Rate, Sample, State, step};
//!
//! let start = State::new(Rate::from_gbps(10.0));
//! let quiet = step(&Params::PATCHED, start, Sample::new(Duration::from_micros(20)));
//! let queued = step(&Params::PATCHED, quiet, Sample::new(Duration::from_micros(400)));
//! assert!(quiet.rate() > start.rate());
//! assert!(queued.rate() < quiet.rate());
//! ```
//!
//! [`step`] is a pure function of [`Params`], a [`State`] and a [`Sample`]. It runs the original
//! algorithm (Mittal et al., SIGCOMM 2015) or the patched one (Zhu et al., "ECN or Delay", CoNEXT
//! 2016). To tune it, change a preset [`Config`] and check it with [`Params::new`].
//!
//! The crate needs neither `std` nor an allocator. The `proptest` feature adds the module
//! `strategies`, for property tests of your own tuning.
#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "proptest")]
extern crate std;

mod config;
mod params;
mod rate;
mod sample;
mod step;
#[cfg(feature = "proptest")]
pub mod strategies;

pub use config::{Algorithm, Config, Hyperactive};
pub use params::{Band, ConfigError, Params};
pub use rate::Rate;
pub use sample::Sample;
pub use step::{State, step};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
