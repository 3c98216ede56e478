//! What goes wrong on a link.

use rand::Rng;
use rand_pcg::Pcg64Mcg;

use crate::Nanos;

/// The faults of one link. The default is none.
///
/// A probability applies to each packet on its own. Zero or less is never; one or more is always.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Faults {
    /// The probability that a packet is lost.
    pub loss: f64,
    /// A further probability of loss for RC3 fill alone.
    pub fill_loss: f64,
    /// The probability that a packet arrives twice.
    pub duplication: f64,
    /// The probability that a byte of the payload changes and the UDP checksum misses it.
    pub corruption: f64,
    /// Each packet takes up to this much longer, but none overtakes another.
    pub jitter: Nanos,
    /// The probability that a packet is held back while others pass it.
    pub reordering: f64,
    /// The longest that such a packet is held. Default: 20 µs.
    pub reordering_delay: Nanos,
    /// The probability that a packet is held for so long that its sender gives it up.
    pub straggling: f64,
    /// The longest that such a packet is held. Default: 1 s.
    pub straggling_delay: Nanos,
    /// IP packets larger than this vanish without a word.
    pub mtu: Option<usize>,
    /// Whether the link clears the DSCP, so that later switches take fill for normal traffic.
    pub wipes_dscp: bool,
    /// Whether the link clears the ECN field, so that marks are lost and later switches add none.
    pub wipes_ecn: bool,
}

impl Default for Faults {
    fn default() -> Self {
        Self {
            loss: 0.0,
            fill_loss: 0.0,
            duplication: 0.0,
            corruption: 0.0,
            jitter: Nanos::ZERO,
            reordering: 0.0,
            reordering_delay: Nanos::from_micros(20),
            straggling: 0.0,
            straggling_delay: Nanos::from_secs(1),
            mtu: None,
            wipes_dscp: false,
            wipes_ecn: false,
        }
    }
}

impl Faults {
    /// Loss with this probability, and nothing else.
    pub fn lossy(loss: f64) -> Self {
        Self { loss, ..Self::default() }
    }
}

/// One link's source of chance. Each has its own, so that traffic on one does not change the luck
/// of another.
#[derive(Debug)]
pub(crate) struct Dice(pub(crate) Pcg64Mcg);

impl Dice {
    pub(crate) fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.0.random::<f64>() < probability
    }

    pub(crate) fn up_to(&mut self, most: Nanos) -> Nanos {
        if most == Nanos::ZERO {
            return most;
        }
        Nanos::from_nanos(self.0.random_range(0..=most.as_nanos()))
    }

    /// How long a packet is held out of order.
    pub(crate) fn hold(&mut self, faults: &Faults) -> Nanos {
        if self.chance(faults.straggling) {
            self.up_to(faults.straggling_delay)
        } else if self.chance(faults.reordering) {
            self.up_to(faults.reordering_delay)
        } else {
            Nanos::ZERO
        }
    }

    pub(crate) fn corrupt(&mut self, payload: &mut [u8]) {
        if !payload.is_empty() {
            // Drawn as a `u32`, so that a seed means the same on every word size.
            let index = self.0.random_range(0..payload.len() as u32);
            payload[index as usize] ^= self.0.random_range(1..=u8::MAX);
        }
    }
}
