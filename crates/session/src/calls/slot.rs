//! The record of one call, on the calling or on the serving side.

use packet_codec::wire::{Direction, Fragment, Frame, Label};

use super::transfer::Transfer;
use crate::storage::Store;

/// This side's part in a call. Either end of a session can play both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// It sends the request.
    #[default]
    Caller = 0,
    /// It sends the reply.
    Callee = 1,
}

impl Role {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn sends(self) -> Direction {
        match self {
            Self::Caller => Direction::Request,
            Self::Callee => Direction::Reply,
        }
    }

    /// The side that sends the messages of this direction.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn sending(direction: Direction) -> Self {
        match direction {
            Direction::Request => Self::Caller,
            Direction::Reply => Self::Callee,
        }
    }

    /// The side that receives them.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn receiving(direction: Direction) -> Self {
        match direction {
            Direction::Request => Self::Callee,
            Direction::Reply => Self::Caller,
        }
    }
}

/// A slot of either side, and so the message that is sent from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlotId {
    /// The side.
    pub role: Role,
    /// The slot within it.
    pub index: u16,
}

impl SlotId {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn caller(index: u16) -> Self {
        Self { role: Role::Caller, index }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn callee(index: u16) -> Self {
        Self { role: Role::Callee, index }
    }

    /// The slot that a received fragment is for.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn receiving(fragment: &Fragment<'_>) -> Self {
        Self { role: Role::receiving(fragment.direction), index: fragment.call.slot }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Free,
    /// A message goes out in one frame. A caller stays here until the reply comes.
    SendingWhole,
    /// The same for a message in fragments.
    SendingFragments,
    /// A first fragment came, and the host has yet to admit the message.
    Announced,
    /// Caller only: a first fragment came, and the reply waits for room.
    Held,
    /// Fragments are coming in.
    Receiving,
    /// Callee only: the handler has the request.
    Running,
}

/// What the callee may hold of the call that a caller's slot is numbered for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum AtPeer {
    /// Nothing. If the slot holds a call, none of it has left, and it has no number yet.
    #[default]
    Nothing,
    /// Some or all of the request of the slot's present call.
    PresentCall,
    /// A call that was cancelled. The callee keeps it until it gets a `CANCEL`, or a later request
    /// in the slot. The slot may meanwhile hold another call, none of which has left.
    CancelledCall,
}

/// The low 15 bits of the number of the unlogged packet that took a message. Far fewer packets are
/// in flight, so only a slot that has long held its message can pass for another packet's, and a
/// needless copy of that does no harm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PacketMark(u16);

impl PacketMark {
    /// The default is no packet's.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn of(number: u64) -> Self {
        Self(number as u16 | 1 << 15)
    }
}

/// A bit of `Slot::queued` that no queue has. Caller only: the callee is to be told that the reply
/// which is being received may go on.
const OWES_RESUME: u8 = 1 << 6;

/// One call at a time, with the host's own data `D` for it.
///
/// In the states that move fragments, `transfer` exists and describes a message of `len` bytes.
// The order is fixed so that what a small call touches lies together, at the front.
#[repr(C)]
pub(crate) struct Slot<S: Store, D> {
    /// The number of the last call that was on the wire in this slot, or zero if none was.
    number: u64,
    /// The length and label of the message that is going out or coming in.
    len: u32,
    label: Label,
    state: State,
    at_peer: AtPeer,
    /// One bit for each of the queues that has an entry for this slot.
    queued: u8,
    /// Caller only: the request goes with a `DEADLINE`. It is false while the slot is free.
    is_timed: bool,
    /// Caller only: the next slot of the free list.
    next_free: u16,
    packet: PacketMark,
    data: D,
    /// Made for the slot's first message in fragments, and kept for the later ones.
    transfer: Option<S::Boxed<Transfer<S>>>,
}

impl<S: Store, D: Default> Default for Slot<S, D> {
    fn default() -> Self {
        Self {
            number: 0,
            len: 0,
            label: Label::default(),
            state: State::Free,
            at_peer: AtPeer::Nothing,
            queued: 0,
            is_timed: false,
            next_free: 0,
            packet: PacketMark::default(),
            data: D::default(),
            transfer: None,
        }
    }
}

