//! The datagram interface that a Rondo endpoint runs on.
#![forbid(unsafe_code)]

mod dscp;
mod interface;
mod priority;
pub mod steering;

pub use dscp::{DscpError, DscpMap};
pub use interface::{
    Counters, Datagram, Limits, Receive, RouteError, SendError, Transmit, Transport,
};
pub use priority::Priority;
pub use rtt_clock::{Instant, Nanos};
