//! Filling a datagram with the messages that wait. It never waits for more.

use core::ops::Range;

use packet_codec::wire::{BLOCK, CallRef, Fragment, Frame, Whole, Writer};

use super::numbers::CallNumbers;
use super::outbox::{Lead, Queue};
use super::slot::{AtPeer, Role, Slot, SlotId, State};
use super::stretch::Stretch;
use super::table::SlotTable;
use super::transfer::Next;
use super::{Calls, SentFrame};
use crate::ring::Ring;
use crate::settings::Settings;
use crate::storage::Store;

/// A message of up to so many bytes is copied as one block, in two moves.
pub(crate) const SHORT: usize = 32;

/// Where the bytes of outgoing messages are, given the host's data `D` in their slots.
pub(crate) trait Source<D> {
    /// The first `len` bytes of a slot's message.
    fn whole<'a>(&'a self, id: SlotId, data: &'a D, len: usize) -> &'a [u8];

    /// A range of it. Ranges are mostly asked for in order.
    fn range<'a>(&'a self, id: SlotId, data: &'a D, range: Range<usize>) -> &'a [u8];

    /// The start of the block that holds a slot's message, if the host has one. It
    /// must keep such a reply until its slot is reused.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn block<'a>(&self, data: &'a D) -> Option<&'a [u8; SHORT]> {
        let _ = data;
        None
    }

    /// How many more microseconds the caller waits for a call that was given a deadline.
    fn micros_left(&self, data: &D) -> u32 {
        let _ = data;
        u32::MAX
    }
}

/// The kinds of frame that went into a datagram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Packed(u8);

impl Packed {
    const WHOLE_REPLIES: u8 = 1 << Role::Callee as u8;
    /// Fragments, `CANCEL` or `RESUME`.
    const NOT_WHOLES: u8 = 4;
    const REPORT_ACK: u8 = 8;

    /// Whether the frames must be [reported](Calls::frame_acked) when their packet is acknowledged.
    /// Whole requests need not, as they stay until their reply. Nor need the short replies that the
    /// host keeps for free until their slot is reused.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn needs_ack_report(self) -> bool {
        self.0 & Self::REPORT_ACK != 0
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn with_whole(self, role: Role) -> Self {
        Self(self.0 | 1 << role as u8)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn has_only_whole_replies(self) -> bool {
        self.0 & !Self::REPORT_ACK == Self::WHOLE_REPLIES
    }
}

/// A datagram that is being filled, and the log in which its frames are recorded.
struct Packer<'a, 'w, S: Store, P> {
    writer: &'a mut Writer<'w>,
    log: &'a mut Ring<SentFrame, S>,
    settings: &'a Settings,
    source: &'a P,
    packed: Packed,
}

impl<S: Store, P> Packer<'_, '_, S, P> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn may_add(&self) -> bool {
        (self.settings.pack || self.packed.is_empty()) && !self.log.is_full()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn fragment_room(&self) -> u32 {
        self.writer.room().saturating_sub(Fragment::OVERHEAD) as u32
    }
}

impl<S: Store, D: Default> Calls<S, D> {
    /// Writes as many waiting frames as fit, and appends a record of each to `log`, which must
    /// have room for one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn pack(
        &mut self,
        writer: &mut Writer<'_>,
        with_fragments: bool,
        log: &mut Ring<SentFrame, S>,
        settings: &Settings,
        source: &impl Source<D>,
    ) -> Packed {
        let mut packer = Packer { writer, log, settings, source, packed: Packed::default() };
        if !(with_fragments && self.outbox.holds_fragments()) {
            self.pack_small(&mut packer);
            return packer.packed;
        }
        let leads_with_oldest = match self.outbox.take_turn() {
            // The next fragment of the shortest mostly fills the datagram by itself.
            Lead::Shortest(entry) => {
                let slot = &mut self.sides.slots_mut(entry.id.role)[entry.id.index];
                if let Some(mut stretch) = Stretch::of(entry, slot, &mut self.numbers)
                    && let Some(frame) = stretch.write_next(packer.writer, source)
                {
                    packer.log.push_back(frame);
                    return Packed(Packed::NOT_WHOLES | Packed::REPORT_ACK);
                }
                false
            }
            Lead::Wholes => false,
            Lead::Oldest => true,
        };
        let Packer { writer, log, .. } = packer;
        // By value, so that the writer of the usual datagram can stay in registers.
        let (filled, packed) =
            self.pack_mixed(core::mem::take(writer), leads_with_oldest, log, settings, source);
        *writer = filled;
        packed
    }

