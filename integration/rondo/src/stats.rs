//! What an endpoint counts and holds.

use std::net::SocketAddr;
use std::time::Duration;

use carousel_wheel::Rate;
use rondo_session::hub::Dropped;
use rondo_session::{Counters, Gauges};

/// A reading of the whole endpoint.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Totals over all its sessions, past and present.
    pub counters: Counters,
    /// Sums over its present sessions.
    pub gauges: Gauges,
    /// How many sessions it holds.
    pub sessions: usize,
    /// Responders that have not answered, and streams that peers have opened.
    pub deferred: usize,
    /// Bytes held against `request_budget`, in both directions.
    pub request_bytes: usize,
    /// Bytes held against `reply_budget`, in both directions.
    pub reply_bytes: usize,
    /// Slots allocated for peers' calls.
    pub served_slots: usize,
    /// Streams that have not ended, whichever side opened them.
    pub streams: usize,
    /// Bytes of their messages that wait for their readers.
    pub unread_bytes: usize,
    /// TLS handshakes that are under way, in both directions.
    pub handshakes: usize,
    /// Requests that were answered as overloaded.
    pub overloaded: u64,
    /// Datagrams that the endpoint dropped.
    pub drops: Drops,
    /// Datagrams that the transport dropped.
    pub transport: rondo_transport::Counters,
}

/// A reading of one session.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SessionStats {
    /// The other end.
    pub peer: SocketAddr,
    /// The smoothed round trip, with the peer's delay in answering.
    pub rtt: Duration,
    /// The pacing rate; `None` while the path is uncongested and nothing is paced.
    pub rate: Option<Rate>,
    /// How many bytes congestion control allows in flight.
    pub window: u32,
    /// The longest UDP payload that it now sends, which follows the path's MTU. It is zero until
    /// the handshake has ended.
    pub max_datagram: usize,
    /// Its totals.
    pub counters: Counters,
    /// Its present amounts.
    pub gauges: Gauges,
}

/// Why the endpoint dropped a datagram, or the rest of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DropReason {
    /// It cannot be parsed, or breaks the protocol.
    Malformed,
    /// Its CRC is wrong or missing.
    Crc,
    /// It is of another version of the wire format.
    Version,
    /// Its token names no session here.
    UnknownSession,
    /// It has a session's token, but comes from an address that has not proved to be the peer's.
    WrongAddress,
    /// It is a duplicate or a replay.
    Replayed,
    /// Its cookie is forged, expired or spent.
    BadCookie,
    /// It needs a slot beyond `max_served_slots`. That call is answered as overloaded.
    NoSlot,
    /// It is for a session under TLS, and was changed on the way or not sent by the peer.
    Forged,
}

impl DropReason {
    const ALL: [Self; 9] = [
        Self::Malformed,
        Self::Crc,
        Self::Version,
        Self::UnknownSession,
        Self::WrongAddress,
        Self::Replayed,
        Self::BadCookie,
        Self::NoSlot,
        Self::Forged,
    ];

    /// A name in snake case, for metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::Crc => "crc",
            Self::Version => "version",
            Self::UnknownSession => "unknown_session",
            Self::WrongAddress => "wrong_address",
            Self::Replayed => "replayed",
            Self::BadCookie => "bad_cookie",
            Self::NoSlot => "no_slot",
            Self::Forged => "forged",
        }
    }
}

/// Dropped datagrams by reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Drops([u64; DropReason::ALL.len()]);

impl Drops {
    /// How many were dropped for one reason.
    pub fn get(&self, reason: DropReason) -> u64 {
        self.0[reason as usize]
    }

    /// Every reason, with its count.
    pub fn iter(&self) -> impl Iterator<Item = (DropReason, u64)> + use<> {
        DropReason::ALL.into_iter().zip(self.0)
    }

    #[cold]
    pub(crate) fn count(&mut self, dropped: Dropped) {
        let reason = match dropped {
            // That is flow control, and nothing is wrong with the datagram.
            Dropped::Held => return,
            Dropped::Crc => DropReason::Crc,
            Dropped::Version => DropReason::Version,
            Dropped::UnknownSession => DropReason::UnknownSession,
            Dropped::WrongAddress => DropReason::WrongAddress,
            Dropped::Replayed => DropReason::Replayed,
            Dropped::BadCookie => DropReason::BadCookie,
            Dropped::NoSlot => DropReason::NoSlot,
            Dropped::Forged => DropReason::Forged,
            _ => DropReason::Malformed,
        };
        self.0[reason as usize] += 1;
    }
}
