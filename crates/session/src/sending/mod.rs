//! When a session may send: its window, its pacers, and the state of RC3's low priorities.

mod asking;
mod fill_acks;
mod granting;
mod harm;
mod pacer;
mod throttle;

pub(crate) use asking::Asking;
pub(crate) use fill_acks::FillAcks;
pub(crate) use granting::Granting;
pub use harm::FillBackOff;
pub(crate) use harm::HarmWatch;
pub use pacer::RateLimit;
pub(crate) use throttle::Throttle;
