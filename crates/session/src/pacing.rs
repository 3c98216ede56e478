//! When the next packet may go: the window, the peer's credit, the pacer and the rate limit.

use carousel_wheel::{Pacer, Rate, Span, Time};
use rtt_clock::Instant;

use crate::congestion::Controller;
use crate::session::Session;
use crate::storage::Store;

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
struct Follower {
    spacer: Spacer,
    /// The last packet: when its gap began, its size, and the rate that it is booked at.
    began: Time,
    bytes: u32,
    rate: Option<Rate>,
}

impl Follower {
    #[inline]
    fn wait(&mut self, now: Instant, rate: Rate) -> Option<Instant> {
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

    #[inline(always)]
    fn book(&mut self, now: Instant, bytes: u32, rate: Option<Rate>) {
        (self.began, self.bytes, self.rate) = (Time::from_nanos(now.as_nanos()), bytes, rate);
        if let Some(rate) = rate {
            if self.spacer.waited {
                self.began = self.spacer.pacer.ready_at().max(self.began - PACING_SLACK);
            }
            self.spacer.book(now, bytes, rate, PACING_SLACK);
        }
    }

    /// Something else holds the sender back, so the time from here on is not to be caught up.
    #[inline(always)]
    fn rest(&mut self) {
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
        self.spacer.book(now, len as u32 + crate::sent::WIRE_OVERHEAD, self.rate, LIMIT_SLACK);
    }

    /// Nothing waits to be sent, so the time from here on is not to be caught up.
    #[inline]
    pub fn rest(&mut self) {
        self.spacer.waited = false;
    }
}

#[derive(Debug)]
pub(crate) struct Pacing {
    follower: Follower,
    pub(crate) limit: Option<RateLimit>,
    /// When a pacer will let the waiting data go.
    pub(crate) wake_at: Instant,
    /// The controller held the sender back while the packets before this number were in flight.
    limited_until: u64,
    /// When the outbox last ran empty, if nothing has been sent since.
    rested_at: Option<Instant>,
}

impl Pacing {
    pub(crate) fn new(max_rate: Option<Rate>) -> Self {
        Self {
            follower: Follower::default(),
            limit: max_rate.map(RateLimit::new),
            wake_at: Instant::MAX,
            limited_until: 0,
            rested_at: None,
        }
    }

    #[inline(always)]
    pub(crate) fn was_limited(&self, number: u64) -> bool {
        number < self.limited_until
    }

    /// Whether the hard limit lets a packet go. If not, it notes when.
    #[inline(always)]
    pub(crate) fn is_within_limit(&mut self, now: Instant) -> bool {
        let wait = self.limit.as_mut().and_then(|limit| limit.wait(now));
        self.wake_at = self.wake_at.min(wait.unwrap_or(Instant::MAX));
        wait.is_none()
    }

    #[inline(always)]
    pub(crate) fn book_limit(&mut self, now: Instant, len: usize) {
        if let Some(limit) = &mut self.limit {
            limit.book(now, len);
        }
    }
}

impl<S: Store> Session<S> {
    /// Sets or lifts the session's hard rate limit.
    pub fn set_max_rate(&mut self, rate: Option<Rate>) {
        self.settings.max_rate = rate;
        self.pacing.limit = rate.map(RateLimit::new);
    }

    /// Whether waiting data may go at normal priority now.
    #[inline(always)]
    pub(crate) fn may_send(&mut self, now: Instant, controller: &mut impl Controller) -> bool {
        if let Some(rested_at) = self.pacing.rested_at.take() {
            let idle = now - rested_at - self.sent.smoothed_rtt();
            if self.sent.asked_in_flight == 0 && idle > self.sent.smoothed_rtt() {
                controller.on_idle(idle);
            }
        }
        if self.sent.bytes_in_flight >= controller.window().max(1) {
            self.pacing.limited_until = self.sent.next_number();
            self.pacing.follower.rest();
            return false;
        }
        if self.sent.packets_in_flight >= self.sent.credit || !self.sent.has_room() {
            self.pacing.follower.rest();
            return false;
        }
        if let Some(rate) = controller.rate()
            && let Some(ready_at) = self.pacing.follower.wait(now, rate)
        {
            // The packet that waits counts too: at a low rate nothing else is in flight.
            self.pacing.limited_until = self.sent.next_number() + 1;
            self.pacing.wake_at = ready_at;
            return false;
        }
        self.pacing.is_within_limit(now)
    }

    /// Charges a datagram of `len` bytes that carried data at normal priority.
    #[inline(always)]
    pub(crate) fn book(&mut self, now: Instant, len: usize, controller: &impl Controller) {
        let wire_bytes = len as u32 + crate::sent::WIRE_OVERHEAD;
        self.pacing.follower.book(now, wire_bytes, controller.rate());
        self.pacing.book_limit(now, len);
        if !self.outbox.has_work() {
            self.pacing.rested_at = Some(now);
            self.pacing.follower.rest();
            if let Some(limit) = &mut self.pacing.limit {
                limit.rest();
            }
        }
    }
}
