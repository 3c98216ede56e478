//! Why the store refused an operation.

/// Why the store refused an operation. Nothing was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operation would pass the store's memory limit.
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
}
