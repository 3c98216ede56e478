//! The crate through its public API. Only `host` reads a real clock; the rest are synthetic.

mod checked;
mod foreign;
#[cfg(feature = "std")]
mod host;
mod rtt;
