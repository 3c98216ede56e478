//! What sits on top of the endpoint: the router, workers, groups, typed methods and async.
//!
//! Some need features, which a test of the whole workspace turns on.

mod call_context;
mod common;
mod event_loop;
mod group;
mod overload;
mod router;
mod streams;
mod workers;

#[cfg(feature = "msgpack")]
mod codecs;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "serde")]
mod typed;

#[cfg(feature = "tokio")]
mod async_client;
#[cfg(feature = "tokio")]
mod async_server;
#[cfg(feature = "tokio")]
mod async_streams;
#[cfg(feature = "tokio")]
mod channels;
#[cfg(feature = "tokio")]
mod native;
#[cfg(feature = "tokio")]
mod nodes;
#[cfg(feature = "tokio")]
mod reply_streams;
#[cfg(feature = "tokio")]
mod started;
#[cfg(feature = "tower")]
mod tower_layers;
#[cfg(feature = "tower")]
mod tower_servers;
