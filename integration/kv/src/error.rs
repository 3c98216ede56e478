//! Why an operation failed.

use rondo::{AppError, CallError};

/// Why the store refused an operation. Nothing was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operation would pass the store's memory limit, or the process's.
    #[error("the store is full: delete some keys, or raise its memory limit")]
    Full,
    /// The key is longer than [`Store::MAX_KEY_BYTES`](crate::Store::MAX_KEY_BYTES).
    #[error("the key is longer than the limit of 65535 bytes")]
    KeyTooLong,
    /// `incr` met a value that is not a 64-bit integer in decimal text.
    #[error("the value is not a counter: a 64-bit integer in decimal text")]
    NotACounter,
    /// `incr` would take the counter out of the range of `i64`.
    #[error("the counter would overflow 64 bits")]
    Overflow,
    /// The values of a multi-get are over [`Service::MAX_MULTI_GET_BYTES`](crate::Service::MAX_MULTI_GET_BYTES).
    #[error("the values come to more than 64 MiB: ask for fewer keys at once")]
    TooManyValues,
    /// The request does not follow the service's format.
    #[error("the request is malformed")]
    Malformed,
}

impl Error {
    /// In the order of their codes on the wire, which start at 1.
    const ALL: [Self; 6] = [
        Self::Full,
        Self::KeyTooLong,
        Self::NotACounter,
        Self::Overflow,
        Self::TooManyValues,
        Self::Malformed,
    ];
}

impl From<Error> for AppError {
    fn from(error: Error) -> Self {
        Self::new(error as u16 + 1, error.to_string())
    }
}

/// Why a client got no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The store refused the operation.
    #[error(transparent)]
    Store(#[from] Error),
    /// The call failed. [`CallError::may_have_run`] says whether it is safe to repeat.
    #[error(transparent)]
    Call(CallError),
    /// The reply does not follow the service's format.
    #[error("the reply is malformed: the peer may not be a key-value server")]
    BadReply,
}

impl From<CallError> for ClientError {
    fn from(error: CallError) -> Self {
        let refusal = match &error {
            CallError::Application(error) => usize::from(error.code()).checked_sub(1),
            _ => None,
        };
        refusal
            .and_then(|index| Error::ALL.get(index))
            .map_or(Self::Call(error), |&known| known.into())
    }
}

#[test]
fn every_refusal_survives_the_wire() {
    for error in Error::ALL {
        assert_eq!(ClientError::from(CallError::Application(error.into())), error.into());
    }
}
