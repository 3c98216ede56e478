//! The source of every choice.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rondo::{Nanos, Rate};

pub(crate) struct Dice(Pcg64Mcg);

impl Dice {
    pub(crate) fn new(seed: u64) -> Self {
        Self(Pcg64Mcg::seed_from_u64(seed))
    }

    pub(crate) fn bits(&mut self) -> u64 {
        self.0.random()
    }

    pub(crate) fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    pub(crate) fn below(&mut self, end: usize) -> usize {
        self.0.random_range(0..end as u64) as usize
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(crate) fn one_of<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let mut choices = Vec::from_iter(choices);
        (!choices.is_empty()).then(|| choices.swap_remove(self.below(choices.len())))
    }

    pub(crate) fn maybe<T>(&mut self, chance: f64, draw: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.chance(chance).then(|| draw(self))
    }

    /// A number from `least` to `most`, with each doubling about as likely as any other.
    pub(crate) fn scale(&mut self, least: usize, most: usize) -> usize {
        let bits = self.0.random_range(least.max(1).ilog2()..=most.max(1).ilog2());
        let (low, high) = ((1u64 << bits) & !1, (2u64 << bits) - 1);
        self.0.random_range(low.max(least as u64)..=high.min(most as u64)) as usize
    }

    pub(crate) fn micros(&mut self, least: usize, most: usize) -> Nanos {
        Nanos::from_micros(self.scale(least, most) as u64)
    }

    pub(crate) fn megabits(&mut self, least: usize, most: usize) -> Rate {
        Rate::from_bits_per_second(self.scale(least, most) as u64 * 1_000_000)
    }

    /// A probability of up to `most` percent, or just as often none.
    pub(crate) fn percent(&mut self, most: usize) -> f64 {
        self.maybe(0.5, |dice| dice.scale(2, most * 10) as f64 / 1000.0).unwrap_or(0.0)
    }
}
