#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod body;
mod channel;
mod envelope;
mod error;
mod known_paths;
mod server;
mod settings;

pub use channel::{Channel, ChannelBuilder, ResponseFuture};
pub use error::{Error, may_have_run};
/// The crate `rondo-rpc`, for its settings, nodes and errors.
pub use rondo;
/// The crate `rondo-tls`, for its settings.
#[cfg(feature = "tls")]
pub use rondo_tls as tls;
pub use server::{Server, Services};

/// The Rondo method that carries every gRPC call. A router that also serves gRPC must leave it free.
pub const METHOD: rondo::Method = rondo::Method(0x6752);
