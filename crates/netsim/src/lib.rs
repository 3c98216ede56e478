//! A deterministic network whose hosts are [`Transport`](rondo_transport::Transport)s, so that
//! production code runs on it unchanged. One seed gives one result.
//!
//! Time is virtual, and one loop drives everything. [`Network::next_ready`] advances the clock to
//! the next moment that a host has something to do. You poll whatever runs on that host, and it
//! says with `wait`, which returns at once, when it wants to run again.
//!
//! ```
//! use rondo_netsim::{Instant, Link, Nanos, Network, Rate, Topology};
//! use rondo_transport::{Priority, Receive, Transmit, Transport};
//!
//! let link = Link::new(Rate::from_bits_per_second(1_000_000_000), Nanos::from_micros(5));
//! let mut net = Network::new(Topology::star(link), 1);
//! let mut hosts = [net.add_host(), net.add_host()];
//!
//! let peer = hosts[1].local_addr();
//! let (_, tx) = hosts[0].split();
//! let mut route = tx.route(peer, None)?;
//! tx.send(&mut route, Priority::NORMAL, |_| 83)?;
//! tx.flush();
//!
//! let mut arrived = None;
//! while let Some(host) = net.next_ready(Instant::MAX) {
//!     hosts[host].split().0.receive(|datagram| arrived = datagram.timestamp);
//!     hosts[host].wait(Nanos::MAX);
//! }
//! // Two links, each with 1 µs to serialise 125 bytes and 5 µs of delay.
//! assert_eq!(arrived, Some(Instant::from_nanos(12_000)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod config;
mod fabric;
mod faults;
mod host;
mod machine;
mod network;
mod packet;
mod port;
mod stats;
mod world;

pub use carousel_wheel::Rate;
pub use config::{HostConfig, HostError, Link, LinkId, Queueing, Topology};
pub use faults::Faults;
pub use host::{Host, HostId, HostRx, HostTx, Route};
pub use network::Network;
pub use packet::{Packet, Verdict};
pub use rondo_transport::{Instant, Nanos};
pub use stats::{LinkStats, RoundTrips, Stats, Traffic};
