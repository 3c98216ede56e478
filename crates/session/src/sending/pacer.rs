//! Spacing packets in time: at a controller's rate, and under a hard limit.

use carousel_wheel::{Pacer, Rate, Span, Time};
use rtt_clock::Instant;

use crate::settings::WIRE_OVERHEAD;

/// How late a paced sender may wake and still catch up. It bounds a burst to this long at the
/// pacing rate, so GSO batches shrink with the rate.
const PACING_SLACK: Span = Span::from_micros(100);
/// The same for a hard limit, which must be met to a percent even by a thread that sleeps.
const LIMIT_SLACK: Span = Span::from_millis(1);

/// A pacer that catches up only on time that it made its sender wait: an idle one banks nothing.
#[derive(Clone, Copy, Debug, Default)]
struct Spacer {
    pacer: Pacer,
    waited: bool,
}

impl Spacer {
    /// The time to wait for, if it is not `now`.
    #[inline]
    fn wait(&mut self, now: Instant) -> Option<Instant> {
        let ready_at = Instant::from_nanos(self.pacer.ready_at().as_nanos());
        self.waited |= ready_at > now;
        (ready_at > now).then_some(ready_at)
    }

    #[inline]
    fn book(&mut self, now: Instant, bytes: u32, rate: Rate, slack: Span) {
        let slack = if self.waited { slack } else { Span::ZERO };
        self.pacer.stamp(Time::from_nanos(now.as_nanos()), bytes, rate, slack);
    }
}

/// Paces at a controller's rate, and applies a new rate to the wait that is under way.
///
/// At one packet a round trip or less, that wait is all there is to control. Leaving it to the old
/// rate would delay every correction by a whole gap, and the queue would swing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RatePacer {
    spacer: Spacer,
    /// The last packet: when its gap began, its size, and the rate that it is booked at.
    began: Time,
    bytes: u32,
    rate: Option<Rate>,
}

impl RatePacer {
    #[inline]
    pub(super) fn wait(&mut self, now: Instant, rate: Rate) -> Option<Instant> {
        if self.rate != Some(rate) {
            let overdue = self.spacer.pacer.is_ready(Time::from_nanos(now.as_nanos()));
            self.rate = Some(rate);
            self.spacer.pacer = Pacer::new();
            self.spacer.pacer.stamp(self.began, self.bytes, rate, Span::ZERO);
            // A higher rate may put the packet in the past, but the sender is not late for it.
            self.spacer.waited &= overdue;
        }
        self.spacer.wait(now)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn book(&mut self, now: Instant, bytes: u32, rate: Option<Rate>) {
        (self.began, self.bytes, self.rate) = (Time::from_nanos(now.as_nanos()), bytes, rate);
        if let Some(rate) = rate {
            if self.spacer.waited {
                self.began = self.spacer.pacer.ready_at().max(self.began - PACING_SLACK);
            }
            self.spacer.book(now, bytes, rate, PACING_SLACK);
        }
    }

    /// Something else holds the sender back, so the time from here on is not to be caught up.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn rest(&mut self) {
        self.spacer.waited = false;
    }
}

/// A hard limit on bytes per second. A host can share one among its sessions, by withholding
/// [`Allow::Data`](crate::Allow::Data) while it says to wait.
#[derive(Clone, Copy, Debug)]
pub struct RateLimit {
    rate: Rate,
    spacer: Spacer,
}

impl RateLimit {
    /// A limit that is ready at once.
    pub fn new(rate: Rate) -> Self {
        Self { rate, spacer: Spacer::default() }
    }

    /// When a sender that has data may next send, if not `now`.
    #[inline]
    pub fn wait(&mut self, now: Instant) -> Option<Instant> {
        self.spacer.wait(now)
    }

    /// Charges a datagram of `len` bytes, and its headers.
    #[inline]
    pub fn book(&mut self, now: Instant, len: usize) {
        self.spacer.book(now, len as u32 + WIRE_OVERHEAD, self.rate, LIMIT_SLACK);
    }

    /// Nothing waits to be sent, so the time from here on is not to be caught up.
    #[inline]
    pub fn rest(&mut self) {
        self.spacer.waited = false;
    }
}
