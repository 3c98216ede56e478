//! A reply for which the caller has no room yet. Its handler has run, so it waits and does not fail.
//!
//! The caller answers each of its fragments with `HOLD`, and leaves their packets unacknowledged.
//! `RESUME` is sent until it arrives, and no `HOLD` counts after it.

use packet_codec::wire::{CallRef, Fragment};

use super::Calls;
use super::outbox::Queue;
use super::slot::{Role, SlotId, State};
use crate::storage::Store;

impl<S: Store, D: Default> Calls<S, D> {
    /// Puts off a reply that has been announced.
    pub(crate) fn hold(&mut self, index: u16) {
        self.sides.slots_mut(Role::Caller)[index].hold();
    }

    /// Whether a fragment belongs to a reply that has been put off.
    pub(crate) fn is_holding(&self, fragment: &Fragment<'_>) -> bool {
        let slot = self.slot(SlotId::receiving(fragment));
        slot.is_some_and(|slot| {
            slot.state() == State::Held && slot.has_number(fragment.call.number)
        })
    }

    /// The slot and the length of the reply that has been put off for the earliest call.
    pub(crate) fn first_held(&self) -> Option<(u16, u32)> {
        let held = self
            .sides
            .caller
            .slots()
            .iter()
            .zip(0..)
            .filter(|(slot, _)| slot.state() == State::Held);
        held.min_by_key(|(slot, _)| slot.number()).map(|(slot, index)| (index, slot.len()))
    }

    /// Starts to collect a reply that was put off, and tells the callee.
    pub(crate) fn resume(&mut self, index: u16) {
        let slot = &mut self.sides.slots_mut(Role::Caller)[index];
        slot.admit();
        slot.set_owes_resume(true);
        self.outbox.push_back(Queue::Small, SlotId::caller(index), slot);
    }

    /// A `HOLD`.
    pub(crate) fn handle_hold(&mut self, call: CallRef) {
        let id = SlotId::callee(call.slot);
        if let Some(slot) = self.sides.get_mut(id).filter(|slot| slot.has_number(call.number))
            && let Some(fill) = slot.outgoing().and_then(|transfer| transfer.hold())
        {
            *self.outbox.fill_in_flight() -= fill;
            self.outbox.dequeue_fragments(id, slot);
            self.drop_finished_oldest();
        }
    }

    /// A `RESUME`.
    pub(crate) fn handle_resume(&mut self, call: CallRef) {
        let id = SlotId::callee(call.slot);
        if let Some(slot) = self.sides.get_mut(id).filter(|slot| slot.has_number(call.number))
            && let Some(left) = slot.outgoing().map(|transfer| transfer.resume())
        {
            self.outbox.requeue_fragments(id, slot, left);
        }
    }
}
