//! Ending a session, gracefully or not.

use core::time::Duration;

use packet_codec::wire::{CloseCode, Flags, Frame, Refusal, Writer};
use rtt_clock::Instant;

use crate::outbox::Queue;
use crate::receive::Verdict;
use crate::session::{Phase, Session};
use crate::slot::{Role, SlotId, State};
use crate::storage::Store;

/// Why a session ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CloseReason {
    /// This side closed it, after every call had ended.
    #[error("this side closed the session")]
    Closed,
    /// This side gave it up at once.
    #[error("this side aborted the session")]
    Aborted,
    /// The peer closed it, after answering every request that it ran.
    #[error("the peer closed the session")]
    PeerClosed,
    /// The peer gave it up at once.
    #[error("the peer aborted the session")]
    PeerAborted,
    /// The peer declined to open it.
    #[error("the peer refused the session: {0}")]
    Refused(Refusal),
    /// Nothing answered the connect for this long.
    #[error(
        "the peer is unreachable: no answer in {0:?}; check its address and that it is running"
    )]
    Unreachable(Duration),
    /// The peer was silent for this long.
    #[error("the peer timed out: it was silent for {0:?}")]
    TimedOut(Duration),
    /// The peer does not know the session.
    #[error("the peer reset the session: it has restarted, or had given this side up")]
    Reset,
    /// Datagrams of this many bytes are lost, while smaller ones arrive.
    #[error("the path drops datagrams of {0} bytes but carries smaller ones: lower the MTU")]
    Mtu(u32),
    /// This host has no way to send to the peer.
    #[error("there is no route to the peer: {0}")]
    NoRoute(&'static str),
}

impl CloseReason {
    /// Whether no call that is still without a reply can have run.
    pub fn nothing_ran(self) -> bool {
        matches!(
            self,
            Self::PeerClosed | Self::Refused(_) | Self::Unreachable(_) | Self::NoRoute(_)
        )
    }
}

impl<S: Store> Session<S> {
    /// Refuses new calls in both directions, lets the open ones finish, and then says goodbye.
    pub fn close(&mut self) {
        if core::mem::replace(&mut self.draining, true) {
            return;
        }
        // Acknowledgements of short replies went unheeded. From now on they count, so ask again.
        for (slot, index) in self.sides[Role::Callee as usize].slots.iter_mut().zip(0..) {
            if slot.state == State::SendingWhole {
                self.outbox.push_back(Queue::Small, SlotId { role: Role::Callee, index }, slot);
            }
        }
    }

    /// Says goodbye at once.
    pub fn abort(&mut self, now: Instant) {
        self.begin_closing(CloseReason::Aborted, now);
    }

    /// Ends a session for which the host has no route, and which has therefore sent nothing.
    pub fn give_up(&mut self, why: &'static str) {
        self.set_closed(CloseReason::NoRoute(why));
    }

    /// Why the session is over, if it is. Its pending calls get no reply:
    /// [`cancel`](Self::cancel) each to learn whether it was sent.
    #[inline]
    pub fn closed(&self) -> Option<CloseReason> {
        (self.phase == Phase::Closed).then_some(self.reason)
    }

    pub(crate) fn close_if_drained(&mut self, now: Instant) {
        if (self.calls.pending | self.served.open | self.served.replying) == 0 {
            self.begin_closing(CloseReason::Closed, now);
        }
    }

    pub(crate) fn begin_closing(&mut self, reason: CloseReason, now: Instant) {
        match self.phase {
            Phase::Connecting => self.set_closed(reason),
            Phase::Confirming | Phase::Open => {
                (self.phase, self.reason, self.draining) = (Phase::Closing, reason, true);
                (self.liveness.probe_due, self.liveness.asked_at) = (true, now);
                self.sent.rtt.reset_back_off();
            }
            Phase::Closing | Phase::Closed => {}
        }
    }

    pub(crate) fn set_closed(&mut self, reason: CloseReason) {
        if !matches!(self.phase, Phase::Closing | Phase::Closed) {
            self.reason = reason;
        }
        (self.phase, self.draining) = (Phase::Closed, true);
    }

    #[cold]
    pub(crate) fn write_close(&mut self, mut writer: Writer<'_>, now: Instant) -> usize {
        (self.liveness.probe_due, self.liveness.asked_at) = (false, now);
        writer.push(&Frame::Close(match self.reason {
            CloseReason::Closed => CloseCode::Drained,
            CloseReason::Mtu(size) => CloseCode::Mtu(size),
            _ => CloseCode::Aborted,
        }));
        writer.finish(&self.header(Flags::NONE))
    }

    #[cold]
    pub(crate) fn handle_close<'a>(&mut self, code: CloseCode) -> Verdict<'a> {
        self.set_closed(match code {
            CloseCode::Drained => CloseReason::PeerClosed,
            CloseCode::Mtu(size) => CloseReason::Mtu(size),
            _ => CloseReason::PeerAborted,
        });
        Verdict::Goodbye
    }
}
