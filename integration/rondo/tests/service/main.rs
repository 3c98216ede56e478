//! What sits on top of the endpoint: the router, workers, groups, typed methods and async.
//!
//! The last two need the features `serde` and `tower`.

mod common;
mod group;
mod overload;
mod router;
mod workers;

#[cfg(feature = "serde")]
mod typed;

#[cfg(feature = "tokio")]
mod async_client;
#[cfg(feature = "tokio")]
mod async_server;
#[cfg(feature = "tokio")]
mod nodes;
#[cfg(feature = "tower")]
mod tower_layers;
