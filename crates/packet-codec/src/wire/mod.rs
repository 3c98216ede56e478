//! Rondo's datagrams: a [`Header`], then [`Frame`]s, then an optional CRC.
//!
//! Integers are little-endian. Parsing borrows, and cannot panic on any input. Writing cannot
//! panic either: a frame that does not fit is refused, and the datagram stays as it was.

mod ack;
mod crc;
mod demand;
mod fields;
mod flight;
mod frame;
mod handshake;
mod header;
mod headers;
mod message;
mod reader;
mod segment;
mod writer;

pub use ack::{Ack, FillAck};
pub use demand::{Demand, Run};
pub use flight::{FlightPart, TlsFailure};
pub use frame::{CloseCode, Frame};
pub use handshake::{Features, Hello, Parameters, Refusal};
pub use header::{Flags, Header, Token};
pub use headers::Headers;
pub use message::{BLOCK, CallRef, Direction, Fragment, Label, RequestKind, Status, Whole};
pub use reader::{Frames, ParseError, parse};
pub use segment::{Segment, SegmentKind};
pub use writer::Writer;

/// The version of the wire format that this crate speaks.
pub const VERSION: u8 = 1;

/// The size of the CRC32C that ends a datagram with [`Flags::CRC`].
pub const CRC_LEN: usize = 4;
