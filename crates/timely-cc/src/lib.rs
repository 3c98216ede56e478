//! Timely congestion control: acknowledgements in, a window and a pacing rate out.
//!
//! ```
//! use timely_cc::{Controller, Feedback, Path, RttSample, Span, Time};
//!
//! let rtt = Span::from_micros(10);
//! let mut controller = Controller::default();
//! controller.on_start(&Path::new(Time::ZERO, rtt, 1500));
//! assert_eq!((controller.window(), controller.pacing_rate()), (6000, None));
//!
//! // The first window is acknowledged with no sign of a queue, so it doubles.
//! let mut feedback = Feedback::new(Time::ZERO + rtt, Time::ZERO);
//! feedback.rtt = Some(RttSample::exact(rtt));
//! feedback.acked_bytes = 6000;
//! feedback.limited = true;
//! controller.on_feedback(&feedback);
//! assert_eq!(controller.window(), 12_000);
//! ```
//!
//! [`Controller`] is the whole controller that a Rondo endpoint runs. To tune it, change
//! [`Settings`] and check them with [`Controller::new`].
//!
//! Its rate update is also there by itself: [`step`] is a pure function of [`Params`], a [`State`]
//! and a [`Sample`]. It runs the original algorithm (Mittal et al., SIGCOMM 2015) or the patched one
//! (Zhu et al., "ECN or Delay", CoNEXT 2016), as a [`Config`] says.
//!
//! The crate needs neither `std` nor an allocator, and reads no clock. Two features help to test a
//! tuning: `model` adds the module of that name, with flows that share a bottleneck, and `proptest`
//! adds `strategies` as well.
#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "model")]
extern crate alloc;
#[cfg(feature = "proptest")]
extern crate std;
mod config;
mod controller;
#[cfg(feature = "model")]
pub mod model;
mod params;
mod rate;
mod sample;
mod step;
#[cfg(feature = "proptest")]
pub mod strategies;
mod time;

pub use config::{Algorithm, Config, Hyperactive};
pub use controller::{Controller, Feedback, Path, RttSample, Settings};
pub use params::{Band, ConfigError, Params};
pub use rate::{PacingRate, Rate};
pub use sample::Sample;
pub use step::{State, step};
pub use time::{Span, Time};

#[cfg(all(doctest, feature = "model"))]
#[doc = include_str!("../README.md")]
struct Readme;
