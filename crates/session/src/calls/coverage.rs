//! Which blocks of a message have arrived, or need no sending.

use core::ops::Range;

use packet_codec::wire::BLOCK;

use crate::storage::{Store, Table};

/// Bitmaps up to this many words stay allocated between messages.
const KEPT_WORDS: usize = 64;

/// One bit for each block of a message. `missing_blocks` is always the number of clear bits.
pub(super) struct Coverage<S: Store> {
    words: S::Bitmap,
    len: u32,
    missing_blocks: u32,
}

impl<S: Store> Default for Coverage<S> {
    fn default() -> Self {
        Self { words: Default::default(), len: 0, missing_blocks: 0 }
    }
}

impl<S: Store> Coverage<S> {
    /// Starts on a message of `len` bytes, at most `S::MAX_MESSAGE`, with nothing covered.
    pub(super) fn reset(&mut self, len: u32) {
        self.len = len;
        self.missing_blocks = len.div_ceil(BLOCK);
        self.words.set_len(0);
        self.words.set_len(self.missing_blocks.div_ceil(64) as usize);
    }

    /// Frees a large bitmap. Nothing but [`reset`](Self::reset) is meaningful afterwards.
    pub(super) fn release(&mut self) {
        if self.words.len() > KEPT_WORDS {
            *self = Self::default();
        }
    }

    #[inline]
    pub(super) fn is_complete(&self) -> bool {
        self.missing_blocks == 0
    }

    pub(super) fn missing_blocks(&self) -> u32 {
        self.missing_blocks
    }

    /// Covers a range that keeps to block boundaries, and says whether any of it was new.
    #[inline(never)]
    pub(super) fn insert(&mut self, bytes: Range<u32>) -> bool {
        let mut added = 0;
        self.for_each_word(bytes, |word, mask| {
            // The usual case needs no bit count, which baseline x86-64 does in software.
            added += if *word & mask == 0 {
                64 - mask.leading_zeros() - mask.trailing_zeros()
            } else {
                (mask & !*word).count_ones()
            };
            *word |= mask;
        });
        self.missing_blocks -= added;
        added > 0
    }

    /// [`insert`](Self::insert) without a loop, for the middle of a message. It covers `len` bytes
    /// from `offset` only if none of them is covered yet, they are whole blocks that lie in at most
    /// three words, and the message stays incomplete. Says whether it did.
    #[inline(always)]
    pub(super) fn append(&mut self, offset: u32, len: u32) -> bool {
        let (first, count) = (offset / BLOCK, len / BLOCK);
        let is_inside = len.is_multiple_of(BLOCK) && offset.saturating_add(len) <= self.len;
        let words = self.words.get_mut(first as usize / 64..).and_then(<[u64]>::first_chunk_mut);
        let Some([low, middle, high]) = words else { return false };
        if !is_inside || !(1..=128).contains(&count) || count >= self.missing_blocks {
            return false;
        }
        let (ones, shift) = (u128::MAX >> (128 - count), first % 64);
        let masks = [
            (ones << shift) as u64,
            (ones << shift >> 64) as u64,
            (ones >> 64 >> (64 - shift)) as u64,
        ];
        if (*low & masks[0]) | (*middle & masks[1]) | (*high & masks[2]) != 0 {
            return false;
        }
        (*low, *middle, *high) = (*low | masks[0], *middle | masks[1], *high | masks[2]);
        self.missing_blocks -= count;
        true
    }

    pub(super) fn remove(&mut self, bytes: Range<u32>) {
        let mut removed = 0;
        self.for_each_word(bytes, |word, mask| {
            removed += (mask & *word).count_ones();
            *word &= !mask;
        });
        self.missing_blocks += removed;
    }

    /// The first uncovered range at or after `from`, cut to `most` bytes on a block boundary.
    #[inline]
    pub(super) fn next_gap(&self, from: u32, most: u32) -> Option<Range<u32>> {
        let blocks = self.len.div_ceil(BLOCK);
        let first = self.find(from / BLOCK..blocks, u64::MAX)?;
        let start = first * BLOCK;
        let limit = if self.len - start <= most { blocks } else { first + most / BLOCK };
        let end = self.find(first..limit, 0).unwrap_or(limit);
        Some(start..(end * BLOCK).min(self.len))
    }

    /// The first of `blocks` whose bit is set once it is XORed with `flip`.
    #[inline]
    fn find(&self, blocks: Range<u32>, flip: u64) -> Option<u32> {
        let mut block = blocks.start;
        while block < blocks.end {
            let bits = (self.words.get(block as usize / 64)? ^ flip) >> (block % 64);
            if bits != 0 {
                return Some(block + bits.trailing_zeros()).filter(|&found| found < blocks.end);
            }
            block = (block | 63) + 1;
        }
        None
    }

    #[inline(always)]
    fn for_each_word(&mut self, bytes: Range<u32>, mut visit: impl FnMut(&mut u64, u64)) {
        let (mut block, end) = (bytes.start / BLOCK, bytes.end.min(self.len).div_ceil(BLOCK));
        while block < end {
            let next = ((block | 63) + 1).min(end);
            let Some(word) = self.words.get_mut(block as usize / 64) else { return };
            visit(word, u64::MAX >> (64 - (next - block)) << (block % 64));
            block = next;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::storage::Fixed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn agrees_with_a_list_of_flags(
            len in 1u32..8192,
            steps in prop::collection::vec((any::<bool>(), 0u32..512, 1u32..200, 16u32..2000), 1..40),
        ) {
            let blocks = len.div_ceil(BLOCK);
            let mut model = std::vec![false; blocks as usize];
            let mut coverage = Coverage::<Fixed<8, 8>>::default();
            coverage.reset(len);
            for (insert, start, count, most) in steps {
                let (start, end) = (start % blocks, (start % blocks + count).min(blocks));
                let flags = &mut model[start as usize..end as usize];
                let bytes = start * BLOCK..(end * BLOCK).min(len);
                if insert && most % 2 == 0 && coverage.append(bytes.start, bytes.len() as u32) {
                    prop_assert!(!flags.contains(&true) && !coverage.is_complete());
                } else if insert {
                    prop_assert_eq!(coverage.insert(bytes), flags.contains(&false));
                } else {
                    coverage.remove(bytes);
                }
                flags.fill(insert);
                prop_assert_eq!(coverage.is_complete(), !model.contains(&false));

                let expected = model.iter().position(|&set| !set).map(|first| {
                    let run = model[first..].iter().take_while(|&&set| !set).count() as u32;
                    let start = first as u32 * BLOCK;
                    let cut = if len - start <= most { len } else { start + most / BLOCK * BLOCK };
                    start..(start + run * BLOCK).min(cut)
                });
                prop_assert_eq!(coverage.next_gap(0, most), expected);
            }
        }
    }
}
