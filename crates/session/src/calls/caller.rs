//! The calling side: finding a slot for each call, and freeing it.

use super::slot::{AtPeer, Slot};
use super::table::SlotTable;
use crate::storage::Store;

const NO_SLOT: u16 = u16::MAX;
/// How many slots a session with streams has beyond its limit, for their segments. If those had to
/// compete with the host's calls, open streams could take every slot and then never move.
pub(super) const SEGMENT_SLOTS: u16 = 256;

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
    /// The call has headers or opens a stream, and the peer takes no such calls.
    #[error("the peer takes no headers or streams: upgrade it")]
    Unsupported,
}

/// The slots of this side's calls.
///
/// `pending` counts the open slots, and the free list links exactly the other slots below `end`.
pub(super) struct Caller<S: Store, D: Default> {
    pending: u16,
    /// The host may call while fewer than so many are pending.
    allowed: u16,
    /// The most recently freed slot, which is the likeliest to be in the cache.
    free: u16,
    /// Slots from here up are not to be used.
    end: u16,
    slots: SlotTable<S, D>,
}

impl<S: Store, D: Default> Caller<S, D> {
    pub(super) fn new(limit: u16) -> Self {
        let slots = SlotTable::default();
        Self { pending: 0, allowed: limit, free: NO_SLOT, end: limit, slots }
    }

    /// Frees the table. No call may be pending.
    pub(super) fn clear(&mut self) {
        (self.free, self.slots) = (NO_SLOT, SlotTable::default());
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn pending(&self) -> u32 {
        self.pending.into()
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
        self.pending < self.allowed
    }

    /// Whether any slot is free, even if the host may not have it.
    #[cfg(feature = "alloc")]
    pub(super) fn has_slot(&self) -> bool {
        self.pending < self.end
    }

    /// Lets the host call while fewer than so many calls are pending.
    pub(super) fn allow(&mut self, count: u16) {
        self.allowed = count.min(self.end);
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
        if index < self.end {
            *slot.next_free() = core::mem::replace(&mut self.free, index);
        }
        Some(slot)
    }

    /// Links the free slots anew, so that the lowest is taken first.
    #[cfg(feature = "alloc")]
    pub(super) fn sort_free_slots(&mut self) {
        self.free = NO_SLOT;
        for index in (0..self.slots.len().min(self.end)).rev() {
            let slot = &mut self.slots[index];
            if !slot.is_open() {
                *slot.next_free() = core::mem::replace(&mut self.free, index);
            }
        }
    }

    /// Sets how many slots may be used, and links the free ones anew.
    pub(super) fn set_end(&mut self, end: u16) {
        (self.end, self.free) = (end, NO_SLOT);
        for (slot, index) in self.slots.iter_mut().take(self.end.into()) {
            if !slot.is_open() {
                *slot.next_free() = core::mem::replace(&mut self.free, index);
            }
        }
    }
}
