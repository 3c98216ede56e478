//! The numbers that tell a session's calls apart on the wire.

use super::slot::{AtPeer, Role, Slot};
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

    /// The number under which a slot's message would go on the wire now.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn peek<S: Store, D>(&self, role: Role, slot: &Slot<S, D>) -> u64 {
        if role == Role::Callee || slot.at_peer() == AtPeer::PresentCall {
            return slot.number();
        }
        // The callee takes a number with the same low bits as the slot's last for that call.
        if slot.has_number(self.next as u32) {
            core::hint::cold_path();
            return self.next + 1;
        }
        self.next
    }

    /// A frame of a slot's message has been written, under the `number` that `peek` gave.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn note_sent<S: Store, D>(
        &mut self,
        role: Role,
        slot: &mut Slot<S, D>,
        number: u64,
    ) {
        if role == Role::Caller && slot.at_peer() != AtPeer::PresentCall {
            slot.mark_sent(number);
            self.next = number + 1;
        }
    }

    #[cfg(test)]
    pub(super) fn skip(&mut self, count: u64) {
        self.next += count;
    }
}
