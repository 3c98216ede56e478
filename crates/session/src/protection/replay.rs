//! Which protected datagrams have been read.

const WORDS: u64 = 16;

/// The numbers of about the last thousand datagrams. An older one counts as read.
///
/// Number `n` is bit `n % 64` of word `n / 64 % WORDS`, and no bit above `highest` is set.
#[derive(Clone, Debug, Default)]
pub(super) struct ReplayWindow {
    highest: u64,
    words: [u64; WORDS as usize],
}

impl ReplayWindow {
    #[inline]
    pub(super) fn is_newest(&self, number: u64) -> bool {
        number > self.highest
    }

    #[inline]
    pub(super) fn is_new(&self, number: u64) -> bool {
        self.is_newest(number)
            || (self.highest / 64 - number / 64 < WORDS
                && self.words[word_of(number)] >> (number % 64) & 1 == 0)
    }

    /// Notes a number that [is new](Self::is_new).
    #[inline]
    pub(super) fn insert(&mut self, number: u64) {
        for back in 0..(number / 64).saturating_sub(self.highest / 64).min(WORDS) {
            self.words[word_of(number - back * 64)] = 0;
        }
        self.words[word_of(number)] |= 1 << (number % 64);
        self.highest = self.highest.max(number);
    }
}

#[inline]
fn word_of(number: u64) -> usize {
    (number / 64 % WORDS) as usize
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{Rng, SeedableRng};

    use super::ReplayWindow;

    #[test]
    fn no_number_is_new_twice_and_a_recent_one_is_new_once() {
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(1);
        let (mut window, mut seen, mut highest) = (ReplayWindow::default(), BTreeSet::new(), 0_u64);
        for _ in 0..100_000 {
            let reach = 1 << rng.random_range(0..13);
            let number = highest.saturating_add_signed(rng.random_range(-reach..=reach / 8)).max(1);
            if window.is_new(number) {
                assert!(seen.insert(number), "{number} passed twice");
                window.insert(number);
                highest = highest.max(number);
            } else {
                assert!(seen.contains(&number) || highest - number > 960, "{number} was dropped");
            }
        }
        assert!(seen.len() > 30_000);
    }
}
