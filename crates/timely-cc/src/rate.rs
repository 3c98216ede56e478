//! Sending rates.

use core::fmt;
use core::num::NonZeroU64;

/// A sending rate: always finite, and never negative.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Rate(f64);

impl Rate {
    /// The highest rate, 10¹⁸ bit/s.
    pub const MAX: Self = Self(1e18);

    /// A rate of `bits` per second, at most [`MAX`](Self::MAX). NaN and negatives count as zero.
    #[inline]
    pub const fn from_bits_per_second(bits: f64) -> Self {
        Self(if bits > 0.0 { bits.min(Self::MAX.0) } else { 0.0 })
    }

    /// A rate in Mbit/s.
    #[inline]
    pub const fn from_mbps(megabits: f64) -> Self {
        Self::from_bits_per_second(megabits * 1e6)
    }

    /// A rate in Gbit/s.
    #[inline]
    pub const fn from_gbps(gigabits: f64) -> Self {
        Self::from_bits_per_second(gigabits * 1e9)
    }

    /// The rate in bits per second.
    #[inline]
    pub const fn bits_per_second(self) -> f64 {
        self.0
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            bits @ 1e9.. => write!(f, "{:.2} Gbit/s", bits / 1e9),
            bits @ 1e6.. => write!(f, "{:.2} Mbit/s", bits / 1e6),
            bits => write!(f, "{bits:.0} bit/s"),
        }
    }
}

/// The rate for a pacer: a whole number of bits per second, and never zero.
///
/// A sender asks for it with every packet, so unlike [`Rate`] it needs no floating point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PacingRate(pub(crate) NonZeroU64);

impl PacingRate {
    /// The rate in bits per second.
    #[inline]
    pub const fn bits_per_second(self) -> u64 {
        self.0.get()
    }
}

impl From<PacingRate> for Rate {
    #[inline]
    fn from(rate: PacingRate) -> Self {
        Self::from_bits_per_second(rate.bits_per_second() as f64)
    }
}
