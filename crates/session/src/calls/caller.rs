//! The calling side: finding a slot for each call, and freeing it.

use super::slot::{AtPeer, Slot};
use super::table::SlotTable;
use crate::storage::Store;

const NO_SLOT: u16 = u16::MAX;

/// Why a call was not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallRefusal {
    /// Every slot holds a call.
    #[error("every slot holds a call: wait for one to complete")]
    NoSlot,
    /// The request is over this many bytes, which is the lower of the two sides' limits.
    #[error("the request is over the limit of {0} bytes")]
    TooLarge(u32),
    /// The session is closing or closed.
    #[error("the session is closing")]
    Closing,
    /// A hub has no room to hold the request.
    #[error("the request does not fit now: wait for calls to complete, or raise request_budget")]
    NoRoom,
}

/// The slots of this side's calls.
///
/// `pending` counts the open slots, and the free list links exactly the other slots below `limit`.
pub(super) struct Caller<S: Store, D: Default> {
    pending: u32,
    /// The most recently freed slot, which is the likeliest to be in the cache.
    free: u16,
    /// Slots from here up are not to be used.
    limit: u16,
    slots: SlotTable<S, D>,
}

impl<S: Store, D: Default> Caller<S, D> {
    pub(super) fn new(limit: u16) -> Self {
        Self { pending: 0, free: NO_SLOT, limit, slots: SlotTable::default() }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn pending(&self) -> u32 {
        self.pending
    }

    pub(super) fn limit(&self) -> u16 {
        self.limit
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn slots(&self) -> &SlotTable<S, D> {
        &self.slots
    }

    /// The slots, for changes that neither open nor free one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn slots_mut(&mut self) -> &mut SlotTable<S, D> {
        &mut self.slots
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn has_room(&self) -> bool {
        self.free != NO_SLOT || self.slots.len() < self.limit
    }

    /// Takes a free slot, which must then be given a message. There must be [room](Self::has_room).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn open(&mut self) -> (u16, &mut Slot<S, D>) {
        if self.free == NO_SLOT {
            self.add_slot();
        }
        let (index, slot) = (self.free, &mut self.slots[self.free]);
        self.free = *slot.next_free();
        self.pending += 1;
        (index, slot)
    }

    #[cold]
    fn add_slot(&mut self) {
        self.free = self.slots.len();
        self.slots.grow_to(self.free);
        *self.slots[self.free].next_free() = NO_SLOT;
    }

    /// Frees a slot if `end` agrees, which says what the callee may still hold of its call.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn close_if(
        &mut self,
        index: u16,
        end: impl FnOnce(&mut Slot<S, D>) -> Option<AtPeer>,
    ) -> Option<&mut Slot<S, D>> {
        let slot = self.slots.get_mut(index)?;
        let at_peer = end(slot)?;
        slot.free(at_peer);
        self.pending -= 1;
        if index < self.limit {
            *slot.next_free() = core::mem::replace(&mut self.free, index);
        }
        Some(slot)
    }

    /// Sets the slot limit, and links the free slots below it anew.
    pub(super) fn set_limit(&mut self, limit: u16) {
        (self.limit, self.free) = (limit, NO_SLOT);
        for (slot, index) in self.slots.iter_mut().take(limit.into()) {
            if !slot.is_open() {
                *slot.next_free() = core::mem::replace(&mut self.free, index);
            }
        }
    }
}
