//! A Rondo [`Transport`](rondo_transport::Transport) on a DPDK port.
//!
//! It speaks ordinary UDP over IPv4 or IPv6, so its peers may use kernel sockets. It resolves its
//! neighbours, answers ping, and shares one address between several cores. It has run only on
//! DPDK's virtual drivers, never on a physical NIC.
//!
//! ```
//! use rondo_transport::{Priority, Receive, Transmit, Transport};
//! use rondo_transport_dpdk::{Config, DpdkTransport, Eal};
//!
//! // A virtual port, which needs neither hugepages nor privileges.
//! let eal = Eal::init("--vdev=net_ring0")?;
//! let address = "10.0.0.1:7000".parse()?;
//! let mut transport = DpdkTransport::open(&eal, &Config::new(address, 24))?;
//!
//! let (rx, tx) = transport.split();
//! let mut route = tx.route(address, None)?;
//! tx.send(&mut route, Priority::NORMAL, |buffer| {
//!     buffer[..5].copy_from_slice(b"hello");
//!     5
//! })?;
//! tx.flush();
//!
//! let mut heard = Vec::new();
//! rx.receive(|datagram| heard.extend_from_slice(datagram.payload));
//! assert_eq!(heard, b"hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![deny(unsafe_code)]

mod arguments;
mod classify;
mod config;
#[allow(unsafe_code)]
mod driver;
mod error;
mod fill;
mod interface;
mod monitor;
mod negotiate;
mod neighbors;
mod port;
mod rx;
mod shard;
mod timestamps;
mod transport;
mod tx;

pub use arguments::free_hugepage_bytes;
pub use config::Config;
pub use driver::{Eal, PortInfo};
pub use error::{EalError, OpenError};
pub use negotiate::{Settings, Steering};
pub use packet_codec::net::MacAddr;
pub use port::Port;
pub use rx::DpdkRx;
pub use transport::DpdkTransport;
pub use tx::{DpdkRoute, DpdkTx};
