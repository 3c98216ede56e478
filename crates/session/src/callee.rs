//! The serving side: letting each request run at most once, and sending its reply.
//!
//! A slot remembers the number of its last call, and a request runs only if its own is higher.
//! The table is dropped only when the caller declares every earlier number settled, and from then
//! on that number stands in for it.

use packet_codec::wire::{
    CallRef, Direction, Flags, Fragment, Frame, Label, Status, Whole, Writer,
};

use crate::receive::Verdict;
use crate::session::Session;
use crate::slot::{FIRST_CALL, Role, SlotId, State};
use crate::storage::{Store, Table};

const CALLEE: usize = Role::Callee as usize;
/// No caller gets this far, and a peer that says so could make the numbers overflow.
const LAST_CALL: u64 = 1 << 62;

#[derive(Debug)]
pub(crate) struct Served {
    /// The highest call number seen, from which the 32 bits on the wire are extended.
    highest: u64,
    /// No call below this may start.
    floor: u64,
    /// The highest call that was refused for want of a slot. No other up to it may run either.
    turned_away: u64,
    /// Requests that are arriving or running.
    pub(crate) open: u32,
    /// Replies that are not known to be acknowledged, but for refusals due to closing.
    pub(crate) replying: u32,
}

impl Default for Served {
    fn default() -> Self {
        Self { highest: FIRST_CALL - 1, floor: FIRST_CALL, turned_away: 0, open: 0, replying: 0 }
    }
}

impl<S: Store> Session<S> {
    /// Answers the request in a slot with `len` bytes, at most [`max_outgoing`](Self::max_outgoing),
    /// which the host keeps until the slot is released or reused. A request that is only announced,
    /// or still arriving, can be answered too, to refuse it.
    ///
    /// Says whether the reply was taken: not if it is too long, or the slot awaits none.
    #[inline(always)]
    pub fn reply(&mut self, index: u16, label: Label, len: usize) -> bool {
        let id = SlotId { role: Role::Callee, index };
        let state = self.sides[CALLEE].slots.get(usize::from(index)).map(|slot| slot.state);
        match state {
            _ if len > self.max_outgoing as usize => return false,
            Some(State::Running) => {}
            Some(State::Announced | State::Receiving) => self.end_transfer(id),
            _ => return false,
        }
        self.served.open -= 1;
        self.served.replying += u32::from(label.status != Status::CLOSING);
        self.queue_message(id, label, len as u32);
        true
    }

    /// The straight line through [`handle_frame`](Self::handle_frame) for a request that is the newest
    /// yet, in a slot with nothing to end. `true` stands for [`Verdict::Request`]. With `false`
    /// nothing has changed, and the frame must go the long way.
    #[inline(always)]
    pub fn try_request(&mut self, request: &Whole<'_>) -> bool {
        let CallRef { slot: index, number } = request.call;
        let Some(slot) = self.sides[CALLEE].slots.get_mut(usize::from(index)) else { return false };
        let ahead = number.wrapping_sub(self.served.highest as u32) as i32;
        if ahead <= 0
            || !matches!(slot.state, State::Free | State::SendingWhole)
            || slot.number as u32 == number
            || self.draining
            || request.bytes.len() > self.settings.max_message as usize
        {
            return false;
        }
        self.served.replying -= u32::from(slot.state == State::SendingWhole);
        self.served.highest = self.served.highest.wrapping_add(ahead as u64);
        (slot.number, slot.state) = (self.served.highest, State::Running);
        self.served.open += 1;
        self.counters.requests += 1;
        true
    }

