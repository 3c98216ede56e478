//! Filling a datagram with the messages that wait. It never waits for more.

use core::ops::Range;

use packet_codec::wire::{BLOCK, Fragment, Frame, Whole, Writer};

use crate::outbox::Queue;
use crate::sent::{Carried, Piece};
use crate::session::Session;
use crate::slot::{Role, Slot, SlotId, State, Transfer};
use crate::storage::Store;
use crate::transmit::Payloads;

/// A fragment is not worth starting in less room than this, unless it ends its message.
const LEAST_FRAGMENT: usize = 128;

/// The kinds of frame that went into a datagram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Packed(u8);

impl Packed {
    const REPLIES: u8 = 1 << Role::Callee as u8;
    const OTHER: u8 = 4;
    /// Set beside the others if a frame's acknowledgement changes something.
    const MATTERS: u8 = 8;

    #[inline(always)]
    pub(crate) fn matters(self) -> bool {
        self.0 & Self::MATTERS != 0
    }

    #[inline(always)]
    pub(crate) fn only_whole_replies(self) -> bool {
        self.0 & !Self::MATTERS == Self::REPLIES
    }
}

impl<S: Store> Session<S> {
    #[inline(always)]
    pub(crate) fn pack(&mut self, writer: &mut Writer<'_>, payloads: &impl Payloads) -> Packed {
        let mut packed = Packed::default();
        if !self.outbox.has_parts() {
            self.pack_small(writer, &mut packed, payloads);
            return packed;
        }
        if !self.outbox.holds(Queue::Small) && self.pack_middle(writer, payloads) {
            return Packed(Packed::OTHER | Packed::MATTERS);
        }
        for queue in self.outbox.next_order() {
            match queue {
                _ if !self.outbox.holds(queue) || !self.may_add(packed) => {}
                Queue::Small => self.pack_small(writer, &mut packed, payloads),
                _ => self.pack_parts(queue, writer, &mut packed, payloads),
            }
        }
        packed
    }

    #[inline(always)]
    fn may_add(&self, packed: Packed) -> bool {
        (self.settings.pack || packed.0 == 0) && !self.sent.pieces.is_full()
    }

    #[inline(always)]
    fn pack_small(
        &mut self,
        writer: &mut Writer<'_>,
        packed: &mut Packed,
        payloads: &impl Payloads,
    ) {
        // Closing must know when each reply has arrived.
        let kept_len =
            if self.draining { None } else { Some(u32::from(self.settings.kept_reply_len)) };
        // The two rings are taken in runs, so that the loop keeps their positions in registers.
        while self.outbox.holds(Queue::Small) && self.may_add(*packed) {
            let (queue, log) = (self.outbox.small(), self.sent.pieces.spare_run());
            let ids = queue.front_run();
            let most = if self.settings.pack { ids.len().min(log.len()) } else { 1 };
            let (mut taken, mut logged) = (0, 0);
            for &id in &ids[..most] {
                let slot = &mut self.sides[id.role as usize].slots[usize::from(id.index)];
                let call = slot.call(id.index);
                let kind = if slot.state == State::SendingWhole {
                    let (direction, label) = (id.role.sends(), slot.label);
                    let bytes = &payloads.message(id)[..slot.len as usize];
                    if !writer.push(&Frame::Whole(Whole { direction, call, label, bytes })) {
                        break;
                    }
                    slot.sent = true;
                    let matters = id.role == Role::Callee && Some(slot.len) > kept_len;
                    packed.0 |= (1 << id.role as u8) | if matters { Packed::MATTERS } else { 0 };
                    Some(Carried::Whole)
                } else if slot.state == State::Cancelled {
                    if !writer.push(&Frame::Cancel(call)) {
                        break;
                    }
                    packed.0 |= Packed::OTHER;
                    Some(Carried::Cancel)
                } else {
                    None
                };
                slot.queued &= !Queue::Small.bit();
                taken += 1;
                if let Some(kind) = kind {
                    log[logged] = Piece { id, number: call.number, offset: 0, len: 0, kind };
                    logged += 1;
                }
            }
            queue.advance_to(queue.head().wrapping_add(taken as u64));
            self.sent.pieces.extend(logged);
            if taken < most {
                return;
            }
        }
    }

    /// The straight line for bulk: one queue in use, and a next fragment that fills the datagram.
    #[inline(always)]
    fn pack_middle(&mut self, writer: &mut Writer<'_>, payloads: &impl Payloads) -> bool {
        let queue = match (self.outbox.holds(Queue::Medium), self.outbox.holds(Queue::Large)) {
            (true, true) => return false,
            (true, false) => Queue::Medium,
            (false, _) => Queue::Large,
        };
        let Some(id) = self.outbox.front(queue) else { return false };
        let side = &mut self.sides[id.role as usize];
        let slot = &mut side.slots[usize::from(id.index)];
        let Some(transfer) = side.transfers.get_mut(usize::from(id.index)) else { return false };
        let len = writer.room().saturating_sub(Fragment::OVERHEAD) as u32 / BLOCK * BLOCK;
        let offset = transfer.cursor;
        let fits = slot.state == State::SendingParts && transfer.coverage.append(offset, len);
        if fits {
            let piece = write_part(writer, id, slot, transfer, offset..offset + len, payloads);
            self.sent.pieces.push_back(piece);
        }
        fits
    }

    #[inline(never)]
    fn pack_parts(
        &mut self,
        queue: Queue,
        writer: &mut Writer<'_>,
        packed: &mut Packed,
        payloads: &impl Payloads,
    ) {
        while let Some(id) = self.outbox.front(queue).filter(|_| self.may_add(*packed)) {
            let room = writer.room().saturating_sub(Fragment::OVERHEAD);
            if room < BLOCK as usize {
                return;
            }
            let side = &mut self.sides[id.role as usize];
            let slot = &mut side.slots[usize::from(id.index)];
            let is_ours = slot.state == State::SendingParts && Queue::for_parts(slot.len) == queue;
            let found = side.transfers.get_mut(usize::from(id.index)).filter(|_| is_ours).and_then(
                |transfer| {
                    let range = transfer.coverage.next_gap(transfer.cursor, room as u32)?;
                    Some((transfer, range))
                },
            );
            let Some((transfer, range)) = found else {
                self.outbox.pop(queue, slot);
                continue;
            };
            if room < LEAST_FRAGMENT && range.end < slot.len {
                return;
            }
            transfer.coverage.insert(range.clone());
            self.sent.pieces.push_back(write_part(writer, id, slot, transfer, range, payloads));
            packed.0 |= Packed::OTHER | Packed::MATTERS;
            if transfer.coverage.is_complete() {
                self.outbox.pop(queue, slot);
            }
        }
    }
}

/// Writes a range that fits, and that the transfer's coverage already includes.
#[inline(always)]
fn write_part<S: Store>(
    writer: &mut Writer<'_>,
    id: SlotId,
    slot: &mut Slot,
    transfer: &mut Transfer<S>,
    range: Range<u32>,
    payloads: &impl Payloads,
) -> Piece {
    let (call, offset) = (slot.call(id.index), range.start);
    let bytes = &payloads.message(id)[offset as usize..range.end as usize];
    let (direction, label, total) = (id.role.sends(), slot.label, slot.len);
    writer.push(&Frame::Fragment(Fragment { direction, call, label, total, offset, bytes }));
    slot.sent = true;
    transfer.cursor = range.end;
    transfer.frontier = transfer.frontier.max(range.end);
    transfer.pieces_in_flight += 1;
    Piece { id, number: call.number, offset, len: bytes.len() as u16, kind: Carried::Part }
}
