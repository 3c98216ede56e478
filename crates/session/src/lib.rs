#![doc = include_str!("../README.md")]
#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(test)]
extern crate std;

// Each module imports only those listed before it. A test checks that.
mod storage;

mod ring;

mod settings;

mod stats;

pub mod congestion;

#[cfg(feature = "alloc")]
pub mod protection;

mod handshake;

mod calls;

mod recovery;

mod path;

mod sending;

mod connection;

mod session;

pub mod hub;

pub use calls::{CallRefusal, Role, SlotId};
pub use connection::{Allow, Discard, Transmit};
pub use handshake::{Admitted, COOKIE_LIFETIME, CloseReason, Gate, write_refusal, write_reset};
pub use recovery::Arrival;
pub use sending::{FillBackOff, RateLimit};
pub use session::{Payloads, Session, Verdict};
pub use settings::{Grant, MAX_DATAGRAM, MIN_DATAGRAM, Settings, SettingsError};
pub use stats::{Counters, Gauges};
#[cfg(feature = "alloc")]
pub use storage::Heap;
pub use storage::{Fixed, Inline, Store, Table, Unboxed};

#[cfg(feature = "alloc")]
#[cfg(test)]
mod tests;
