//! What can go wrong, for each operation.

use std::{fmt, io};

use packet_codec::wire::{Label, Status};
use rondo_session::hub::{self, Cause, Failure};
use rondo_session::{CallRefusal, CloseReason};

use crate::buffer::Buffer;
use crate::{ConfigError, Message, Method};

/// An error of the application's own, which a handler sends in place of a reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("application error {code}: {}", String::from_utf8_lossy(.detail))]
pub struct AppError {
    code: u16,
    detail: Vec<u8>,
}

impl AppError {
    /// The code that stands for any other error of a stream's handler or of a tower service. The
    /// detail is that error's text.
    pub const OTHER: u16 = u16::MAX;

    /// An error with a code, and text or other bytes to go with it.
    pub fn new(code: u16, detail: impl Into<Vec<u8>>) -> Self {
        Self { code, detail: detail.into() }
    }

    /// The code.
    pub fn code(&self) -> u16 {
        self.code
    }

    /// The text or other bytes.
    pub fn detail(&self) -> &[u8] {
        &self.detail
    }

    pub(crate) fn into_detail(self) -> Vec<u8> {
        self.detail
    }
}

/// Why a call was not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The session's slots or the request budget are used up, or there is no memory for a copy.
    #[error("the call would block: poll until others complete, or raise slots or request_budget")]
    WouldBlock,
    /// The request is over this side's `max_message`, or the peer's.
    #[error("the request of {len} bytes is over the limit of {} (max_message)", Size(*.limit))]
    #[non_exhaustive]
    TooLarge {
        /// The request's length.
        len: usize,
        /// The limit.
        limit: usize,
    },
    /// The session is closing or has ended.
    #[error("the session is closing or has ended: connect again")]
    Closed,
    /// The request is within `max_message`, but not together with its headers.
    #[error("the request and its headers are over the limit of {} (max_message)", Size(*.limit))]
    #[non_exhaustive]
    TooLargeWithHeaders {
        /// The limit.
        limit: usize,
    },
    /// The call has headers or opens a stream, and the peer is of a release that takes neither.
    #[error("the call did not run, because the peer takes no headers or streams: upgrade it")]
    Unsupported,
    /// The stream has ended, or this side has closed its half.
    #[error("the stream takes no more messages")]
    StreamEnded,
}

impl Refusal {
    /// For a message of `len` bytes.
    pub(crate) fn of(reason: CallRefusal, len: usize) -> Self {
        match reason {
            CallRefusal::TooLarge(limit) if len <= limit as usize => {
                Self::TooLargeWithHeaders { limit: limit as usize }
            }
            CallRefusal::TooLarge(limit) => Self::TooLarge { len, limit: limit as usize },
            CallRefusal::Closing => Self::Closed,
            CallRefusal::Unsupported => Self::Unsupported,
            _ => Self::WouldBlock,
        }
    }
}

/// A call that was not started, and its request.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
#[non_exhaustive]
pub struct Refused<'a> {
    /// Why.
    pub reason: Refusal,
    /// The request, unchanged.
    pub message: Message<'a>,
}

impl<'a> Refused<'a> {
    #[cold]
    pub(crate) fn of(refused: hub::Refused<'a, Buffer>) -> Self {
        let message = Message(refused.request);
        Self { reason: Refusal::of(refused.reason, message.len()), message }
    }
}

/// How a call failed. [`may_have_run`](Self::may_have_run) says whether it is safe to repeat.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// The handler ran, and answered with an error.
    #[error(transparent)]
    Application(AppError),
    /// The call was not started, or proved to be over a limit that the handshake then told of.
    #[error(transparent)]
    Refused(Refusal),
    /// The call needed a new session, and none could be started.
    #[error(transparent)]
    Connect(ConnectError),
    /// The request could not be encoded, or the peer could not decode it.
    #[error("the call did not run, because its request is invalid: {0}")]
    BadRequest(Box<str>),
    /// The peer could not encode the reply, or this side could not decode it.
    #[error("the call ran, but its reply is invalid: {0}")]
    BadReply(Box<str>),
    /// The peer serves no such method.
    #[error("the peer has no method {}", .0.0)]
    NoSuchMethod(Method),
    /// A queue, a budget or the memory of the peer is full, or it could not have answered in time.
    #[error("the peer is overloaded and did not run the call: try again later")]
    Overloaded,
    /// The handler panicked or let go of the request, or there was no memory for its answer.
    #[error("the handler panicked or ended without an answer")]
    Unanswered,
    /// The handler's answer was over this many bytes, which is the lower of the two sides' limits.
    #[error("the call ran, but its reply is over the limit of {} (max_message)", Size(*.0))]
    ReplyTooLarge(usize),
    /// There was no room to receive the reply.
    #[error(
        "the call ran, but its reply does not fit now: make fewer at once, or raise reply_budget"
    )]
    ReplyBudget,
    /// The call's time ran out.
    #[error("the deadline passed; the call {}", outcome(*.may_have_run))]
    #[non_exhaustive]
    DeadlineExceeded {
        /// Whether any of the request had been sent, and the peer has not refused it.
        may_have_run: bool,
    },
    /// The caller cancelled it.
    #[error("the call was cancelled; it {}", outcome(*.may_have_run))]
    #[non_exhaustive]
    Cancelled {
        /// Whether any of the request had been sent.
        may_have_run: bool,
    },
    /// The session ended, or the peer is ending it.
    #[error("{reason}; the call {}", outcome(*.may_have_run))]
    #[non_exhaustive]
    SessionEnded {
        /// Why.
        reason: CloseReason,
        /// Whether the handler can have seen the request.
        may_have_run: bool,
    },
    /// The reply has a status that this version does not know.
    #[error("the peer answered with the unknown status {0}")]
    Other(u8),
    /// The peer has cancelled the stream.
    #[error("the peer cancelled the stream")]
    StreamCancelled,
    /// The stream takes no more messages, as its handler has given its final reply or this side has
    /// closed its half.
    #[error("the stream takes no more messages")]
    StreamEnded,
    /// The handler has answered with a stream, and its endpoint has no room for another.
    #[error(
        "the call ran, but the peer has no room for the stream that answers it (max_deferred, \
         max_served_slots)"
    )]
    NoRoomForStream,
    /// None of a channel's servers takes calls.
    #[error("no server is available: {why}; the call did not run")]
    #[non_exhaustive]
    Unavailable {
        /// The last failure of a server or of a name, in words.
        why: Box<str>,
        /// That of a server, if it is one.
        reason: Option<CloseReason>,
    },
}

