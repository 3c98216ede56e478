//! Deciding that a packet is lost.
//!
//! Only an acknowledgement of a later packet proves a loss. A probe timeout merely sends a ping to
//! draw one, so a slow peer never causes a retransmission.

use core::num::NonZeroU64;

use packet_codec::wire::Ack;
use rtt_clock::{Instant, Nanos};

use super::{RoundTrip, SentLog};
use crate::storage::Store;

/// On a path that has never reordered, a packet is lost once this many later ones have arrived.
const PACKET_THRESHOLD: u64 = 3;

/// The packet and time thresholds, adapted to the reordering that the path has shown.
#[derive(Debug)]
pub(crate) struct LossDetector {
    /// When the oldest overtaken packet passes the time threshold.
    deadline: Instant,
    has_reordered: bool,
    /// How much later than a round trip a packet that was declared lost has proved to arrive.
    reordering_window: Nanos,
    /// A lost packet's number and sending time, kept to see whether the loss was spurious.
    watched: Option<(NonZeroU64, Instant)>,
}

impl Default for LossDetector {
    fn default() -> Self {
        Self {
            deadline: Instant::MAX,
            has_reordered: false,
            reordering_window: Nanos::ZERO,
            watched: None,
        }
    }
}

impl LossDetector {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn deadline(&self) -> Instant {
        self.deadline
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn note_order(&mut self, was_overtaken: bool) {
        self.has_reordered |= was_overtaken;
    }

    fn time_threshold(&self, rtt: &RoundTrip) -> Nanos {
        rtt.network() + self.reordering_window.max(rtt.network() / 4)
    }

    /// Whether the oldest packet of a trimmed log is lost. If only time can tell, this sets the
    /// [`deadline`](Self::deadline).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_oldest_lost<S: Store>(
        &mut self,
        sent: &SentLog<S>,
        rtt: &RoundTrip,
        now: Instant,
    ) -> bool {
        self.deadline = Instant::MAX;
        if sent.oldest_number() >= sent.largest_acked() {
            return false;
        }
        let Some(packet) = sent.oldest() else { return false };
        let due = packet.sent_at + self.time_threshold(rtt);
        let overtaken_by = sent.largest_acked() - sent.oldest_number();
        let is_lost = due <= now || (!self.has_reordered && overtaken_by >= PACKET_THRESHOLD);
        if !is_lost {
            self.deadline = due;
        }
        is_lost
    }

    /// Notes a loss. One at a time is watched, in case its packet turns up after all.
    pub(crate) fn watch(&mut self, number: u64, sent_at: Instant, rtt: &RoundTrip, now: Instant) {
        let watch_for = self.time_threshold(rtt) * 4 + Nanos::from_millis(1);
        if self.watched.is_none_or(|(_, sent_at)| now - sent_at > watch_for) {
            self.watched = NonZeroU64::new(number).map(|number| (number, sent_at));
            // The window shrinks with each loss, or one straggler would slow every later repair.
            self.reordering_window = self.reordering_window - self.reordering_window / 16;
        }
    }

    /// Says whether `ack`, whose newest packet is `largest`, shows the watched loss to be spurious.
    /// The reordering window then grows to fit.
    #[inline]
    pub(crate) fn check_spurious(
        &mut self,
        ack: &Ack<'_>,
        largest: u64,
        rtt: &RoundTrip,
        now: Instant,
    ) -> bool {
        let arrived = |(number, _): &mut (NonZeroU64, _)| {
            largest.checked_sub(number.get()).is_some_and(|back| ack.covers(back))
        };
        let Some((_, sent_at)) = self.watched.take_if(arrived) else { return false };
        let late = now - sent_at - rtt.network();
        let most = rtt.smoothed() * 2 + Nanos::from_micros(200);
        self.reordering_window = self.reordering_window.max(late + late / 4).min(most);
        self.has_reordered = true;
        true
    }
}
