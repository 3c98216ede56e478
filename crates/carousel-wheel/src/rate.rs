//! Sending rates.

/// A sending rate, never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rate(u64);

impl Rate {
    /// A rate of `bits` per second; zero is taken as one.
    #[inline]
    pub const fn from_bits_per_second(bits: u64) -> Self {
        Self(if bits == 0 { 1 } else { bits })
    }

    /// A rate of `bytes` per second; zero is taken as one bit per second.
    #[inline]
    pub const fn from_bytes_per_second(bytes: u64) -> Self {
        Self::from_bits_per_second(bytes.saturating_mul(8))
    }

    /// The rate in bits per second.
    #[inline]
    pub const fn bits_per_second(self) -> u64 {
        self.0
    }
}
