//! The slots, and a tree of bitmaps that finds the next occupied one in a few steps.
//!
//! Both lie in one array of words: a word for each slot, then each level of the tree. A bit of
//! one level is set when the word below it is not zero. All zeros is an empty wheel.

/// With 64 branches each, enough for `Config::MAX_SLOTS`.
const LEVELS: usize = 4;

/// The words of up to this many slots are expected to stay in the cache.
const CACHED_SLOTS: usize = 1 << 15;

/// How many words of index a [`Fixed`](crate::Fixed) storage needs for a wheel of `slots`.
pub const fn index_words(slots: u32) -> usize {
    Layout::new(slots).starts[LEVELS]
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    /// Where each level starts, and where the last one ends.
    starts: [usize; LEVELS + 1],
}

impl Layout {
    pub(super) const fn new(slots: u32) -> Self {
        // One slot more than asked, because the horizon counts from within the current slot.
        let mut len = (slots as usize).saturating_add(1);
        let mut starts = [len; LEVELS + 1];
        let mut level = 0;
        while level < LEVELS {
            len = len / 64 + 1;
            starts[level + 1] = starts[level].saturating_add(len);
            level += 1;
        }
        Self { starts }
    }

    #[inline]
    pub(super) fn slots(&self) -> usize {
        self.starts[0]
    }

    /// A slot's word. In a large and sparse wheel the bitmap is in the cache when the word is not.
    #[inline]
    pub(super) fn read(&self, words: &[u64], slot: usize) -> u64 {
        let is_marked = || words[self.starts[0] + slot / 64] >> (slot % 64) & 1 != 0;
        if self.slots() <= CACHED_SLOTS || is_marked() { words[slot] } else { 0 }
    }

    pub(super) fn is_empty(&self, words: &[u64]) -> bool {
        words[self.starts[LEVELS - 1]] == 0
    }

    #[inline]
    pub(super) fn mark(&self, words: &mut [u64], slot: usize) {
        let mut bit = slot;
        for start in &self.starts[..LEVELS] {
            let word = &mut words[start + bit / 64];
            let was = *word;
            *word |= 1 << (bit % 64);
            if was != 0 {
                break;
            }
            bit /= 64;
        }
    }

    #[inline]
    pub(super) fn unmark(&self, words: &mut [u64], slot: usize) {
        let mut bit = slot;
        for start in &self.starts[..LEVELS] {
            let word = &mut words[start + bit / 64];
            *word &= !(1 << (bit % 64));
            if *word != 0 {
                break;
            }
            bit /= 64;
        }
    }

    /// How many slots on from `slot` the next occupied one is, going round.
    #[inline]
    pub(super) fn distance_to_next(&self, words: &[u64], slot: usize) -> Option<usize> {
        match self.first_from(words, slot + 1) {
            Some(next) => Some(next - slot),
            None => self.first_from(words, 0).map(|next| next + self.slots() - slot),
        }
    }

    #[inline]
    fn first_from(&self, words: &[u64], slot: usize) -> Option<usize> {
        let mut bit = slot;
        for level in 0..LEVELS {
            let at = self.starts[level] + bit / 64;
            if at >= self.starts[level + 1] {
                return None;
            }
            let rest = words[at] >> (bit % 64);
            if rest != 0 {
                bit += rest.trailing_zeros() as usize;
                for start in self.starts[..level].iter().rev() {
                    bit = bit * 64 + words[start + bit].trailing_zeros() as usize;
                }
                return Some(bit);
            }
            bit = bit / 64 + 1;
        }
        None
    }
}