    #[inline(never)]
    fn pack_mixed<'w>(
        &mut self,
        mut writer: Writer<'w>,
        leads_with_oldest: bool,
        log: &mut Ring<SentFrame, S>,
        settings: &Settings,
        source: &impl Source<D>,
    ) -> (Writer<'w>, Packed) {
        let packed = Packed::default();
        let mut packer = Packer { writer: &mut writer, log, settings, source, packed };
        if leads_with_oldest {
            self.pack_fragments(Queue::Oldest, &mut packer);
        }
        self.pack_small(&mut packer);
        self.pack_fragments(Queue::Shortest, &mut packer);
        let packed = packer.packed;
        (writer, packed)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn pack_small(&mut self, packer: &mut Packer<'_, '_, S, impl Source<D>>) {
        while packer.may_add()
            && let Some(id) = self.outbox.front(Queue::Small)
        {
            let slots = self.sides.slots_mut(id.role);
            let slot = &mut slots[id.index];
            if slot.state() != State::SendingWhole {
                if !add_signal(packer, id, slot) {
                    return;
                }
                self.outbox.pop(Queue::Small, slot);
                continue;
            }
            let (queue, numbers) = (self.outbox.small(), &mut self.numbers);
            let (count, longest) = if packer.settings.pack && queue.len() > 1 {
                let mut run = Run {
                    writer: core::mem::take(packer.writer),
                    ids: queue.front_run(),
                    log: packer.log.spare_run(),
                };
                let (count, longest) = match id.role {
                    Role::Caller => run.write::<true, S, D>(slots, numbers, packer.source),
                    Role::Callee => run.write::<false, S, D>(slots, numbers, packer.source),
                };
                *packer.writer = run.writer;
                packer.log.extend(count);
                (count, longest)
            } else if let Some(frame) = write_whole(packer.writer, id, slot, numbers, packer.source)
            {
                packer.log.push_back(frame);
                (1, slot.len())
            } else {
                (0, 0)
            };
            if count == 0 {
                return;
            }
            queue.advance_to(queue.head().wrapping_add(count as u64));
            // Closing must know when each reply has arrived, however short.
            let is_kept = longest <= packer.settings.kept_reply_len.into() && !self.draining;
            packer.packed = packer.packed.with_whole(id.role);
            if id.role == Role::Callee && !is_kept {
                packer.packed.0 |= Packed::REPORT_ACK;
            }
        }
    }

    fn pack_fragments(&mut self, queue: Queue, packer: &mut Packer<'_, '_, S, impl Source<D>>) {
        while let Some(id) = self.outbox.front(queue).filter(|_| packer.may_add()) {
            let slot = &mut self.sides.slots_mut(id.role)[id.index];
            let deadline_len = if needs_deadline(slot) { Frame::DEADLINE_LEN as u32 } else { 0 };
            let room = packer.fragment_room().saturating_sub(deadline_len);
            if room < BLOCK {
                return;
            }
            let len = slot.len();
            if let Some(transfer) = slot.outgoing().filter(|transfer| !transfer.is_held()) {
                match transfer.take_next(room, len) {
                    Next::TooLittleRoom => return,
                    Next::Finished => {}
                    Next::Fragment(range) => {
                        let (serial, has_more) = (transfer.serial(), !transfer.is_all_sent());
                        self.outbox.note_fragment(id, range.end - range.start);
                        if deadline_len > 0 {
                            let micros = packer.source.micros_left(slot.data());
                            packer.writer.push(&Frame::Deadline(micros));
                        }
                        add_fragment(packer, id, slot, (serial, range), &mut self.numbers);
                        if has_more {
                            continue;
                        }
                    }
                }
            }
            self.outbox.dequeue_fragments(id, slot);
            self.drop_finished_oldest();
        }
    }

    /// Brings a message that has something to send to the front of the queue by age.
    pub(super) fn drop_finished_oldest(&mut self) {
        while let Some(id) = self.outbox.front(Queue::Oldest)
            && let slot = &mut self.sides.slots_mut(id.role)[id.index]
            && !slot.is_queued(Queue::Shortest.bit())
        {
            self.outbox.pop(Queue::Oldest, slot);
        }
    }
}

/// Whether a `DEADLINE` is to go before a slot's next fragment. Only the first one has it.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn needs_deadline<S: Store, D>(slot: &mut Slot<S, D>) -> bool {
    slot.is_timed() && slot.outgoing().is_some_and(|transfer| transfer.is_at_start())
}

