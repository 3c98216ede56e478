//! A plain queue for entries that come in the order of their times.
//!
//! Packets paced at one rate, or timeouts of one length, are sorted already. A ring holds them
//! with no index to keep up, and is read and written straight through memory. Only a wheel on the
//! heap has one: the caller's own memory is all blocks.
//!
//! No entry joins the ring once a block holds one of the same time or later. Where the ring and the
//! blocks have equal times, the ring's entries are therefore the older, and leave first.

use core::hint::{cold_path, select_unpredictable};

use super::storage::Storage;
use crate::{Span, Time};

/// How many entries in a row must come in order before the ring takes any. Random times are in
/// order now and then by chance, and switching for each of those costs more than the ring saves.
const STREAK: u64 = 8;

/// The ring's first size. It doubles from there, so that a mask turns a serial number into a place.
#[cfg(feature = "alloc")]
pub(super) const FIRST_RING_LEN: usize = 16;

/// A place in the ring.
#[derive(Clone, Debug)]
pub struct Place<T> {
    time: Time,
    entry: Option<T>,
}

impl<T> Place<T> {
    #[cfg(feature = "alloc")]
    pub(super) const EMPTY: Self = Self { time: Time::ZERO, entry: None };
}

/// The state of the ring, whose places are in the wheel's storage.
#[derive(Clone, Debug)]
pub(super) struct Fifo {
    /// The time of the first entry, or [`Time::MAX`] if there is none. No entry here has that time.
    first: Time,
    /// The serial numbers of the first entry, and of the next to come.
    head: u64,
    tail: u64,
    /// How many places between those two are empty because their entries were cancelled.
    gaps: usize,
    /// The earliest time that is in order.
    floor: Time,
    /// How many entries in a row have gone to blocks although they were in order.
    streak: u64,
}

impl Fifo {
    pub(super) const EMPTY: Self =
        Self { first: Time::MAX, head: 0, tail: 0, gaps: 0, floor: Time::ZERO, streak: 0 };

    #[inline]
    pub(super) fn first(&self) -> Time {
        self.first
    }

    #[inline]
    pub(super) fn has_due(&self, now: Time) -> bool {
        self.first <= now && self.first != Time::MAX
    }

    /// Whether an entry of `time` belongs here, given room.
    #[inline]
    pub(super) fn wants(&self, time: Time) -> bool {
        self.streak >= STREAK && time >= self.floor
    }

    /// Records that an entry of `time` goes to a block instead.
    #[inline]
    pub(super) fn pass(&mut self, time: Time) {
        let after = time + Span::from_nanos(1);
        self.streak = select_unpredictable(after >= self.floor, self.streak + 1, 0);
        self.floor = self.floor.max(after);
    }

    /// The ring, if it has room for one more entry or can be given it.
    #[inline]
    pub(super) fn reserve<'a, T>(
        &self,
        storage: &'a mut impl Storage<T>,
    ) -> Option<&'a mut [Place<T>]> {
        if self.tail - self.head >= storage.ring()?.len() as u64 {
            self.grow(storage)?;
        }
        storage.ring()
    }

    /// Doubles a full ring, unless it is mostly gaps: a caller that cancels nearly everything would
    /// otherwise use memory out of all proportion to what the wheel holds.
    #[cold]
    fn grow<T>(&self, storage: &mut impl Storage<T>) -> Option<()> {
        if self.gaps > storage.ring()?.len() / 2 || !storage.grow_ring() {
            return None;
        }
        let ring = storage.ring()?;
        for serial in self.head..self.tail {
            ring.swap(index(serial, ring.len() / 2), index(serial, ring.len()));
        }
        Some(())
    }

    /// Adds an entry that it [wants](Self::wants) and has room for, and returns its serial number.
    #[inline]
    pub(super) fn push<T>(&mut self, time: Time, entry: T, ring: &mut [Place<T>]) -> u64 {
        let serial = self.tail;
        ring[index(serial, ring.len())] = Place { time, entry: Some(entry) };
        if serial == self.head {
            cold_path();
            self.first = time;
        }
        self.tail += 1;
        self.floor = time;
        serial
    }

    /// Takes out the first entry, if there is one.
    #[inline]
    pub(super) fn pop<T>(&mut self, ring: &mut [Place<T>]) -> Option<T> {
        let entry = ring.get_mut(index(self.head, ring.len()))?.entry.take()?;
        self.head += 1;
        match &ring[index(self.head, ring.len())] {
            Place { time, entry: Some(_) } => self.first = *time,
            _ => self.skip_gaps(ring),
        }
        Some(entry)
    }

    pub(super) fn cancel<T>(&mut self, serial: u64, ring: &mut [Place<T>]) -> Option<T> {
        if !(self.head..self.tail).contains(&serial) {
            return None;
        }
        let entry = ring[index(serial, ring.len())].entry.take()?;
        self.gaps += 1;
        self.skip_gaps(ring);
        Some(entry)
    }

    /// Moves `head` to an entry, if one is left.
    #[cold]
    fn skip_gaps<T>(&mut self, ring: &[Place<T>]) {
        while self.head != self.tail {
            if let Place { time, entry: Some(_) } = ring[index(self.head, ring.len())] {
                self.first = time;
                return;
            }
            self.head += 1;
            self.gaps -= 1;
        }
        self.first = Time::MAX;
    }
}

#[inline]
fn index(serial: u64, ring_len: usize) -> usize {
    serial as usize & ring_len.wrapping_sub(1)
}
