//! What the two sides tell each other before a session opens.

use super::fields::{Get, Put};
use super::flight::TlsFailure;

/// Optional behaviours. Bits without a name here are ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features(pub u32);

impl Features {
    /// None.
    pub const NONE: Self = Self(0);
    /// Every datagram carries a CRC32C. It is on if either side asks.
    pub const CRC: Self = Self(1);
    /// The receiver schedules the sender, which tells it what waits. It is on if both sides ask.
    pub const GRANTS: Self = Self(2);
    /// The side that says this reports the ECN marks that reach it.
    pub const ECN: Self = Self(4);
    /// The side that says this answers challenges, so that its peer can follow it to a new address.
    pub const MIGRATION: Self = Self(8);
    /// The side that says this wants to be told the deadlines of the requests that it serves.
    pub const DEADLINES: Self = Self(16);
    /// The side that says this opens only sessions that TLS protects.
    pub const TLS: Self = Self(32);
    /// The side that says this takes requests with headers, and answers checks.
    pub const HEADERS: Self = Self(64);
    /// The side that says this takes streams.
    pub const STREAMS: Self = Self(128);

    /// The features of both.
    #[must_use]
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether every feature of `other` is set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// One side's limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parameters {
    /// The features that it asks for.
    pub features: Features,
    /// The longest message that it takes.
    pub max_message: u32,
    /// How long it keeps a silent session, in milliseconds.
    pub idle_timeout_millis: u32,
    /// How many calls it serves at once on this session.
    pub slots: u16,
    /// The largest UDP payload that it takes.
    pub max_datagram: u16,
    /// How many packets may be in flight to it, until an acknowledgement says otherwise.
    pub credit: u16,
    /// The same for RC3 fill. Zero refuses fill.
    pub fill_credit: u16,
}

/// The body of a connect, a challenge and a confirmation.
///
/// All three have one size, so that a connect never draws more bytes than it took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hello {
    /// In a challenge, the cookie. In a confirmation, the token of the connect. Else zero.
    pub secret: u64,
    /// When the cookie was made, on the acceptor's clock. Zero in a connect.
    pub issued: u64,
    /// The sender's limits.
    pub parameters: Parameters,
}

impl Hello {
    /// The size on the wire of a frame with this body.
    pub const FRAME_LEN: usize = 40;

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(block: &[u8; 36]) -> Self {
        let mut get = Get::new(block);
        Self {
            secret: get.u64(),
            issued: get.u64(),
            parameters: Parameters {
                features: Features(get.u32()),
                max_message: get.u32(),
                idle_timeout_millis: get.u32(),
                slots: get.u16(),
                max_datagram: get.u16(),
                credit: get.u16(),
                fill_credit: get.u16(),
            },
        }
    }

    /// The body as it is on the wire, which is also what a cookie authenticates.
    pub fn to_bytes(&self) -> [u8; 36] {
        let mut block = [0; 36];
        let parameters = &self.parameters;
        Put::new(&mut block)
            .u64(self.secret)
            .u64(self.issued)
            .u32(parameters.features.0)
            .u32(parameters.max_message)
            .u32(parameters.idle_timeout_millis)
            .u16(parameters.slots)
            .u16(parameters.max_datagram)
            .u16(parameters.credit)
            .u16(parameters.fill_credit);
        block
    }
}

/// Why a session was not opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The acceptor does not speak the connect's version.
    #[error("it speaks wire version {0}, and this side version {v}", v = super::VERSION)]
    Version(u8),
    /// The acceptor holds this many sessions, which is its limit.
    #[error("it is at its limit of {0} sessions (max_sessions)")]
    SessionLimit(u32),
    /// The acceptor's application turned the peer away.
    #[error("its application does not accept this peer")]
    Denied,
    /// The acceptor is shutting down.
    #[error("it is shutting down")]
    Closing,
    /// A reason that this version does not know.
    #[error("it gave reason {0}, which this version does not know")]
    Other(u8),
    /// The acceptor takes only TLS, and the connect offered none.
    #[error("it speaks only TLS, and this side is not set up for that")]
    TlsRequired,
    /// The side that says this gave the TLS handshake up.
    #[error("it ended the TLS handshake: {0}")]
    Tls(TlsFailure),
}

impl Refusal {
    pub(super) fn from_wire(code: u8, detail: u32) -> Self {
        match code {
            1 => Self::Version(detail as u8),
            2 => Self::SessionLimit(detail),
            3 => Self::Denied,
            4 => Self::Closing,
            5 => Self::TlsRequired,
            6 => Self::Tls(TlsFailure::from_wire(detail)),
            other => Self::Other(other),
        }
    }

    pub(super) fn to_wire(self) -> (u8, u32) {
        match self {
            Self::Version(version) => (1, version.into()),
            Self::SessionLimit(limit) => (2, limit),
            Self::Denied => (3, 0),
            Self::Closing => (4, 0),
            Self::TlsRequired => (5, 0),
            Self::Tls(failure) => (6, failure as u32),
            Self::Other(code) => (code, 0),
        }
    }
}
