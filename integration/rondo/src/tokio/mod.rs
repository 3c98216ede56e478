//! Async calls, handlers and streams, on [tokio](https://tokio.rs).
//!
//! A [`Node`] runs an endpoint: as a task of your runtime, or on a thread of its own. Its [`Client`]s
//! call one peer and its [`Channel`]s balance over many, from any task. [`Tasks`] run a router's async
//! handlers.
//!
//! ```
//! use rondo::tokio::{Node, Tasks};
//! use rondo::{Method, Router};
//!
//! const SHOUT: Method = Method(1);
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Node::bind("127.0.0.1:0")?;
//! server.serve(Router::new().on_tokio(SHOUT, &Tasks::current(), |text| async move {
//!     tokio::task::yield_now().await;
//!     text.to_ascii_uppercase()
//! }));
//!
//! let client = Node::bind("127.0.0.1:0")?.client(server.local_addr());
//! assert_eq!(*client.call(SHOUT, "hello").await?, *b"HELLO");
//! server.shut_down().await?;
//! # Ok(())
//! # }
//! ```

mod calling;
mod channel;
mod client;
mod desk;
mod directory;
mod driver;
mod handle;
mod line;
mod native;
mod node;
mod parcel;
mod pause;
mod readiness;
mod relay;
mod results;
#[cfg(feature = "tower")]
mod served;
#[cfg(feature = "tower")]
mod service;
mod started;
mod stream;
mod tasks;
mod watchdog;

pub use channel::Channel;
pub use client::Client;
pub use directory::{ChannelConfig, ServerStatus};
pub use node::{Node, Panicked};
#[cfg(feature = "tower")]
pub use served::Incoming;
#[cfg(feature = "tower")]
pub use service::Service;
#[doc(hidden)]
pub use started::Started;
pub use stream::{Received, Receiver, Sender};
pub use tasks::{Answer, BoxError, Tasks};
