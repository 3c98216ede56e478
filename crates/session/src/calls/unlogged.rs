//! Short messages whose slot is their only record: it names the packet that took them.

use packet_codec::wire::{CallRef, Writer};

use super::Calls;
use super::numbers::CallNumbers;
use super::outbox::Queue;
use super::pack::{Packed, SHORT, Source, write_whole};
use super::slot::{AtPeer, PacketMark, Role, Slot, SlotId, State};
use super::table::SlotTable;
use crate::settings::Settings;
use crate::storage::Store;

impl<S: Store, D: Default> Calls<S, D> {
    /// Writes as many waiting messages as fit into packet `number`. It stops at one whose arrival
    /// must be [reported](Self::frame_acked), as that needs the log. A message must be waiting.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn pack_unlogged(
        &mut self,
        writer: &mut Writer<'_>,
        (number, pack): (u64, bool),
        settings: &Settings,
        source: &impl Source<D>,
    ) -> Packed {
        let rules = Rules { mark: PacketMark::of(number), kept_reply_len: settings.kept_reply_len };
        let queue = self.outbox.small();
        if pack && queue.len() > 1 {
            // By value, so that the writer of a lone message can stay in registers.
            let packed;
            (*writer, packed) = self.pack_many(core::mem::take(writer), rules, source);
            return packed;
        }
        let (id, numbers) = (queue.nth(0), &mut self.numbers);
        let is_written = match id.role {
            Role::Caller => {
                let slots = self.sides.caller.slots_mut();
                rules.write(writer, (slots, SlotId::caller(id.index)), numbers, source)
            }
            Role::Callee => {
                let slots = self.sides.callee.slots_mut();
                rules.write(writer, (slots, SlotId::callee(id.index)), numbers, source)
            }
        };
        if !is_written {
            return Packed::default();
        }
        queue.drop_front();
        Packed::default().with_whole(id.role)
    }

    #[inline(never)]
    fn pack_many<'w>(
        &mut self,
        mut writer: Writer<'w>,
        rules: Rules,
        source: &impl Source<D>,
    ) -> (Writer<'w>, Packed) {
        let (queue, numbers, mut packed) =
            (self.outbox.small(), &mut self.numbers, Packed::default());
        while let ids @ [first, ..] = queue.front_run() {
            let (role, slots) = (first.role, self.sides.slots_mut(first.role));
            let count = match role {
                Role::Caller => {
                    rules.write_run::<true, S, D>(&mut writer, ids, slots, numbers, source)
                }
                Role::Callee => {
                    rules.write_run::<false, S, D>(&mut writer, ids, slots, numbers, source)
                }
            };
            let is_stopped = ids.get(count).is_some_and(|next| next.role == role);
            queue.advance_to(queue.head().wrapping_add(count as u64));
            if count > 0 {
                packed = packed.with_whole(role);
            }
            if is_stopped {
                break;
            }
        }
        (writer, packed)
    }

    /// Queues again the messages that went in a lost packet, if their calls still need them. Says
    /// whether any does.
    #[cold]
    pub(super) fn unlogged_packet_lost(&mut self, mark: PacketMark) -> bool {
        let mut is_requeued = false;
        for role in [Role::Callee, Role::Caller] {
            for (slot, index) in self.sides.slots_mut(role).iter_mut() {
                if slot.packet() == mark && slot.is_sending_whole(role, slot.number() as u32) {
                    let id = SlotId { role, index };
                    if !self.outbox.split_if_too_long(id, slot) {
                        self.outbox.push_front(Queue::Small, id, slot);
                    }
                    is_requeued = true;
                }
            }
        }
        is_requeued
    }
}

#[derive(Clone, Copy)]
struct Rules {
    mark: PacketMark,
    kept_reply_len: u16,
}

impl Rules {
    /// Says whether the slot's message was written.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn write<S: Store, D: Default>(
        self,
        writer: &mut Writer<'_>,
        (slots, id): (&mut SlotTable<S, D>, SlotId),
        numbers: &mut CallNumbers,
        source: &impl Source<D>,
    ) -> bool {
        let slot = &mut slots[id.index];
        self.write_short(writer, (slot, id), numbers, source)
            || self.write_any(writer, (slot, id), numbers, source)
    }

    /// Takes only a short message with no deadline, and a request only for its first sending. That
    /// needs no call, so a loop over such messages keeps its state in registers.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn write_short<S: Store, D: Default>(
        self,
        writer: &mut Writer<'_>,
        (slot, id): (&mut Slot<S, D>, SlotId),
        numbers: &mut CallNumbers,
        source: &impl Source<D>,
    ) -> bool {
        let is_short = slot.state() == State::SendingWhole
            && slot.len() <= SHORT as u32
            && (id.role == Role::Callee || !slot.is_timed() && slot.at_peer() == AtPeer::Nothing);
        let Some(block) = source.block(slot.data()).filter(|_| is_short) else { return false };
        let number = numbers.peek(id.role, slot);
        let call = CallRef { slot: id.index, number: number as u32 };
        let is_written =
            writer.push_short((id.role.sends(), call, slot.label()), block, slot.len() as u8);
        if is_written {
            numbers.note_sent(id.role, slot, number);
            slot.leave_queue(Queue::Small.bit());
            slot.set_packet(self.mark);
        }
        is_written
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn write_any<S: Store, D: Default>(
        self,
        writer: &mut Writer<'_>,
        (slot, id): (&mut Slot<S, D>, SlotId),
        numbers: &mut CallNumbers,
        source: &impl Source<D>,
    ) -> bool {
        let is_written = slot.state() == State::SendingWhole
            && (id.role == Role::Caller || slot.len() <= self.kept_reply_len.into())
            && write_whole(writer, id, slot, numbers, source).is_some();
        if is_written {
            slot.set_packet(self.mark);
        }
        is_written
    }

    /// Writes the requests, or else the replies, that `ids` start with, and gives their number.
    ///
    /// It is a function of its own so that the compiler knows that its borrows do not overlap.
    #[inline(never)]
    fn write_run<const REQUESTS: bool, S: Store, D: Default>(
        self,
        writer: &mut Writer<'_>,
        ids: &[SlotId],
        slots: &mut SlotTable<S, D>,
        numbers: &mut CallNumbers,
        source: &impl Source<D>,
    ) -> usize {
        let role = if REQUESTS { Role::Caller } else { Role::Callee };
        let (mut own_writer, mut count) = (core::mem::take(writer), 0);
        let mut own_numbers = *numbers;
        for &SlotId { index, .. } in ids.iter().take_while(|id| id.role == role) {
            let slot = (&mut slots[index], SlotId { role, index });
            if !self.write_short(&mut own_writer, slot, &mut own_numbers, source) {
                break;
            }
            count += 1;
        }
        *numbers = own_numbers;
        // After one that is not short, the others are unlikely to be.
        for id in ids[count..].iter().take_while(|id| id.role == role) {
            let slot = (&mut slots[id.index], SlotId { role, ..*id });
            if !self.write_any(&mut own_writer, slot, numbers, source) {
                break;
            }
            count += 1;
        }
        *writer = own_writer;
        count
    }
}
