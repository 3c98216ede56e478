//! A queue of places, linked by their indices.

use super::storage::{NONE, Timer};

/// An empty list has a `head` of [`NONE`], and its `tail` means nothing.
#[derive(Clone, Copy, Debug)]
pub(super) struct List {
    head: u32,
    tail: u32,
}

impl List {
    pub(super) const EMPTY: Self = Self { head: NONE, tail: NONE };

    #[inline]
    pub(super) fn is_empty(self) -> bool {
        self.head == NONE
    }

    /// The first place, or [`NONE`].
    #[inline]
    pub(super) fn head(self) -> u32 {
        self.head
    }

    /// Adds one place at the end.
    #[inline(always)]
    pub(super) fn push<T>(&mut self, index: u32, timers: &mut [Timer<T>]) {
        timers[index as usize].next = NONE;
        self.append(Self { head: index, tail: index }, timers);
    }

    /// Adds all of `other`, which is not empty, at the end.
    #[inline(always)]
    pub(super) fn append<T>(&mut self, other: Self, timers: &mut [Timer<T>]) {
        if self.is_empty() {
            self.head = other.head;
        } else {
            timers[other.head as usize].previous = self.tail;
            timers[self.tail as usize].next = other.head;
        }
        self.tail = other.tail;
    }

    /// Takes out a place that is in this list.
    #[inline(always)]
    pub(super) fn remove<T>(&mut self, index: u32, timers: &mut [Timer<T>]) {
        let Timer { next, previous, .. } = timers[index as usize];
        if index == self.head {
            self.head = next;
            return;
        }
        timers[previous as usize].next = next;
        match next {
            NONE => self.tail = previous,
            _ => timers[next as usize].previous = previous,
        }
    }
}
