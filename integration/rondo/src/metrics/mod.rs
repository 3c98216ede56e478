//! Counting calls by method and outcome, with their latency. Without the feature `metrics`, these
//! types are empty and their functions do nothing.

#[cfg(not(feature = "metrics"))]
mod off;
#[cfg(feature = "metrics")]
mod on;

#[cfg(not(feature = "metrics"))]
pub(crate) use self::off::{Meter, Stamp};
#[cfg(feature = "metrics")]
pub(crate) use self::on::{Meter, Stamp};

/// This endpoint's part in a call or a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Client,
    Server,
}
