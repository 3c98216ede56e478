//! Blocks of entries, and lists of blocks.
//!
//! A list of single entries would miss the cache once per entry when the wheel is large. Entries
//! that share a slot therefore share blocks. They never move, so a handle can name their place.

/// How many entries a block holds.
pub(super) const BLOCK_LEN: usize = 8;

/// Room for up to eight entries that are due in the same slot.
#[derive(Clone, Debug)]
pub struct Block<T> {
    pub(super) entries: [Option<T>; BLOCK_LEN],
    /// Counts the block's uses. Each place is filled at most once in each.
    pub(super) generation: u64,
    /// The slot that it is due in, counted from the origin of time.
    pub(super) tick: u64,
    /// Meaningless in the last block of a list.
    pub(super) next: u32,
    /// Meaningless in the first block of a list.
    pub(super) prev: u32,
    /// A bit for each place that holds an entry.
    pub(super) live: u8,
    /// How many places have been filled in this generation.
    pub(super) used: u8,
}

impl<T> Block<T> {
    /// An unused block.
    pub const EMPTY: Self = Self {
        entries: [const { None }; BLOCK_LEN],
        generation: 0,
        tick: 0,
        next: 0,
        prev: 0,
        live: 0,
        used: 0,
    };
}

/// A doubly linked list of blocks, packed in a word so that zero is the empty list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct List(pub(super) u64);

impl List {
    pub(super) const EMPTY: Self = Self(0);

    #[inline]
    pub(super) fn new(head: u32, tail: u32) -> Self {
        Self(u64::from(head) << 32 | u64::from(tail + 1))
    }

    #[inline]
    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub(super) fn head(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline]
    pub(super) fn tail(self) -> u32 {
        (self.0 as u32).wrapping_sub(1)
    }

    /// This list followed by `other`, which is not empty.
    #[inline]
    pub(super) fn joined<T>(self, other: Self, blocks: &mut [Block<T>]) -> Self {
        if self.is_empty() {
            return other;
        }
        blocks[self.tail() as usize].next = other.head();
        blocks[other.head() as usize].prev = self.tail();
        Self::new(self.head(), other.tail())
    }

    /// This list less `block`, which is in it.
    #[inline]
    pub(super) fn without<T>(self, block: u32, blocks: &mut [Block<T>]) -> Self {
        let Block { prev, next, .. } = blocks[block as usize];
        match (block == self.head(), block == self.tail()) {
            (true, true) => Self::EMPTY,
            (true, false) => Self::new(next, self.tail()),
            (false, true) => Self::new(self.head(), prev),
            (false, false) => {
                blocks[prev as usize].next = next;
                blocks[next as usize].prev = prev;
                self
            }
        }
    }
}
