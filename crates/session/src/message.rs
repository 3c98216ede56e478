//! What requests and replies share: queueing one, and putting one together from fragments.

use packet_codec::wire::{Direction, Fragment, Label};

use crate::outbox::Queue;
use crate::receive::Verdict;
use crate::session::Session;
use crate::slot::{Role, SlotId, State};
use crate::storage::Store;

impl<S: Store> Session<S> {
    /// Agrees to take the message of a [`Verdict::Announced`]. Feed the same frame again after.
    ///
    /// Says whether it can be taken: not if it is over this side's limit.
    pub fn admit(&mut self, id: SlotId) -> bool {
        let side = &mut self.sides[id.role as usize];
        let Some(slot) = side.slots.get_mut(usize::from(id.index)) else { return false };
        if slot.state != State::Announced || slot.len > self.settings.max_message {
            return false;
        }
        slot.state = State::Receiving;
        let len = slot.len;
        side.begin_transfer(id.index, len);
        true
    }

    #[inline(always)]
    pub(crate) fn queue_message(&mut self, id: SlotId, label: Label, len: u32) {
        let slot = &mut self.sides[id.role as usize].slots[usize::from(id.index)];
        (slot.label, slot.len, slot.sent) = (label, len, false);
        if len <= self.whole_limit {
            slot.state = State::SendingWhole;
            self.outbox.push_back(Queue::Small, id, slot);
        } else {
            self.queue_parts(id, len);
        }
    }

    #[inline(never)]
    fn queue_parts(&mut self, id: SlotId, len: u32) {
        let side = &mut self.sides[id.role as usize];
        side.begin_transfer(id.index, len).first_piece = self.sent.pieces.tail();
        let slot = &mut side.slots[usize::from(id.index)];
        slot.state = State::SendingParts;
        self.outbox.push_back(Queue::for_parts(len), id, slot);
        if self.settings.rc3.is_some() {
            // The newest message goes first, so that its first level is not stuck behind an older
            // message's last.
            self.outbox.push_front(Queue::Fill, id, slot);
        }
    }

    pub(crate) fn announce<'a>(&mut self, id: SlotId, part: &Fragment<'a>) -> Verdict<'a> {
        let slot = &mut self.sides[id.role as usize].slots[usize::from(id.index)];
        (slot.state, slot.label, slot.len) = (State::Announced, part.label, part.total);
        Verdict::Announced { id, len: part.total }
    }

    /// The straight line through [`handle_frame`](Self::handle_frame) for a fragment that neither
    /// begins nor ends a message. Gives the slot to store it in. With `None` nothing has changed,
    /// and the frame must go the long way.
    #[inline(always)]
    pub fn try_fragment(&mut self, part: &Fragment<'_>) -> Option<SlotId> {
        let role = if part.direction == Direction::Request { Role::Callee } else { Role::Caller };
        let side = &mut self.sides[role as usize];
        let expected = (State::Receiving, part.total, part.label);
        side.find(part.call).filter(|slot| (slot.state, slot.len, slot.label) == expected)?;
        let coverage = &mut side.transfers.get_mut(usize::from(part.call.slot))?.coverage;
        let len = part.bytes.len() as u32;
        if self.fill.arriving_level > 0 || !part.is_valid() || !coverage.append(part.offset, len) {
            return None;
        }
        self.counters.fragment_bytes_received += u64::from(len);
        Some(SlotId { role, index: part.call.slot })
    }

    #[inline]
    pub(crate) fn place<'a>(&mut self, id: SlotId, part: &Fragment<'a>) -> Verdict<'a> {
        let side = &mut self.sides[id.role as usize];
        let slot = &mut side.slots[usize::from(id.index)];
        if (slot.len, slot.label) != (part.total, part.label) || !part.is_valid() {
            return Verdict::Invalid;
        }
        let coverage = &mut side.transfers[usize::from(id.index)].coverage;
        let is_new = coverage.insert(part.offset..part.offset + part.bytes.len() as u32);
        let is_complete = coverage.is_complete();
        if is_complete {
            coverage.release();
            match id.role {
                Role::Caller => self.free_call(id.index),
                Role::Callee => {
                    slot.state = State::Running;
                    self.counters.requests += 1;
                }
            }
        }
        self.fill.note_arrival(part);
        if !is_new {
            return self.duplicate();
        }
        self.counters.fragment_bytes_received += part.bytes.len() as u64;
        let completes = is_complete.then_some(part.label);
        Verdict::Store { id, offset: part.offset, bytes: part.bytes, completes }
    }

    /// Lets go of a slot's fragment state, if it has any, and of its unsent fill with it.
    pub(crate) fn end_transfer(&mut self, id: SlotId) {
        if let Some(transfer) =
            self.sides[id.role as usize].transfers.get_mut(usize::from(id.index))
        {
            transfer.coverage.release();
            self.fill.end_message(&mut transfer.fill);
        }
    }

    #[inline]
    pub(crate) fn duplicate<'a>(&mut self) -> Verdict<'a> {
        self.counters.duplicates += 1;
        Verdict::Nothing
    }
}
