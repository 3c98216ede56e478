//! The serving side, on which at-most-once execution rests.
//!
//! A slot remembers the number of its last call, and a request runs only if its own is higher.
//! The table is dropped only when the caller declares every earlier number settled, and from then
//! on that number, the floor, stands in for it.

use packet_codec::wire::{CallRef, Label, Status};

use super::numbers::FIRST_CALL;
use super::outbox::Outbox;
use super::slot::{AtPeer, Slot, SlotId, State};
use super::table::SlotTable;
use crate::storage::Store;

/// No caller gets this far, and a peer that says so could make the numbers overflow.
const LAST_CALL: u64 = 1 << 62;
/// The furthest ahead that a new call is believed to be, in a packet that others have overtaken.
///
/// A call that stayed open while 2³¹ others passed extends to a number in the future, so a late
/// frame of it looks like a new call, at a random distance. A real new call that is turned down by
/// this limit loses nothing: its packet goes unacknowledged, and it is sent again.
const LONGEST_LATE_LEAD: i32 = 1 << 16;

/// Why a frame changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    /// It has arrived before, or its call has ended.
    Duplicate,
    /// It breaks the protocol.
    Invalid,
    /// It may be a late frame of a call that ended. Its packet must not be acknowledged.
    Ambiguous,
    /// It needs a new slot, and the host has no room for one. Its call will never run.
    NoRoom,
    /// It is part of a reply that waits for room. Its packet must go unacknowledged.
    Held,
}

/// A slot that a new request has taken.
pub(super) struct Claimed<'a, S: Store, D> {
    pub(super) slot: &'a mut Slot<S, D>,
    /// Whether the request must be refused as overloaded, because a copy of it may have been.
    pub(super) is_forbidden: bool,
}

/// The slots of the peer's calls.
///
/// No slot's number, nor `forbidden_up_to`, nor `floor - 1`, is above `highest`. `open` and
/// `replying` count the slots in their states.
pub(super) struct Callee<S: Store, D: Default> {
    /// The highest call number seen, from which the 32 bits on the wire are extended.
    highest: u64,
    /// Requests that are arriving or running.
    open: u32,
    /// Replies that are not known to be acknowledged. Refusals due to closing are left out: `CLOSE`
    /// says as much, and a caller that kept calling could otherwise put it off for ever.
    replying: u32,
    /// No call below this may start.
    floor: u64,
    /// The highest call that was refused for want of a slot. With no slot to remember each such
    /// call in, no other up to it may run either.
    forbidden_up_to: u64,
    /// The peer may use the slots below this.
    limit: u16,
    /// Whether packets that were sent after the one being read may have been read already.
    packet_is_late: bool,
    slots: SlotTable<S, D>,
}

impl<S: Store, D: Default> Callee<S, D> {
    pub(super) fn new(limit: u16) -> Self {
        Self {
            highest: FIRST_CALL - 1,
            open: 0,
            replying: 0,
            floor: FIRST_CALL,
            forbidden_up_to: 0,
            limit,
            packet_is_late: false,
            slots: SlotTable::default(),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn open(&self) -> u32 {
        self.open
    }

    pub(super) fn replying(&self) -> u32 {
        self.replying
    }

    pub(super) fn limit(&self) -> u16 {
        self.limit
    }

    pub(super) fn set_limit(&mut self, limit: u16) {
        self.limit = limit;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn slots(&self) -> &SlotTable<S, D> {
        &self.slots
    }

    /// The slots, for changes that neither begin nor end a request or a reply.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn slots_mut(&mut self) -> &mut SlotTable<S, D> {
        &mut self.slots
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn begin_packet(&mut self, is_late: bool) {
        self.packet_is_late = is_late;
    }

    /// Whether a call is newer than any seen, beyond doubt.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_newest(&self, call: CallRef) -> bool {
        (1..=LONGEST_LATE_LEAD).contains(&self.lead(call))
    }

    /// How far a call's number lies beyond the highest seen.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn lead(&self, call: CallRef) -> i32 {
        call.number.wrapping_sub(self.highest as u32) as i32
    }

    /// A call's whole number.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn extend(&self, call: CallRef) -> u64 {
        self.highest.wrapping_add_signed(self.lead(call).into())
    }

    pub(super) fn needs_new_slot(&self, call: CallRef) -> bool {
        (self.slots.len()..self.limit).contains(&call.slot) && self.extend(call) >= self.floor
    }

    /// Makes sure that a call which has no slot never runs.
    pub(super) fn forbid(&mut self, call: CallRef) {
        let number = self.extend(call);
        self.forbidden_up_to = self.forbidden_up_to.max(number);
        self.highest = self.highest.max(number);
    }

