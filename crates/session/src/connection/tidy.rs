//! When a session at rest frees its tables, and how it lets the peer free the matching ones.

use rtt_clock::{Instant, Nanos};

/// Tables are freed after this long without a message.
const TIDY_AFTER: Nanos = Nanos::from_secs(1);

#[derive(Debug)]
pub(super) struct Tidy {
    /// `Instant::MAX` while the session holds nothing that could be freed.
    due_at: Instant,
    /// What each `PING` declares: every call below this number has ended.
    settled: u64,
    /// The packet number of the last `PING`.
    last_ping: u64,
}

impl Default for Tidy {
    fn default() -> Self {
        Self { due_at: Instant::MAX, settled: 0, last_ping: 0 }
    }
}

impl Tidy {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn due_at(&self) -> Instant {
        self.due_at
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_done(&self) -> bool {
        self.due_at == Instant::MAX
    }

    /// The session is in use, so its rest starts over.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn postpone(&mut self, now: Instant) {
        self.due_at = now + TIDY_AFTER;
    }

    /// The session holds something that is to be freed in time.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn schedule(&mut self, now: Instant) {
        if self.is_done() {
            self.postpone(now);
        }
    }

    pub(super) fn finish(&mut self) {
        self.due_at = Instant::MAX;
    }

    pub(super) fn declare_settled(&mut self, next_call: u64) {
        self.settled = next_call;
    }

    /// Gives the `settled` field of a `PING` that goes in packet `number`.
    pub(super) fn ping(&mut self, number: u64) -> u64 {
        self.last_ping = number;
        self.settled
    }

    /// Whether the loss of packet `number` leaves the peer holding slots that it could free, and
    /// that no call is about to reuse.
    pub(super) fn needs_new_ping(&self, number: u64, next_call: u64) -> bool {
        number == self.last_ping && self.settled == next_call
    }
}
