//! RC3: sending a message's tail at low priority while the cautious loop is held back.
//!
//! Fill takes no packet number and is in no log. It is sent once; whatever is acknowledged, the
//! cautious loop skips.

use arrayvec::ArrayVec;
use packet_codec::wire::{BLOCK, CRC_LEN, FillAck, Flags, Fragment, Frame, Header, Writer};
use rc3_fill::{Cursor, Fill};
use rtt_clock::Instant;

use crate::congestion::Feedback;
use crate::harm::{FillBackOff, HarmWatch};
use crate::outbox::Queue;
use crate::session::Session;
use crate::slot::{Role, SlotId, State};
use crate::storage::Store;
use crate::transmit::Payloads;

/// One message's fill.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MessageFill {
    /// `None` until its first packet, as the packet size is not known before the handshake.
    cursor: Option<Cursor>,
    /// Packets sent, and not yet acknowledged or passed by a later one that was.
    in_flight: u32,
}

#[derive(Debug, Default)]
pub(crate) struct SessionFill {
    /// The level of the datagram that is being read.
    pub(crate) arriving_level: u8,
    /// How many packets the peer allows in flight.
    pub(crate) credit: u32,
    in_flight: u32,
    /// What arrived as fill and is yet to be acknowledged, with its level.
    arrived: ArrayVec<(u8, FillAck), 6>,
    pub(crate) harm: HarmWatch,
}

impl SessionFill {
    pub(crate) fn end_message(&mut self, message: &mut MessageFill) {
        self.in_flight -= core::mem::take(message).in_flight;
    }

    /// Notes a fragment that was placed, if it came as fill.
    #[inline]
    pub(crate) fn note_arrival(&mut self, part: &Fragment<'_>) {
        if self.arriving_level == 0 {
            return;
        }
        let len = part.bytes.len() as u32;
        if let Some((level, last)) = self.arrived.last_mut()
            && (*level, last.direction, last.call)
                == (self.arriving_level, part.direction, part.call)
            && part.offset + len == last.offset
        {
            (last.offset, last.len) = (part.offset, last.len + len);
            return;
        }
        let Fragment { direction, call, offset, .. } = *part;
        // With no room the range goes unreported, and the cautious loop sends it again.
        let ack = FillAck { direction, call, offset, len, credit: 0 };
        let _ = self.arrived.try_push((self.arriving_level, ack));
    }

    #[inline(always)]
    pub(crate) fn level_to_acknowledge(&self) -> Option<u8> {
        self.arrived.first().map(|&(level, _)| level)
    }

    #[inline(always)]
    pub(crate) fn is_backlogged(&self) -> bool {
        self.arrived.remaining_capacity() == 0
    }
}

impl<S: Store> Session<S> {
    /// The fill packet that may go next, and its message.
    pub(crate) fn next_fill(&mut self, now: Instant) -> Option<(SlotId, Fill)> {
        let levels = self.settings.rc3?;
        if self.fill.in_flight >= self.fill.credit || self.fill.harm.is_backing_off(now) {
            return None;
        }
        let payload = self.fill_payload();
        loop {
            let id = self.outbox.front(Queue::Fill)?;
            let side = &mut self.sides[id.role as usize];
            let slot = &mut side.slots[usize::from(id.index)];
            if slot.state == State::SendingParts {
                let transfer = &mut side.transfers[usize::from(id.index)];
                let cursor = transfer.fill.cursor.get_or_insert(Cursor::new(slot.len, payload));
                // The cautious loop cuts its packets to the room that it has, and so can stop within
                // one of the cursor's. Left to it, the rest of that packet would cost a round trip.
                let cautious = transfer.frontier;
                if let Some(mut fill) = cursor.peek(&levels, cautious - cautious % payload)
                    && cautious < cursor.frontier()
                {
                    fill.offset = fill.offset.max(cautious);
                    fill.len = cursor.frontier() - fill.offset;
                    return self.pacing.is_within_limit(now).then_some((id, fill));
                }
            }
            self.outbox.pop(Queue::Fill, slot);
        }
    }

