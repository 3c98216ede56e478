//! Where a tiered wheel keeps its entries.

#[cfg(feature = "alloc")]
use alloc::vec::Vec;
use core::num::NonZeroU32;

/// Ends a list. No place has this index.
pub(super) const NONE: u32 = u32::MAX;

/// A place for one entry of a [`TieredWheel`](super::TieredWheel): 20 bytes and an `Option<T>`,
/// rounded up to a multiple of 8.
#[derive(Clone, Debug)]
pub struct Timer<T> {
    pub(super) entry: Option<T>,
    /// When the entry is due, in resolutions since the origin.
    pub(super) tick: u64,
    pub(super) next: u32,
    /// Stale in the first place of a list, so that `pop` need not touch the second.
    pub(super) previous: u32,
    /// Changes whenever an entry leaves, which makes its handle stale.
    pub(super) generation: NonZeroU32,
}

impl<T> Timer<T> {
    /// A place with nothing in it.
    pub const EMPTY: Self =
        Self { entry: None, tick: 0, next: NONE, previous: NONE, generation: NonZeroU32::MIN };
}

impl<T> Default for Timer<T> {
    fn default() -> Self {
        Self::EMPTY
    }
}

/// The memory of a [`TieredWheel`](super::TieredWheel). Each place holds one entry.
///
/// Places must keep their order and contents from call to call, or the wheel may panic or lose
/// entries.
pub trait TimerStorage<T> {
    /// All the places.
    fn timers(&mut self) -> &mut [Timer<T>];

    /// Adds at least one place at the end, if it can. The wheel asks only when all are in use.
    fn grow(&mut self) {}
}

impl<T, const N: usize> TimerStorage<T> for [Timer<T>; N] {
    #[inline]
    fn timers(&mut self) -> &mut [Timer<T>] {
        self
    }
}

impl<T> TimerStorage<T> for &mut [Timer<T>] {
    #[inline]
    fn timers(&mut self) -> &mut [Timer<T>] {
        self
    }
}

/// Grows for as long as the allocator has memory.
#[cfg(feature = "alloc")]
impl<T> TimerStorage<T> for Vec<Timer<T>> {
    #[inline]
    fn timers(&mut self) -> &mut [Timer<T>] {
        self
    }

    fn grow(&mut self) {
        if self.try_reserve(1).is_ok() {
            self.push(Timer::EMPTY);
        }
    }
}

/// Places on the heap, which grow with the most entries held so far, up to a bound. It needs the
/// `alloc` feature.
#[derive(Clone, Debug)]
pub struct HeapTimers<T> {
    #[cfg(feature = "alloc")]
    timers: Vec<Timer<T>>,
    #[cfg(feature = "alloc")]
    max_len: usize,
    // The type exists in every build so that `TieredWheel<T>` means the same in each.
    #[cfg(not(feature = "alloc"))]
    timers: core::marker::PhantomData<T>,
}

#[cfg(feature = "alloc")]
impl<T> HeapTimers<T> {
    pub(super) fn new(max_len: usize) -> Self {
        Self { timers: Vec::new(), max_len }
    }
}

#[cfg(feature = "alloc")]
impl<T> TimerStorage<T> for HeapTimers<T> {
    #[inline]
    fn timers(&mut self) -> &mut [Timer<T>] {
        &mut self.timers
    }

    fn grow(&mut self) {
        if self.timers.len() < self.max_len {
            self.timers.grow();
        }
    }
}
