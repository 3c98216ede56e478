//! Where a wheel keeps its slots and entries.

#[cfg(feature = "alloc")]
use alloc::{boxed::Box, vec, vec::Vec};

use super::Block;
#[cfg(feature = "alloc")]
use super::fifo::{FIRST_RING_LEN, Place};

/// A wheel's memory: [`Fixed`] or [`Heap`].
pub trait Storage<T>: sealed::Parts<T> {}

impl<T, S: sealed::Parts<T>> Storage<T> for S {}

mod sealed {
    pub trait Parts<T> {
        /// The index and the blocks.
        fn parts(&mut self) -> (&mut [u64], &mut [super::Block<T>]);

        /// Adds one block, if that is possible.
        fn grow(&mut self) {}

        /// The ring for entries that come in order, if there is one.
        #[inline]
        fn ring(&mut self) -> Option<&mut [crate::wheel::fifo::Place<T>]> {
            None
        }

        /// Doubles the ring, and returns whether that was possible.
        fn grow_ring(&mut self) -> bool {
            false
        }
    }
}

/// Memory that the caller supplies: arrays, or slices that it borrows.
#[derive(Clone, Debug)]
pub struct Fixed<I, B> {
    pub(super) index: I,
    pub(super) blocks: B,
}

impl<T, I: AsMut<[u64]>, B: AsMut<[Block<T>]>> sealed::Parts<T> for Fixed<I, B> {
    #[inline]
    fn parts(&mut self) -> (&mut [u64], &mut [Block<T>]) {
        (self.index.as_mut(), self.blocks.as_mut())
    }
}

/// Memory on the heap that grows with the most entries held so far. It needs the `alloc` feature.
#[derive(Clone, Debug)]
pub struct Heap<T> {
    #[cfg(feature = "alloc")]
    index: Box<[u64]>,
    #[cfg(feature = "alloc")]
    blocks: Vec<Block<T>>,
    #[cfg(feature = "alloc")]
    ring: Vec<Place<T>>,
    // The type exists in every build so that `Wheel<T>` means the same with and without `alloc`.
    #[cfg(not(feature = "alloc"))]
    blocks: core::marker::PhantomData<T>,
}

#[cfg(feature = "alloc")]
impl<T> Heap<T> {
    pub(super) fn new(index_words: usize) -> Self {
        Self { index: vec![0; index_words].into(), blocks: Vec::new(), ring: Vec::new() }
    }
}

#[cfg(feature = "alloc")]
impl<T> sealed::Parts<T> for Heap<T> {
    #[inline]
    fn parts(&mut self) -> (&mut [u64], &mut [Block<T>]) {
        (&mut self.index, &mut self.blocks)
    }

    fn grow(&mut self) {
        if self.blocks.try_reserve(1).is_ok() {
            self.blocks.push(Block::EMPTY);
        }
    }

    #[inline]
    fn ring(&mut self) -> Option<&mut [Place<T>]> {
        Some(&mut self.ring)
    }

    fn grow_ring(&mut self) -> bool {
        let more = self.ring.len().max(FIRST_RING_LEN);
        let has_memory = self.ring.try_reserve_exact(more).is_ok();
        if has_memory {
            self.ring.resize_with(self.ring.len() + more, || Place::EMPTY);
        }
        has_memory
    }
}
