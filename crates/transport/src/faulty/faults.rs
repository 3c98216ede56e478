//! Which faults to inject, and the dice that decide each datagram's fate.

use rand_pcg::Pcg64Mcg;
use rand_pcg::rand_core::{RngCore, SeedableRng};
use rtt_clock::Nanos;

/// The faults that a [`Faulty`](super::Faulty) injects. Each applies to each direction on its own.
/// The default injects none.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Faults {
    /// Decides which datagrams are hit. The same seed and traffic give the same faults.
    pub seed: u64,
    /// The chance, from 0 to 1, that a datagram is dropped.
    pub loss: f64,
    /// The chance that a datagram arrives twice.
    pub duplication: f64,
    /// The chance that a datagram is held back, so that later ones overtake it.
    pub reordering: f64,
    /// The longest that a reordered datagram is held back. Default: 200 µs.
    pub reorder_delay: Nanos,
    /// The chance that one bit of a datagram is flipped, in a way that the UDP checksum misses.
    pub corruption: f64,
    /// How long every datagram is held.
    pub delay: Nanos,
    /// How many datagrams each direction can hold. Fill may use half. Beyond that, sends are
    /// refused and arrivals dropped. Memory is taken only as needed, a datagram's size for each.
    /// Default: 16,384, which is 5 ms of full datagrams at 38 Gbit/s.
    pub queue_datagrams: usize,
}

impl Default for Faults {
    fn default() -> Self {
        Self {
            seed: 0,
            loss: 0.0,
            duplication: 0.0,
            reordering: 0.0,
            reorder_delay: Nanos::from_micros(200),
            corruption: 0.0,
            delay: Nanos::ZERO,
            queue_datagrams: 16_384,
        }
    }
}

/// Why [`Faults`] were refused.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum FaultsError {
    /// A chance is outside 0 to 1.
    #[error("{name} is {value}: give a probability from 0 to 1")]
    Probability {
        /// The setting.
        name: &'static str,
        /// Its value.
        value: f64,
    },
    /// The queue could not hold a fill datagram and its duplicate.
    #[error("queue_datagrams must be at least 4")]
    QueueTooSmall,
}

/// How many datagrams each fault has hit, in both directions together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Injected {
    /// Dropped.
    pub lost: u64,
    /// Passed on twice.
    pub duplicated: u64,
    /// Held back for longer than the rest.
    pub reordered: u64,
    /// Passed on with a bit flipped.
    pub corrupted: u64,
}

/// What befalls a datagram that is not lost.
pub(super) struct Fate {
    pub(super) delay: Nanos,
    pub(super) duplicate: bool,
    flipped_bit: Option<usize>,
}

impl Fate {
    pub(super) fn corrupt(&self, payload: &mut [u8]) {
        if let Some(bit) = self.flipped_bit {
            payload[bit / 8] ^= 1 << (bit % 8);
        }
    }
}

/// A probability, in units of 2⁻³².
#[derive(Clone, Copy)]
struct Chance(u64);

impl Chance {
    fn new(name: &'static str, value: f64) -> Result<Self, FaultsError> {
        if !(0.0..=1.0).contains(&value) {
            return Err(FaultsError::Probability { name, value });
        }
        Ok(Self((value * 2f64.powi(32)).round() as u64))
    }

    #[inline]
    fn hits(self, random: &mut Pcg64Mcg, count: &mut u64) -> bool {
        let hit = self.0 != 0 && u64::from(random.next_u32()) < self.0;
        *count += u64::from(hit);
        hit
    }
}

/// The dice of one direction.
pub(super) struct Dice {
    random: Pcg64Mcg,
    loss: Chance,
    duplication: Chance,
    reordering: Chance,
    corruption: Chance,
    delay: Nanos,
    reorder_delay: Nanos,
    /// Whether anything but loss can happen.
    pub(super) meddles: bool,
    pub(super) injected: Injected,
}

impl Dice {
    /// One for receiving and one for sending, which fall independently.
    pub(super) fn pair(faults: &Faults) -> Result<(Self, Self), FaultsError> {
        if faults.queue_datagrams < 4 {
            return Err(FaultsError::QueueTooSmall);
        }
        let mut seeds = Pcg64Mcg::seed_from_u64(faults.seed);
        let mut dice = || {
            Ok(Self {
                random: Pcg64Mcg::from_rng(&mut seeds),
                loss: Chance::new("loss", faults.loss)?,
                duplication: Chance::new("duplication", faults.duplication)?,
                reordering: Chance::new("reordering", faults.reordering)?,
                corruption: Chance::new("corruption", faults.corruption)?,
                delay: faults.delay,
                reorder_delay: faults.reorder_delay,
                meddles: faults.duplication + faults.reordering + faults.corruption > 0.0
                    || faults.delay > Nanos::ZERO,
                injected: Injected::default(),
            })
        };
        Ok((dice()?, dice()?))
    }

    #[inline]
    pub(super) fn loses(&mut self) -> bool {
        self.loss.hits(&mut self.random, &mut self.injected.lost)
    }

    pub(super) fn fate(&mut self, len: usize) -> Fate {
        let Self { random, injected, .. } = self;
        let mut delay = self.delay;
        if self.reordering.hits(random, &mut injected.reordered) {
            let extra = 1 + random.next_u64() % self.reorder_delay.as_nanos().max(1);
            delay = delay + Nanos::from_nanos(extra);
        }
        let duplicate = self.duplication.hits(random, &mut injected.duplicated);
        let corrupt = len > 0 && self.corruption.hits(random, &mut injected.corrupted);
        let flipped_bit = corrupt.then(|| random.next_u32() as usize % (len * 8));
        Fate { delay, duplicate, flipped_bit }
    }
}
