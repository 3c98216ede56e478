//! Finding the speed of a link that the host does not know.
//!
//! When most senders say that a queue stands on their paths, the rate at which their packets arrive is
//! all that there is. Grants then keep a little below it, so that the order of the grants, and not
//! that queue, decides who goes first. While most see none, they speed up again.
//!
//! A host that does know its link leaves any other bottleneck to the senders' controllers. But those
//! have a floor, and the floors of a crowd can add up to more than the path. It then measures too.

use carousel_wheel::Rate;
use rtt_clock::{Instant, Nanos};

/// A measurement spans at least so many round trips, so many bytes, and so long.
const ROUND_TRIPS: u64 = 4;
const LEAST_BYTES: u64 = 192 << 10;
const LEAST_SPAN: Nanos = Nanos::from_micros(100);
/// After so long without a queue, the link no longer counts as the bottleneck.
const FORGET_AFTER: Nanos = Nanos::from_secs(10);
/// A crowd is at least so many senders, and is at its floor below so many bits per second for each.
const CROWD: u32 = 16;
const NEAR_FLOOR: u64 = 2_000_000;

#[derive(Debug, Default)]
pub(super) struct Meter {
    is_link_known: bool,
    since: Instant,
    bytes: u64,
    /// The reports of this span, and those of them that told of a queue.
    reports: u32,
    queues: u32,
    /// The highest rate of late, in bits per second.
    highest: u64,
    /// The rate for grants, or zero for no limit.
    rate: u64,
    /// How many spans in a row have had no common queue, and when the last one had.
    free_spans: u32,
    queued_at: Instant,
}

impl Meter {
    pub(super) fn new(is_link_known: bool) -> Self {
        Self { is_link_known, ..Self::default() }
    }

    /// With fewer than two `senders` there is no order to keep, and so no use for a measurement.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn wants_reports(&self, senders: u32) -> bool {
        self.is_running() || senders >= if self.is_link_known { CROWD } else { 2 }
    }

    /// Whether there is anything to measure.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_running(&self) -> bool {
        self.queues > 0 || self.rate > 0
    }

    pub(super) fn note_report(&mut self, sees_queue: bool, now: Instant) {
        if !self.is_running() {
            let highest = if self.is_stale(now) { 0 } else { self.highest };
            *self = Self { since: now, highest, ..Self::new(self.is_link_known) };
        }
        self.reports = self.reports.saturating_add(1);
        self.queues = self.queues.saturating_add(sees_queue.into());
    }

    /// Counts a datagram from a peer that is `rtt` away. Says whether that ended a span, and so may
    /// have changed the [`rate`](Self::rate).
    pub(super) fn count(&mut self, bytes: u32, rtt: Nanos, senders: u32, now: Instant) -> bool {
        if self.is_stale(now) {
            *self = Self::new(self.is_link_known);
            return true;
        }
        self.bytes += u64::from(bytes);
        let span = now - self.since;
        if self.bytes < LEAST_BYTES || span < (rtt * ROUND_TRIPS).max(LEAST_SPAN) {
            return false;
        }
        let arrived = (u128::from(self.bytes) * 8_000_000_000 / u128::from(span.as_nanos())) as u64;
        self.highest = self.highest.max(arrived);
        let must_hold = match self.is_link_known {
            true => {
                self.queues > self.reports - self.reports.div_ceil(4)
                    && arrived < u64::from(senders) * NEAR_FLOOR
            }
            false => self.queues > self.reports / 2,
        };
        if must_hold && senders > 1 {
            self.highest = arrived.max(self.highest - self.highest / 32);
            (self.rate, self.free_spans, self.queued_at) =
                (self.highest - self.highest / 32, 0, now);
        } else if now - self.queued_at > FORGET_AFTER || senders < 2 {
            self.rate = 0;
        } else if arrived > self.rate - self.rate / if self.queues == 0 { 6 } else { 64 } {
            // The link has kept up, as far as jitter lets a span show. Gently at first, as it is
            // most likely as fast as it was.
            self.rate += self.rate >> 7_u32.saturating_sub(self.free_spans / 4).max(1);
            self.free_spans += 1;
        } else {
            self.free_spans = self.free_spans.saturating_sub(2);
        }
        (self.since, self.bytes, self.reports, self.queues) = (now, 0, 0, 0);
        true
    }

    /// The rate to grant at, if the link has proved to be the bottleneck.
    pub(super) fn rate(&self) -> Option<Rate> {
        (self.rate > 0).then(|| Rate::from_bits_per_second(self.rate))
    }

    /// Whether the last measurement is too old to hold anybody back.
    fn is_stale(&self, now: Instant) -> bool {
        now - self.since > FORGET_AFTER
    }
}
