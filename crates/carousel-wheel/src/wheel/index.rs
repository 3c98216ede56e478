//! The buckets' words, and a tree of bitmaps that finds the next occupied one in a few steps.
//!
//! Both lie in one array of words: a word for each bucket, then each level of the tree but its
//! root. A bit of one level is set when the word below it is not zero. All zeros is an empty wheel
//! of any number of buckets.

use core::hint::cold_path;

/// With 64 branches each, these and a root are enough for `Config::MAX_SLOTS`.
const LEVELS: usize = 3;

/// How many words of index a [`Fixed`](crate::Fixed) storage needs for a wheel of `slots`.
pub const fn index_words(slots: u32) -> usize {
    Index::new(slots).starts[LEVELS]
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Index {
    /// Where each level starts, and where the last one ends.
    starts: [usize; LEVELS + 1],
    root: u64,
}

impl Index {
    /// An index for a horizon that is `span` whole buckets long.
    pub(super) const fn new(span: u32) -> Self {
        // One bucket more for the present, and one because the horizon counts from within that.
        let mut starts = [(span as usize).saturating_add(2); LEVELS + 1];
        let mut last_bit = starts[0] - 1;
        let mut level = 0;
        while level < LEVELS {
            // A search starts one past an occupied word, so each level has a bit to spare for it.
            last_bit = last_bit / 64 + 1;
            starts[level + 1] = starts[level].saturating_add(last_bit);
            level += 1;
        }
        Self { starts, root: 0 }
    }

    #[inline]
    pub(super) fn buckets(&self) -> usize {
        self.starts[0]
    }

    /// The bits of the 64 buckets around `bucket`.
    #[inline]
    pub(super) fn group(&self, words: &[u64], bucket: usize) -> u64 {
        words[self.starts[0] + bucket / 64]
    }

    /// In a large and sparse wheel the bitmap is in the cache when the bucket's word is not.
    #[inline]
    pub(super) fn is_marked(&self, words: &[u64], bucket: usize) -> bool {
        self.group(words, bucket) >> (bucket % 64) & 1 != 0
    }

    // Whether a group is empty is hard to predict in a sparse wheel, so `mark` and `unmark` always
    // write its bit in the level above, which costs less than a wrong guess.

    #[inline]
    pub(super) fn mark(&mut self, words: &mut [u64], bucket: usize) {
        words[self.starts[0] + bucket / 64] |= 1 << (bucket % 64);
        let word = &mut words[self.starts[1] + (bucket >> 12)];
        let was = *word;
        *word |= 1 << (bucket / 64 % 64);
        if was == 0 {
            cold_path();
            words[self.starts[2] + (bucket >> 18)] |= 1 << ((bucket >> 12) % 64);
            self.root |= 1 << (bucket >> 18);
        }
    }

    /// Clears the bit of `bucket`, which is set.
    #[inline]
    pub(super) fn unmark(&mut self, words: &mut [u64], bucket: usize) {
        let group = &mut words[self.starts[0] + bucket / 64];
        *group ^= 1 << (bucket % 64);
        let emptied = u64::from(*group == 0);
        let word = &mut words[self.starts[1] + (bucket >> 12)];
        *word ^= emptied << (bucket / 64 % 64);
        if *word == 0 {
            cold_path();
            let word = &mut words[self.starts[2] + (bucket >> 18)];
            *word ^= 1 << ((bucket >> 12) % 64);
            self.root ^= u64::from(*word == 0) << (bucket >> 18);
        }
    }

    /// The first occupied bucket of the 64 from `bucket` on, not going round.
    #[inline]
    pub(super) fn next_nearby(&self, words: &[u64], bucket: usize) -> Option<usize> {
        // After the last group comes the next level, whose bits stand for no bucket that exists.
        let high = self.group(words, bucket + 64);
        let pair = u128::from(high) << 64 | u128::from(self.group(words, bucket));
        let window = (pair >> (bucket % 64)) as u64;
        let next = bucket + window.trailing_zeros() as usize;
        (window != 0 && next < self.buckets()).then_some(next)
    }

    /// The first occupied bucket from `bucket` on, going round.
    #[inline]
    pub(super) fn next(&self, words: &[u64], bucket: usize) -> Option<usize> {
        let mut bit = bucket;
        for level in 0..LEVELS {
            let rest = words[self.starts[level] + bit / 64] >> (bit % 64);
            if rest != 0 {
                return Some(self.descend(words, level, bit + rest.trailing_zeros() as usize));
            }
            bit = bit / 64 + 1;
        }
        let ahead = self.root >> bit << bit;
        let root = if ahead != 0 { ahead } else { self.root };
        (root != 0).then(|| self.descend(words, LEVELS, root.trailing_zeros() as usize))
    }

    /// The first occupied bucket under a set `bit` of `level`.
    #[inline]
    fn descend(&self, words: &[u64], level: usize, mut bit: usize) -> usize {
        for start in self.starts[..level].iter().rev() {
            bit = bit * 64 + words[start + bit].trailing_zeros() as usize;
        }
        bit
    }
}