    #[inline]
    pub(crate) fn handle_request<'a>(&mut self, request: &Whole<'a>) -> Verdict<'a> {
        let index = request.call.slot;
        if let Err(verdict) = self.claim(request.call) {
            return verdict;
        }
        self.sides[CALLEE].slots[usize::from(index)].state = State::Running;
        self.served.open += 1;
        if let Some(status) = self.objection(index, request.bytes.len()) {
            return self.refuse(index, status);
        }
        self.counters.requests += 1;
        Verdict::Request { slot: index, method: request.label.code, bytes: request.bytes }
    }

    #[inline]
    pub(crate) fn handle_request_fragment<'a>(&mut self, part: &Fragment<'a>) -> Verdict<'a> {
        let id = SlotId { role: Role::Callee, index: part.call.slot };
        if self.sides[CALLEE].find(part.call).is_some_and(|slot| slot.state == State::Receiving) {
            return self.place(id, part);
        }
        if let Err(verdict) = self.claim(part.call) {
            return verdict;
        }
        self.served.open += 1;
        let announced = self.announce(id, part);
        self.objection(id.index, part.total as usize)
            .map_or(announced, |status| self.refuse(id.index, status))
    }

    /// Whether a request or a cancellation of this call would make the callee's table grow.
    pub fn needs_new_slot(&self, call: CallRef) -> bool {
        (self.sides[CALLEE].slots.len()..self.settings.slots.into()).contains(&call.slot.into())
            && self.extend(call) >= self.served.floor
    }

    /// Refuses a call for whose slot the host has no room, in place of showing the session its
    /// frame. It writes the answer, as [`write`](Self::write) would, and gives its length.
    ///
    /// Nothing keeps that answer, so skip [`handle_end`](Self::handle_end): if it is lost, the
    /// request then comes again.
    pub fn turn_away(&mut self, call: CallRef, buffer: &mut [u8]) -> usize {
        self.forbid(call);
        let (direction, label) = (Direction::Reply, Label { status: Status::OVERLOADED, code: 0 });
        let mut writer = Writer::new(buffer, self.crc);
        writer.push(&Frame::Whole(Whole { direction, call, label, bytes: &[] }));
        writer.finish(&self.header(Flags::NONE))
    }

    /// Makes sure that a call which has no slot never runs. That is all that its cancellation needs.
    pub fn forbid(&mut self, call: CallRef) {
        let number = self.extend(call);
        self.served.turned_away = self.served.turned_away.max(number);
        self.served.highest = self.served.highest.max(number);
    }

    pub(crate) fn handle_cancel<'a>(&mut self, call: CallRef) -> Verdict<'a> {
        // A cancellation that overtakes its request takes the slot, so that the request never runs.
        if self.sides[CALLEE].find(call).is_some_and(|slot| slot.is_open()) {
            self.end_served(call.slot);
        } else if let Err(verdict) = self.claim(call) {
            return verdict;
        }
        Verdict::Abandoned { slot: call.slot }
    }

    pub(crate) fn handle_settled<'a>(&mut self, settled: u64) -> Verdict<'a> {
        if settled <= self.served.highest.max(self.served.floor) {
            return Verdict::Nothing;
        }
        if settled > LAST_CALL {
            return Verdict::Invalid;
        }
        for index in 0..self.sides[CALLEE].slots.len() {
            self.end_served(index as u16);
        }
        self.sides[CALLEE] = Default::default();
        self.outbox.forget(Role::Callee);
        (self.served.highest, self.served.floor) = (settled - 1, settled);
        Verdict::Settled
    }

    /// Gives the slot to a call that has not been seen before, ending what it held.
    #[inline(always)]
    fn claim<'a>(&mut self, call: CallRef) -> Result<(), Verdict<'a>> {
        let (number, index) = (self.extend(call), usize::from(call.slot));
        if number < self.served.floor {
            return Err(self.duplicate());
        }
        if index >= self.sides[CALLEE].slots.len() {
            if call.slot >= self.settings.slots {
                return Err(Verdict::Invalid);
            }
            self.sides[CALLEE].slots.set_len(index + 1);
        }
        let slot = &mut self.sides[CALLEE].slots[index];
        // The second test is for a call that stayed open while 2³¹ others came and went.
        if number <= slot.number || (slot.is_open() && slot.number as u32 == call.number) {
            return Err(self.duplicate());
        }
        slot.number = number;
        if slot.is_open() {
            self.end_served(call.slot);
        }
        self.served.highest = self.served.highest.max(number);
        Ok(())
    }

    /// A call's whole number.
    #[inline(always)]
    fn extend(&self, call: CallRef) -> u64 {
        let ahead = call.number.wrapping_sub(self.served.highest as u32) as i32;
        self.served.highest.wrapping_add_signed(ahead.into())
    }

    /// Why the request that has just claimed a slot must not run.
    #[inline(always)]
    fn objection(&self, index: u16, len: usize) -> Option<Status> {
        if self.draining {
            Some(Status::CLOSING)
        } else if len > self.settings.max_message as usize {
            Some(Status::REQUEST_TOO_LARGE)
        } else {
            let number = self.sides[CALLEE].slots[usize::from(index)].number;
            (number <= self.served.turned_away).then_some(Status::OVERLOADED)
        }
    }

    #[cold]
    fn refuse<'a>(&mut self, index: u16, status: Status) -> Verdict<'a> {
        self.reply(index, Label { status, code: 0 }, 0);
        Verdict::Abandoned { slot: index }
    }

    /// Frees a slot, whatever it holds.
    pub(crate) fn end_served(&mut self, index: u16) {
        self.end_transfer(SlotId { role: Role::Callee, index });
        let slot = &mut self.sides[CALLEE].slots[usize::from(index)];
        match core::mem::take(&mut slot.state) {
            State::Announced | State::Receiving | State::Running => self.served.open -= 1,
            State::SendingWhole | State::SendingParts => {
                self.served.replying -= u32::from(slot.label.status != Status::CLOSING);
            }
            State::Free | State::Cancelled => {}
        }
    }
}
