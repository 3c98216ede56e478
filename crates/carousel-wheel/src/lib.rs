//! An O(1) timing wheel with pacers and rate policies.
#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;

mod pacer;
mod policy;
mod rate;
mod time;
mod wheel;

pub use pacer::Pacer;
pub use policy::Policy;
pub use rate::Rate;
pub use time::{Span, Time};
pub use wheel::{
    Block, Config, ConfigError, Fixed, Handle, Heap, Horizon, Reason, Refused, Storage, Wheel,
    index_words,
};
