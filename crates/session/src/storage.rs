//! Where a session keeps its tables: inside itself, or on the heap.

use core::ops::{Deref, DerefMut};

use packet_codec::wire::BLOCK;

/// A choice of storage for a [`Session`](crate::Session).
pub trait Store {
    /// The most entries that a table can hold: a power of two.
    const ENTRIES: usize;
    /// The longest message that a bitmap can describe.
    const MAX_MESSAGE: u32;
    /// A table of slots, queued messages or sent packets.
    type Table<T: Default>: Table<T>;
    /// One bit for each 16 bytes of a message.
    type Bitmap: Table<u64>;
    /// State that an idle session does without.
    type Boxed<T: Default>: Default + DerefMut<Target = T>;
}

/// An array that starts empty and grows on demand. A session never grows one past its
/// [`Store`]'s limits.
pub trait Table<T>: Default + DerefMut<Target = [T]> {
    /// Sets the length, adding default entries or dropping the last ones.
    fn set_len(&mut self, len: usize);
}

/// Storage inside the session, for use without an allocator.
///
/// A session can have `ENTRIES / 2` calls in each direction, and messages of `KIB` kibibytes.
/// `ENTRIES` must be a power of two, and at least 8. It takes about `ENTRIES × (16 × KIB + 300)` bytes.
#[derive(Debug)]
pub struct Fixed<const ENTRIES: usize, const KIB: usize>;

impl<const ENTRIES: usize, const KIB: usize> Store for Fixed<ENTRIES, KIB> {
    const ENTRIES: usize = {
        assert!(ENTRIES.is_power_of_two() && ENTRIES >= 8, "ENTRIES must be a power of two from 8");
        ENTRIES
    };
    const MAX_MESSAGE: u32 = KIB as u32 * 64 * BLOCK;
    type Table<T: Default> = Inline<T, ENTRIES>;
    type Bitmap = Inline<u64, KIB>;
    type Boxed<T: Default> = Unboxed<T>;
}

/// The [`Store::Boxed`] of [`Fixed`].
#[derive(Debug, Default)]
pub struct Unboxed<T>(T);

impl<T> From<T> for Unboxed<T> {
    fn from(value: T) -> Self {
        Self(value)
    }
}

impl<T> Deref for Unboxed<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Unboxed<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// The [`Table`] of [`Fixed`].
#[derive(Debug)]
pub struct Inline<T, const N: usize>(heapless::Vec<T, N>);

impl<T, const N: usize> Default for Inline<T, N> {
    fn default() -> Self {
        Self(heapless::Vec::new())
    }
}

impl<T, const N: usize> Deref for Inline<T, N> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T, const N: usize> DerefMut for Inline<T, N> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T: Default, const N: usize> Table<T> for Inline<T, N> {
    fn set_len(&mut self, len: usize) {
        self.0.truncate(len);
        while self.0.len() < len && self.0.push(T::default()).is_ok() {}
    }
}

/// Storage on the heap, which grows with use and is given back when the session goes idle.
#[cfg(feature = "alloc")]
#[derive(Debug)]
pub struct Heap;

#[cfg(feature = "alloc")]
impl Store for Heap {
    const ENTRIES: usize = 1 << 17;
    const MAX_MESSAGE: u32 = 1 << 30;
    type Table<T: Default> = alloc::vec::Vec<T>;
    type Bitmap = alloc::vec::Vec<u64>;
    type Boxed<T: Default> = alloc::boxed::Box<T>;
}

#[cfg(feature = "alloc")]
impl<T: Default> Table<T> for alloc::vec::Vec<T> {
    fn set_len(&mut self, len: usize) {
        // Exactly, so that a session with one call holds one slot and not `Vec`'s minimum of four.
        self.reserve_exact(len.next_power_of_two().saturating_sub(self.len()).min(len));
        self.resize_with(len, T::default);
    }
}
