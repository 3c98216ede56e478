#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod builder;
mod error;
mod flight;
mod handshake;
mod keys;
mod loaded;
mod names;
mod offload;
mod pem;
#[cfg(feature = "throwaway")]
pub mod throwaway;
mod tls;

pub use builder::Builder;
pub use error::Error;
pub use rustls;
pub use tls::Tls;
