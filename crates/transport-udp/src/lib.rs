#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

#[cfg(not(target_os = "linux"))]
compile_error!("rondo-transport-udp needs Linux");

mod bell;
mod config;
mod descriptor;
mod direct;
mod errors;
mod group;
mod handoff;
mod names;
mod ports;
mod probe;
mod queue;
mod routes;
mod rx;
mod socket;
mod steering;
mod sys;
mod transport;
mod tx;

pub use config::{BindError, UdpConfig};
pub use names::resolve;
pub use probe::{HostSupport, probe};
pub use transport::UdpTransport;
