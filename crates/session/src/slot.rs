//! The slots that hold calls, on the calling and on the serving side.

use packet_codec::wire::{CallRef, Direction, Label};

use crate::coverage::Coverage;
use crate::fill::MessageFill;
use crate::storage::{Store, Table};

/// Call numbers start just short of where their low 32 bits wrap, so that every session of any
/// length exercises the wrap.
pub(crate) const FIRST_CALL: u64 = (1 << 32) - 16;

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
    #[inline(always)]
    pub(crate) fn sends(self) -> Direction {
        match self {
            Self::Caller => Direction::Request,
            Self::Callee => Direction::Reply,
        }
    }

    pub(crate) fn sending(direction: Direction) -> Self {
        match direction {
            Direction::Request => Self::Caller,
            Direction::Reply => Self::Callee,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Free,
    /// A one-frame message goes out. A caller stays here until the reply comes.
    SendingWhole,
    /// The same for a message in fragments.
    SendingParts,
    /// A first fragment came, and the host has yet to admit the message.
    Announced,
    /// Fragments are coming in.
    Receiving,
    /// Callee only: the handler has the request.
    Running,
    /// Caller only: free, but the callee has yet to be told. A new call tells it just as well.
    Cancelled,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Slot {
    pub(crate) number: u64,
    /// Of the message that is going out or coming in.
    pub(crate) len: u32,
    pub(crate) label: Label,
    pub(crate) state: State,
    /// One bit for each of the outbox's queues that has an entry for this slot.
    pub(crate) queued: u8,
    /// Whether any of the message has left.
    pub(crate) sent: bool,
    /// Caller only: the next slot of the free list.
    pub(crate) next_free: u16,
}

impl Slot {
    #[inline(always)]
    pub(crate) fn call(&self, index: u16) -> CallRef {
        CallRef { slot: index, number: self.number as u32 }
    }

    #[inline(always)]
    pub(crate) fn is_open(&self) -> bool {
        !matches!(self.state, State::Free | State::Cancelled)
    }
}

/// What only a message in fragments needs. It is kept apart so that slots stay small.
pub(crate) struct Transfer<S: Store> {
    /// Receiving: what arrived. Sending: what is in flight or acknowledged.
    pub(crate) coverage: Coverage<S>,
    /// Nothing before this needs sending.
    pub(crate) cursor: u32,
    /// The end of the furthest range sent at normal priority.
    pub(crate) frontier: u32,
    pub(crate) pieces_in_flight: u32,
    /// Pieces logged before this position are of earlier messages. Their call numbers do not prove
    /// that: a peer can skip ahead until the 32 bits repeat.
    pub(crate) first_piece: u64,
    pub(crate) fill: MessageFill,
}

impl<S: Store> Default for Transfer<S> {
    fn default() -> Self {
        Self {
            coverage: Coverage::default(),
            cursor: 0,
            frontier: 0,
            pieces_in_flight: 0,
            first_piece: 0,
            fill: MessageFill::default(),
        }
    }
}

pub(crate) struct Side<S: Store> {
    pub(crate) slots: S::Table<Slot>,
    /// By slot; only as long as it has had to be.
    pub(crate) transfers: S::Table<Transfer<S>>,
}

impl<S: Store> Default for Side<S> {
    fn default() -> Self {
        Self { slots: Default::default(), transfers: Default::default() }
    }
}

impl<S: Store> Side<S> {
    /// The slot, if it holds or last held this call.
    #[inline(always)]
    pub(crate) fn find(&mut self, call: CallRef) -> Option<&mut Slot> {
        self.slots.get_mut(usize::from(call.slot)).filter(|slot| slot.number as u32 == call.number)
    }

    pub(crate) fn begin_transfer(&mut self, index: u16, len: u32) -> &mut Transfer<S> {
        let index = usize::from(index);
        if self.transfers.len() <= index {
            self.transfers.set_len(index + 1);
        }
        let transfer = &mut self.transfers[index];
        transfer.coverage.reset(len);
        (transfer.cursor, transfer.frontier, transfer.pieces_in_flight) = (0, 0, 0);
        transfer
    }
}
