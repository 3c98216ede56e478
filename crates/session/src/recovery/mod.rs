//! Getting packets through: acknowledgements, round trips, loss detection, and probing the peer.

mod liveness;
mod loss;
mod marks;
mod received;
mod round_trip;
mod sent;
mod tally;

pub(crate) use liveness::{Awaiting, Liveness};
pub(crate) use loss::LossDetector;
pub(crate) use marks::Marks;
pub use received::Arrival;
pub(crate) use received::{AckOwed, Received};
pub(crate) use round_trip::RoundTrip;
pub(crate) use sent::{SentLog, SentPacket, Written};
pub(crate) use tally::{Bounds, Tally, Unpredicted};