impl CallError {
    /// `false` if the handler surely did not run and never will, so that any call may be repeated.
    pub fn may_have_run(&self) -> bool {
        match *self {
            Self::Refused(_)
            | Self::Connect(_)
            | Self::BadRequest(_)
            | Self::NoSuchMethod(_)
            | Self::Unavailable { .. }
            | Self::Overloaded => false,
            Self::Application(_)
            | Self::BadReply(_)
            | Self::Unanswered
            | Self::ReplyTooLarge(_)
            | Self::StreamCancelled
            | Self::StreamEnded
            | Self::NoRoomForStream
            | Self::ReplyBudget => true,
            Self::DeadlineExceeded { may_have_run }
            | Self::Cancelled { may_have_run }
            | Self::SessionEnded { may_have_run, .. } => may_have_run,
            Self::Other(status) => !Status(status).is_refusal(),
        }
    }

    #[cold]
    pub(crate) fn bad_reply(cause: Cause) -> Self {
        Self::BadReply(cause.to_string().into())
    }

    #[cold]
    pub(crate) fn of(failure: Failure<'_, Buffer>) -> Self {
        let Failure { cause, may_have_run, method, detail, .. } = failure;
        match cause {
            Cause::Answered(Label::NO_REPLY_STREAM) => Self::NoRoomForStream,
            Cause::Answered(label) => match label.status {
                Status::APPLICATION => {
                    Self::Application(AppError::new(label.code, Message(detail).into_vec()))
                }
                Status::UNANSWERED => Self::Unanswered,
                Status::NO_SUCH_METHOD => Self::NoSuchMethod(Method(method)),
                Status::BAD_REQUEST => Self::BadRequest(String::from_utf8_lossy(&detail).into()),
                Status::BAD_REPLY => Self::BadReply(String::from_utf8_lossy(&detail).into()),
                Status::OVERLOADED => Self::Overloaded,
                Status(other) => Self::Other(other),
            },
            Cause::RequestTooLarge { len, limit } => {
                Self::Refused(Refusal::TooLarge { len: len as usize, limit: limit as usize })
            }
            Cause::Unsupported => Self::Refused(Refusal::Unsupported),
            Cause::StreamCancelled => Self::StreamCancelled,
            Cause::BrokenStream | Cause::UnwantedStream => Self::bad_reply(cause),
            Cause::NoSlot => Self::Refused(Refusal::WouldBlock),
            Cause::ReplyTooLarge(limit) => Self::ReplyTooLarge(limit as usize),
            Cause::ReplyBudget => Self::ReplyBudget,
            Cause::DeadlineExceeded => Self::DeadlineExceeded { may_have_run },
            Cause::SessionEnded(reason) => Self::SessionEnded { reason, may_have_run },
            // A cause of a later hub is at least that: this side gave the call up.
            _ => Self::Cancelled { may_have_run },
        }
    }
}

impl From<Refused<'_>> for CallError {
    fn from(refused: Refused<'_>) -> Self {
        match refused.reason {
            Refusal::StreamEnded => Self::StreamEnded,
            reason => Self::Refused(reason),
        }
    }
}

/// Why a session was not started. One that starts and then fails ends with an
/// [`Event::Closed`](crate::Event::Closed).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The endpoint holds this many sessions, which is its limit.
    #[error("this endpoint is at its limit of {0} sessions (max_sessions)")]
    SessionLimit(usize),
    /// The endpoint is shutting down.
    #[error("this endpoint is shutting down")]
    ShuttingDown,
}

impl ConnectError {
    pub(crate) fn of(error: hub::ConnectError) -> Self {
        match error {
            hub::ConnectError::SessionLimit(limit) => Self::SessionLimit(limit),
            _ => Self::ShuttingDown,
        }
    }
}

/// Why an endpoint was not made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// A setting is out of range.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The socket could not be set up.
    #[error(transparent)]
    Bind(#[from] rondo_transport_udp::BindError),
    /// The name did not resolve, or the system had no randomness to give.
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn outcome(may_have_run: bool) -> &'static str {
    if may_have_run { "may have run" } else { "did not run" }
}

/// A number of bytes, with its size in MiB too where that is whole.
struct Size(usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            bytes if bytes > 0 && bytes % (1 << 20) == 0 => {
                write!(f, "{} MiB, {bytes} bytes", bytes >> 20)
            }
            bytes => write!(f, "{bytes} bytes"),
        }
    }
}
