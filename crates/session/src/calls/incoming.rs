//! The frames that arrive for calls: requests, replies, their fragments, and cancellations.

use packet_codec::wire::{CallRef, Direction, Fragment, Label, RequestKind, Status, Whole};

use super::callee::Claimed;
use super::slot::{AtPeer, Role, Slot, SlotId, State};
use super::{Calls, Rejection, Stored, Totals};
use crate::storage::Store;

impl<S: Store, D: Default> Calls<S, D> {
    /// Starts on a packet's frames. It `is_late` if packets sent after it may have been read.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn begin_packet(&mut self, is_late: bool) {
        self.sides.callee.begin_packet(is_late);
    }

    /// The usual request in one frame, which is to run. Gives the data that its slot's last call
    /// left. For any other it changes nothing, and [`handle_request`](Self::handle_request) decides.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn handle_routine_request(&mut self, request: &Whole<'_>) -> Option<&mut D> {
        let is_plain = RequestKind::of(request.label) == RequestKind::PLAIN;
        if !is_plain || self.draining || request.bytes.len() > self.max_incoming as usize {
            return None;
        }
        let slot = self.sides.callee.claim_routine(request.call)?;
        slot.run();
        self.totals.requests += 1;
        Some(slot.data_mut())
    }

    /// A request in one frame, which takes its slot and so ends whatever that held. If the callee's
    /// table must grow, `may_grow` is asked for so many more slots. Gives the status to answer with,
    /// if the handler must not run.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn handle_request(
        &mut self,
        request: &Whole<'_>,
        may_grow: impl FnOnce(u16) -> bool,
    ) -> Result<Option<Status>, Rejection> {
        let message = (request.label, request.bytes.len());
        self.claim(request.call, message, may_grow, (Slot::run, true))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn claim(
        &mut self,
        call: CallRef,
        (label, len): (Label, usize),
        may_grow: impl FnOnce(u16) -> bool,
        (begin, is_whole): (impl FnOnce(&mut Slot<S, D>), bool),
    ) -> Result<Option<Status>, Rejection> {
        let Claimed { slot, is_forbidden } =
            self.totals.note(self.sides.callee.claim(call, &mut self.outbox, may_grow))?;
        begin(slot);
        let is_too_large = len > self.max_incoming as usize;
        let is_closed = self.is_closed_to(RequestKind::of(label));
        let refusal =
            (is_closed || is_too_large || is_forbidden).then(|| refusal(is_closed, is_too_large));
        self.totals.requests += u64::from(is_whole && refusal.is_none());
        Ok(refusal)
    }

    /// A reply in one frame, which frees its slot.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn handle_reply(&mut self, reply: &Whole<'_>) -> Result<&mut Slot<S, D>, Rejection> {
        let slot = self.sides.caller.close_if(
            reply.call.slot,
            #[cfg_attr(not(debug_assertions), inline(always))]
            |slot| {
                slot.awaits_reply(reply.call.number).then_some(())?;
                if slot.state() != State::SendingWhole {
                    self.outbox.end_transfer(slot);
                }
                Some(AtPeer::Nothing)
            },
        );
        self.totals.note(slot.ok_or(Rejection::Duplicate))
    }

    /// Whether a fragment belongs to a message that has been admitted and is not yet whole. If not,
    /// it may [`announce`](Self::announce) one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_receiving(&self, fragment: &Fragment<'_>) -> bool {
        let slot = self.slot(SlotId::receiving(fragment));
        slot.is_some_and(|slot| slot.is_receiving(fragment.call.number))
    }

    /// Begins the message that a fragment is the first to arrive of. The host then
    /// [admits](Self::admit) it, or else refuses the request or cancels the call. Gives the status
    /// to refuse a request with, where the protocol demands that.
    pub(crate) fn announce(
        &mut self,
        fragment: &Fragment<'_>,
        may_grow: impl FnOnce(u16) -> bool,
    ) -> Result<Option<Status>, Rejection> {
        let call = fragment.call;
        if fragment.direction == Direction::Request {
            let begin = |slot: &mut Slot<S, D>| slot.announce(fragment);
            let message = (fragment.label, fragment.total as usize);
            return self.claim(call, message, may_grow, (begin, false));
        }
        let slot = self.sides.caller.slots_mut().get_mut(call.slot);
        let slot = slot.filter(|slot| slot.awaits_reply(call.number));
        let slot = self.totals.note(slot.ok_or(Rejection::Duplicate))?;
        self.outbox.end_transfer(slot);
        slot.announce(fragment);
        Ok(None)
    }

    /// Agrees to collect an announced message, unless it is over this side's limit.
    pub(crate) fn admit(&mut self, id: SlotId) -> bool {
        let slot = self.sides.get_mut(id).filter(|slot| slot.state() == State::Announced);
        slot.filter(|slot| slot.len() <= self.max_incoming).map(Slot::admit).is_some()
    }

    /// Records a fragment of a message that [is being received](Self::is_receiving). With the last
    /// one a request is running, and a reply's slot is free.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn place(&mut self, fragment: &Fragment<'_>) -> Result<(Stored, &mut D), Rejection> {
        let id = SlotId::receiving(fragment);
        let slot = &mut self.sides.slots_mut(id.role)[id.index];
        if (slot.len(), slot.label()) != (fragment.total, fragment.label) || !fragment.is_valid() {
            return Err(Rejection::Invalid);
        }
        let transfer = slot.transfer().ok_or(Rejection::Invalid)?;
        let stored = transfer.receive(fragment.offset, fragment.bytes.len() as u32);
        let stored = self.totals.note(stored.ok_or(Rejection::Duplicate))?;
        self.totals.fragment_bytes += fragment.bytes.len() as u64;
        if stored == Stored::Complete {
            self.totals.requests += u64::from(id.role == Role::Callee);
            match id.role {
                Role::Callee => slot.run(),
                Role::Caller => _ = self.sides.caller.close_if(id.index, |_| Some(AtPeer::Nothing)),
            }
        }
        Ok((stored, self.data_mut(id)))
    }

    /// What [`place`](Self::place) comes to in the middle of a message. For any other fragment it
    /// changes nothing.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn append(&mut self, fragment: &Fragment<'_>) -> Option<&mut D> {
        let slot = self.sides.get_mut(SlotId::receiving(fragment))?;
        let is_expected = slot.is_receiving(fragment.call.number)
            && (slot.len(), slot.label()) == (fragment.total, fragment.label);
        let len = fragment.bytes.len() as u32;
        (is_expected && slot.transfer()?.receive_consecutive(fragment.offset, len)).then_some(())?;
        self.totals.fragment_bytes += u64::from(len);
        Some(slot.data_mut())
    }

    /// A `CANCEL`, which frees its slot.
    pub(crate) fn handle_cancel(
        &mut self,
        call: CallRef,
        may_grow: impl FnOnce(u16) -> bool,
    ) -> Result<(), Rejection> {
        self.totals.note(self.sides.callee.cancel(call, &mut self.outbox, may_grow))
    }

    /// The `settled` field of a `PING`. If this says `true`, every slot of the callee is free: let
    /// go of the host's data in them, and then call [`forget_served`](Self::forget_served).
    pub(crate) fn handle_settled(&mut self, settled: u64) -> Result<bool, Rejection> {
        self.sides.callee.settle(settled, &mut self.outbox)
    }

    /// Whether a request or a cancellation of this call would make the callee's table grow.
    pub(crate) fn needs_new_slot(&self, call: CallRef) -> bool {
        self.sides.callee.needs_new_slot(call)
    }

    /// Makes sure that a call which has no slot never runs.
    pub(crate) fn forbid(&mut self, call: CallRef) {
        self.sides.callee.forbid(call);
    }

    /// Whether a reply is awaited by a call whose request went whole.
    pub(crate) fn is_routine_reply(&self, reply: &Whole<'_>) -> bool {
        self.slot(SlotId::caller(reply.call.slot)).is_some_and(|slot| {
            slot.state() == State::SendingWhole && slot.awaits_reply(reply.call.number)
        })
    }

    /// Whether a request would run, and its slot holds nothing but perhaps a reply in one frame.
    pub(crate) fn is_routine_request(&self, request: &Whole<'_>) -> bool {
        let slot = self.sides.callee.slots().get(request.call.slot);
        slot.is_some_and(|slot| {
            matches!(slot.state(), State::Free | State::SendingWhole)
                && !slot.has_number(request.call.number)
        }) && self.sides.callee.is_newest(request.call)
            && !self.draining
            && request.bytes.len() <= self.max_incoming as usize
    }

    /// Whether a fragment has only new bytes for a message that is being received, and not the last.
    pub(crate) fn is_routine_fragment(&mut self, fragment: &Fragment<'_>) -> bool {
        let expected = (fragment.total, fragment.label);
        self.is_receiving(fragment)
            && fragment.is_valid()
            && (self.sides.get_mut(SlotId::receiving(fragment)))
                .filter(|slot| (slot.len(), slot.label()) == expected)
                .and_then(Slot::transfer)
                .is_some_and(|transfer| {
                    transfer.is_inner_gap(fragment.offset, fragment.bytes.len() as u32)
                })
    }
}

impl Totals {
    /// Counts a frame's result if it is a duplicate, and passes it on.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn note<T>(&mut self, result: Result<T, Rejection>) -> Result<T, Rejection> {
        if let Err(Rejection::Duplicate) = result {
            self.duplicates += 1;
        }
        result
    }
}

#[cold]
#[inline(never)]
fn refusal(is_draining: bool, is_too_large: bool) -> Status {
    match (is_draining, is_too_large) {
        (true, _) => Status::CLOSING,
        (_, true) => Status::REQUEST_TOO_LARGE,
        _ => Status::OVERLOADED,
    }
}
