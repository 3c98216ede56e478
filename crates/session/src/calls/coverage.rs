//! Which blocks of a message have arrived, or need no sending.

use core::ops::Range;

use packet_codec::wire::BLOCK;

use crate::storage::{Store, Table};

/// Bitmaps up to this many words stay allocated between messages.
const KEPT_WORDS: usize = 64;

/// A run looks this many blocks ahead for covered ones, which bounds the work of starting it.
const LOOKAHEAD_BLOCKS: u32 = 8192;

/// One bit for each block of a message, but for the newest run of consecutive ranges, whose bits
/// are set only when it ends. `missing_blocks` is always the number of blocks that neither covers.
pub(super) struct Coverage<S: Store> {
    words: S::Bitmap,
    /// In bytes. No bit is set from its start up to `clear_to`.
    run: Range<u32>,
    clear_to: u32,
    len: u32,
    missing_blocks: u32,
}

impl<S: Store> Default for Coverage<S> {
    fn default() -> Self {
        Self { words: Default::default(), run: 0..0, clear_to: 0, len: 0, missing_blocks: 0 }
    }
}

impl<S: Store> Coverage<S> {
    /// Starts on a message of `len` bytes, at most `S::MAX_MESSAGE`, with nothing covered.
    pub(super) fn reset(&mut self, len: u32) {
        (self.len, self.run, self.clear_to) = (len, 0..0, 0);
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
        self.end_run();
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

    /// [`insert`](Self::insert) for the middle of a message, where a range mostly follows the last.
    /// It covers `len` bytes from `offset` only if none of them is covered yet, they are whole
    /// blocks, and the message stays incomplete. Says whether it did.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn append(&mut self, offset: u32, len: u32) -> bool {
        let (end, count) = (offset.saturating_add(len), len / BLOCK);
        if offset != self.run.end || end > self.clear_to {
            self.start_run(offset);
        }
        let is_taken = end <= self.clear_to
            && len.is_multiple_of(BLOCK)
            && (1..self.missing_blocks).contains(&count);
        if is_taken {
            (self.run.end, self.missing_blocks) = (end, self.missing_blocks - count);
        }
        is_taken
    }

    /// How many bytes could be appended from `offset`, which is on a block boundary.
    pub(super) fn room_to_append(&mut self, offset: u32) -> u32 {
        if offset != self.run.end
            || self.clear_to.saturating_sub(offset) < LOOKAHEAD_BLOCKS * BLOCK / 2
        {
            self.start_run(offset);
        }
        self.clear_to.saturating_sub(offset).min(self.missing_blocks.saturating_sub(1) * BLOCK)
    }

    #[inline(never)]
    fn start_run(&mut self, offset: u32) {
        self.end_run();
        let first = offset / BLOCK;
        let limit = (self.len / BLOCK).min(first + LOOKAHEAD_BLOCKS);
        self.clear_to = self.find(first..limit, 0).unwrap_or(limit) * BLOCK;
        self.run = offset..offset;
    }

    fn end_run(&mut self) {
        let run = core::mem::take(&mut self.run);
        self.clear_to = 0;
        if run.is_empty() {
            return;
        }
        let (first, last) = (run.start / BLOCK, run.end / BLOCK - 1);
        let (from_first, to_last) = (u64::MAX << (first % 64), u64::MAX >> (63 - last % 64));
        match &mut self.words[first as usize / 64..=last as usize / 64] {
            [head, middle @ .., tail] => {
                (*head, *tail) = (*head | from_first, *tail | to_last);
                middle.fill(u64::MAX);
            }
            words => words.iter_mut().for_each(|word| *word |= from_first & to_last),
        }
    }

    pub(super) fn remove(&mut self, bytes: Range<u32>) {
        self.end_run();
        let mut removed = 0;
        self.for_each_word(bytes, |word, mask| {
            removed += (mask & *word).count_ones();
            *word &= !mask;
        });
        self.missing_blocks += removed;
    }

    /// The first uncovered range at or after `from`, cut to `most` bytes on a block boundary.
    #[inline]
    pub(super) fn next_gap(&mut self, from: u32, most: u32) -> Option<Range<u32>> {
        self.end_run();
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
        let (first, shift) = (blocks.start as usize / 64, blocks.start % 64);
        let (head, rest) =
            self.words.get(first..blocks.end.div_ceil(64) as usize)?.split_first()?;
        let found = match (head ^ flip) >> shift {
            0 => {
                let at = rest.iter().position(|&word| word != flip)?;
                (first + 1 + at) as u32 * 64 + (rest[at] ^ flip).trailing_zeros()
            }
            bits => blocks.start + bits.trailing_zeros(),
        };
        (found < blocks.end).then_some(found)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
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
                    flags.fill(true);
                    // The run goes on for as long as it can, and the next step finds it open.
                    let mut next = end;
                    while most % 4 == 0 && coverage.append(next * BLOCK, 3 * BLOCK) {
                        let flags = &mut model[next as usize..][..3];
                        prop_assert!(!flags.contains(&true));
                        flags.fill(true);
                        next += 3;
                    }
                    continue;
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
