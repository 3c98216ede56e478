//! Blocks of entries, and lists of blocks.
//!
//! A list of single entries would miss the cache once per entry when the wheel is large. Entries
//! that share a slot therefore share blocks. They never move, so a handle can name their place.
//! A list's word says where its next entry goes, so that inserting waits for no block to load.

use crate::Time;

/// How many entries a block holds.
pub(super) const BLOCK_LEN: usize = 16;

const ROOM_BITS: u32 = 6;
const LINK_BITS: u32 = 28;

/// A list's word has no room for a higher block number.
pub(super) const MAX_BLOCKS: u32 = 1 << LINK_BITS;

/// No block has this number.
pub(super) const NO_BLOCK: u32 = u32::MAX;

/// Room for up to sixteen entries that are due in the same slot.
// The order is fixed so that a block with few entries lies in one cache line.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Block<T> {
    /// How many blocks the wheel had taken into use when it last took this one.
    pub(super) generation: u64,
    /// The slot boundary that it is due at.
    pub(super) time: Time,
    /// Meaningless in the last block of a list.
    pub(super) next: u32,
    /// Meaningless in the first block of a list.
    pub(super) prev: u32,
    /// The first place that holds an entry. A block in a list always has one.
    pub(super) first: u32,
    /// Whether an entry was cancelled, so that an empty place need not be the end.
    pub(super) has_gaps: bool,
    /// Each place is filled at most once in a generation.
    pub(super) entries: [Option<T>; BLOCK_LEN],
}

impl<T> Block<T> {
    /// An unused block.
    pub const EMPTY: Self = Self {
        generation: 0,
        time: Time::ZERO,
        next: 0,
        prev: 0,
        first: 0,
        has_gaps: false,
        entries: [const { None }; BLOCK_LEN],
    };

    /// Takes out the first entry, and says whether that was the last.
    #[inline]
    pub(super) fn take_first(&mut self) -> (Option<T>, bool) {
        let entry = self.entries[self.first as usize % BLOCK_LEN].take();
        self.first += 1;
        let more = matches!(self.entries.get(self.first as usize), Some(Some(_)));
        (entry, !(more || self.has_gaps && self.skip_gaps()))
    }

    /// Moves `first` to an entry, if there is one left.
    #[cold]
    pub(super) fn skip_gaps(&mut self) -> bool {
        let first = self.entries.iter().position(Option::is_some);
        self.first = first.unwrap_or(0) as u32;
        first.is_some()
    }
}

/// A doubly linked list of blocks, packed in a word so that zero is the empty list.
///
/// From the low end: the places left in the last block, that block, the first, and a set bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct List(pub(super) u64);

impl List {
    pub(super) const EMPTY: Self = Self(0);

    #[inline]
    fn new(head: u32, tail: u32, room: usize) -> Self {
        let links = (1 << LINK_BITS | u64::from(head)) << LINK_BITS | u64::from(tail);
        Self(links << ROOM_BITS | room as u64)
    }

    /// A list of one block, with its first place taken.
    #[inline]
    pub(super) fn started(block: u32) -> Self {
        Self::new(block, block, BLOCK_LEN - 1)
    }

    /// A list of one block that takes no more entries.
    #[inline]
    pub(super) fn closed(block: u32) -> Self {
        Self::new(block, block, 0)
    }

    #[inline]
    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub(super) fn head(self) -> u32 {
        (self.0 >> (ROOM_BITS + LINK_BITS)) as u32 % MAX_BLOCKS
    }

    #[inline]
    pub(super) fn tail(self) -> u32 {
        (self.0 >> ROOM_BITS) as u32 % MAX_BLOCKS
    }

    #[inline]
    pub(super) fn room(self) -> usize {
        (self.0 % (1 << ROOM_BITS)) as usize
    }

    /// The next place in the last block, which has room, and the list with that place taken.
    #[inline]
    pub(super) fn take_place(self) -> (usize, Self) {
        ((BLOCK_LEN - self.room()) % BLOCK_LEN, Self(self.0 - 1))
    }

    /// This list followed by `other`, which is not empty.
    #[inline]
    pub(super) fn joined<T>(self, other: Self, blocks: &mut [Block<T>]) -> Self {
        if self.is_empty() {
            return other;
        }
        blocks[self.tail() as usize].next = other.head();
        blocks[other.head() as usize].prev = self.tail();
        Self::new(self.head(), other.tail(), other.room())
    }

    /// This list less its first block, which `next` follows if any does.
    #[inline]
    pub(super) fn without_head(self, next: u32) -> Self {
        if self.head() == self.tail() {
            Self::EMPTY
        } else {
            Self::new(next, self.tail(), self.room())
        }
    }

    /// This list less `block`, which is in it.
    pub(super) fn without<T>(self, block: u32, blocks: &mut [Block<T>]) -> Self {
        let Block { prev, next, .. } = blocks[block as usize];
        if block == self.head() {
            self.without_head(next)
        } else if block == self.tail() {
            Self::new(self.head(), prev, 0)
        } else {
            blocks[prev as usize].next = next;
            blocks[next as usize].prev = prev;
            self
        }
    }
}