impl<S: Store, D> Slot<S, D> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn state(&self) -> State {
        self.state
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_open(&self) -> bool {
        self.state != State::Free
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    /// The length of the message that the slot is to send in one frame, with any `DEADLINE`, or
    /// else zero.
    pub(super) fn whole_len(&self) -> u32 {
        let deadline = if self.is_timed { Frame::DEADLINE_LEN as u32 } else { 0 };
        if self.state == State::SendingWhole { self.len + deadline } else { 0 }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn label(&self) -> Label {
        self.label
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn number(&self) -> u64 {
        self.number
    }

    /// Whether the slot's last call on the wire had these low 32 bits in its number.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn has_number(&self, low_bits: u32) -> bool {
        if self.number as u32 != low_bits {
            return false;
        }
        core::hint::cold_path();
        self.number != 0
    }

    /// Whether this caller's slot awaits the reply to the call with this number.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn awaits_reply(&self, low_bits: u32) -> bool {
        self.number as u32 == low_bits && self.at_peer == AtPeer::PresentCall
    }

    /// Whether the slot has sent the message of the call with this number in one frame, and still
    /// holds it. A caller's slot keeps its last number until its next request leaves.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_sending_whole(&self, role: Role, low_bits: u32) -> bool {
        self.state == State::SendingWhole
            && self.number as u32 == low_bits
            && (role == Role::Callee || self.at_peer == AtPeer::PresentCall)
    }

    /// Whether the fragments of the call with this number are being collected here.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_receiving(&self, low_bits: u32) -> bool {
        self.number as u32 == low_bits && self.state == State::Receiving
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn at_peer(&self) -> AtPeer {
        self.at_peer
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn data(&self) -> &D {
        &self.data
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn data_mut(&mut self) -> &mut D {
        &mut self.data
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn transfer(&mut self) -> Option<&mut Transfer<S>> {
        self.transfer.as_deref_mut()
    }

    /// The transfer, if the slot is sending a message in fragments.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn outgoing(&mut self) -> Option<&mut Transfer<S>> {
        self.transfer.as_deref_mut().filter(|_| self.state == State::SendingFragments)
    }

    /// Callee only: a new call takes the slot.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn claim(&mut self, number: u64) {
        (self.number, self.state) = (number, State::Free);
    }

    /// Callee only: the request is whole.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn run(&mut self) {
        self.state = State::Running;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn send_whole(&mut self, label: Label, len: u32) {
        (self.state, self.label, self.len) = (State::SendingWhole, label, len);
        self.packet = PacketMark::default();
    }

    pub(super) fn packet(&self) -> PacketMark {
        self.packet
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn set_packet(&mut self, packet: PacketMark) {
        self.packet = packet;
    }

    pub(super) fn send_fragments(&mut self, label: Label, len: u32, serial: u32) {
        (self.state, self.label, self.len) = (State::SendingFragments, label, len);
        self.transfer.get_or_insert_default().begin(len, serial);
    }

    /// Caller only: some of the request has left, under this number.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn mark_sent(&mut self, number: u64) {
        (self.number, self.at_peer) = (number, AtPeer::PresentCall);
    }

    pub(super) fn announce(&mut self, fragment: &Fragment<'_>) {
        (self.state, self.label, self.len) = (State::Announced, fragment.label, fragment.total);
    }

    pub(super) fn hold(&mut self) {
        self.state = State::Held;
    }

    pub(super) fn owes_resume(&self) -> bool {
        self.is_queued(OWES_RESUME) && self.state == State::Receiving
    }

    pub(super) fn set_owes_resume(&mut self, owes: bool) {
        self.queued = self.queued & !OWES_RESUME | if owes { OWES_RESUME } else { 0 };
    }

    /// Starts to collect the message that was announced.
    pub(super) fn admit(&mut self) {
        self.state = State::Receiving;
        self.set_owes_resume(false);
        self.transfer.get_or_insert_default().begin(self.len, 0);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn free(&mut self, at_peer: AtPeer) {
        (self.state, self.at_peer, self.is_timed) = (State::Free, at_peer, false);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_timed(&self) -> bool {
        self.is_timed
    }

    pub(super) fn set_timed(&mut self, is_timed: bool) {
        self.is_timed = is_timed;
    }

    /// Callee only: the request that is to run has so many bytes.
    pub(super) fn set_len(&mut self, len: u32) {
        self.len = len;
    }

    /// Caller only: whether the callee is still to be told that the call with this number ended.
    pub(super) fn owes_cancel(&self, low_bits: u32) -> bool {
        self.at_peer == AtPeer::CancelledCall && self.has_number(low_bits)
    }

    /// Caller only: the callee holds nothing of this slot any more.
    pub(super) fn forget_peer(&mut self) {
        self.at_peer = AtPeer::Nothing;
    }

    /// Sets a queue's bit, and says whether it was clear.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn join_queue(&mut self, bit: u8) -> bool {
        let is_new = self.queued & bit == 0;
        self.queued |= bit;
        is_new
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_queued(&self, bit: u8) -> bool {
        self.queued & bit != 0
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn leave_queue(&mut self, bit: u8) {
        self.queued &= !bit;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn next_free(&mut self) -> &mut u16 {
        &mut self.next_free
    }
}
