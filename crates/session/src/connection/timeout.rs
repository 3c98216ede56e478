//! The session's one deadline, and what happens at it.

use rtt_clock::Instant;

use super::{Connection, Health};
use crate::calls::Calls;
use crate::congestion::{Controller, Feedback};
use crate::handshake::{CloseReason, Phase};
use crate::recovery::Awaiting;
use crate::settings::Settings;
use crate::storage::Store;

/// How often `CLOSE` is repeated before the peer is left to time out.
const CLOSE_REPEATS: u32 = 4;
/// A peer that has left so many probes in a row unanswered is not behind, but is ignoring this
/// session, as it does one whose cookie has expired. Its other sessions then vouch for nothing.
const HOPELESS_PROBES: u32 = 30;

impl<S: Store, C: Controller> Connection<S, C> {
    /// When [`handle_timeout`](Self::handle_timeout) is next needed. Sooner is harmless.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn poll_deadline(
        &mut self,
        calls: &Calls<S, impl Default>,
        settings: &Settings,
        now: Instant,
    ) -> Instant {
        self.note_busy(calls, now);
        // A call can take a slot, and even run, with nothing sent at normal priority.
        if self.tidy.is_done() && calls.has_caller_slots() {
            self.tidy.postpone(now);
        }
        let mut deadline = (self.probe_at(calls, settings).min(self.liveness.dead_at(settings)))
            .min(self.tidy.due_at())
            .min(self.loss.deadline())
            .min(self.throttle.wake_at());
        if self.health == Health::Troubled {
            deadline = deadline.min(self.dead_end_at(settings));
        }
        self.liveness.expect_wake(deadline);
        deadline
    }

    /// Acts on whatever is due.
    pub(crate) fn handle_timeout(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        settings: &Settings,
        now: Instant,
    ) {
        self.note_busy(calls, now);
        self.liveness.woken(now);
        if now >= self.liveness.dead_at(settings) {
            let silence = self.liveness.silence_allowed(settings).into();
            return self.end(
                calls,
                match self.lifecycle.phase() {
                    Phase::Connecting | Phase::Securing => CloseReason::Unreachable(silence),
                    _ => CloseReason::TimedOut(silence),
                },
            );
        }
        if let Some(reason) = self.confirmed_dead_end(settings, now) {
            return self.end(calls, reason);
        }
        if now >= self.loss.deadline() {
            self.detect_losses(calls, Feedback { now, ..Feedback::default() }, settings);
        }
        if now >= self.probe_at(calls, settings) {
            self.probe(calls, now);
        }
        if now >= self.tidy.due_at() {
            self.free_tables(calls, now);
        }
    }

    /// Whether [`handle_timeout`](Self::handle_timeout) would now probe for a late answer. A probe
    /// that was deferred counts again. A keepalive's first try is rare enough to need no ration.
    pub(crate) fn wants_probe(
        &mut self,
        calls: &Calls<S, impl Default>,
        settings: &Settings,
        now: Instant,
    ) -> bool {
        self.liveness.defer_probe(false);
        (self.liveness.is_busy() || self.sent.awaits_ack()) && now >= self.probe_at(calls, settings)
    }

    /// Turns the probe timer off until the next [`wants_probe`](Self::wants_probe).
    pub(crate) fn defer_probe(&mut self) {
        self.liveness.defer_probe(true);
    }

    /// Whether the session is about to give up on calls for its peer's silence, although that peer
    /// may only be behind.
    pub(crate) fn is_giving_up(&self, settings: &Settings, now: Instant) -> bool {
        self.liveness.is_busy()
            && self.rtt.back_offs() < HOPELESS_PROBES
            && self.lifecycle.phase() != Phase::Closing
            && now >= self.liveness.dead_at(settings)
    }

    /// Why the session is ending, once it has begun to.
    pub(crate) fn reason_for_closing(&self) -> CloseReason {
        self.lifecycle.reason()
    }

    /// Another session heard from the same endpoint `at` a time.
    pub(crate) fn vouch_for_peer(&mut self, at: Instant) {
        self.liveness.vouch(at);
    }

    /// Whether the last datagram counted as a sign of life.
    pub(crate) fn has_no_probe_out(&self) -> bool {
        self.is_open() && self.rtt.back_offs() == 0
    }

    /// The probe timer has fired.
    pub(crate) fn probe(&mut self, calls: &mut Calls<S, impl Default>, now: Instant) {
        if self.lifecycle.phase() == Phase::Closing && self.rtt.back_offs() >= CLOSE_REPEATS {
            // The reason for which closing began stays.
            return self.end(calls, CloseReason::Closed);
        }
        let awaiting = self.awaiting(calls);
        self.cold.rare.probes += u64::from(awaiting == Awaiting::Ack);
        self.liveness.probe(awaiting, &mut self.rtt, now);
    }

    fn free_tables(&mut self, calls: &mut Calls<S, impl Default>, now: Instant) {
        if calls.forget_calls() {
            // The peer keeps its slots until a `PING` tells it that their calls are settled.
            self.tidy.declare_settled(calls.next_number());
            if !matches!(self.phase(), Phase::Connecting | Phase::Securing) {
                self.liveness.request_probe();
            }
        }
        // Replies sent without `ACK_NOW` stay in the log until something draws an acknowledgement.
        if self.sent.relies_on_peer_timer() {
            self.liveness.request_probe();
        }
        calls.shrink();
        self.forget_past_trouble();
        self.fill_acks.shrink();
        self.received.shrink(now);
        if self.sent.shrink() && calls.pending() == 0 && !self.received.has_window() {
            self.tidy.finish();
        } else {
            self.tidy.postpone(now);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn awaiting(&self, calls: &Calls<S, impl Default>) -> Awaiting {
        // Data that waits behind packets in flight needs their acknowledgement, even if they lack
        // `ACK_NOW`. With none in flight it waits for a grant, or else only for a pacer.
        if self.sent.awaits_ack() || !self.is_open() {
            Awaiting::Ack
        } else if calls.has_data() {
            match self.sent.data_packets_in_flight() {
                1.. => Awaiting::Ack,
                0 if self.sent.granted() == 0 => Awaiting::Grant,
                0 => Awaiting::Nothing,
            }
        } else if calls.pending() > 0 || calls.is_draining() {
            Awaiting::Reply
        } else {
            Awaiting::Nothing
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn note_busy(&mut self, calls: &Calls<S, impl Default>, now: Instant) {
        let is_busy = (calls.pending() | calls.serving()) > 0
            || self.sent.awaits_ack_of_data()
            || calls.has_data()
            || calls.is_draining()
            || !self.is_open();
        self.liveness.set_busy(is_busy, &mut self.rtt, now);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn probe_at(&self, calls: &Calls<S, impl Default>, settings: &Settings) -> Instant {
        if self.liveness.is_probe_waiting() {
            return Instant::MAX;
        }
        self.liveness.probe_at(
            self.awaiting(calls),
            self.lifecycle.is_initiator(),
            &self.rtt,
            settings,
        )
    }
}
