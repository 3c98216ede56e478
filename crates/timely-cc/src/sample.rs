//! What a step takes in.

use core::time::Duration;

/// One measured delay, and how much it counts for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    // In nanoseconds.
    pub(crate) rtt: f32,
    pub(crate) cycle: f32,
    /// The share of a full update, from 0 to 1.
    pub(crate) weight: f32,
}

impl Sample {
    /// A sample that makes one full update, as the papers do once a round trip.
    #[inline]
    pub const fn new(rtt: Duration) -> Self {
        Self { rtt: nanos(rtt), cycle: 0.0, weight: 1.0 }
    }

    /// Says that the last update was `elapsed` ago. If that is less than this sample's RTT, the
    /// update shrinks in proportion, so that the gain does not depend on how often samples come.
    #[inline]
    #[must_use]
    pub const fn with_elapsed(self, elapsed: Duration) -> Self {
        let elapsed = nanos(elapsed);
        Self { weight: if elapsed < self.rtt { elapsed / self.rtt } else { 1.0 }, ..self }
    }

    /// Says how long a change of rate takes to show in a sample: the round trip, plus the gap
    /// between packets. Up to the high threshold, the update shrinks by reference / `cycle`.
    ///
    /// A rate that is 1% too high adds 1% of a cycle to the queue before it is seen. With this
    /// scaling a step corrects the same share of the delay's error on every path, and so one β is
    /// stable from microseconds to milliseconds. Above the high threshold the rule is relative
    /// already.
    #[inline]
    #[must_use]
    pub const fn with_cycle(self, cycle: Duration) -> Self {
        Self { cycle: nanos(cycle), ..self }
    }

    /// The measured delay, to single precision.
    #[inline]
    pub const fn rtt(&self) -> Duration {
        Duration::from_nanos(self.rtt as u64)
    }
}

#[inline]
pub(crate) const fn nanos(span: Duration) -> f32 {
    span.as_secs().saturating_mul(1_000_000_000).saturating_add(span.subsec_nanos() as u64) as f32
}
