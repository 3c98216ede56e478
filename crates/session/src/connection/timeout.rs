//! The session's one deadline, and what happens at it.

use rtt_clock::Instant;

use super::Connection;
use crate::congestion::{Controller, Feedback};
use crate::handshake::{CloseReason, Phase};
use crate::recovery::Awaiting;
use crate::settings::Settings;
use crate::storage::Store;

/// How often `CLOSE` is repeated before the peer is left to time out.
const CLOSE_REPEATS: u32 = 4;

impl<S: Store, D: Default> Connection<S, D> {
    /// When [`handle_timeout`](Self::handle_timeout) is next needed. Sooner is harmless.
    #[inline(always)]
    pub(crate) fn poll_deadline(&mut self, settings: &Settings, now: Instant) -> Instant {
        self.note_busy(now);
        // A call can take a slot, and even run, with nothing sent at normal priority.
        if self.tidy.is_done() && self.calls.has_caller_slots() {
            self.tidy.postpone(now);
        }
        let deadline = (self.probe_at(settings).min(self.liveness.dead_at(settings)))
            .min(self.tidy.due_at())
            .min(self.loss.deadline())
            .min(self.throttle.wake_at());
        self.liveness.expect_wake(deadline);
        deadline
    }

    /// Acts on whatever is due.
    pub(crate) fn handle_timeout(
        &mut self,
        settings: &Settings,
        now: Instant,
        controller: &mut impl Controller,
    ) {
        self.note_busy(now);
        self.liveness.woken(now);
        if now >= self.liveness.dead_at(settings) {
            let silence = self.liveness.silence_allowed(settings).into();
            return self.end(match self.lifecycle.phase() {
                Phase::Connecting => CloseReason::Unreachable(silence),
                _ => CloseReason::TimedOut(silence),
            });
        }
        if now >= self.loss.deadline() {
            self.detect_losses(Feedback { now, ..Feedback::default() }, settings, controller);
        }
        if now >= self.probe_at(settings) {
            self.probe(now);
        }
        if now >= self.tidy.due_at() {
            self.free_tables(now);
        }
    }

    fn probe(&mut self, now: Instant) {
        if self.lifecycle.phase() == Phase::Closing && self.rtt.back_offs() >= CLOSE_REPEATS {
            // The reason for which closing began stays.
            return self.end(CloseReason::Closed);
        }
        let awaiting = self.awaiting();
        self.counters.probes += u64::from(awaiting == Awaiting::Ack);
        self.liveness.probe(awaiting, &mut self.rtt, now);
    }

    fn free_tables(&mut self, now: Instant) {
        if self.calls.forget_calls() {
            // The peer keeps its slots until a `PING` tells it that their calls are settled.
            self.tidy.declare_settled(self.calls.next_number());
            if self.lifecycle.phase() != Phase::Connecting {
                self.liveness.request_probe();
            }
        }
        // Replies sent without `ACK_NOW` stay in the log until something draws an acknowledgement.
        if self.sent.relies_on_peer_timer() {
            self.liveness.request_probe();
        }
        self.calls.shrink();
        self.fill_acks.shrink();
        self.received.shrink(now);
        if self.sent.shrink() && self.calls.pending() == 0 && !self.received.has_window() {
            self.tidy.finish();
        } else {
            self.tidy.postpone(now);
        }
    }

    #[inline(always)]
    fn awaiting(&self) -> Awaiting {
        // Data that waits behind packets in flight needs their acknowledgement, even if they lack
        // `ACK_NOW`. With none in flight it waits only for a pacer, and then draws an answer itself.
        if self.sent.awaits_ack() || !self.is_open() {
            Awaiting::Ack
        } else if self.calls.has_data() {
            if self.sent.data_packets_in_flight() > 0 { Awaiting::Ack } else { Awaiting::Nothing }
        } else if self.calls.pending() > 0 || self.calls.is_draining() {
            Awaiting::Reply
        } else {
            Awaiting::Nothing
        }
    }

    #[inline(always)]
    fn note_busy(&mut self, now: Instant) {
        let is_busy = (self.calls.pending() | self.calls.serving()) > 0
            || self.sent.awaits_ack_of_data()
            || self.calls.has_data()
            || self.calls.is_draining()
            || !self.is_open();
        self.liveness.set_busy(is_busy, &mut self.rtt, now);
    }

    #[inline(always)]
    fn probe_at(&self, settings: &Settings) -> Instant {
        self.liveness.probe_at(self.awaiting(), self.lifecycle.is_initiator(), &self.rtt, settings)
    }
}
