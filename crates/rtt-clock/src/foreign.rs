//! Timestamps from another clock, such as a NIC's or the kernel's wall clock.

use crate::scale::{RateTracker, Reading, Scale};
use crate::{Instant, Nanos};

/// How often a fresh pair of readings is wanted.
const REFRESH: Nanos = Nanos::from_millis(1);
/// Disagreement up to this is noise, beyond the doubt of the readings themselves.
const NOISE: Nanos = Nanos::from_micros(2);
/// A reading that took longer than this was interrupted, even if it came from a device.
const SLOWEST_READ: Nanos = Nanos::from_micros(50);
/// Nothing is converted on readings older than this.
const STALE: Nanos = Nanos::from_secs(1);

/// Converts another clock's timestamps to [`Instant`]s, following its drift and its steps.
///
/// After receiving a burst, and before converting its timestamps, give a pair of readings if one
/// [is due](Self::is_due):
///
/// ```
/// use rtt_clock::{ForeignClock, Instant};
///
/// let mut wall = ForeignClock::nanoseconds();
/// let now = Instant::from_nanos(50_000);
/// if wall.is_due(now) {
///     // The host's time, the other clock, and the host's time again.
///     wall.observe(now, 1_700_000_000_000_050_000, now);
/// }
/// assert_eq!(wall.convert(1_700_000_000_000_020_000, now), Some(Instant::from_nanos(20_000)));
/// ```
///
/// A step back shows only in the next reading, and until then timestamps look too old. So read a
/// clock that can step and is cheap to read, as the wall clock is, after every burst.
#[derive(Clone, Debug)]
pub struct ForeignClock {
    rate: RateTracker,
    anchor: Option<Reading>,
    /// A timestamp that converts to an earlier time may have been taken before a step.
    valid_from: Instant,
    steps: u64,
}

impl ForeignClock {
    /// For a counter of unknown frequency, such as a NIC's. Conversion starts once readings have
    /// shown a steady rate, which takes a few milliseconds.
    pub const fn unknown_frequency() -> Self {
        Self::with_scale(None)
    }

    /// For a clock that counts nanoseconds, such as `CLOCK_REALTIME`. Conversion starts with the
    /// first reading.
    pub const fn nanoseconds() -> Self {
        Self::with_scale(Some(Scale::NANOSECOND))
    }

    const fn with_scale(scale: Option<Scale>) -> Self {
        Self { rate: RateTracker::new(scale), anchor: None, valid_from: Instant::ZERO, steps: 0 }
    }

    /// Whether a millisecond has passed since the last reading that was used.
    #[inline]
    pub fn is_due(&self, now: Instant) -> bool {
        self.anchor.is_none_or(|anchor| now - anchor.at >= REFRESH)
    }

    /// The other clock read `ticks` at some time from `before` to `after`. A reading that was
    /// interrupted is ignored, and another stays due.
    pub fn observe(&mut self, before: Instant, ticks: u64, after: Instant) {
        let doubt = after - before;
        if doubt > SLOWEST_READ {
            return;
        }
        let reading = Reading { ticks, at: before + doubt / 2, doubt };
        if let Some(anchor) = self.anchor {
            let drift = (reading.at - anchor.at) / 1024;
            let tolerance = anchor.doubt + doubt + drift + NOISE;
            let stepped = self.rate.scale().is_some()
                && self.project(ticks).is_none_or(|expected| {
                    (expected - reading.at).max(reading.at - expected) > tolerance
                });
            if stepped {
                self.steps += 1;
                self.valid_from = before;
            } else if doubt > anchor.doubt * 2 + drift + NOISE {
                // The last reading is still the better guide.
                return;
            }
        }
        self.anchor = Some(reading);
        self.rate.observe(reading);
    }

    /// When the other clock read `ticks`, which was no later than `now`.
    ///
    /// `None` if the answer cannot be trusted: the rate is not known yet, the last reading is over
    /// a second old, or the timestamp lies in the future or may predate a step.
    #[inline]
    pub fn convert(&self, ticks: u64, now: Instant) -> Option<Instant> {
        let anchor = self.anchor.filter(|anchor| now - anchor.at <= STALE)?;
        let at = self.project(ticks)?;
        (at >= self.valid_from && at - now <= anchor.doubt + NOISE).then_some(at.min(now))
    }

    /// The other clock's measured ticks per second.
    pub fn hertz(&self) -> Option<u64> {
        self.rate.scale().map(Scale::hertz)
    }

    /// How many readings lay further from the last than drift explains.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    #[inline]
    fn project(&self, ticks: u64) -> Option<Instant> {
        let (anchor, scale) = (self.anchor?, self.rate.scale()?);
        let ticks = ticks.wrapping_sub(anchor.ticks).cast_signed();
        let (from, span) = (anchor.at.as_nanos(), scale.span(ticks.unsigned_abs()).as_nanos());
        if ticks < 0 { from.checked_sub(span) } else { from.checked_add(span) }
            .map(Instant::from_nanos)
    }
}
