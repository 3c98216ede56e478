//! Finding the sessions whose acknowledgement is overdue, without a timer that each call moves.

use rtt_clock::{Instant, Nanos};

use super::host::Host;
use super::ids::SessionId;
use super::member::{Queued, Swept};

/// Each session that awaits an answer may stand ahead of another in the two hosts' queues, for
/// about this long. A session is given that much more time for each, so that a crowd does not take
/// its own queue for loss.
const GRACE_PER_SESSION: Nanos = Nanos::from_micros(1);

/// Every session that awaits an acknowledgement in a bypass is in `sessions`.
pub(super) struct Sweep<H: Host> {
    pub(super) sessions: Swept<H>,
    /// When the first of them may be overdue.
    overdue_at: Instant,
    /// What the last sweep added to every session's probe timeout.
    grace: Nanos,
    /// Sweeps are half of that apart, which keeps their visits to a few percent of the time.
    earliest: Instant,
}

impl<H: Host> Sweep<H> {
    pub(super) fn new() -> Self {
        Self {
            sessions: Swept::default(),
            overdue_at: Instant::MAX,
            grace: Nanos::ZERO,
            earliest: Instant::ZERO,
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn due_at(&self) -> Instant {
        self.earliest.max(self.overdue_at + self.grace)
    }

    /// Has a session looked at when it is `overdue_at`, or soon after.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn watch(&mut self, id: SessionId, queued: &mut Queued, overdue_at: Instant) {
        self.sessions.join(id, queued);
        self.overdue_at = self.overdue_at.min(overdue_at);
    }

    /// Only sessions that still await an acknowledgement are left, and the first is `overdue_at`.
    /// Says whether its grace has run out too.
    pub(super) fn restart(&mut self, overdue_at: Instant, now: Instant) -> bool {
        let others = self.sessions.len().saturating_sub(1);
        (self.overdue_at, self.grace) = (overdue_at, GRACE_PER_SESSION * others as u64);
        self.earliest = now + self.grace / 2;
        now >= overdue_at + self.grace
    }

    pub(super) fn grace(&self) -> Nanos {
        self.grace
    }
}
