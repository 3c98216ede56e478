#![doc = include_str!("../README.md")]
#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(test)]
extern crate std;

pub mod congestion;

// The state.
mod coverage;
mod outbox;
mod received;
mod ring;
mod sent;
mod session;
mod settings;
mod slot;
mod stats;
mod storage;

// What happens to it.
mod ack;
mod callee;
mod caller;
mod close;
mod fill;
mod gate;
mod handshake;
mod harm;
mod liveness;
mod loss;
mod message;
mod pacing;
mod pack;
mod receive;
mod transmit;

pub use caller::CallRefusal;
pub use close::CloseReason;
pub use gate::{Admitted, COOKIE_LIFETIME, Gate, write_refusal, write_reset};
pub use harm::FillBackOff;
pub use pacing::RateLimit;
pub use receive::{Discard, Verdict};
pub use received::Arrival;
pub use session::Session;
pub use settings::{Grant, MAX_DATAGRAM, MIN_DATAGRAM, Settings, SettingsError};
pub use slot::{Role, SlotId};
pub use stats::{Counters, Gauges};
#[cfg(feature = "alloc")]
pub use storage::Heap;
pub use storage::{Fixed, Inline, Store, Table, Unboxed};
pub use transmit::{Allow, Payloads, Transmit};
