//! The calling side: starting a call, cancelling it, and taking its reply.

use packet_codec::wire::{Fragment, Label, Status, Whole};

use crate::outbox::Queue;
use crate::receive::Verdict;
use crate::session::{Phase, Session};
use crate::slot::{FIRST_CALL, Role, Slot, SlotId, State};
use crate::storage::{Store, Table};

const NO_SLOT: u16 = u16::MAX;
const CALLER: usize = Role::Caller as usize;

#[derive(Debug)]
pub(crate) struct Calls {
    pub(crate) next_number: u64,
    pub(crate) pending: u32,
    /// The most recently freed slot, which is the likeliest to be in the cache.
    free: u16,
    /// Slots from here up are not to be used.
    pub(crate) limit: u16,
}

impl Calls {
    pub(crate) fn new(limit: u16) -> Self {
        Self { next_number: FIRST_CALL, pending: 0, free: NO_SLOT, limit }
    }
}

/// Why a call was not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallRefusal {
    /// Every slot holds a call.
    #[error("every slot holds a call: wait for one to complete")]
    NoSlot,
    /// The request is over this many bytes, which is the lower of the two sides' limits.
    #[error("the request is over the limit of {0} bytes")]
    TooLarge(u32),
    /// The session is closing or closed.
    #[error("the session is closing")]
    Closing,
}

impl<S: Store> Session<S> {
    /// Starts a call with a request of `len` bytes, and gives its slot. The host keeps the request
    /// until a [`Verdict`] names the slot, it cancels the call, or the session closes.
    ///
    /// # Errors
    /// If the call cannot start. Nothing has changed then.
    #[inline(always)]
    pub fn call(&mut self, method: u16, len: usize) -> Result<u16, CallRefusal> {
        if self.draining {
            return Err(CallRefusal::Closing);
        }
        if len > self.max_outgoing as usize {
            return Err(CallRefusal::TooLarge(self.max_outgoing));
        }
        if self.calls.free == NO_SLOT {
            self.add_slot()?;
        }
        let index = self.calls.free;
        let slot = &mut self.sides[CALLER].slots[usize::from(index)];
        self.calls.free = slot.next_free;
        slot.number = self.calls.next_number;
        self.calls.next_number += 1;
        self.calls.pending += 1;
        self.counters.calls += 1;
        let label = Label { status: Status::OK, code: method };
        self.queue_message(SlotId { role: Role::Caller, index }, label, len as u32);
        Ok(index)
    }

    /// Ends the call in a slot, and tells the peer. Says whether the request may have run, or
    /// `None` if the slot holds no call.
    pub fn cancel(&mut self, index: u16) -> Option<bool> {
        let slot =
            self.sides[CALLER].slots.get(usize::from(index)).filter(|slot| slot.is_open())?;
        let sent = slot.sent;
        let id = SlotId { role: Role::Caller, index };
        self.end_transfer(id);
        self.free_call(index);
        if sent && matches!(self.phase, Phase::Confirming | Phase::Open) {
            let slot = &mut self.sides[CALLER].slots[usize::from(index)];
            slot.state = State::Cancelled;
            self.outbox.push_back(Queue::Small, id, slot);
        }
        Some(sent)
    }

    /// Slots from here up are beyond the peer's limit. Calls made before the handshake may lie
    /// there: [`cancel`](Self::cancel) them on [`Verdict::Challenged`].
    pub fn slot_limit(&self) -> u16 {
        self.calls.limit
    }

    /// The straight line through [`handle_frame`](Self::handle_frame) for the reply to a request
    /// that went whole. `true` stands for [`Verdict::Reply`]. With `false` nothing has changed, and
    /// the frame must go the long way.
    #[inline(always)]
    pub fn try_reply(&mut self, reply: &Whole<'_>) -> bool {
        let slot = self.sides[CALLER].find(reply.call);
        let is_awaited = slot.is_some_and(|slot| slot.state == State::SendingWhole && slot.sent);
        if is_awaited {
            self.free_call(reply.call.slot);
        }
        is_awaited
    }

    #[inline]
    pub(crate) fn handle_reply<'a>(&mut self, reply: &Whole<'a>) -> Verdict<'a> {
        let index = reply.call.slot;
        if !self.sides[CALLER].find(reply.call).is_some_and(|slot| slot.is_open() && slot.sent) {
            return self.duplicate();
        }
        self.end_transfer(SlotId { role: Role::Caller, index });
        self.free_call(index);
        Verdict::Reply { slot: index, label: reply.label, bytes: reply.bytes }
    }

    #[inline]
    pub(crate) fn handle_reply_fragment<'a>(&mut self, part: &Fragment<'a>) -> Verdict<'a> {
        let id = SlotId { role: Role::Caller, index: part.call.slot };
        match self.sides[CALLER].find(part.call) {
            Some(slot) if slot.state == State::Receiving => self.place(id, part),
            Some(slot) if slot.is_open() && slot.sent => {
                self.end_transfer(id);
                self.announce(id, part)
            }
            _ => self.duplicate(),
        }
    }

    #[inline(always)]
    pub(crate) fn free_call(&mut self, index: u16) {
        let slot = &mut self.sides[CALLER].slots[usize::from(index)];
        slot.state = State::Free;
        self.calls.pending -= 1;
        if index < self.calls.limit {
            (slot.next_free, self.calls.free) = (self.calls.free, index);
        }
    }

    #[cold]
    fn add_slot(&mut self) -> Result<(), CallRefusal> {
        let slots = &mut self.sides[CALLER].slots;
        let index = slots.len();
        if index >= self.calls.limit.into() {
            return Err(CallRefusal::NoSlot);
        }
        slots.set_len(index + 1);
        slots[index] = Slot { next_free: NO_SLOT, ..Slot::default() };
        self.calls.free = index as u16;
        Ok(())
    }

    /// Sets the slot limit, and links the free slots below it anew.
    pub(crate) fn limit_slots(&mut self, limit: u16) {
        (self.calls.limit, self.calls.free) = (limit, NO_SLOT);
        let usable = self.sides[CALLER].slots.iter_mut().zip(0..limit);
        for (slot, index) in usable.filter(|(slot, _)| !slot.is_open()) {
            (slot.next_free, self.calls.free) = (self.calls.free, index);
        }
    }

    /// Frees the calling side's tables. No call may be pending.
    pub(crate) fn forget_calls(&mut self) {
        self.sides[CALLER] = Default::default();
        self.outbox.forget(Role::Caller);
        self.calls.free = NO_SLOT;
    }
}
