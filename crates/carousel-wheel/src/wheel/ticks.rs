//! Times as ticks. Tick `k` is the time `k` slot widths after the origin.

use crate::{Span, Time};

/// A slot boundary, both as a count and as a time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tick {
    pub(super) number: u64,
    /// The last tick can lie past the end of time, and then this is [`Time::MAX`].
    pub(super) time: Time,
}

/// Rounds times to slot boundaries.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticks {
    width: u64,
    /// 2⁶⁴ / `width`, to divide by multiplying.
    reciprocal: u64,
    /// Any time up to this one rounds to a tick before the end of time.
    last_ordinary: Time,
}

impl Ticks {
    pub(super) fn new(width: Span) -> Self {
        let width = width.as_nanos();
        let last_ordinary = Time::from_nanos(u64::MAX - width);
        Self { width, reciprocal: u64::MAX / width, last_ordinary }
    }

    /// The first tick that is not before `time`.
    #[inline]
    pub(super) fn at_or_after(self, time: Time) -> Tick {
        let (ticks, rest) = self.divide(time);
        self.tick(ticks + u64::from(rest != 0) + u64::from(rest > self.width))
    }

    /// A quicker [`at_or_after`](Self::at_or_after) for a `time` that is not the origin. It gives
    /// up within a slot of the end of time, and so need not guard against overflow.
    #[inline]
    pub(super) fn ordinary(self, time: Time) -> Option<Tick> {
        if time > self.last_ordinary {
            return None;
        }
        let (ticks, rest) = self.divide(Time::from_nanos(time.as_nanos() - 1));
        let number = ticks + 1 + u64::from(rest >= self.width);
        Some(Tick { number, time: Time::from_nanos(number * self.width) })
    }

    /// The last tick that has come at `now`. At the end of time all have, so that none is stranded.
    #[inline]
    pub(super) fn current(self, now: Time) -> Tick {
        if now == Time::MAX {
            return self.at_or_after(now);
        }
        let (ticks, rest) = self.divide(now);
        self.tick(ticks + u64::from(rest >= self.width))
    }

    #[inline]
    pub(super) fn tick(self, number: u64) -> Tick {
        Tick { number, time: Time::from_nanos(number.saturating_mul(self.width)) }
    }

    /// A number of slot widths and a rest of less than two, which add up to `time`.
    #[inline]
    fn divide(self, time: Time) -> (u64, u64) {
        let ticks = ((u128::from(time.as_nanos()) * u128::from(self.reciprocal)) >> 64) as u64;
        (ticks, time.as_nanos() - ticks * self.width)
    }
}
