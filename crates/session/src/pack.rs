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
        while let Some(id) = self.outbox.front(Queue::Small).filter(|_| self.may_add(*packed)) {
            let side = &mut self.sides[id.role as usize];
            let slot = &mut side.slots[usize::from(id.index)];
            let call = slot.call(id.index);
            if slot.state == State::Cancelled {
                if !writer.push(&Frame::Cancel(call)) {
                    return;
                }
                packed.0 |= Packed::OTHER;
                let piece =
                    Piece { id, number: call.number, offset: 0, len: 0, kind: Carried::Cancel };
                self.sent.pieces.push_back(piece);
            }
            if slot.state != State::SendingWhole {
                self.outbox.pop(Queue::Small, slot);
                continue;
            }
            let queue = self.outbox.small();
            let (count, longest) = if self.settings.pack && queue.len() > 1 {
                let log = self.sent.pieces.spare_run();
                let (count, longest) =
                    write_run(writer, queue.front_run(), log, id.role, &mut side.slots, payloads);
                self.sent.pieces.extend(count);
                (count, longest)
            } else if let Some(piece) = write_whole(writer, id, slot, payloads) {
                self.sent.pieces.push_back(piece);
                (1, slot.len)
            } else {
                (0, 0)
            };
            if count == 0 {
                return;
            }
            queue.advance_to(queue.head().wrapping_add(count as u64));
            // Closing must know when each reply has arrived.
            let is_kept = longest <= self.settings.kept_reply_len.into() && !self.draining;
            packed.0 |= 1 << id.role as u8;
            packed.0 |= if id.role == Role::Caller || is_kept { 0 } else { Packed::MATTERS };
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

/// Writes the whole messages of one side that start `ids`, and logs them. Gives their number and the
/// longest's length. It stands alone so that the compiler knows that these borrows do not overlap.
#[inline(never)]
fn write_run(
    writer: &mut Writer<'_>,
    ids: &[SlotId],
    log: &mut [Piece],
    role: Role,
    slots: &mut [Slot],
    payloads: &impl Payloads,
) -> (usize, u32) {
    let (mut local, mut count, mut longest) = (core::mem::take(writer), 0, 0);
    for (&id, place) in ids.iter().zip(log) {
        let slot = &mut slots[usize::from(if id.role == role { id.index } else { break })];
        if slot.state != State::SendingWhole {
            break;
        }
        let Some(piece) = write_whole(&mut local, SlotId { role, ..id }, slot, payloads) else {
            break;
        };
        (*place, count, longest) = (piece, count + 1, longest.max(slot.len));
    }
    *writer = local;
    (count, longest)
}

/// If it fits, the slot leaves the queue of small messages.
#[inline(always)]
fn write_whole(
    writer: &mut Writer<'_>,
    id: SlotId,
    slot: &mut Slot,
    payloads: &impl Payloads,
) -> Option<Piece> {
    let (direction, call, label) = (id.role.sends(), slot.call(id.index), slot.label);
    let bytes = &payloads.message(id)[..slot.len as usize];
    writer.push(&Frame::Whole(Whole { direction, call, label, bytes })).then_some(())?;
    (slot.sent, slot.queued) = (true, slot.queued & !Queue::Small.bit());
    Some(Piece { id, number: call.number, offset: 0, len: 0, kind: Carried::Whole })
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
    let bytes = payloads.part(id, offset as usize..range.end as usize);
    let (direction, label, total) = (id.role.sends(), slot.label, slot.len);
    writer.push(&Frame::Fragment(Fragment { direction, call, label, total, offset, bytes }));
    slot.sent = true;
    transfer.cursor = range.end;
    transfer.frontier = transfer.frontier.max(range.end);
    transfer.pieces_in_flight += 1;
    Piece { id, number: call.number, offset, len: bytes.len() as u16, kind: Carried::Part }
}
