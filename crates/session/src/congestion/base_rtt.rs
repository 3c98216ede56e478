//! The path's round trip with no queue.

use rtt_clock::{Instant, Nanos};

/// The lowest RTT seen, and when to check it by letting the queue drain.
#[derive(Clone, Copy, Debug)]
pub(super) struct BaseRtt {
    /// In nanoseconds.
    lowest: u32,
    /// The lowest since the last check ended.
    recent: u32,
    next_check: Instant,
    /// Checks so far; each is followed by a longer wait.
    checks: u8,
}

const FIRST_CHECK_RTTS: u64 = 32;
const FIRST_CHECK: Nanos = Nanos::from_micros(2000);
const LAST: u8 = 5;

impl BaseRtt {
    pub(super) fn new(now: Instant, rtt: u32) -> Self {
        let mut base = Self { lowest: rtt, recent: u32::MAX, next_check: now, checks: 0 };
        base.schedule(now);
        base
    }

    #[inline]
    pub(super) fn nanos(&self) -> u32 {
        self.lowest
    }

    #[inline]
    pub(super) fn observe(&mut self, rtt: u32) {
        if rtt < self.recent {
            self.recent = rtt;
            self.lowest = self.lowest.min(rtt);
        }
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        now >= self.next_check
    }

    pub(super) fn checked(&mut self, now: Instant) {
        if self.checks < LAST {
            self.checks += 1;
        } else if self.recent != u32::MAX && self.recent > self.lowest {
            self.lowest = self.recent;
            self.checks = 0;
        }
        self.recent = u32::MAX;
        self.schedule(now);
    }

    fn schedule(&mut self, now: Instant) {
        let first = FIRST_CHECK.max(Nanos::from_nanos(self.lowest.into()) * FIRST_CHECK_RTTS);
        self.next_check = now + first * 3_u64.pow(self.checks.into());
    }
}
