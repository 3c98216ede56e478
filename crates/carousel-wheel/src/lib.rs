#![doc = include_str!("../README.md")]
#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;

mod pacer;
mod policy;
mod rate;
mod shaper;
mod tiered;
mod time;
mod wheel;

pub use pacer::Pacer;
pub use policy::Policy;
pub use rate::Rate;
pub use shaper::{Completion, Flow, Shaped, Shaper};
pub use tiered::{HeapTimers, TieredWheel, Timer, TimerHandle, TimerStorage};
pub use time::{Span, Time};
pub use wheel::{
    Block, Config, ConfigError, Fixed, Handle, Heap, Horizon, Reason, Refused, Storage, Wheel,
    index_words,
};
