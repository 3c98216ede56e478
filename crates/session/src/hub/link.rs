//! How far ahead a link is booked.

use carousel_wheel::Rate;
use rtt_clock::{Instant, Nanos};

const FRACTION_BITS: u32 = 16;

/// The time at which a link of some rate will have carried all that has been booked on it.
#[derive(Clone, Copy, Debug)]
pub(super) struct LinkClock {
    free_at: Instant,
    /// The part of a nanosecond that is booked besides.
    fraction: u64,
    /// The time of a byte, in the same parts of a nanosecond.
    byte_time: u64,
}

impl LinkClock {
    pub(super) fn new(rate: Rate) -> Self {
        let mut clock = Self { free_at: Instant::ZERO, fraction: 0, byte_time: 0 };
        clock.set_rate(rate);
        clock
    }

    pub(super) fn set_rate(&mut self, rate: Rate) {
        // Below 1 kbit/s, the time of a large grant would overflow.
        let bits_per_second = rate.bits_per_second().max(1000);
        self.byte_time = ((8_000_000_000 << FRACTION_BITS) / bits_per_second).max(1);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn free_at(&self) -> Instant {
        self.free_at
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn time_of(&self, bytes: u32) -> Nanos {
        Nanos::from_nanos(u64::from(bytes).saturating_mul(self.byte_time) >> FRACTION_BITS)
    }

    /// How many bytes the link carries in `span`.
    pub(super) fn bytes_in(&self, span: Nanos) -> u64 {
        span.as_nanos().saturating_mul(1 << FRACTION_BITS) / self.byte_time
    }

    /// Books bytes, from `earliest` if the link is free before that.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn book(&mut self, bytes: u32, earliest: Instant) {
        let time = u64::from(bytes).saturating_mul(self.byte_time).saturating_add(self.fraction);
        self.fraction = time & ((1 << FRACTION_BITS) - 1);
        self.free_at = self.free_at.max(earliest) + Nanos::from_nanos(time >> FRACTION_BITS);
    }

    /// Takes back bytes that were booked and will not come.
    pub(super) fn refund(&mut self, bytes: u32) {
        self.free_at = self.free_at - self.time_of(bytes);
    }

    /// Forgets what is booked beyond a time.
    pub(super) fn cut_off(&mut self, latest: Instant) {
        self.free_at = self.free_at.min(latest);
    }
}
