//! One end of a stream.

use packet_codec::wire::{Label, Segment, SegmentKind, Status};
use rtt_clock::{Instant, Nanos};

use super::inbox::Inbox;
use super::outbox::Outbox;
use crate::hub::error::Cause;
use crate::hub::ids::{Deferred, StreamId};
use crate::hub::message::Buffer;

/// The pause before a segment that was refused goes again. It doubles with each further refusal.
const FIRST_RETRY: Nanos = Nanos::from_micros(200);
const LONGEST_RETRY: Nanos = Nanos::from_millis(100);

/// This side's part in the call that holds a stream open.
pub(in crate::hub) enum Side<B> {
    Opener {
        is_half_closed: bool,
    },
    Acceptor {
        /// The duty to answer the call, until that is done.
        deferred: Option<Deferred>,
        /// The final reply, while it waits for the peer to have every message.
        last: Option<(Label, B)>,
    },
}

/// How a stream has ended.
pub(in crate::hub) enum End<B> {
    /// Opener only: the final reply has come. The messages before it are still to be delivered.
    /// `cause` is what any `status` but `OK` means, which only the session could tell.
    Answered { status: Status, cause: Cause, reply: B },
    /// Acceptor only: the final reply has been given.
    Finished,
    /// Whatever has not been delivered is dropped.
    Failed { cause: Cause, may_have_run: bool },
}

/// Its parts have their own invariants, and none joins them.
pub(in crate::hub) struct Stream<B> {
    pub(in crate::hub) id: StreamId,
    /// What the opener calls it.
    pub(in crate::hub) number: u64,
    pub(in crate::hub) method: u16,
    pub(in crate::hub) side: Side<B>,
    pub(in crate::hub) inbox: Inbox<B>,
    pub(in crate::hub) outbox: Outbox<B>,
    pub(in crate::hub) end: Option<End<B>>,
    pub(in crate::hub) is_paused: bool,
    /// Whether its owner has found it full, and is to hear when that is over.
    pub(in crate::hub) awaits_room: bool,
    /// Whether the peer is still to be told the inbox's limit.
    pub(in crate::hub) owes_credit: bool,
    /// Whether it is among the streams that are due a visit.
    pub(super) is_due: bool,
    /// Whether it is among those that wait for a slot.
    pub(super) awaits_slot: bool,
    /// Whether its segments wait for its timer, since one has found no room.
    pub(in crate::hub) is_backing_off: bool,
    /// Whether the peer has answered one as overloaded, which may have been for its slot.
    pub(in crate::hub) wants_low_slot: bool,
    /// When its timer fires, or `Instant::MAX`.
    pub(super) retry_at: Instant,
    pause: Nanos,
}

impl<B: Buffer> Stream<B> {
    pub(super) fn new(id: StreamId, number: u64, method: u16, side: Side<B>) -> Self {
        Self {
            id,
            number,
            method,
            side,
            inbox: Inbox::new(),
            outbox: Outbox::new(),
            end: None,
            is_paused: false,
            awaits_room: false,
            owes_credit: false,
            is_due: false,
            awaits_slot: false,
            is_backing_off: false,
            wants_low_slot: false,
            retry_at: Instant::MAX,
            pause: FIRST_RETRY,
        }
    }

    pub(in crate::hub) fn is_opener(&self) -> bool {
        matches!(self.side, Side::Opener { .. })
    }

    /// Whether its owner has finished it, and so wants none of its messages.
    #[inline]
    pub(in crate::hub) fn is_finishing(&self) -> bool {
        matches!(self.side, Side::Acceptor { last: Some(_), .. })
    }

    #[inline]
    pub(in crate::hub) fn has_failed(&self) -> bool {
        matches!(self.end, Some(End::Failed { .. }))
    }

    /// Whether this side may still send messages.
    #[inline]
    pub(in crate::hub) fn is_sending(&self) -> bool {
        self.end.is_none()
            && !self.is_finishing()
            && !matches!(self.side, Side::Opener { is_half_closed: true })
    }

    /// The segment that states this side's credit.
    pub(in crate::hub) fn credit(&self) -> Segment {
        let (is_from_opener, offset) = (self.is_opener(), self.inbox.limit());
        Segment { kind: SegmentKind::Credit, is_from_opener, stream: self.number, offset }
    }

    pub(super) fn next_pause(&mut self) -> Nanos {
        let longer = (self.pause * 2).min(LONGEST_RETRY);
        core::mem::replace(&mut self.pause, longer)
    }

    /// The peer has taken a segment.
    pub(in crate::hub) fn reset_pause(&mut self) {
        self.pause = FIRST_RETRY;
    }
}
