#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod capture;
#[cfg(feature = "conformance")]
pub mod conformance;
mod dscp;
mod faulty;
mod halves;
mod interface;
pub mod memory;
mod priority;
mod report;
pub mod steering;
mod wrapper;

pub use capture::{Capture, Pcap};
pub use dscp::{DscpError, DscpMap};
pub use faulty::{Faults, FaultsError, Faulty, Injected};
pub use interface::{
    Advice, Counters, Datagram, Limits, Receive, RouteError, SendError, Transmit, Transport,
};
pub use priority::Priority;
pub use report::{Report, Trouble};
pub use rtt_clock::{Instant, Nanos};
