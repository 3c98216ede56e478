//! What a sender tells its controller.

use crate::{Rate, Span, Time};

/// What is known of a path when a flow starts.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Path {
    /// The time.
    pub now: Time,
    /// A first round trip, such as a handshake's. It may be too long, but never too short.
    pub rtt: Span,
    /// The size of a full packet on the wire.
    pub packet_bytes: u32,
    /// The speed of the local link, where it is known.
    pub link_rate: Option<Rate>,
    /// Random bits, so that flows which lose packets together do not stay in step.
    pub seed: u64,
    /// Whether the receiver schedules its own link, and so keeps that link's queue short.
    pub is_scheduled: bool,
}

impl Path {
    /// A path whose link speed is unknown.
    #[inline]
    pub const fn new(now: Time, rtt: Span, packet_bytes: u32) -> Self {
        Self { now, rtt, packet_bytes, link_rate: None, seed: 0, is_scheduled: false }
    }
}

/// One measured round trip, less the peer's acknowledgement delay and the packet's serialisation
/// on the local link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RttSample {
    /// The round trip was no shorter than this: the measurement, less the longest that the packet
    /// and its acknowledgement can have waited for a busy host. Congestion is judged by it.
    pub at_least: Span,
    /// The round trip was no longer than this. The base RTT is taken from it.
    pub at_most: Span,
}

impl RttSample {
    /// A round trip that is known exactly, as it is with receive timestamps at both ends.
    #[inline]
    pub const fn exact(rtt: Span) -> Self {
        Self::between(rtt, rtt)
    }

    /// A round trip that is known only within bounds.
    #[inline]
    pub const fn between(at_least: Span, at_most: Span) -> Self {
        Self { at_least, at_most }
    }
}

/// The packets that one acknowledgement, or the loss timer, took out of flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Feedback {
    /// The time.
    pub now: Time,
    /// When the newest of these packets was sent.
    pub sent_at: Time,
    /// That packet's round trip, if it was measured.
    pub rtt: Option<RttSample>,
    /// Bytes newly acknowledged.
    pub acked_bytes: u32,
    /// Bytes newly declared lost.
    pub lost_bytes: u32,
    /// Bytes newly reported to have arrived with an ECN mark.
    pub marked_bytes: u32,
    /// Whether the window or the pacer held the sender back while these packets were in flight.
    /// If not, the flow is application-limited, and neither its window nor its rate grows.
    pub limited: bool,
}

impl Feedback {
    /// Feedback with no bytes and no sample, from a flow that is not `limited`. Set the rest.
    #[inline]
    pub const fn new(now: Time, sent_at: Time) -> Self {
        Self {
            now,
            sent_at,
            rtt: None,
            acked_bytes: 0,
            lost_bytes: 0,
            marked_bytes: 0,
            limited: false,
        }
    }
}
