//! Round-trip samples, their smoothing, and the retransmission timeout.

use crate::{Instant, Nanos};

/// How long a link of `bits_per_second` takes to put `bytes` on the wire. A speed of zero means
/// "unknown", and gives no time.
#[inline]
pub fn serialisation(bytes: u32, bits_per_second: u64) -> Nanos {
    let nanos = (u128::from(bytes) * 8_000_000_000).checked_div(bits_per_second.into());
    Nanos::from_nanos(u64::try_from(nanos.unwrap_or(0)).unwrap_or(u64::MAX))
}

/// A packet's round trip as Timely defines it: from sending to acknowledgement, less the packet's
/// [`serialisation`]. If `sent` was taken after the last byte left, pass [`Nanos::ZERO`] for that,
/// or it is subtracted twice.
#[inline]
pub fn round_trip(sent: Instant, acknowledged: Instant, serialisation: Nanos) -> Nanos {
    acknowledged - sent - serialisation
}

/// The range of a retransmission timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeoutBounds {
    /// The timeout before the first sample.
    pub initial: Nanos,
    /// The shortest timeout. Back-off doubles from here at least.
    pub min: Nanos,
    /// The longest timeout, back-off included. It wins over the other two.
    pub max: Nanos,
}

/// Smoothed round-trip time and timeout, with the gains of RFC 6298, in 20 bytes.
///
/// A sample longer than 4.29 s counts as 4.29 s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RttEstimator {
    smoothed: u32,
    variance: u32,
    min: u32,
    latest: u32,
    back_offs: u8,
    measured: bool,
}

impl RttEstimator {
    /// An estimator with no sample. Its figures are all zero.
    pub const fn new() -> Self {
        Self { smoothed: 0, variance: 0, min: 0, latest: 0, back_offs: 0, measured: false }
    }

    /// Takes a sample, and ends any back-off.
    #[inline]
    pub fn update(&mut self, rtt: Nanos) {
        let rtt = u32::try_from(rtt.as_nanos()).unwrap_or(u32::MAX);
        if self.measured {
            self.variance = self.variance - self.variance / 4 + self.smoothed.abs_diff(rtt) / 4;
            self.smoothed = self.smoothed - self.smoothed / 8 + rtt / 8;
            self.min = self.min.min(rtt);
        } else {
            (self.smoothed, self.variance, self.min, self.measured) = (rtt, rtt / 2, rtt, true);
        }
        self.latest = rtt;
        self.back_offs = 0;
    }

    /// Whether there has been a sample.
    #[inline]
    pub fn has_sample(&self) -> bool {
        self.measured
    }

    /// The moving average of the samples.
    #[inline]
    pub fn smoothed(&self) -> Nanos {
        Nanos::from_nanos(self.smoothed.into())
    }

    /// The moving average of the samples' distance from [`smoothed`](Self::smoothed): RTTVAR.
    #[inline]
    pub fn variance(&self) -> Nanos {
        Nanos::from_nanos(self.variance.into())
    }

    /// The shortest sample.
    #[inline]
    pub fn min(&self) -> Nanos {
        Nanos::from_nanos(self.min.into())
    }

    /// The last sample.
    #[inline]
    pub fn latest(&self) -> Nanos {
        Nanos::from_nanos(self.latest.into())
    }

    /// The smoothed RTT plus four times the variance, doubled for each back-off, within `bounds`.
    #[inline]
    pub fn timeout(&self, bounds: TimeoutBounds) -> Nanos {
        let base =
            if self.measured { self.smoothed() + self.variance() * 4 } else { bounds.initial };
        (base.max(bounds.min) * (1 << self.back_offs)).min(bounds.max)
    }

    /// The timeout has expired: doubles it.
    #[inline]
    pub fn back_off(&mut self) {
        self.back_offs = (self.back_offs + 1).min(63);
    }

    /// How many times the timeout is doubled, up to 63.
    #[inline]
    pub fn back_offs(&self) -> u32 {
        self.back_offs.into()
    }

    /// Ends the back-off, when the peer has answered in a way that gives no sample.
    #[inline]
    pub fn reset_back_off(&mut self) {
        self.back_offs = 0;
    }
}
