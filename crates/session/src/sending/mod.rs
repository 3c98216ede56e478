//! When a session may send: its window, its pacers, and the state of RC3's low priorities.

mod fill_acks;
mod harm;
mod pacer;
mod throttle;

pub(crate) use fill_acks::FillAcks;
pub use harm::FillBackOff;
pub(crate) use harm::HarmWatch;
pub use pacer::RateLimit;
pub(crate) use throttle::Throttle;
