//! The search for the largest datagram that a path carries.

use rtt_clock::{Instant, Nanos};

/// When to try again something that the path has failed to carry.
///
/// RFC 8899 waits ten minutes. A try costs only one trial, so the first comes much sooner.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Retry {
    at: Instant,
    doublings: u8,
}

impl Retry {
    const FIRST_WAIT: Nanos = Nanos::from_secs(1);
    const MOST_DOUBLINGS: u8 = 6;

    pub(super) fn is_due(&self, now: Instant) -> bool {
        now >= self.at
    }

    pub(super) fn put_off(&mut self, now: Instant) {
        self.at = now + Self::FIRST_WAIT * (1 << self.doublings);
        self.doublings = (self.doublings + 1).min(Self::MOST_DOUBLINGS);
    }
}

/// A bisection between a size that passes and one that does not. `size < too_big <= ceiling + 1`.
///
/// A single lost probe moves the upper bound down. Chance can do that too, so the search ends only
/// once one byte more than `size` has failed for certain. If that passes, it starts over.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Search {
    size: u16,
    too_big: u16,
    ceiling: u16,
    /// Whether the result has been confirmed, so that nothing is tried before `retry`.
    is_complete: bool,
    retry: Retry,
}

impl Search {
    /// For a path that has carried all that the handshake allows.
    pub(super) fn at_ceiling(ceiling: u16) -> Self {
        Self { size: ceiling, too_big: ceiling + 1, ceiling, ..Self::default() }
    }

    /// The largest datagram to send.
    pub(super) fn size(&self) -> u16 {
        self.size
    }

    pub(super) fn is_at_ceiling(&self) -> bool {
        self.size == self.ceiling
    }

    pub(super) fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Whether the next probe is of the first size that is thought to fail.
    pub(super) fn is_at_edge(&self) -> bool {
        self.too_big == self.size + 1
    }

    /// The size to try now, if any.
    pub(super) fn next_probe(&self, now: Instant) -> Option<u16> {
        if self.is_at_ceiling() || (self.is_complete && !self.retry.is_due(now)) {
            None
        } else if self.is_at_edge() {
            Some(self.too_big)
        } else if self.too_big > self.ceiling {
            Some(self.ceiling)
        } else {
            Some(self.size.midpoint(self.too_big))
        }
    }

    pub(super) fn note_passed(&mut self, len: u16) {
        self.size = len;
        if len >= self.too_big {
            *self = Self { size: len, ..Self::at_ceiling(self.ceiling) };
        }
    }

    pub(super) fn note_lost(&mut self, len: u16) {
        self.too_big = len;
    }

    /// One byte more than the present size has failed for certain.
    pub(super) fn complete(&mut self, now: Instant) {
        self.is_complete = true;
        self.retry.put_off(now);
    }

    /// Goes down to `size` at most, and searches up from there to below `too_big`.
    pub(super) fn fall_back(&mut self, size: u16, too_big: u16) {
        let size = size.min(self.size);
        let too_big = too_big.clamp(size + 1, self.ceiling + 1);
        *self = Self { size, too_big, ..Self::at_ceiling(self.ceiling) };
    }

    /// The session has moved to a path of which nothing is known but that it allows `ceiling`.
    pub(super) fn start_over(&mut self, ceiling: u16) {
        *self = Self { size: self.size.min(ceiling), ..Self::at_ceiling(ceiling) };
    }
}
