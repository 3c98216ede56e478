//! A queue whose entries keep their position number for as long as they are in it.

use crate::storage::{Store, Table};

pub(crate) struct Ring<T: Default, S: Store> {
    /// Its length is zero or a power of two.
    table: S::Table<T>,
    head: u64,
    tail: u64,
}

impl<T: Default, S: Store> Default for Ring<T, S> {
    fn default() -> Self {
        Self::starting_at(1 << 32)
    }
}

impl<T: Default, S: Store> Ring<T, S> {
    pub(crate) fn starting_at(position: u64) -> Self {
        Self { table: Default::default(), head: position, tail: position }
    }
}

impl<T: Copy + Default, S: Store> Ring<T, S> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn head(&self) -> u64 {
        self.head
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn tail(&self) -> u64 {
        self.tail
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn len(&self) -> usize {
        self.tail.wrapping_sub(self.head) as usize
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_empty(&self) -> bool {
        self.head == self.tail
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_full(&self) -> bool {
        self.len() >= S::ENTRIES
    }

    /// The entry at a position from `head` up to `tail`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn at(&mut self, position: u64) -> &mut T {
        let mask = self.table.len().wrapping_sub(1);
        &mut self.table[position as usize & mask]
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn front(&self) -> Option<T> {
        let mask = self.table.len().wrapping_sub(1);
        (!self.is_empty()).then(|| self.table[self.head as usize & mask])
    }

    /// The first entries: as many as are contiguous in memory.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn front_run(&self) -> &[T] {
        let run = &self.table[self.head as usize & self.table.len().wrapping_sub(1)..];
        &run[..run.len().min(self.len())]
    }

    /// Room behind the last entry, for [`extend`](Self::extend): at least one place, unless the ring
    /// is full.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn spare_run(&mut self) -> &mut [T] {
        if self.len() == self.table.len() && !self.is_full() {
            self.grow();
        }
        let (size, used) = (self.table.len(), self.len());
        let run = &mut self.table[self.tail as usize & size.wrapping_sub(1)..];
        let spare = run.len().min(size - used);
        &mut run[..spare]
    }

    /// Takes in `count` entries that were written to the [`spare_run`](Self::spare_run).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn extend(&mut self, count: usize) {
        self.tail = self.tail.wrapping_add(count as u64);
    }

    /// Moves an empty ring on, so that its next entry has this position.
    pub(crate) fn restart_at(&mut self, position: u64) {
        (self.head, self.tail) = (position, position);
    }

    /// Drops the entries before `position`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn advance_to(&mut self, position: u64) {
        self.head = position;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn drop_front(&mut self) {
        self.head = self.head.wrapping_add(1);
    }

    /// The ring must not be full.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn push_back(&mut self, entry: T) {
        let (tail, size) = (self.tail, self.table.len());
        if self.len() >= size {
            return self.grow_and_push_back(entry);
        }
        self.table[tail as usize & (size - 1)] = entry;
        self.tail = tail.wrapping_add(1);
    }

    /// Adds `count` entries, for which the ring must have room.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn push_all(&mut self, mut count: usize, mut entries: impl Iterator<Item = T>) {
        while count > 0 {
            let places = self.spare_run().iter_mut().take(count);
            let added = places.zip(&mut entries).map(|(place, entry)| *place = entry).count();
            assert!(added > 0, "the ring has room, and the entries do not run out");
            self.extend(added);
            count -= added;
        }
    }

    #[cold]
    #[inline(never)]
    fn grow_and_push_back(&mut self, entry: T) {
        self.grow();
        self.push_back(entry);
    }

    /// The ring must not be full.
    pub(crate) fn push_front(&mut self, entry: T) {
        if self.len() == self.table.len() {
            self.grow();
        }
        self.head = self.head.wrapping_sub(1);
        *self.at(self.head) = entry;
    }

    /// The entry so many places behind the front. There must be one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn nth(&self, place: usize) -> T {
        let mask = self.table.len().wrapping_sub(1);
        self.table[(self.head as usize).wrapping_add(place) & mask]
    }

    /// How many entries, from the front, `holds` is true of. It must be false of all after those.
    pub(crate) fn partition_point(&self, holds: impl Fn(T) -> bool) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if holds(self.nth(middle)) { (middle + 1, high) } else { (low, middle) };
        }
        low
    }

    /// Puts an entry so many places behind the front, moving those on the shorter side of it. The
    /// ring must not be full.
    pub(crate) fn insert(&mut self, place: usize, entry: T) {
        if place < self.len() / 2 {
            self.push_front(entry);
            (0..place).for_each(|at| *self.nth_mut(at) = self.nth(at + 1));
        } else {
            self.push_back(entry);
            (place + 1..self.len()).rev().for_each(|at| *self.nth_mut(at) = self.nth(at - 1));
        }
        *self.nth_mut(place) = entry;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn nth_mut(&mut self, place: usize) -> &mut T {
        self.at(self.head.wrapping_add(place as u64))
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        for _ in 0..self.len() {
            let entry = *self.at(self.head);
            self.drop_front();
            if keep(&entry) {
                self.push_back(entry);
            }
        }
    }

    /// Gives the storage back, if nothing is in it.
    pub(crate) fn shrink(&mut self) {
        if self.is_empty() {
            self.table = Default::default();
        }
    }

    #[cold]
    fn grow(&mut self) {
        let old = self.table.len();
        self.table.set_len((old * 2).max(2));
        for step in 0..self.len() {
            let position = self.head.wrapping_add(step as u64);
            *self.at(position) = self.table[position as usize & (old - 1)];
        }
    }
}
