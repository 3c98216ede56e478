//! An entry that was handed back.

use core::fmt;

/// An entry that was not taken, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refused<T> {
    /// The entry, unchanged.
    pub entry: T,
    /// The cause.
    pub reason: Reason,
}

/// Why an entry was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The wheel's storage is full.
    Full,
    /// It is due beyond the horizon of a wheel set to [`Horizon::Refuse`](crate::Horizon::Refuse).
    BeyondHorizon,
    /// Its flow already has as many packets in the shaper as it may.
    FlowLimit,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "the wheel is full; wait for an entry to leave, or give it more room",
            Self::BeyondHorizon => "the entry is due beyond the wheel's horizon; offer it later",
            Self::FlowLimit => "the flow has its limit of packets queued; wait for a completion",
        })
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.fmt(f)
    }
}

impl<T: fmt::Debug> core::error::Error for Refused<T> {}
