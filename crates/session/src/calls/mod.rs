//! A session's calls in both directions: their slots, their messages, and what waits to be sent.
//!
//! Nothing here knows of packets or of time. Frames come in, frames go out, and the layer above
//! reports which of those were acknowledged or lost.

mod backlog;
mod callee;
mod caller;
mod coverage;
mod delivery;
mod demand;
mod fill;
mod holding;
mod incoming;
mod kinds;
mod numbers;
mod outbox;
mod pack;
mod resize;
mod slot;
mod stretch;
mod table;
mod transfer;
mod unlogged;
mod waiting;

use packet_codec::wire::{Features, Label, Parameters, Status};

pub(crate) use self::backlog::Rank;
use self::callee::Callee;
pub(crate) use self::callee::Rejection;
pub use self::caller::CallRefusal;
use self::caller::{Caller, SEGMENT_SLOTS};
pub(crate) use self::delivery::SentFrame;
use self::kinds::Kinds;
use self::numbers::CallNumbers;
pub(crate) use self::outbox::OLDEST_TURN;
use self::outbox::{Outbox, Queue};
pub(crate) use self::pack::{Packed, SHORT, Source};
use self::slot::AtPeer;
pub use self::slot::{Role, SlotId};
pub(crate) use self::slot::{Slot, State};
pub(crate) use self::stretch::Stretch;
use self::table::SlotTable;
pub(crate) use self::transfer::Stored;
use crate::ring::Ring;
use crate::settings::{MIN_DATAGRAM, Settings};
use crate::stats::{Counters, Gauges};
use crate::storage::Store;

/// The calls of one session. `D` is the host's own data in each call's record.
///
/// Every slot that has something left to send is in the outbox.
pub(crate) struct Calls<S: Store, D: Default> {
    /// Whether new calls are refused, in both directions.
    draining: bool,
    /// Whether the peer is told the deadlines of this side's calls, or may yet ask to be.
    sends_deadlines: bool,
    kinds: Kinds,
    /// How many calls the host may have open, and how many segments are open besides. Here they fill
    /// padding, where in the caller they would make each session larger.
    slot_limit: u16,
    segments: u16,
    /// The longest message that this side takes.
    max_incoming: u32,
    /// The longest that both sides allow.
    max_outgoing: u32,
    numbers: CallNumbers,
    outbox: Outbox<S>,
    sides: Sides<S, D>,
    /// The callee's slots whose requests wait for their handler, in the order of their arrival.
    waiting: Option<S::Boxed<Ring<u16, S>>>,
    totals: Totals,
}

/// This part's share of a session's [`Counters`].
#[derive(Default)]
struct Totals {
    calls: u64,
    requests: u64,
    fragment_bytes: u64,
    duplicates: u64,
}

struct Sides<S: Store, D: Default> {
    caller: Caller<S, D>,
    callee: Callee<S, D>,
}

