//! What becomes of a call when a frame that it sent is acknowledged or lost.

use core::ops::Range;

use super::Calls;
use super::outbox::Queue;
use super::slot::{PacketMark, Role, SlotId};
use crate::storage::Store;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Kind {
    #[default]
    Whole,
    Fragment,
    Cancel,
    Resume,
    /// Stands for all the messages of a packet that was sent in a bypass.
    Unlogged,
}

/// One frame of a packet in flight. It may outlive its call, and then means nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SentFrame {
    id: SlotId,
    /// For a fragment, its transfer's serial. Else the low bits of its call's number, or of its
    /// packet's if it is unlogged.
    owner: u32,
    offset: u32,
    len: u16,
    kind: Kind,
    /// How many of the next packets each hold only the next fragment, and are otherwise alike.
    followers: u8,
}

impl SentFrame {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn whole(id: SlotId, number: u32) -> Self {
        Self { id, owner: number, offset: 0, len: 0, kind: Kind::Whole, followers: 0 }
    }

    pub(crate) fn unlogged(packet: u64) -> Self {
        Self { kind: Kind::Unlogged, ..Self::whole(SlotId::default(), packet as u32) }
    }

    pub(super) fn cancel(id: SlotId, number: u32) -> Self {
        Self { kind: Kind::Cancel, ..Self::whole(id, number) }
    }

    pub(super) fn resume(id: SlotId, number: u32) -> Self {
        Self { kind: Kind::Resume, ..Self::whole(id, number) }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn fragment(id: SlotId, serial: u32, range: Range<u32>) -> Self {
        let (offset, len) = (range.start, (range.end - range.start) as u16);
        Self { id, owner: serial, offset, len, kind: Kind::Fragment, followers: 0 }
    }

    /// The frames of a run of `count` fragments, of which this is the first.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn run_of(self, count: u8) -> impl Iterator<Item = Self> {
        (0..count).map(move |place| Self {
            offset: self.offset + u32::from(place) * u32::from(self.len),
            followers: count - 1 - place,
            ..self
        })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn followers(self) -> u8 {
        self.followers
    }
}

impl<S: Store, D: Default> Calls<S, D> {
    /// The peer has a frame, and so many of its [followers](SentFrame::followers). `released` is
    /// told of a callee's slot whose whole reply it now has.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn frame_acked(
        &mut self,
        (frame, followers): (SentFrame, u8),
        released: &mut impl FnMut(u16, &mut D),
    ) {
        let Some(slot) = self.sides.get_mut(frame.id) else { return };
        let is_delivered = match frame.kind {
            Kind::Whole => slot.is_sending_whole(frame.id.role, frame.owner),
            Kind::Fragment => {
                let transfer = slot.outgoing().filter(|transfer| transfer.serial() == frame.owner);
                transfer.is_some_and(|transfer| {
                    transfer.fragments_acked(1 + u32::from(followers));
                    transfer.is_delivered()
                })
            }
            Kind::Resume | Kind::Unlogged => false,
            Kind::Cancel => {
                if slot.owes_cancel(frame.owner) {
                    slot.forget_peer();
                }
                false
            }
        };
        if is_delivered {
            self.message_delivered(frame.id, released);
        }
    }

    /// The peer has all of a message. A reply is then over, while a request stays until its reply.
    #[inline]
    pub(super) fn message_delivered(&mut self, id: SlotId, released: &mut impl FnMut(u16, &mut D)) {
        if id.role == Role::Callee {
            released(id.index, self.sides.callee.end(id.index, &mut self.outbox).data_mut());
        } else if let Some(transfer) = self.sides.get_mut(id).and_then(|slot| slot.outgoing()) {
            *self.outbox.fill_in_flight() -= transfer.stop_fill();
        }
    }

    /// Queues a lost frame's contents again, ahead of new data, if its call still needs them. Says
    /// whether it did.
    pub(crate) fn frame_lost(&mut self, frame: SentFrame) -> bool {
        if frame.kind == Kind::Unlogged {
            return self.unlogged_packet_lost(PacketMark::of(frame.owner.into()));
        }
        let Some(slot) = self.sides.get_mut(frame.id) else { return false };
        let queue = match frame.kind {
            Kind::Whole if slot.is_sending_whole(frame.id.role, frame.owner) => Queue::Small,
            Kind::Cancel if slot.owes_cancel(frame.owner) => Queue::Small,
            Kind::Resume if slot.is_receiving(frame.owner) => {
                slot.set_owes_resume(true);
                Queue::Small
            }
            Kind::Fragment => {
                let transfer = slot.outgoing().filter(|transfer| transfer.serial() == frame.owner);
                let Some(transfer) = transfer else { return false };
                transfer.fragment_lost(frame.offset..frame.offset + u32::from(frame.len));
                if let (false, left) = (transfer.is_held(), transfer.bytes_left()) {
                    self.outbox.requeue_fragments(frame.id, slot, left);
                }
                return true;
            }
            Kind::Whole | Kind::Cancel | Kind::Resume | Kind::Unlogged => return false,
        };
        if !self.outbox.split_if_too_long(frame.id, slot) {
            self.outbox.push_front(queue, frame.id, slot);
        }
        true
    }
}
