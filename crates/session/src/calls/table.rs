//! The slots of one side of a session.

use core::ops::{Index, IndexMut};

use super::slot::Slot;
use crate::storage::{Store, Table};

/// Slots from zero up, with no hole.
///
/// The first lies in the table itself. A session with one call at a time, which is the usual kind
/// where there are thousands, then needs no allocation and no second fetch from memory for it.
pub(super) struct SlotTable<S: Store, D: Default> {
    rest: S::Table<Slot<S, D>>,
    first: Option<Slot<S, D>>,
}

impl<S: Store, D: Default> Default for SlotTable<S, D> {
    fn default() -> Self {
        Self { rest: Default::default(), first: None }
    }
}

impl<S: Store, D: Default> SlotTable<S, D> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn len(&self) -> u16 {
        self.rest.len() as u16 + u16::from(self.first.is_some())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn get(&self, index: u16) -> Option<&Slot<S, D>> {
        match usize::from(index).checked_sub(1) {
            None => self.first.as_ref(),
            Some(index) => self.rest.get(index),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn get_mut(&mut self, index: u16) -> Option<&mut Slot<S, D>> {
        match usize::from(index).checked_sub(1) {
            None => self.first.as_mut(),
            Some(index) => self.rest.get_mut(index),
        }
    }

    /// Adds free slots up to and including `index`, which must be beyond the last.
    pub(super) fn grow_to(&mut self, index: u16) {
        self.first.get_or_insert_default();
        self.rest.set_len(index.into());
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Slot<S, D>> {
        self.first.iter().chain(self.rest.iter())
    }

    /// Each slot, with its index.
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&mut Slot<S, D>, u16)> {
        self.first.iter_mut().chain(self.rest.iter_mut()).zip(0..)
    }
}

impl<S: Store, D: Default> Index<u16> for SlotTable<S, D> {
    type Output = Slot<S, D>;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn index(&self, index: u16) -> &Slot<S, D> {
        self.get(index).expect("a slot that has been allocated")
    }
}

impl<S: Store, D: Default> IndexMut<u16> for SlotTable<S, D> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn index_mut(&mut self, index: u16) -> &mut Slot<S, D> {
        self.get_mut(index).expect("a slot that has been allocated")
    }
}