impl<S: Store, D: Default> Sides<S, D> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn slots(&self, role: Role) -> &SlotTable<S, D> {
        match role {
            Role::Caller => self.caller.slots(),
            Role::Callee => self.callee.slots(),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn slots_mut(&mut self, role: Role) -> &mut SlotTable<S, D> {
        match role {
            Role::Caller => self.caller.slots_mut(),
            Role::Callee => self.callee.slots_mut(),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn get_mut(&mut self, id: SlotId) -> Option<&mut Slot<S, D>> {
        self.slots_mut(id.role).get_mut(id.index)
    }
}

impl<S: Store, D: Default> Calls<S, D> {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            draining: false,
            sends_deadlines: true,
            kinds: Kinds::Unknown,
            slot_limit: settings.slots,
            segments: 0,
            max_incoming: settings.max_message,
            max_outgoing: settings.max_message,
            numbers: CallNumbers::default(),
            outbox: Outbox::new(settings.rc3.is_some()),
            sides: Sides {
                caller: Caller::new(settings.slots),
                callee: Callee::new(settings.slots),
            },
            waiting: None,
            totals: Totals::default(),
        }
    }

    /// Takes on the limits that the handshake has told of. No request has been sent yet.
    pub(crate) fn agree(&mut self, peer: &Parameters, max_datagram: usize, settings: &Settings) {
        self.max_outgoing = self.max_incoming.min(peer.max_message);
        self.outbox.set_max_datagram(max_datagram);
        self.kinds = Kinds::shared(settings, peer.features);
        let spare = if self.kinds == Kinds::Streams { SEGMENT_SLOTS } else { 0 };
        self.slot_limit = settings.slots.min(peer.slots);
        self.sides.caller.set_end(self.slot_limit.saturating_add(spare));
        self.count_segments(0);
        self.sides.callee.set_limit(settings.slots.saturating_add(spare));
        self.sends_deadlines = settings.shares(Features::DEADLINES, peer.features);
        for (slot, index) in self.sides.caller.slots_mut().iter_mut() {
            slot.set_timed(slot.is_timed() && self.sends_deadlines);
            // After a reconnect, datagrams may be smaller than those that a request was queued for.
            self.outbox.split_if_too_long(SlotId::caller(index), slot);
            if let Some(transfer) = slot.outgoing() {
                transfer.restart_fill();
            }
        }
    }

    /// Whether the peer holds nothing that a new session would lose: this side runs none of its
    /// requests, and has sent none of its own that is still open.
    pub(crate) fn can_restart(&self) -> bool {
        let mut slots = self.sides.caller.slots().iter();
        !self.draining
            && self.sides.callee.open() == 0
            && slots.all(|slot| slot.at_peer() != AtPeer::PresentCall)
    }

    /// Forgets the peer, for a new handshake. The calls that wait keep their slots.
    pub(crate) fn restart(&mut self) {
        for (slot, _) in self.sides.caller.slots_mut().iter_mut() {
            slot.forget_peer();
        }
        self.forget_served();
        self.sides.callee = Callee::new(self.sides.callee.limit());
        (self.numbers, self.max_outgoing) = (CallNumbers::default(), self.max_incoming);
        self.outbox.set_max_datagram(MIN_DATAGRAM);
        (self.draining, self.sends_deadlines, self.kinds) = (false, true, Kinds::Unknown);
    }

    /// Whether a call with a request of `len` bytes could start now.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn check_call(&self, len: usize) -> Result<(), CallRefusal> {
        if self.draining {
            Err(CallRefusal::Closing)
        } else if len > self.max_outgoing as usize {
            Err(CallRefusal::TooLarge(self.max_outgoing))
        } else if self.sides.caller.has_room() {
            Ok(())
        } else {
            Err(CallRefusal::NoSlot)
        }
    }

