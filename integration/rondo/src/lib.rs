#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod app;
mod buffer;
mod caller;
mod config;
mod context;
mod endpoint;
mod error;
mod hint;
mod host;
mod interest;
mod memory;
mod message;
mod reply;
mod responder;
mod router;
mod stats;
#[cfg(feature = "tokio")]
pub mod tokio;
#[cfg(feature = "serde")]
mod typed;
mod workers;

pub use app::{App, Event, Method, Request, Upcoming};
pub use bytes::Bytes;
pub use caller::{Caller, Peer};
pub use carousel_wheel::Rate;
pub use config::{Config, ConfigError, Wait};
pub use context::{CallId, Context, SessionId};
pub use endpoint::Endpoint;
pub use error::{AppError, CallError, ConnectError, OpenError, Refusal, Refused};
pub use interest::{is_awaited, peer_identity};
pub use message::Message;
pub use packet_codec::wire::Refusal as SessionRefusal;
pub use rc3_fill::Levels;
pub use reply::Reply;
pub use responder::{RequestId, Responder};
pub use rondo_session::protection::{Identity, TlsFailure};
pub use rondo_session::{CloseReason, Counters, Gauges, SettingsError, congestion, protection};
pub use rondo_transport::{self as transport, Transport};
#[cfg(feature = "dpdk")]
pub use rondo_transport_dpdk as dpdk;
pub use rondo_transport_udp as udp;
pub use router::Router;
pub use rtt_clock::{Instant, Nanos};
pub use stats::{DropReason, Drops, SessionStats, Stats};
#[cfg(feature = "serde")]
pub use typed::Typed;
pub use workers::Workers;
