//! The messages that wait to be sent, in a queue for each size.

use crate::ring::Ring;
use crate::slot::{Role, Slot, SlotId};
use crate::storage::Store;

/// Messages up to this long never wait behind a longer one.
const MEDIUM_LIMIT: u32 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Queue {
    /// Whole messages and cancellations.
    Small,
    Medium,
    Large,
    /// Messages with RC3 fill left to send.
    Fill,
}

impl Queue {
    pub(crate) fn for_parts(len: u32) -> Self {
        if len <= MEDIUM_LIMIT { Self::Medium } else { Self::Large }
    }

    #[inline(always)]
    pub(crate) fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// An entry names a slot, not a call: whoever takes it looks at what the slot holds by then. A
/// slot is in each queue at most once, which bounds the queues.
pub(crate) struct Outbox<S: Store> {
    small: Ring<SlotId, S>,
    /// The other queues, once a message has gone in parts.
    others: Option<S::Boxed<[Ring<SlotId, S>; 3]>>,
    /// Counts datagrams, to share them among the queues.
    turn: u8,
}

impl<S: Store> Default for Outbox<S> {
    fn default() -> Self {
        Self { small: Ring::default(), others: None, turn: 0 }
    }
}

impl<S: Store> Outbox<S> {
    #[inline(always)]
    pub(crate) fn push_back(&mut self, queue: Queue, id: SlotId, slot: &mut Slot) {
        if slot.queued & queue.bit() == 0 {
            slot.queued |= queue.bit();
            self.ring(queue).push_back(id);
        }
    }

    pub(crate) fn push_front(&mut self, queue: Queue, id: SlotId, slot: &mut Slot) {
        if slot.queued & queue.bit() == 0 {
            slot.queued |= queue.bit();
            self.ring(queue).push_front(id);
        }
    }

    #[inline(always)]
    pub(crate) fn front(&mut self, queue: Queue) -> Option<SlotId> {
        self.holds(queue).then(|| self.ring(queue).front())?
    }

    /// The queue of small messages itself. Whoever drops an entry clears its slot's bit.
    #[inline(always)]
    pub(crate) fn small(&mut self) -> &mut Ring<SlotId, S> {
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

    /// Drops the front entry, whose slot is `slot`.
    #[inline(always)]
    pub(crate) fn pop(&mut self, queue: Queue, slot: &mut Slot) {
        slot.queued &= !queue.bit();
        self.ring(queue).pop();
    }

    #[inline(always)]
    pub(crate) fn holds(&self, queue: Queue) -> bool {
        match queue {
            Queue::Small => !self.small.is_empty(),
            _ => self.others.as_ref().is_some_and(|rings| !rings[queue as usize - 1].is_empty()),
        }
    }

    /// Whether anything waits to go at normal priority.
    #[inline(always)]
    pub(crate) fn has_work(&self) -> bool {
        self.holds(Queue::Small) | self.has_parts()
    }

    #[inline(always)]
    pub(crate) fn has_parts(&self) -> bool {
        self.holds(Queue::Medium) | self.holds(Queue::Large)
    }

    pub(crate) fn len(&self) -> usize {
        self.small.len()
            + self.others.as_deref().map_or(0, |[medium, large, _]| medium.len() + large.len())
    }

    /// The order in which the next datagram draws on the queues. Smaller messages mostly go first,
    /// but each queue leads in its turn, so that none starves.
    #[inline]
    pub(crate) fn next_order(&mut self) -> [Queue; 3] {
        self.turn = self.turn.wrapping_add(1);
        match self.turn % 4 {
            0 => [Queue::Large, Queue::Small, Queue::Medium],
            2 => [Queue::Medium, Queue::Small, Queue::Large],
            _ => [Queue::Small, Queue::Medium, Queue::Large],
        }
    }

    /// Drops every entry of one side, whose slots are going away.
    pub(crate) fn forget(&mut self, role: Role) {
        for queue in self.rings() {
            queue.retain(|id| id.role != role);
        }
    }

    pub(crate) fn shrink(&mut self) {
        self.rings().for_each(Ring::shrink);
        self.others.take_if(|rings| rings.iter().all(Ring::is_empty));
    }
}
