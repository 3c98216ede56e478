//! The path's round trip with no queue.
//!
//! A sender that joins a standing queue takes that queue for part of the path. It then aims for a
//! longer one than the others, and crowds them out. That also is the cure: once it holds most of
//! the link, a short pause of its own empties the queue and shows it the truth. So each sender
//! pauses now and then, at ages that senders who started together share.

use crate::{Span, Time};

/// The first check comes at 2²⁰ ns, about 1 ms. The interval then doubles...
const FIRST_INTERVAL_LOG2: u8 = 20;
/// ...to 2²⁷ ns, about 134 ms...
const LAST_INTERVAL: u64 = 1 << 27;
/// ...or on to this many RTTs, so that pauses cost under 1% on any path.
const LAST_INTERVAL_RTTS: u64 = 256;
/// Checks are never closer than this many RTTs.
const LEAST_INTERVAL_RTTS: u64 = 16;

/// The lowest RTT of late, and when to check it. RTTs are in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct BaseRtt {
    lowest: u32,
    /// The lowest of the present span between checks, and of the one before.
    spans: [u32; 2],
    /// `lowest` when [`has_fallen`](Self::has_fallen) last returned true.
    reported: u32,
    origin: Time,
    next_check: Time,
    interval_log2: u8,
}

impl BaseRtt {
    pub(super) fn new(now: Time, rtt: u32) -> Self {
        let mut base = Self {
            lowest: rtt,
            spans: [rtt; 2],
            reported: rtt,
            origin: now,
            next_check: now,
            interval_log2: FIRST_INTERVAL_LOG2,
        };
        base.postpone(now);
        base
    }

    #[inline]
    pub(super) fn nanos(&self) -> u32 {
        self.lowest
    }

    #[inline]
    pub(super) fn observe(&mut self, rtt: u32) {
        if rtt < self.spans[0] {
            self.spans[0] = rtt;
            self.lowest = self.lowest.min(rtt);
        }
    }

    /// Whether the estimate has clearly fallen since this last returned true. If so it included a
    /// queue, and may still include part of one.
    pub(super) fn has_fallen(&mut self) -> bool {
        let fallen = clearly_above(self.reported, self.lowest);
        if fallen {
            self.reported = self.lowest;
        }
        fallen
    }

    pub(super) fn is_due(&self, now: Time) -> bool {
        now >= self.next_check
    }

    /// Records that the sender pauses for a check that was due.
    pub(super) fn check(&mut self, now: Time) {
        let interval = self.interval();
        if interval < LAST_INTERVAL.max(LAST_INTERVAL_RTTS * u64::from(self.lowest)) {
            // Only at an even multiple, so that senders of one age keep one schedule.
            if (now - self.origin).as_nanos() & interval == 0 {
                self.interval_log2 = interval.ilog2() as u8 + 1;
            }
        } else {
            // If two spans, each with its pause, never came down to the estimate, the route has
            // changed. In case the rise is only a standing queue, go back to frequent checks.
            let lowest = self.spans[0].min(self.spans[1]);
            if clearly_above(lowest, self.lowest) {
                self.interval_log2 = FIRST_INTERVAL_LOG2;
            }
            (self.lowest, self.reported, self.spans) = (lowest, lowest, [u32::MAX, self.spans[0]]);
        }
        self.postpone(now);
    }

    /// Puts the next check at the next multiple of the interval.
    pub(super) fn postpone(&mut self, now: Time) {
        let interval = self.interval();
        let age = (now - self.origin).as_nanos();
        self.next_check = self.origin + Span::from_nanos((age | (interval - 1)).saturating_add(1));
    }

    /// A power of two, so that senders whose estimates differ still have checks in common.
    fn interval(&self) -> u64 {
        let least = (LEAST_INTERVAL_RTTS * u64::from(self.lowest)).next_power_of_two();
        least.max(1 << self.interval_log2)
    }
}

/// Whether `rtt` exceeds `other` by more than noise does: 2 µs and 3%.
fn clearly_above(rtt: u32, other: u32) -> bool {
    rtt > other.saturating_add(2_000 + other / 32)
}
