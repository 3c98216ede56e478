//! Async calls and async handlers, on [tokio](https://tokio.rs).
//!
//! A [`Node`] runs an endpoint, on any transport, on a thread of its own. Its [`Client`]s make
//! calls from any task, and [`Tasks`] run a router's async handlers.
//!
//! ```
//! use rondo::tokio::{Client, Node, Tasks};
//! use rondo::{Endpoint, Method, Router};
//!
//! const SHOUT: Method = Method(1);
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let router = Router::new().on_tokio(SHOUT, &Tasks::current(), |text| async move {
//!     tokio::task::yield_now().await;
//!     text.to_ascii_uppercase()
//! });
//! let server = Node::spawn(Endpoint::bind("127.0.0.1:0")?, router)?;
//!
//! let client = Client::new(server.local_addr())?;
//! assert_eq!(*client.call(SHOUT, "hello").await?, *b"HELLO");
//! server.shut_down().await?;
//! # Ok(())
//! # }
//! ```

mod client;
mod driver;
mod node;
mod orders;
mod relay;
#[cfg(feature = "tower")]
mod service;
mod tasks;

pub use client::Client;
pub use node::{Node, Panicked};
#[cfg(feature = "tower")]
pub use service::Service;
pub use tasks::Tasks;
