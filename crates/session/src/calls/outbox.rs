//! The messages that wait to be sent: whole ones first, and then the shortest.

use packet_codec::wire::{CRC_LEN, Header, Hello, Label, Whole};

use super::backlog::{Backlog, Entry};
use super::slot::{Role, Slot, SlotId};
use crate::ring::Ring;
use crate::settings::MIN_DATAGRAM;
use crate::storage::Store;

/// One datagram in so many leads with the oldest message, so that none starves.
pub(crate) const OLDEST_TURN: u8 = 10;
/// No more datagrams than this are saved up for it.
const MOST_FAVOURED: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Queue {
    /// Whole messages, and frames such as `CANCEL`.
    Small,
    /// Messages in fragments, by their bytes left.
    Shortest,
    /// The same messages, by age.
    Oldest,
    /// Messages with RC3 fill left to send.
    Fill,
}

impl Queue {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// What comes first in a datagram.
pub(super) enum Lead<'a> {
    Wholes,
    /// No whole message waits.
    Shortest(&'a mut Entry),
    Oldest,
}

struct Fragmented<S: Store> {
    shortest: Backlog<S>,
    oldest: Ring<SlotId, S>,
    fill: Ring<SlotId, S>,
    /// Counts datagrams up to the oldest message's turn.
    turn: u8,
    /// How many more datagrams the peer has granted to the oldest message.
    favoured: u8,
    /// Whether the peer sets the pace with its grants, and so decides when the oldest has its turn.
    awaits_grants: bool,
    /// Whether a message has gone to the front since this was last asked.
    has_new_front: bool,
}

impl<S: Store> Default for Fragmented<S> {
    fn default() -> Self {
        let (shortest, oldest, fill) = Default::default();
        Self {
            shortest,
            oldest,
            fill,
            turn: 0,
            favoured: 0,
            awaits_grants: false,
            has_new_front: false,
        }
    }
}

/// An entry names a slot, not a call: whoever takes it looks at what the slot holds by then.
///
/// A slot is in a queue exactly when it has that queue's bit, and so at most once, which bounds the
/// queues by the number of slots.
pub(super) struct Outbox<S: Store> {
    small: Ring<SlotId, S>,
    /// The other queues, once a message has gone in fragments.
    others: Option<S::Boxed<Fragmented<S>>>,
    /// The longest message that goes in one frame.
    whole_limit: u32,
    /// The serial of the last message that was queued in fragments.
    last_serial: u32,
    /// The sum of all messages' RC3 fill packets in flight.
    fill_in_flight: u32,
    sends_fill: bool,
    /// Whether the backlog has an entry. Every datagram asks.
    holds_fragments: bool,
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
            holds_fragments: false,
        }
    }

    /// Says whether datagrams have become smaller.
    pub(super) fn set_max_datagram(&mut self, max_datagram: usize) -> bool {
        let limit = whole_limit(max_datagram);
        limit < core::mem::replace(&mut self.whole_limit, limit)
    }

    /// Makes a message that was to go in one frame go in fragments, if it no longer fits a
    /// datagram. Says whether it did. A peer that gets both forms takes the first to be whole.
    pub(super) fn split_if_too_long<D>(&mut self, id: SlotId, slot: &mut Slot<S, D>) -> bool {
        let is_too_long = !self.fits_one_frame(slot.whole_len());
        if is_too_long {
            self.enqueue_fragments(id, slot, slot.label(), slot.len());
        }
        is_too_long
    }

    fn fits_one_frame(&self, len: u32) -> bool {
        len <= self.whole_limit
    }

    /// Makes a slot send a message, whole if it fits a datagram and else in fragments.
    #[cfg_attr(not(debug_assertions), inline(always))]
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
        // An entry that an earlier message has left in the backlog is in the wrong place.
        if slot.is_queued(Queue::Shortest.bit()) {
            self.dequeue_fragments(id, slot);
        }
        self.requeue_fragments(id, slot, len);
        if self.sends_fill {
            // The newest message goes first, so that its highest level of fill does not wait behind
            // an older message's lowest.
            self.push_front(Queue::Fill, id, slot);
        }
    }

    /// Queues a message in fragments of which `left` bytes are to be sent, unless it is queued.
    pub(super) fn requeue_fragments<D>(&mut self, id: SlotId, slot: &mut Slot<S, D>, left: u32) {
        if slot.join_queue(Queue::Shortest.bit()) {
            let others = self.others.get_or_insert_default();
            others.has_new_front |= others.shortest.insert(Entry { id, len: slot.len(), left });
            self.holds_fragments = true;
        }
        self.push_back(Queue::Oldest, id, slot);
    }

    /// Takes a slot that has no fragment to send out of the backlog.
    pub(super) fn dequeue_fragments<D>(&mut self, id: SlotId, slot: &mut Slot<S, D>) {
        if let Some(others) =
            self.others.as_deref_mut().filter(|_| slot.is_queued(Queue::Shortest.bit()))
        {
            slot.leave_queue(Queue::Shortest.bit());
            others.shortest.remove(id);
            self.holds_fragments = others.shortest.len() > 0;
        }
        if self.front(Queue::Oldest) == Some(id) {
            self.pop(Queue::Oldest, slot);
        }
    }

    /// Some bytes of a message have been sent.
    pub(super) fn note_fragment(&mut self, id: SlotId, bytes: u32) {
        if let Some(Fragmented { shortest, .. }) = self.others.as_deref_mut()
            && shortest.front().is_some_and(|front| front.id == id)
        {
            shortest.front_mut().shorten(bytes);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn backlog(&self) -> Option<&Backlog<S>> {
        self.others.as_deref().map(|others| &others.shortest)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn has_new_front(&self) -> bool {
        self.others.as_deref().is_some_and(|others| others.has_new_front)
    }

    pub(super) fn note_front(&mut self) {
        self.others.iter_mut().for_each(|others| others.has_new_front = false);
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

    #[cfg_attr(not(debug_assertions), inline(always))]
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

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn front(&self, queue: Queue) -> Option<SlotId> {
        match queue {
            Queue::Small => self.small.front(),
            Queue::Shortest => self.backlog()?.front().map(|entry| entry.id),
            Queue::Oldest => self.others.as_deref()?.oldest.front(),
            Queue::Fill => self.others.as_deref()?.fill.front(),
        }
    }

    /// Drops the front entry, whose slot is `slot`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn pop<D>(&mut self, queue: Queue, slot: &mut Slot<S, D>) {
        slot.leave_queue(queue.bit());
        self.ring(queue).drop_front();
    }

    /// The queue of small messages itself, to take a run of entries at once. Whoever drops an entry
    /// clears its slot's bit.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn small(&mut self) -> &mut Ring<SlotId, S> {
        &mut self.small
    }

    /// Any queue but `Shortest`, which is no plain one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn ring(&mut self, queue: Queue) -> &mut Ring<SlotId, S> {
        match queue {
            Queue::Small => &mut self.small,
            Queue::Oldest => &mut self.others.get_or_insert_default().oldest,
            Queue::Fill => &mut self.others.get_or_insert_default().fill,
            Queue::Shortest => unreachable!("the backlog keeps its own order"),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn small_len(&self) -> usize {
        self.small.len()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn holds_small(&self) -> bool {
        !self.small.is_empty()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn holds_fragments(&self) -> bool {
        self.holds_fragments
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn holds_fill(&self) -> bool {
        self.others.as_deref().is_some_and(|others| !others.fill.is_empty())
    }

    /// How many entries wait to go at normal priority.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn len(&self) -> usize {
        self.small.len() + self.backlog().map_or(0, Backlog::len)
    }

    /// The peer has granted so many datagrams to the oldest message.
    pub(super) fn favour_oldest(&mut self, datagrams: u8) {
        if let Some(others) = self.others.as_deref_mut() {
            others.favoured = others.favoured.saturating_add(datagrams).min(MOST_FAVOURED);
        }
    }

    /// Says who keeps the oldest message from starving. If both ends did, it would get two tenths.
    pub(super) fn set_awaits_grants(&mut self, awaits: bool) {
        self.others.iter_mut().for_each(|others| others.awaits_grants = awaits);
    }

    /// Counts a datagram, and says what it is to lead with. The backlog must not be empty.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn take_turn(&mut self) -> Lead<'_> {
        let Some(others) = self.others.as_deref_mut() else { return Lead::Wholes };
        let is_alone = self.small.is_empty();
        if !is_alone || others.shortest.len() > 1 {
            others.turn = (others.turn + 1).min(OLDEST_TURN);
            // Never twice in a row, or a short message could lose each grant that it has asked for.
            let is_due = others.turn == OLDEST_TURN && !others.awaits_grants;
            if is_due || (others.favoured > 0 && others.turn > 1) {
                (others.turn, others.favoured) = (0, others.favoured.saturating_sub(1));
                return Lead::Oldest;
            }
        }
        if is_alone { Lead::Shortest(others.shortest.front_mut()) } else { Lead::Wholes }
    }

    /// The shortest message, and for how many datagrams [`take_turn`](Self::take_turn) would give it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn shortest_lead(&mut self) -> Option<(&mut Entry, usize)> {
        let is_alone = self.holds_fragments && self.small.is_empty();
        let others = self.others.as_deref_mut().filter(|_| is_alone)?;
        // Among messages of one size, as a stream's are, the oldest's turn goes to the shortest anyway.
        let is_oldest = others.shortest.front().map(|entry| entry.id) == others.oldest.front();
        let lead = match others.shortest.len() {
            1 => usize::MAX,
            _ if others.favoured > 0 => 0,
            _ if others.awaits_grants || is_oldest => usize::MAX,
            _ => (OLDEST_TURN - 1).saturating_sub(others.turn).into(),
        };
        Some((others.shortest.front_mut(), lead))
    }

    /// Counts so many datagrams of that lead, of which there is at least one.
    pub(super) fn count_datagrams(&mut self, datagrams: usize) {
        if let Some(others) = self.others.as_deref_mut().filter(|others| others.shortest.len() > 1)
        {
            let (turn, period) = (usize::from(others.turn), usize::from(OLDEST_TURN));
            others.turn = match others.awaits_grants {
                true => (turn + datagrams).min(period),
                false => (turn.min(period - 1) + datagrams) % period,
            } as u8;
        }
    }

    /// Drops every entry of one side, whose slots are going away.
    pub(super) fn forget(&mut self, role: Role) {
        self.small.retain(|id| id.role != role);
        if let Some(Fragmented { shortest, oldest, fill, .. }) = self.others.as_deref_mut() {
            shortest.retain(|id| id.role != role);
            self.holds_fragments = shortest.len() > 0;
            [oldest, fill].into_iter().for_each(|queue| queue.retain(|id| id.role != role));
        }
    }

    /// Frees the queues that are empty.
    pub(super) fn shrink(&mut self) {
        self.small.shrink();
        self.others.take_if(|others| {
            others.shortest.shrink();
            others.oldest.shrink();
            others.fill.shrink();
            others.shortest.len() + others.oldest.len() + others.fill.len() == 0
        });
    }
}

/// The longest message that fits in one frame of any datagram, one with `CONFIRM` included.
const fn whole_limit(max_datagram: usize) -> u32 {
    (max_datagram - Header::LEN - CRC_LEN - Hello::FRAME_LEN - Whole::OVERHEAD) as u32
}
