//! The numbers that tell a session's calls apart on the wire.

use packet_codec::wire::CallRef;

use super::slot::{AtPeer, Role, Slot, SlotId};
use crate::storage::Store;

/// Call numbers start just short of where their low 32 bits wrap, so that every session of any
/// length exercises the wrap.
pub(super) const FIRST_CALL: u64 = (1 << 32) - 16;

/// Gives each call its number when the first of its request leaves, not when it is made.
///
/// The callee extends the 32 bits on the wire to the number nearest the highest that it has seen. A
/// request that was numbered, and then waited in a queue while 2³¹ others passed, would be misread.
/// It also lets a slot keep the number of a cancelled call until another call has replaced that one
/// on the wire.
#[derive(Clone, Copy, Debug)]
pub(super) struct CallNumbers {
    next: u64,
}

impl Default for CallNumbers {
    fn default() -> Self {
        Self { next: FIRST_CALL }
    }
}

impl CallNumbers {
    /// Every call that has been sent has a lower number than this.
    pub(super) fn next(&self) -> u64 {
        self.next
    }

    /// The name under which a slot's message goes on the wire. Call it only for a frame that will
    /// be sent: it numbers a request that has no number yet.
    #[inline(always)]
    pub(super) fn name<S: Store, D>(&mut self, id: SlotId, slot: &mut Slot<S, D>) -> CallRef {
        if id.role == Role::Caller && slot.at_peer() != AtPeer::PresentCall {
            // The callee takes a number with the same low bits as the slot's last for that call.
            if slot.has_number(self.next as u32) {
                core::hint::cold_path();
                self.next += 1;
            }
            slot.mark_sent(self.next);
            self.next += 1;
        }
        CallRef { slot: id.index, number: slot.number() as u32 }
    }

    #[cfg(test)]
    pub(super) fn skip(&mut self, count: u64) {
        self.next += count;
    }
}
