//! An in-memory key-value service on Rondo, built on its public API alone.
//!
//! A [`Service`] serves a [`Store`], which any number of server threads can share. A [`Client`]
//! makes one call at a time; to keep many in flight, [start](Operation::start) operations and
//! [`decode`] their results. Every operation runs at most once, whatever the network does.
//!
//! ```
//! use std::sync::Arc;
//!
//! use rondo::Endpoint;
//! use rondo_kv::{Client, Service, Store};
//!
//! let mut server = Endpoint::bind("127.0.0.1:0")?;
//! let address = server.local_addr();
//! let mut service = Service::new(Arc::new(Store::new(64 << 20)));
//! std::thread::spawn(move || server.run_until(&mut service, |_| false));
//!
//! let mut client = Client::connect(Endpoint::bind("127.0.0.1:0")?, address)?;
//! client.put(b"colour", b"green")?;
//! assert_eq!(client.get(b"colour")?, Some(b"green".to_vec()));
//! assert_eq!(client.incr(b"visits", 1)?, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![deny(unsafe_code)]

mod client;
pub mod decode;
mod error;
mod operation;
mod service;
mod store;
mod wire;

pub use client::Client;
pub use error::{ClientError, Error};
pub use operation::Operation;
pub use service::Service;
pub use store::{Store, Usage};
