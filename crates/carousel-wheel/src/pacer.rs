//! Spacing one flow's packets.

use crate::{Rate, Span, Time};

/// As many as leave room in 64 bits for the eight seconds that a byte takes at the lowest rate.
const FRACTION_BITS: u32 = 30;

/// Spaces packets so that each starts one length-over-rate after the start of the last.
///
/// Fractions of a nanosecond carry over, so the rate is kept to one part in a million up to
/// 8 Tbit/s. It divides only when the rate changes.
///
/// ```
/// use carousel_wheel::{Pacer, Rate, Span, Time};
///
/// let mut pacer = Pacer::new();
/// let rate = Rate::from_bits_per_second(1_000_000_000);
/// assert_eq!(pacer.stamp(Time::ZERO, 1500, rate, Span::ZERO), Time::ZERO);
/// assert_eq!(pacer.ready_at(), Time::from_nanos(12_000));
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Pacer {
    ready_at: Time,
    /// The part of a nanosecond that follows `ready_at`.
    fraction: u32,
    /// The rate that `byte_time` belongs to; zero before the first packet.
    bits_per_second: u64,
    byte_time: u64,
}

impl Pacer {
    /// A pacer that is ready at once.
    pub const fn new() -> Self {
        Self { ready_at: Time::ZERO, fraction: 0, bits_per_second: 0, byte_time: 0 }
    }

    /// The earliest time for the next packet.
    #[inline]
    pub const fn ready_at(&self) -> Time {
        self.ready_at
    }

    /// Whether a packet may go at `now`.
    #[inline]
    pub fn is_ready(&self, now: Time) -> bool {
        self.ready_at <= now
    }

    /// Books a packet of `bytes` at `rate`, and returns when it may go: `now` if the pacer
    /// [is ready](Self::is_ready), and later if not.
    ///
    /// Time that the flow left unused is forgotten, except for the last `slack` of it. So a sender
    /// that wakes up to `slack` late loses no throughput, and no burst is longer than `slack` at
    /// `rate` plus one packet. With a wheel, give at least one slot's width.
    #[inline]
    pub fn stamp(&mut self, now: Time, bytes: u32, rate: Rate, slack: Span) -> Time {
        if rate.bits_per_second() != self.bits_per_second {
            self.bits_per_second = rate.bits_per_second();
            self.byte_time = (8_000_000_000u64 << FRACTION_BITS).div_ceil(self.bits_per_second);
        }
        if self.ready_at < now - slack {
            (self.ready_at, self.fraction) = (now - slack, 0);
        }
        let release = self.ready_at.max(now);
        let gap = u128::from(bytes) * u128::from(self.byte_time) + u128::from(self.fraction);
        let nanos = u64::try_from(gap >> FRACTION_BITS).unwrap_or(u64::MAX);
        self.ready_at = self.ready_at + Span::from_nanos(nanos);
        self.fraction = gap as u32 & ((1 << FRACTION_BITS) - 1);
        release
    }
}
