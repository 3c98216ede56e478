//! Where a hub keeps its tables: inside itself, or on the heap.

use core::hash::Hash;
use core::ops::DerefMut;

use carousel_wheel::{Timer, TimerStorage};
use heapless::index_map::FnvIndexMap;

use super::ledger::{ChargeInFull, Ledger};
use crate::storage::{Fixed, Inline, Store, Table, Unboxed};

/// A choice of storage for a hub: [`Bounded`], or `Heap` with the `alloc` feature.
pub trait Storage: Tables {}

/// The containers of a [`Storage`]. It cannot be named outside the crate, so it is free to change.
pub trait Tables {
    /// The most sessions that the containers hold.
    const SESSIONS: usize;
    /// Whether the hub may allocate, as it must for streams.
    const HAS_HEAP: bool = false;
    type Store: Store;
    type List<T: Default>: Table<T>;
    type Queue<T>: Queue<T>;
    type Map<K: Hash + Eq, V>: Map<K, V>;
    /// Room for a timer for each session and each call.
    type Timers<T>: TimerStorage<T> + Default;
    type Owned<T>: DerefMut<Target = T> + From<T>;
    type Ledger: Ledger;
}

/// A first-in, first-out queue that is never given more than `SESSIONS` entries.
pub trait Queue<T>: Default {
    fn len(&self) -> usize;
    fn front(&self) -> Option<&T>;
    fn get(&self, place: usize) -> Option<&T>;
    fn push_back(&mut self, entry: T);
    fn pop_front(&mut self) -> Option<T>;
    fn retain(&mut self, keep: impl FnMut(&T) -> bool);

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// A hash map that is never given more than `SESSIONS` entries.
pub trait Map<K, V>: Default {
    fn get(&self, key: &K) -> Option<&V>;
    fn insert(&mut self, key: K, value: V);
    fn remove(&mut self, key: &K);
}

/// Storage inside the hub, for use without an allocator.
///
/// It holds `SESSIONS` sessions, each as [`Fixed<ENTRIES, KIB>`](Fixed) says. `SESSIONS` must be a
/// power of two, and at least 2. Each of a session's `2 × ENTRIES` records has room for a whole
/// message, so the hub takes about `SESSIONS × ENTRIES × (2 × KIB + 1)` KiB, and 12 KiB besides.
/// It is made on the stack, where an unoptimised build needs several times that.
#[derive(Debug)]
pub struct Bounded<const SESSIONS: usize, const ENTRIES: usize, const KIB: usize>;

impl<const SESSIONS: usize, const ENTRIES: usize, const KIB: usize> Storage
    for Bounded<SESSIONS, ENTRIES, KIB>
{
}

impl<const SESSIONS: usize, const ENTRIES: usize, const KIB: usize> Tables
    for Bounded<SESSIONS, ENTRIES, KIB>
{
    const SESSIONS: usize = {
        assert!(
            SESSIONS.is_power_of_two() && SESSIONS > 1,
            "SESSIONS must be a power of two from 2"
        );
        SESSIONS
    };
    type Store = Fixed<ENTRIES, KIB>;
    type List<T: Default> = Inline<T, SESSIONS>;
    type Queue<T> = heapless::Deque<T, SESSIONS>;
    type Map<K: Hash + Eq, V> = FnvIndexMap<K, V, SESSIONS>;
    type Timers<T> = InlineTimers<T, SESSIONS, ENTRIES>;
    type Owned<T> = Unboxed<T>;
    type Ledger = ChargeInFull;
}

impl<T, const N: usize> Queue<T> for heapless::Deque<T, N> {
    fn len(&self) -> usize {
        self.len()
    }

    fn front(&self) -> Option<&T> {
        self.front()
    }

    fn get(&self, place: usize) -> Option<&T> {
        self.get(place)
    }

    fn push_back(&mut self, entry: T) {
        assert!(self.push_back(entry).is_ok(), "a queue holds each session once");
    }

    fn pop_front(&mut self) -> Option<T> {
        self.pop_front()
    }

    fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        for _ in 0..self.len() {
            if let Some(entry) = self.pop_front().filter(&mut keep) {
                Queue::push_back(self, entry);
            }
        }
    }
}

