//! The requests that have arrived whole, and wait for their handler.
//!
//! As in the outbox, an entry names a slot and not a call, and a slot has one entry at most. So a
//! request that replaces a cancelled one takes over its place.

use super::Calls;
use crate::storage::Store;

/// The bit of this queue in a slot, above those of the outbox's.
const WAITING: u8 = 1 << 7;

impl<S: Store, D: Default> Calls<S, D> {
    /// Puts the request of `len` bytes in a callee's slot behind those that wait. Says whether it
    /// is the last now, and has not taken over an earlier place.
    pub(crate) fn push_waiting(&mut self, index: u16, len: u32) -> bool {
        let slot = &mut self.sides.callee.slots_mut()[index];
        slot.set_len(len);
        let is_last = slot.join_queue(WAITING);
        if is_last {
            self.waiting.get_or_insert_default().push_back(index);
        }
        is_last
    }

    /// The slot that has waited longest, and its request's length. That call may have ended since.
    pub(crate) fn pop_waiting(&mut self) -> Option<(u16, u32)> {
        let waiting = self.waiting.as_deref_mut()?;
        let index = waiting.front()?;
        waiting.drop_front();
        self.waiting.take_if(|waiting| waiting.is_empty());
        let slot = &mut self.sides.callee.slots_mut()[index];
        slot.leave_queue(WAITING);
        Some((index, slot.len()))
    }

    pub(crate) fn waiting_len(&self) -> usize {
        self.waiting.as_deref().map_or(0, |waiting| waiting.len())
    }
}
