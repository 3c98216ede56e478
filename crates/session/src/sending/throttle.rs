//! Whether the next packet of data may go: the window, the peer's credit, the pacer and the limit.

use carousel_wheel::Rate;
use rtt_clock::Instant;

use super::pacer::{RateLimit, RatePacer};
use crate::congestion::Controller;
use crate::recovery::{RoundTrip, SentLog};
use crate::settings::WIRE_OVERHEAD;
use crate::storage::Store;

/// Applies a controller's window and rate, and the session's hard rate limit.
///
/// Whenever it refuses a packet that only time will free, `wake_at` is that time.
pub(crate) struct Throttle<S: Store> {
    wake_at: Instant,
    /// The controller held the sender back while the packets before this number were in flight.
    limited_until: u64,
    /// When the outbox last ran empty, or `Instant::MAX` if data has waited since.
    idle_since: Instant,
    limit: Option<S::Boxed<Option<RateLimit>>>,
    pacer: RatePacer,
}

impl<S: Store> Throttle<S> {
    pub(crate) fn new(max_rate: Option<Rate>) -> Self {
        let mut throttle = Self {
            wake_at: Instant::MAX,
            limited_until: 0,
            idle_since: Instant::MAX,
            limit: None,
            pacer: RatePacer::default(),
        };
        throttle.set_max_rate(max_rate);
        throttle
    }

    /// Starts over for a new session with the same peer, under the same hard limit.
    pub(crate) fn restart(&mut self) {
        *self = Self { limit: self.limit.take(), ..Self::new(None) };
    }

    pub(crate) fn set_max_rate(&mut self, rate: Option<Rate>) {
        match rate {
            Some(rate) => **self.limit.get_or_insert_default() = Some(RateLimit::new(rate)),
            None => self.limit = None,
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn limit(&mut self) -> Option<&mut RateLimit> {
        self.limit.as_deref_mut()?.as_mut()
    }

    pub(crate) fn has_limit(&self) -> bool {
        self.limit.is_some()
    }

    /// The outbox last ran empty `at` a time.
    pub(crate) fn rest_since(&mut self, at: Instant) {
        self.idle_since = at;
    }

    /// When a pacer will let the waiting data go.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn wake_at(&self) -> Instant {
        self.wake_at
    }

    /// Forgets the last refusal, before the session chooses what to send.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn clear_wake(&mut self) {
        self.wake_at = Instant::MAX;
    }

    /// Whether the controller held the sender back while this packet was in flight.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn was_limited(&self, number: u64) -> bool {
        number < self.limited_until
    }

    /// Data waits. If none did for a while before, the controller is told how long.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn resume(
        &mut self,
        now: Instant,
        sent: &SentLog<S>,
        rtt: &RoundTrip,
        controller: &mut impl Controller,
    ) {
        if self.idle_since != Instant::MAX {
            // The last packet was in flight for the first round trip of that time.
            let idle =
                now - core::mem::replace(&mut self.idle_since, Instant::MAX) - rtt.smoothed();
            if !sent.awaits_ack() && idle > rtt.smoothed() {
                controller.on_idle(idle);
            }
        }
    }

    /// Whether waiting data may go at normal priority now.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn may_send(
        &mut self,
        now: Instant,
        sent: &SentLog<S>,
        needs_grant: bool,
        controller: &impl Controller,
    ) -> bool {
        if sent.bytes_in_flight() >= controller.window().max(1) {
            self.limited_until = sent.next_number();
            self.pacer.rest();
            return false;
        }
        if !sent.has_room() || (needs_grant && sent.granted() == 0) {
            self.pacer.rest();
            return false;
        }
        if let Some(rate) = controller.rate()
            && let Some(ready_at) = self.pacer.wait(now, rate)
        {
            // The packet that waits counts as limited too: at a low rate no other is in flight.
            self.limited_until = sent.next_number() + 1;
            self.wake_at = ready_at;
            return false;
        }
        self.is_within_limit(now)
    }

    /// Whether the hard limit lets a packet go, of any priority.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_within_limit(&mut self, now: Instant) -> bool {
        let Some(ready_at) = self.limit().and_then(|limit| limit.wait(now)) else { return true };
        self.wake_at = self.wake_at.min(ready_at);
        false
    }

    /// Charges a datagram of `len` bytes that carried data at normal priority.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn book(&mut self, now: Instant, len: usize, rate: Option<Rate>, has_more: bool) {
        self.pacer.book(now, len as u32 + WIRE_OVERHEAD, rate);
        self.book_limit(now, len);
        if !has_more {
            self.idle_since = now;
            self.pacer.rest();
            if let Some(limit) = self.limit() {
                limit.rest();
            }
        }
    }

    /// Charges a datagram against the hard limit alone, as fill is.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn book_limit(&mut self, now: Instant, len: usize) {
        if let Some(limit) = self.limit() {
            limit.book(now, len);
        }
    }
}
