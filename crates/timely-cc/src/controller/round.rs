//! Gathers one round trip's acknowledgements into one update.

use crate::{Feedback, Time};

/// The feedback since the last update. A round ends when a packet sent within it is acknowledged.
#[derive(Clone, Copy, Debug)]
pub(super) struct Round {
    pub(super) start: Time,
    pub(super) acked_bytes: u32,
    pub(super) lost_bytes: u32,
    pub(super) marked_bytes: u32,
    /// Whether the window or the pacer ever held the sender back.
    pub(super) limited: bool,
}

impl Round {
    pub(super) const fn starting(start: Time) -> Self {
        Self { start, acked_bytes: 0, lost_bytes: 0, marked_bytes: 0, limited: false }
    }

    #[inline]
    pub(super) fn add(&mut self, feedback: &Feedback) {
        self.acked_bytes = self.acked_bytes.saturating_add(feedback.acked_bytes);
        self.lost_bytes = self.lost_bytes.saturating_add(feedback.lost_bytes);
        self.marked_bytes = self.marked_bytes.saturating_add(feedback.marked_bytes);
        self.limited |= feedback.limited;
    }

    /// The bytes acknowledged or lost.
    pub(super) fn total_bytes(&self) -> f32 {
        self.acked_bytes as f32 + self.lost_bytes as f32
    }
}
