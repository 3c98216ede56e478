//! Gathers one round trip's acknowledgements into one update.

use rtt_clock::Instant;

use super::Feedback;

/// The feedback since the last update. A round ends when a packet sent within it is acknowledged.
#[derive(Clone, Copy, Debug)]
pub(super) struct Round {
    pub(super) start: Instant,
    pub(super) acked_bytes: u32,
    pub(super) lost_bytes: u32,
    /// Whether the controller ever held the sender back.
    pub(super) limited: bool,
}

impl Round {
    pub(super) const fn starting(start: Instant) -> Self {
        Self { start, acked_bytes: 0, lost_bytes: 0, limited: false }
    }

    #[inline]
    pub(super) fn add(&mut self, feedback: &Feedback) {
        self.acked_bytes = self.acked_bytes.saturating_add(feedback.acked_bytes);
        self.lost_bytes = self.lost_bytes.saturating_add(feedback.lost_bytes);
        self.limited |= feedback.limited;
    }

    pub(super) fn settled_bytes(&self) -> f32 {
        self.acked_bytes as f32 + self.lost_bytes as f32
    }
}
