//! The messages that wait to be sent, in a queue for each size.

use packet_codec::wire::{CRC_LEN, Header, Hello, Label, Whole};

use super::slot::{Role, Slot, SlotId};
use crate::ring::Ring;
use crate::settings::MIN_DATAGRAM;
use crate::storage::Store;

/// Messages up to this long never wait behind a longer one.
const MEDIUM_LIMIT: u32 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Queue {
    /// Whole messages and cancellations.
    Small,
    Medium,
    Large,
    /// Messages with RC3 fill left to send.
    Fill,
}

impl Queue {
    pub(super) fn for_fragments(len: u32) -> Self {
        if len <= MEDIUM_LIMIT { Self::Medium } else { Self::Large }
    }

    #[inline(always)]
    pub(super) fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// An entry names a slot, not a call: whoever takes it looks at what the slot holds by then.
///
/// A slot is in a queue exactly when it has that queue's bit, and so at most once, which bounds the
/// queues by the number of slots.
pub(super) struct Outbox<S: Store> {
    small: Ring<SlotId, S>,
    /// The other queues, once a message has gone in fragments.
    others: Option<S::Boxed<[Ring<SlotId, S>; 3]>>,
    /// The longest message that goes in one frame.
    whole_limit: u32,
    /// The serial of the last message that was queued in fragments.
    last_serial: u32,
    /// The sum of all messages' RC3 fill packets in flight.
    fill_in_flight: u32,
    sends_fill: bool,
    /// Counts datagrams, to share them among the queues.
    turn: u8,
}

impl<S: Store> Outbox<S> {
    pub(super) fn new(sends_fill: bool) -> Self {
        Self {
            small: Ring::default(),
            others: None,
            whole_limit: whole_limit(MIN_DATAGRAM),
            last_serial: 0,
            fill_in_flight: 0,
            sends_fill,
            turn: 0,
        }
    }

    pub(super) fn set_max_datagram(&mut self, max_datagram: usize) {
        self.whole_limit = whole_limit(max_datagram);
    }

    pub(super) fn fits_one_frame(&self, len: u32) -> bool {
        len <= self.whole_limit
    }

    /// Makes a slot send a message, whole if it fits a datagram and else in fragments.
    #[inline(always)]
    pub(super) fn enqueue<D>(&mut self, id: SlotId, slot: &mut Slot<S, D>, label: Label, len: u32) {
        if self.fits_one_frame(len) {
            slot.send_whole(label, len);
            self.push_back(Queue::Small, id, slot);
        } else {
            self.enqueue_fragments(id, slot, label, len);
        }
    }

    #[inline(never)]
    fn enqueue_fragments<D>(&mut self, id: SlotId, slot: &mut Slot<S, D>, label: Label, len: u32) {
        self.last_serial = self.last_serial.wrapping_add(1);
        slot.send_fragments(label, len, self.last_serial);
        self.push_back(Queue::for_fragments(len), id, slot);
        if self.sends_fill {
            // The newest message goes first, so that its highest level of fill does not wait behind
            // an older message's lowest.
            self.push_front(Queue::Fill, id, slot);
        }
    }

    /// Lets go of a slot's message in fragments, if it has one, and of that message's fill.
    #[inline(never)]
    pub(super) fn end_transfer<D>(&mut self, slot: &mut Slot<S, D>) {
        if let Some(transfer) = slot.transfer() {
            self.fill_in_flight -= transfer.end();
        }
    }

    pub(super) fn fill_in_flight(&mut self) -> &mut u32 {
        &mut self.fill_in_flight
    }

    #[inline(always)]
    pub(super) fn push_back<D>(&mut self, queue: Queue, id: SlotId, slot: &mut Slot<S, D>) {
        if slot.join_queue(queue.bit()) {
            self.ring(queue).push_back(id);
        }
    }

    pub(super) fn push_front<D>(&mut self, queue: Queue, id: SlotId, slot: &mut Slot<S, D>) {
        if slot.join_queue(queue.bit()) {
            self.ring(queue).push_front(id);
        }
    }

    #[inline(always)]
    pub(super) fn front(&self, queue: Queue) -> Option<SlotId> {
        match queue {
            Queue::Small => self.small.front(),
            _ => self.others.as_deref()?[queue as usize - 1].front(),
        }
    }

    /// Drops the front entry, whose slot is `slot`.
    #[inline(always)]
    pub(super) fn pop<D>(&mut self, queue: Queue, slot: &mut Slot<S, D>) {
        slot.leave_queue(queue.bit());
        self.ring(queue).drop_front();
    }

    /// The queue of small messages itself, to take a run of entries at once. Whoever drops an entry
    /// clears its slot's bit.
    #[inline(always)]
    pub(super) fn small(&mut self) -> &mut Ring<SlotId, S> {
        &mut self.small
    }

    #[inline(always)]
    fn ring(&mut self, queue: Queue) -> &mut Ring<SlotId, S> {
        match queue {
            Queue::Small => &mut self.small,
            _ => &mut self.others.get_or_insert_default()[queue as usize - 1],
        }
    }

    fn rings(&mut self) -> impl Iterator<Item = &mut Ring<SlotId, S>> {
        self.others.as_deref_mut().into_iter().flatten().chain([&mut self.small])
    }

    #[inline(always)]
    pub(super) fn holds(&self, queue: Queue) -> bool {
        match queue {
            Queue::Small => !self.small.is_empty(),
            _ => self.others.as_ref().is_some_and(|rings| !rings[queue as usize - 1].is_empty()),
        }
    }

    #[inline(always)]
    pub(super) fn holds_fragments(&self) -> bool {
        self.holds(Queue::Medium) | self.holds(Queue::Large)
    }

    /// How many entries wait to go at normal priority.
    pub(super) fn len(&self) -> usize {
        self.small.len()
            + self.others.as_deref().map_or(0, |[medium, large, _]| medium.len() + large.len())
    }

    /// The order in which the next datagram draws on the queues. Smaller messages mostly go first,
    /// but each queue leads in its turn, so that none starves.
    #[inline]
    pub(super) fn next_order(&mut self) -> [Queue; 3] {
        self.turn = self.turn.wrapping_add(1);
        match self.turn % 4 {
            0 => [Queue::Large, Queue::Small, Queue::Medium],
            2 => [Queue::Medium, Queue::Small, Queue::Large],
            _ => [Queue::Small, Queue::Medium, Queue::Large],
        }
    }

    /// Drops every entry of one side, whose slots are going away.
    pub(super) fn forget(&mut self, role: Role) {
        for queue in self.rings() {
            queue.retain(|id| id.role != role);
        }
    }

    /// Frees the queues that are empty.
    pub(super) fn shrink(&mut self) {
        self.rings().for_each(Ring::shrink);
        self.others.take_if(|rings| rings.iter().all(Ring::is_empty));
    }
}

/// The longest message that fits in one frame of any datagram, one with `CONFIRM` included.
const fn whole_limit(max_datagram: usize) -> u32 {
    (max_datagram - Header::LEN - CRC_LEN - Hello::FRAME_LEN - Whole::OVERHEAD) as u32
}
