//! What can go wrong, for each operation.

use packet_codec::wire::{Label, Status};

use super::message::Message;
use crate::calls::CallRefusal;
use crate::handshake::CloseReason;

/// Why a session was not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The hub holds this many sessions, which is its limit.
    #[error("the hub is at its limit of {0} sessions (max_sessions)")]
    SessionLimit(usize),
    /// The hub is shutting down.
    #[error("the hub is shutting down")]
    ShuttingDown,
}

/// A call that was not started, and its request.
#[derive(thiserror::Error)]
#[error("{reason}")]
#[non_exhaustive]
pub struct Refused<'a, B> {
    /// Why.
    pub reason: CallRefusal,
    /// The request, unchanged.
    pub request: Message<'a, B>,
}

impl<B> core::fmt::Debug for Refused<'_, B> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Refused").field("reason", &self.reason).finish_non_exhaustive()
    }
}

/// A call that ended without a successful reply.
#[non_exhaustive]
pub struct Failure<'a, B> {
    /// Why.
    pub cause: Cause,
    /// `false` if the handler surely did not run and never will, so that any call may be repeated.
    pub may_have_run: bool,
    /// The method that was called.
    pub method: u16,
    /// The bytes that came with [`Cause::Answered`].
    pub detail: Message<'a, B>,
}

impl<B: AsRef<[u8]>> core::fmt::Debug for Failure<'_, B> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Failure")
            .field("cause", &self.cause)
            .field("may_have_run", &self.may_have_run)
            .field("method", &self.method)
            .field("detail", &self.detail)
            .finish()
    }
}

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The peer answered with a status other than `OK`, for which there is no other cause here.
    #[error("the peer answered with status {} and code {}", .0.status.0, .0.code)]
    Answered(Label),
    /// The request proved to be over the peer's `max_message`.
    #[error("the request of {len} bytes is over the limit of {limit} (max_message)")]
    RequestTooLarge {
        /// The request's length.
        len: u32,
        /// The lower of the two sides' limits.
        limit: u32,
    },
    /// The call was made before the handshake, in a slot that the peer proved not to allow.
    #[error("the peer allows fewer calls at once: try again")]
    NoSlot,
    /// The reply was over this many bytes.
    #[error("the reply is over the limit of {0} bytes (max_message)")]
    ReplyTooLarge(u32),
    /// There was no room to receive the reply.
    #[error("the reply does not fit now: make fewer calls at once, or raise reply_budget")]
    ReplyBudget,
    /// The call's time ran out.
    #[error("the deadline passed")]
    DeadlineExceeded,
    /// The caller cancelled it.
    #[error("the call was cancelled")]
    Cancelled,
    /// The call has headers or opens a stream, and the handshake showed that the peer takes none.
    #[error("the peer takes no headers or streams: upgrade it")]
    Unsupported,
    /// The peer cancelled the stream.
    #[error("the peer cancelled the stream")]
    StreamCancelled,
    /// The peer sent something on a stream that the protocol forbids, or says that this side did.
    #[error("the stream's protocol was broken")]
    BrokenStream,
    /// The peer answered with a stream, and the handler did not take it.
    #[error("the peer answered with a stream, which this call does not take")]
    UnwantedStream,
    /// The session ended, or the peer is ending it.
    #[error(transparent)]
    SessionEnded(CloseReason),
}

impl Cause {
    /// What a reply means that is not a success: one with another status than `OK`, or one that is
    /// too long. `limit` is the lower of the two sides' `max_message`.
    pub(super) fn of_reply(label: Label, request_len: u32, limit: u32) -> Self {
        match label.status {
            Status::OK | Status::REPLY_TOO_LARGE => Self::ReplyTooLarge(limit),
            Status::REQUEST_TOO_LARGE => Self::RequestTooLarge { len: request_len, limit },
            Status::EXPIRED => Self::DeadlineExceeded,
            Status::CLOSING | Status::STREAM_SHUT_DOWN => {
                Self::SessionEnded(CloseReason::PeerClosed)
            }
            Status::STREAM_CANCELLED => Self::StreamCancelled,
            _ => Self::Answered(label),
        }
    }
}

/// Why a hub dropped a datagram, or a part of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Dropped {
    /// It had part of a reply that waits for room in `reply_budget`, or of a handshake that waits
    /// for room in `max_handshakes`. The peer sends that again.
    #[error("the reply or the handshake waits for room")]
    Held,
    /// It cannot be parsed, or breaks the protocol.
    #[error("the datagram is malformed")]
    Malformed,
    /// Its CRC is wrong or missing.
    #[error("the datagram's CRC is wrong or missing")]
    Crc,
    /// It is of another version of the wire format.
    #[error("the datagram is of another version")]
    Version,
    /// Its token names no session here.
    #[error("the datagram belongs to no session")]
    UnknownSession,
    /// It has a session's token, but comes from an address that has not proved to be the peer's.
    #[error("the datagram does not come from its session's peer")]
    WrongAddress,
    /// It is a duplicate or a replay.
    #[error("the datagram is a duplicate or a replay")]
    Replayed,
    /// Its cookie is forged, expired or spent.
    #[error("the datagram's cookie is forged, expired or spent")]
    BadCookie,
    /// It needs a slot beyond `max_served_slots`. That call is answered as overloaded.
    #[error("the datagram needs a slot beyond max_served_slots")]
    NoSlot,
    /// It is for a protected session, and was changed on the way or not sent by the peer.
    #[error("the datagram is not authentic")]
    Forged,
}
