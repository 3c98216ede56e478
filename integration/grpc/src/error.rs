//! What can go wrong, and what that is called in gRPC.

use std::error::Error as _;
use std::sync::Arc;

use rondo::{CallError, ConnectError, OpenError, Refusal};
use tonic::{Code, Status};

/// Why a channel was not made, or a server did not start or has stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A server's name cannot be used.
    #[error("cannot use {name:?} as a server: {why}")]
    #[non_exhaustive]
    Name {
        /// As it was given.
        name: String,
        /// What is wrong with it.
        why: &'static str,
    },
    /// The socket could not be made, or a setting is out of range.
    #[error(transparent)]
    Open(#[from] OpenError),
    /// No server answered, or none serves gRPC.
    #[error("cannot connect: {}", describe(.0))]
    Connect(CallError),
    /// The server's endpoint has ended in a panic.
    #[error(transparent)]
    Panicked(#[from] rondo::tokio::Panicked),
}

/// `false` if the service surely did not see the call that failed with `status`, and never will. Any
/// call may then be repeated, even one that is not idempotent.
///
/// A status that Rondo has caused has a [`CallError`] as its [source](std::error::Error::source),
/// which says more. For a status that the service has sent, this is `true`.
pub fn may_have_run(status: &Status) -> bool {
    let mut sources = std::iter::successors(status.source(), |&error| error.source());
    sources.find_map(|error| error.downcast_ref()).is_none_or(CallError::may_have_run)
}

/// The codes are those of gRPC's `statuscodes.md` for the same events.
#[cold]
pub(crate) fn status_of(error: CallError) -> Status {
    let code = match &error {
        CallError::DeadlineExceeded { .. } => Code::DeadlineExceeded,
        CallError::Cancelled { .. } | CallError::StreamCancelled => Code::Cancelled,
        CallError::NoSuchMethod(_) | CallError::Refused(Refusal::Unsupported) => {
            Code::Unimplemented
        }
        CallError::SessionEnded { .. }
        | CallError::Unavailable { .. }
        | CallError::Refused(Refusal::Closed)
        | CallError::Connect(ConnectError::ShuttingDown) => Code::Unavailable,
        CallError::Overloaded
        | CallError::ReplyTooLarge(_)
        | CallError::ReplyBudget
        | CallError::NoRoomForStream
        | CallError::Refused(_)
        | CallError::Connect(_) => Code::ResourceExhausted,
        CallError::BadRequest(_) | CallError::BadReply(_) | CallError::StreamEnded => {
            Code::Internal
        }
        _ => Code::Unknown,
    };
    caused_by(Status::new(code, describe(&error)), error)
}

/// For a call that has failed with `status` before any of it was sent.
#[cold]
pub(crate) fn unsent(status: Status) -> Status {
    let error = CallError::BadRequest(status.message().into());
    caused_by(status, error)
}

fn caused_by(mut status: Status, error: CallError) -> Status {
    status.set_source(Arc::new(error));
    status
}

fn describe(error: &CallError) -> String {
    match error {
        CallError::NoSuchMethod(_) => "the peer is a Rondo server, but serves no gRPC".to_owned(),
        error => error.to_string(),
    }
}
