//! The sender's half of RC3: a message's tail goes at low priority while its head is held back.
//!
//! Fill takes no packet number and is in no log. It is sent once, and the ranges that the peer
//! acknowledges are skipped at normal priority.

use packet_codec::wire::{BLOCK, FillAck, Writer};
use rc3_fill::{Fill, Levels};

use super::Calls;
use super::outbox::Queue;
use super::pack::{Source, write_fragment};
use super::slot::{Role, SlotId};
use crate::storage::Store;

impl<S: Store, D: Default> Calls<S, D> {
    /// Whether a message may have fill left to send.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn has_fill(&self) -> bool {
        self.outbox.holds_fill()
    }

    /// The next packet of fill and its message, unless `credit` packets are in flight already. A
    /// packet carries up to `payload` bytes.
    pub(crate) fn peek_fill(
        &mut self,
        levels: &Levels,
        payload: u32,
        credit: u32,
    ) -> Option<(SlotId, Fill)> {
        if *self.outbox.fill_in_flight() >= credit {
            return None;
        }
        loop {
            let id = self.outbox.front(Queue::Fill)?;
            let slot = &mut self.sides.slots_mut(id.role)[id.index];
            let len = slot.len();
            match slot.outgoing().and_then(|transfer| transfer.peek_fill(levels, len, payload)) {
                Some(fill) => return Some((id, fill)),
                None => self.outbox.pop(Queue::Fill, slot),
            }
        }
    }

    /// Writes what [`peek_fill`](Self::peek_fill) has just given.
    pub(crate) fn write_fill(
        &mut self,
        writer: &mut Writer<'_>,
        (id, fill): (SlotId, Fill),
        source: &impl Source<D>,
    ) {
        let slot = &mut self.sides.slots_mut(id.role)[id.index];
        let range = fill.offset..fill.offset + fill.len;
        write_fragment(writer, id, slot, range, &mut self.numbers, source);
        if writer.room() < BLOCK as usize {
            writer.pad();
        }
        if let Some(transfer) = slot.outgoing() {
            transfer.fill_sent();
            *self.outbox.fill_in_flight() += 1;
        }
    }

    /// Reads a `FILL_ACK`, and says whether it names fill that this side sent and still awaits.
    pub(crate) fn handle_fill_ack(
        &mut self,
        ack: &FillAck,
        payload: u32,
        released: &mut impl FnMut(u16, &mut D),
    ) -> bool {
        let id = SlotId { role: Role::sending(ack.direction), index: ack.call.slot };
        let slot = self.sides.get_mut(id).filter(|slot| match id.role {
            Role::Caller => slot.awaits_reply(ack.call.number),
            Role::Callee => slot.has_number(ack.call.number),
        });
        let Some(slot) = slot else { return false };
        let (range, len) = (ack.offset..ack.offset.saturating_add(ack.len), slot.len());
        let Some(transfer) = slot.outgoing() else { return false };
        let Some(packets) = transfer.fill_acked(range, len, payload) else { return false };
        *self.outbox.fill_in_flight() -= packets;
        if transfer.is_delivered() {
            self.message_delivered(id, released);
        }
        true
    }
}