    /// What [`claim`](Self::claim) comes to for the usual request: the newest, in a slot that holds
    /// at most a kept reply. For any other it changes nothing.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn claim_routine(&mut self, call: CallRef) -> Option<&mut Slot<S, D>> {
        let lead = self.is_newest(call).then(|| self.lead(call) as u32)?;
        let slot = self.slots.get_mut(call.slot).filter(|slot| !slot.has_number(call.number))?;
        if slot.state() == State::SendingWhole && slot.label().status != Status::CLOSING {
            self.replying -= 1;
        } else if slot.is_open() {
            return None;
        }
        self.highest += u64::from(lead);
        slot.claim(self.highest);
        self.open += 1;
        Some(slot)
    }

    /// Gives its slot to a request that has not been seen before, ending what the slot held. The
    /// slot must then be made to run or to announce the request.
    ///
    /// If the table must grow, `may_grow` is asked for so many more slots.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn claim(
        &mut self,
        call: CallRef,
        outbox: &mut Outbox<S>,
        may_grow: impl FnOnce(u16) -> bool,
    ) -> Result<Claimed<'_, S, D>, Rejection> {
        if self.slots.get(call.slot).is_none() {
            let more = self.slots_lacking(call)?;
            self.grow(call, may_grow(more))?;
        }
        let (is_newest, number) = (self.is_newest(call), self.extend(call));
        let slot = &mut self.slots[call.slot];
        // The slot's own call is known by its low bits alone, however long it has been open.
        if slot.has_number(call.number) {
            return Err(Rejection::Duplicate);
        }
        let mut is_forbidden = false;
        if is_newest {
            self.highest = number;
        } else {
            core::hint::cold_path();
            if number <= slot.number() || number < self.floor {
                return Err(Rejection::Duplicate);
            } else if number > self.highest && self.packet_is_late {
                return Err(Rejection::Ambiguous);
            }
            is_forbidden = number <= self.forbidden_up_to;
            self.highest = self.highest.max(number);
        }
        vacate(slot, &mut self.open, &mut self.replying, outbox);
        slot.claim(number);
        self.open += 1;
        Ok(Claimed { slot, is_forbidden })
    }

    /// How many slots must be added for a call whose own is beyond the table.
    #[cold]
    fn slots_lacking(&self, call: CallRef) -> Result<u16, Rejection> {
        if self.extend(call) < self.floor {
            Err(Rejection::Duplicate)
        } else if call.slot >= self.limit {
            Err(Rejection::Invalid)
        } else if self.lead(call) > LONGEST_LATE_LEAD && self.packet_is_late {
            Err(Rejection::Ambiguous)
        } else {
            Ok(call.slot + 1 - self.slots.len())
        }
    }

    #[cold]
    fn grow(&mut self, call: CallRef, has_room: bool) -> Result<(), Rejection> {
        if !has_room {
            self.forbid(call);
            return Err(Rejection::NoRoom);
        }
        self.slots.grow_to(call.slot);
        Ok(())
    }

    /// Adds a slot ahead of the call that will need it, if `may_add` agrees to its index. Says whether
    /// it did.
    #[cfg(feature = "alloc")]
    pub(super) fn add_slot(&mut self, may_add: impl FnOnce(u16) -> bool) -> bool {
        let index = self.slots.len();
        let is_added = index < self.limit && may_add(index);
        if is_added {
            self.slots.grow_to(index);
        }
        is_added
    }

    /// Drops a call, in whatever state.
    pub(super) fn cancel(
        &mut self,
        call: CallRef,
        outbox: &mut Outbox<S>,
        may_grow: impl FnOnce(u16) -> bool,
    ) -> Result<(), Rejection> {
        let slot = self.slots.get(call.slot);
        if !slot.is_some_and(|slot| slot.is_open() && slot.has_number(call.number)) {
            // A `CANCEL` that overtakes its request takes the slot, so that the request never runs.
            self.claim(call, outbox, may_grow)?.slot.run();
        }
        self.end(call.slot, outbox);
        Ok(())
    }

    /// Answers a request that is running, or refuses one that is still arriving. Gives `None` if
    /// the slot awaits no reply.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn reply(
        &mut self,
        index: u16,
        label: Label,
        len: u32,
        outbox: &mut Outbox<S>,
    ) -> Option<&mut Slot<S, D>> {
        let slot = self.slots.get_mut(index)?;
        if slot.state() != State::Running {
            core::hint::cold_path();
            matches!(slot.state(), State::Announced | State::Receiving).then_some(())?;
            outbox.end_transfer(slot);
        }
        self.open -= 1;
        self.replying += u32::from(label.status != Status::CLOSING);
        outbox.enqueue(SlotId::callee(index), slot, label, len);
        Some(slot)
    }

    /// Frees a slot, whatever it holds.
    #[inline]
    pub(super) fn end(&mut self, index: u16, outbox: &mut Outbox<S>) -> &mut Slot<S, D> {
        let slot = &mut self.slots[index];
        vacate(slot, &mut self.open, &mut self.replying, outbox);
        slot.free(AtPeer::Nothing);
        slot
    }

    /// The caller declares that all its calls below `settled` have ended. If that is every call
    /// seen so far, this frees all the slots and says so.
    pub(super) fn settle(
        &mut self,
        settled: u64,
        outbox: &mut Outbox<S>,
    ) -> Result<bool, Rejection> {
        if settled <= self.highest.max(self.floor) {
            return Ok(false);
        }
        if settled > LAST_CALL {
            return Err(Rejection::Invalid);
        }
        (0..self.slots.len()).for_each(|index| _ = self.end(index, outbox));
        (self.highest, self.floor) = (settled - 1, settled);
        Ok(true)
    }
}

/// Takes what a slot holds out of the counts, before its state is overwritten.
#[cfg_attr(not(debug_assertions), inline(always))]
fn vacate<S: Store, D>(
    slot: &mut Slot<S, D>,
    open: &mut u32,
    replying: &mut u32,
    outbox: &mut Outbox<S>,
) {
    let is_counted = u32::from(slot.label().status != Status::CLOSING);
    if slot.state() == State::SendingWhole {
        *replying -= is_counted;
    } else if slot.is_open() {
        core::hint::cold_path();
        match slot.state() {
            State::SendingFragments => *replying -= is_counted,
            _ => *open -= 1,
        }
        outbox.end_transfer(slot);
    }
}
