//! Records that lie side by side in memory, found by their index.

use core::ops::{Deref, DerefMut};

use super::host::{Host, ListOf};
use crate::storage::Table;

/// What a slab holds at each index. The default is vacant.
pub(super) trait Place: Default {
    fn is_vacant(&self) -> bool;
}

impl<T> Place for Option<T> {
    fn is_vacant(&self) -> bool {
        self.is_none()
    }
}

/// The last place is never vacant, so the slab shrinks as its highest records go.
pub(super) struct Slab<H: Host, T: Place>(ListOf<H, T>);

impl<H: Host, T: Place> Default for Slab<H, T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<H: Host, T: Place> Slab<H, T> {
    /// The storage must have room for `index`.
    pub(super) fn insert(&mut self, index: u32, record: T) {
        if self.len() <= index as usize {
            self.0.set_len(index as usize + 1);
        }
        self.0[index as usize] = record;
    }

    pub(super) fn remove(&mut self, index: u32) {
        self.0[index as usize] = T::default();
        let len = self.iter().rposition(|place| !place.is_vacant()).map_or(0, |last| last + 1);
        self.0.set_len(len);
    }
}

impl<H: Host, T: Place> Deref for Slab<H, T> {
    type Target = [T];

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<H: Host, T: Place> DerefMut for Slab<H, T> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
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
        let mut slab = Slab::<Heap, Option<char>>::default();
        for (index, record) in [(0, 'a'), (7, 'b'), (9, 'c')] {
            slab.insert(index, Some(record));
        }
        slab.remove(7);
        assert_eq!((slab.len(), slab[7], slab[9]), (10, None, Some('c')));
        slab.remove(9);
        assert_eq!(*slab, [Some('a')]);
    }
}
