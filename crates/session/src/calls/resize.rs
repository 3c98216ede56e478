//! The size of datagrams changes while messages are on their way.

use super::Calls;
use super::outbox::Queue;
use super::slot::{Role, SlotId};
use crate::storage::Store;

impl<S: Store, D: Default> Calls<S, D> {
    /// Fragments are cut as they are sent, so only whole messages and RC3 fill need to know. A whole
    /// message that is in flight is split only if it is lost.
    pub(crate) fn resize(&mut self, max_datagram: usize) {
        if !self.outbox.set_max_datagram(max_datagram) {
            return;
        }
        for role in [Role::Caller, Role::Callee] {
            for (slot, index) in self.sides.slots_mut(role).iter_mut() {
                // Fill keeps the step that it began with, which no longer fits.
                if let Some(transfer) = slot.outgoing() {
                    *self.outbox.fill_in_flight() -= transfer.stop_fill();
                }
                if slot.is_queued(Queue::Small.bit()) {
                    self.outbox.split_if_too_long(SlotId { role, index }, slot);
                }
            }
        }
    }
}