    pub(crate) fn write_fill(
        &mut self,
        mut writer: Writer<'_>,
        now: Instant,
        payloads: &impl Payloads,
    ) -> usize {
        let Some((id, fill)) = self.next_fill(now) else { return 0 };
        let side = &mut self.sides[id.role as usize];
        let slot = &mut side.slots[usize::from(id.index)];
        writer.push(&Frame::Fragment(Fragment {
            direction: id.role.sends(),
            call: slot.call(id.index),
            label: slot.label,
            total: slot.len,
            offset: fill.offset,
            bytes: &payloads.message(id)[fill.range()],
        }));
        if writer.room() < BLOCK as usize {
            writer.pad();
        }
        slot.sent = true;
        let message = &mut side.transfers[usize::from(id.index)].fill;
        message.cursor.iter_mut().for_each(Cursor::advance);
        message.in_flight += 1;
        self.fill.in_flight += 1;
        self.counters.fill_sent += 1;
        let len = writer.finish(&self.header(Flags::at_level(fill.level.get())));
        self.pacing.book_limit(now, len);
        len
    }

    pub(crate) fn write_fill_acks(
        &mut self,
        mut writer: Writer<'_>,
        level: u8,
        credit: u16,
    ) -> usize {
        self.fill.arrived.retain(|(its_level, ack)| {
            *its_level != level || !writer.push(&Frame::FillAck(FillAck { credit, ..*ack }))
        });
        writer.finish(&self.header(Flags::at_level(level)))
    }

    #[inline(never)]
    pub(crate) fn handle_fill_ack(
        &mut self,
        ack: FillAck,
        at: Instant,
        released: &mut impl FnMut(u16),
    ) {
        let id = SlotId { role: Role::sending(ack.direction), index: ack.call.slot };
        let payload = self.fill_payload();
        self.fill.harm.fill_acknowledged(ack.len.div_ceil(payload), at);
        let side = &mut self.sides[id.role as usize];
        let Some(&mut slot) = side.find(ack.call).filter(|slot| slot.state == State::SendingParts)
        else {
            return;
        };
        let transfer = &mut side.transfers[usize::from(id.index)];
        let Some(cursor) = transfer.fill.cursor else { return };
        let end = ack.offset.saturating_add(ack.len);
        let is_aligned =
            ack.offset.is_multiple_of(BLOCK) && (end.is_multiple_of(BLOCK) || end == slot.len);
        if ack.offset < cursor.frontier() || end > slot.len || !is_aligned {
            return;
        }
        self.fill.credit = ack.credit.into();
        transfer.coverage.insert(ack.offset..end);
        // Fill goes from the tail at falling priorities, so what went before this has left the
        // network one way or the other.
        let behind = ((ack.offset - cursor.frontier()) / payload).min(transfer.fill.in_flight);
        self.fill.in_flight -= transfer.fill.in_flight - behind;
        transfer.fill.in_flight = behind;
        self.finish_if_delivered(id, released);
    }

    /// The peer has all of a request, so none of its fill is in flight or left to send.
    pub(crate) fn fill_is_over(&mut self, id: SlotId) {
        let message = &mut self.sides[id.role as usize].transfers[usize::from(id.index)].fill;
        self.fill.end_message(message);
        message.cursor = Some(Cursor::default());
    }

    pub(crate) fn watch_fill(&mut self, feedback: &Feedback) {
        self.counters.fill_back_offs += u64::from(self.fill.harm.judge(feedback));
    }

    /// Gives both the session and `shared` the later of their two back-offs. Call it before asking
    /// for fill, and after acknowledgements have been read.
    #[inline]
    pub fn share_back_off(&mut self, shared: &mut FillBackOff) {
        *shared = self.fill.harm.back_off.max(*shared);
        self.fill.harm.back_off = *shared;
    }

    fn fill_payload(&self) -> u32 {
        let overhead = Header::LEN + Fragment::OVERHEAD + if self.crc { CRC_LEN } else { 0 };
        (self.max_datagram - overhead) as u32 / BLOCK * BLOCK
    }
}
