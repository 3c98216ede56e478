//! Gathers one round trip's acknowledgements into one sample.

use rtt_clock::{Instant, Nanos};

use super::Feedback;

/// A span in nanoseconds, up to about four seconds. It keeps a session small.
#[inline]
pub(super) fn short(span: Nanos) -> u32 {
    u32::try_from(span.as_nanos()).unwrap_or(u32::MAX)
}

/// The feedback since the last update. A round ends when a packet sent within it is settled.
#[derive(Clone, Copy, Debug)]
pub(super) struct Round {
    pub(super) start: Instant,
    /// The lowest RTT. A queue delays every packet of a round; a burst or a stall only some.
    pub(super) rtt: u32,
    pub(super) acked_bytes: u32,
    pub(super) lost_bytes: u32,
    /// Whether the controller ever held the sender back.
    pub(super) limited: bool,
}

impl Round {
    pub(super) const fn starting(start: Instant) -> Self {
        Self { start, rtt: u32::MAX, acked_bytes: 0, lost_bytes: 0, limited: false }
    }

    /// Takes in `feedback`, and says whether the round is over.
    #[inline]
    pub(super) fn add(&mut self, feedback: &Feedback) -> bool {
        self.acked_bytes = self.acked_bytes.saturating_add(feedback.acked_bytes);
        self.lost_bytes = self.lost_bytes.saturating_add(feedback.lost_bytes);
        self.limited |= feedback.limited;
        let Some(sample) = feedback.rtt else { return false };
        self.rtt = self.rtt.min(short(sample.at_least));
        feedback.sent_at >= self.start
    }
}