    /// Starts a call. Gives its slot, a serial that no other call of this side has, and the host's
    /// data in its record.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn call(
        &mut self,
        method: u16,
        len: usize,
    ) -> Result<(u16, u64, &mut D), CallRefusal> {
        self.check_call(len)?;
        Ok(self.start(Label { status: Status::OK, code: method }, len))
    }

    /// The same for a call of any kind, which has been [checked](Self::check_call).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn start(&mut self, label: Label, len: usize) -> (u16, u64, &mut D) {
        let (index, slot) = self.sides.caller.open();
        self.outbox.enqueue(SlotId::caller(index), slot, label, len as u32);
        self.totals.calls += 1;
        (index, self.totals.calls, slot.data_mut())
    }

    /// Has the request in a slot go with its deadline, as far as it has yet to go.
    pub(crate) fn send_with_deadline(&mut self, index: u16) {
        let slot = &mut self.sides.caller.slots_mut()[index];
        slot.set_timed(self.sends_deadlines);
        if slot.is_queued(Queue::Small.bit()) {
            self.outbox.split_if_too_long(SlotId::caller(index), slot);
        }
    }

    /// Ends the call in a slot, and queues a `CANCEL` if the callee may hold it. Says whether any
    /// of the request was sent, or gives `None` if the slot holds no call.
    pub(crate) fn cancel(&mut self, index: u16) -> Option<bool> {
        let mut was_sent = false;
        let slot = self.sides.caller.close_if(index, |slot| {
            was_sent = slot.at_peer() == AtPeer::PresentCall;
            // An unsent call leaves the `CANCEL` that its predecessor is owed as it was.
            slot.is_open().then_some(if was_sent { AtPeer::CancelledCall } else { slot.at_peer() })
        })?;
        self.outbox.end_transfer(slot);
        if was_sent {
            self.outbox.push_back(Queue::Small, SlotId::caller(index), slot);
        }
        Some(was_sent)
    }

    /// Answers the request in a slot. Gives `None` if the reply is too long, or none is awaited.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn reply(&mut self, index: u16, label: Label, len: usize) -> Option<&mut D> {
        if len > self.max_outgoing as usize {
            return None;
        }
        self.sides.callee.reply(index, label, len as u32, &mut self.outbox).map(Slot::data_mut)
    }

    /// Refuses new calls in both directions, and lets the open ones finish.
    pub(crate) fn drain(&mut self) {
        if core::mem::replace(&mut self.draining, true) {
            return;
        }
        // Acknowledgements of short replies are not normally recorded. Closing must know that each
        // reply has arrived, so those are sent once more.
        for (slot, index) in self.sides.callee.slots_mut().iter_mut() {
            let id = SlotId::callee(index);
            if slot.state() == State::SendingWhole && !self.outbox.split_if_too_long(id, slot) {
                self.outbox.push_back(Queue::Small, id, slot);
            }
        }
    }

    /// Refuses new calls, in a session that will send no more messages.
    pub(crate) fn stop(&mut self) {
        self.draining = true;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_draining(&self) -> bool {
        self.draining
    }

    /// Whether every call has ended, and every reply has been acknowledged.
    pub(crate) fn is_drained(&self) -> bool {
        (self.pending() | self.serving() | self.sides.callee.replying()) == 0
    }

    /// How many of this side's calls await a reply.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn pending(&self) -> u32 {
        self.sides.caller.pending()
    }

    /// How many of the peer's requests are arriving or running.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn serving(&self) -> u32 {
        self.sides.callee.open()
    }

    /// Whether anything waits to go at normal priority.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn has_data(&self) -> bool {
        self.outbox.holds_small() || self.outbox.holds_fragments()
    }

    /// The counters that concern calls. The rest are zero.
    #[inline]
    pub(crate) fn counters(&self) -> Counters {
        let Totals { calls, requests, fragment_bytes, duplicates } = self.totals;
        let fragment_bytes_received = fragment_bytes;
        Counters { calls, requests, fragment_bytes_received, duplicates, ..Counters::default() }
    }

    /// The same for gauges.
    pub(crate) fn gauges(&self) -> Gauges {
        Gauges {
            calls_pending: self.pending().into(),
            requests_open: self.serving().into(),
            messages_queued: self.outbox.len() as u64,
            ..Gauges::default()
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn max_outgoing(&self) -> u32 {
        self.max_outgoing
    }

    /// The caller's slots from here up are beyond the peer's limit.
    pub(crate) fn slot_limit(&self) -> u16 {
        self.slot_limit
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn slots_allocated(&self, role: Role) -> u16 {
        self.sides.slots(role).len()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn has_caller_slots(&self) -> bool {
        !self.sides.caller.slots().is_empty()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn slot(&self, id: SlotId) -> Option<&Slot<S, D>> {
        self.sides.slots(id.role).get(id.index)
    }

    /// The host's data in a slot that has been allocated.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn data_mut(&mut self, id: SlotId) -> &mut D {
        self.sides.slots_mut(id.role)[id.index].data_mut()
    }

    /// Every call that has been sent has a lower number than this.
    pub(crate) fn next_number(&self) -> u64 {
        self.numbers.next()
    }

    /// Frees the caller's slots if no call is pending, and says whether it did.
    pub(crate) fn forget_calls(&mut self) -> bool {
        let is_idle = self.pending() == 0 && self.has_caller_slots();
        if is_idle {
            self.sides.caller.clear();
            self.outbox.forget(Role::Caller);
        }
        is_idle
    }

    /// Frees the callee's slots. Only a raised floor or a new session makes that safe.
    pub(crate) fn forget_served(&mut self) {
        for index in 0..self.slots_allocated(Role::Callee) {
            self.sides.callee.end(index, &mut self.outbox);
        }
        *self.sides.callee.slots_mut() = SlotTable::default();
        self.outbox.forget(Role::Callee);
        self.waiting = None;
    }

    /// Frees the queues that are empty.
    pub(crate) fn shrink(&mut self) {
        self.outbox.shrink();
    }

    #[cfg(test)]
    pub(crate) fn skip_numbers(&mut self, count: u64) {
        self.numbers.skip(count);
    }
}