/// Writes and logs the `CANCEL` or the `RESUME` that a slot owes, if any. Says whether it is done.
/// A request in one frame needs neither, as it tells the callee just as well.
#[cfg_attr(not(debug_assertions), inline(always))]
fn add_signal<S: Store, D>(
    packer: &mut Packer<'_, '_, S, impl Source<D>>,
    id: SlotId,
    slot: &mut Slot<S, D>,
) -> bool {
    let call = CallRef { slot: id.index, number: slot.number() as u32 };
    let (frame, record) = if slot.at_peer() == AtPeer::CancelledCall {
        (Frame::Cancel(call), SentFrame::cancel(id, call.number))
    } else if slot.owes_resume() {
        (Frame::Resume(call), SentFrame::resume(id, call.number))
    } else {
        return true;
    };
    let fits = packer.writer.push(&frame);
    if fits {
        slot.set_owes_resume(false);
        packer.log.push_back(record);
        packer.packed.0 |= Packed::NOT_WHOLES | Packed::REPORT_ACK;
    }
    fits
}

/// Entries of the small queue, and as many places in the log.
struct Run<'a, 'w> {
    writer: Writer<'w>,
    ids: &'a [SlotId],
    log: &'a mut [SentFrame],
}

impl Run<'_, '_> {
    /// Writes and logs the whole requests, or else replies, that the entries start with. Gives
    /// their number and the longest's length.
    ///
    /// It is a function of its own so that the compiler knows that its borrows do not overlap.
    #[inline(never)]
    fn write<const REQUESTS: bool, S: Store, D: Default>(
        &mut self,
        slots: &mut SlotTable<S, D>,
        numbers: &mut CallNumbers,
        source: &impl Source<D>,
    ) -> (usize, u32) {
        let role = if REQUESTS { Role::Caller } else { Role::Callee };
        let (mut writer, mut count, mut longest) = (core::mem::take(&mut self.writer), 0, 0);
        for (&id, place) in self.ids.iter().zip(&mut *self.log) {
            let slot = &mut slots[if id.role == role { id.index } else { break }];
            if slot.state() != State::SendingWhole {
                break;
            }
            let id = SlotId { role, ..id };
            let Some(frame) = write_whole(&mut writer, id, slot, numbers, source) else { break };
            (*place, count) = (frame, count + 1);
            longest = if REQUESTS { 0 } else { longest.max(slot.len()) };
        }
        self.writer = writer;
        (count, longest)
    }
}

/// If the message fits, its slot leaves the queue of small messages.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn write_whole<S: Store, D>(
    writer: &mut Writer<'_>,
    id: SlotId,
    slot: &mut Slot<S, D>,
    numbers: &mut CallNumbers,
    source: &impl Source<D>,
) -> Option<SentFrame> {
    let len = slot.len() as usize;
    if id.role == Role::Caller && slot.is_timed() {
        core::hint::cold_path();
        if writer.room() < Frame::DEADLINE_LEN + Whole::OVERHEAD + len {
            return None;
        }
        writer.push(&Frame::Deadline(source.micros_left(slot.data())));
    }
    let number = numbers.peek(id.role, slot);
    let (direction, label) = (id.role.sends(), slot.label());
    let call = CallRef { slot: id.index, number: number as u32 };
    let bytes = source.whole(id, slot.data(), len);
    writer.push(&Frame::Whole(Whole { direction, call, label, bytes })).then_some(())?;
    numbers.note_sent(id.role, slot, number);
    slot.leave_queue(Queue::Small.bit());
    Some(SentFrame::whole(id, call.number))
}

/// Writes and logs a range that was taken from the transfer with this serial.
#[cfg_attr(not(debug_assertions), inline(always))]
fn add_fragment<S: Store, D>(
    packer: &mut Packer<'_, '_, S, impl Source<D>>,
    id: SlotId,
    slot: &mut Slot<S, D>,
    (serial, range): (u32, Range<u32>),
    numbers: &mut CallNumbers,
) {
    packer.log.push_back(SentFrame::fragment(id, serial, range.clone()));
    packer.packed.0 |= Packed::NOT_WHOLES | Packed::REPORT_ACK;
    write_fragment(packer.writer, id, slot, range, numbers, packer.source);
}

/// The range must fit.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn write_fragment<S: Store, D>(
    writer: &mut Writer<'_>,
    id: SlotId,
    slot: &mut Slot<S, D>,
    range: Range<u32>,
    numbers: &mut CallNumbers,
    source: &impl Source<D>,
) {
    let number = numbers.peek(id.role, slot);
    numbers.note_sent(id.role, slot, number);
    let (direction, call) = (id.role.sends(), CallRef { slot: id.index, number: number as u32 });
    let (label, total, offset) = (slot.label(), slot.len(), range.start);
    let bytes = source.range(id, slot.data(), offset as usize..range.end as usize);
    writer.push(&Frame::Fragment(Fragment { direction, call, label, total, offset, bytes }));
}