impl<K: Hash + Eq, V, const N: usize> Map<K, V> for FnvIndexMap<K, V, N> {
    fn get(&self, key: &K) -> Option<&V> {
        self.get(key)
    }

    fn insert(&mut self, key: K, value: V) {
        assert!(self.insert(key, value).is_ok(), "a map holds one token for each session");
    }

    fn remove(&mut self, key: &K) {
        self.swap_remove(key);
    }
}

/// A session needs `ENTRIES / 2 + 1` timers, which an array's length cannot express.
pub struct InlineTimers<T, const SESSIONS: usize, const ENTRIES: usize>(
    [[Timer<T>; ENTRIES]; SESSIONS],
);

impl<T, const SESSIONS: usize, const ENTRIES: usize> Default
    for InlineTimers<T, SESSIONS, ENTRIES>
{
    fn default() -> Self {
        Self([const { [Timer::EMPTY; ENTRIES] }; SESSIONS])
    }
}

impl<T, const SESSIONS: usize, const ENTRIES: usize> TimerStorage<T>
    for InlineTimers<T, SESSIONS, ENTRIES>
{
    fn timers(&mut self) -> &mut [Timer<T>] {
        self.0.as_flattened_mut()
    }
}

#[cfg(feature = "alloc")]
mod heap {
    use alloc::boxed::Box;
    use alloc::collections::VecDeque;
    use alloc::vec::Vec;
    use core::ops::{Deref, DerefMut};

    use hashbrown::HashMap;

    use super::{Hash, Map, Queue, Storage, Tables, Timer};
    use crate::hub::ledger::extents::Extents;
    use crate::storage::{Heap, Table};

    impl Storage for Heap {}

    impl Tables for Heap {
        const SESSIONS: usize = 1 << 24;
        const HAS_HEAP: bool = true;
        type Store = Self;
        type List<T: Default> = Snug<T>;
        type Queue<T> = VecDeque<T>;
        type Map<K: Hash + Eq, V> = HashMap<K, V>;
        type Timers<T> = Vec<Timer<T>>;
        type Owned<T> = Box<T>;
        type Ledger = Extents;
    }

    /// A `Vec` that grows by a thirty-second, and shrinks once it is half empty. Doubling would leave
    /// as much memory spare as thousands of idle sessions use.
    #[derive(Default)]
    pub struct Snug<T>(Vec<T>);

    impl<T: Default> Table<T> for Snug<T> {
        fn set_len(&mut self, len: usize) {
            let roomy = len + len / 32;
            if len > self.0.capacity() {
                self.0.reserve_exact(roomy - self.0.len());
            }
            self.0.resize_with(len, T::default);
            // A few places stay, so that sessions which come and go allocate none.
            if self.0.capacity() > 2 * len + 16 {
                self.0.shrink_to(roomy);
            }
        }
    }

    impl<T> Deref for Snug<T> {
        type Target = [T];

        #[cfg_attr(not(debug_assertions), inline(always))]
        fn deref(&self) -> &[T] {
            &self.0
        }
    }

    impl<T> DerefMut for Snug<T> {
        #[cfg_attr(not(debug_assertions), inline(always))]
        fn deref_mut(&mut self) -> &mut [T] {
            &mut self.0
        }
    }

    impl<T> Queue<T> for VecDeque<T> {
        #[cfg_attr(not(debug_assertions), inline(always))]
        fn len(&self) -> usize {
            self.len()
        }

        fn front(&self) -> Option<&T> {
            self.front()
        }

        #[cfg_attr(not(debug_assertions), inline(always))]
        fn get(&self, place: usize) -> Option<&T> {
            self.get(place)
        }

        #[cfg_attr(not(debug_assertions), inline(always))]
        fn push_back(&mut self, entry: T) {
            self.push_back(entry);
        }

        #[cfg_attr(not(debug_assertions), inline(always))]
        fn pop_front(&mut self) -> Option<T> {
            self.pop_front()
        }

        fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
            self.retain(keep);
        }
    }

    impl<K: Hash + Eq, V> Map<K, V> for HashMap<K, V> {
        #[inline]
        fn get(&self, key: &K) -> Option<&V> {
            self.get(key)
        }

        fn insert(&mut self, key: K, value: V) {
            self.insert(key, value);
        }

        fn remove(&mut self, key: &K) {
            self.remove(key);
        }
    }
}
