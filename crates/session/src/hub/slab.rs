//! Records that lie side by side in memory, found by their index.

use core::ops::{Index, IndexMut};

use super::host::{Host, ListOf};
use crate::storage::Table;

/// The last place always holds a record, so the slab shrinks as its highest records go.
pub(super) struct Slab<H: Host, T>(ListOf<H, Option<T>>);

impl<H: Host, T> Default for Slab<H, T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<H: Host, T> Slab<H, T> {
    /// One more than the highest index that holds a record.
    #[inline(always)]
    pub(super) fn span(&self) -> usize {
        self.0.len()
    }

    /// The storage must have room for `index`.
    pub(super) fn insert(&mut self, index: u32, record: T) -> &mut T {
        if self.span() <= index as usize {
            self.0.set_len(index as usize + 1);
        }
        self.0[index as usize].insert(record)
    }

    pub(super) fn remove(&mut self, index: u32) {
        if let Some(place) = self.0.get_mut(index as usize) {
            *place = None;
        }
        let span = self.0.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        self.0.set_len(span);
    }

    #[inline(always)]
    pub(super) fn get(&self, index: u32) -> Option<&T> {
        self.0.get(index as usize)?.as_ref()
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.0.get_mut(index as usize)?.as_mut()
    }
}

impl<H: Host, T> Index<u32> for Slab<H, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: u32) -> &T {
        self.get(index).expect("a live session")
    }
}

impl<H: Host, T> IndexMut<u32> for Slab<H, T> {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.get_mut(index).expect("a live session")
    }
}

/// Hands out the lowest free index, which keeps the live records of a [`Slab`] together.
///
/// Bit `n % 64` of word `n / 64` is set while index `n` is taken. The words before `first_open`
/// are full.
pub(super) struct Indices<H: Host> {
    words: ListOf<H, u64>,
    first_open: usize,
    taken: usize,
}

impl<H: Host> Default for Indices<H> {
    fn default() -> Self {
        Self { words: Default::default(), first_open: 0, taken: 0 }
    }
}

impl<H: Host> Indices<H> {
    pub(super) fn taken(&self) -> usize {
        self.taken
    }

    pub(super) fn take(&mut self) -> u32 {
        while self.words.get(self.first_open) == Some(&u64::MAX) {
            self.first_open += 1;
        }
        if self.first_open == self.words.len() {
            self.words.set_len(self.first_open + 1);
        }
        let word = &mut self.words[self.first_open];
        let bit = word.trailing_ones();
        *word |= 1 << bit;
        self.taken += 1;
        self.first_open as u32 * 64 + bit
    }

    pub(super) fn give_back(&mut self, index: u32) {
        let word = index as usize / 64;
        self.words[word] &= !(1 << (index % 64));
        self.first_open = self.first_open.min(word);
        self.taken -= 1;
    }
}

#[cfg(all(test, feature = "alloc"))]
mod tests {
    use super::{Indices, Slab};
    use crate::storage::Heap;

    #[test]
    fn the_lowest_free_index_is_next() {
        let mut indices = Indices::<Heap>::default();
        assert!((0..200).all(|expected| indices.take() == expected));
        [130, 5, 64].into_iter().for_each(|index| indices.give_back(index));
        assert_eq!(indices.taken(), 197);
        assert_eq!([(); 4].map(|()| indices.take()), [5, 64, 130, 200]);
    }

    #[test]
    fn a_slab_ends_at_its_last_record() {
        let mut slab = Slab::<Heap, char>::default();
        for (index, record) in [(0, 'a'), (7, 'b'), (9, 'c')] {
            slab.insert(index, record);
        }
        slab.remove(7);
        assert_eq!((slab.span(), slab.get(7), slab[9]), (10, None, 'c'));
        slab.remove(9);
        assert_eq!((slab.span(), slab[0]), (1, 'a'));
    }
}
