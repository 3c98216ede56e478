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

    /// The rate in bits per second.
    #[inline]
    pub const fn bits_per_second(self) -> u64 {
        self.0
    }
}
