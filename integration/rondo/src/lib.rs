#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod app;
mod buffer;
mod call_info;
mod caller;
mod config;
mod context;
mod endpoint;
mod error;
mod headers;
mod hint;
mod host;
mod interest;
mod mailbox;
mod memory;
mod message;
mod metrics;
mod reply;
mod responder;
mod router;
mod stats;
mod stream;
#[cfg(feature = "tokio")]
pub mod tokio;
mod typed;
mod workers;

pub use app::{App, Event, Method, Request, Upcoming};
pub use bytes::Bytes;
pub use call_info::{CallInfo, CallOptions};
pub use caller::{Caller, Peer};
pub use carousel_wheel::Rate;
pub use config::{Config, ConfigError, Wait};
pub use context::{CallId, Context, SessionId};
pub use endpoint::Endpoint;
pub use error::{AppError, CallError, ConnectError, OpenError, Refusal, Refused};
pub use headers::{HeaderError, Headers};
pub use interest::{current_call, is_awaited, peer_identity};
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
pub use stream::{StreamEnd, StreamEvent, StreamId};
pub use typed::{Typed, codec};
pub use workers::Workers;
