//! A connection's part in TLS. The hub runs the handshake, on the initiator's probe timer.

use packet_codec::wire::{Hello, Parameters, Token};
use rtt_clock::{Instant, Nanos};

use super::Connection;
use crate::calls::Calls;
use crate::congestion::Controller;
use crate::handshake::{CloseReason, Phase};
use crate::settings::Settings;
use crate::storage::Store;

impl<S: Store, C: Controller> Connection<S, C> {
    /// What echoes the cookie, until the session is open.
    pub(crate) fn confirmation(&self) -> Option<Hello> {
        self.lifecycle.confirmation()
    }

    /// Whether the initiator is to send what it has of the handshake now.
    pub(crate) fn take_flight_turn(&mut self, now: Instant) -> bool {
        let is_due = self.phase() == Phase::Securing && self.liveness.take_probe();
        if is_due {
            self.liveness.elicited(now);
        }
        is_due
    }

    /// The handshake has moved on, so that need not wait for the timer.
    pub(crate) fn request_flight_turn(&mut self) {
        self.rtt.reset_back_off();
        self.liveness.request_probe();
    }

    pub(crate) fn handle_flight_part(&mut self, is_news: bool, now: Instant) {
        self.liveness.heard(now);
        if is_news {
            self.rtt.reset_back_off();
        }
    }

    /// The acceptor waits for this side.
    pub(crate) fn excuse_silence(&mut self, now: Instant) {
        self.liveness.heard(now);
    }

    pub(crate) fn set_token(&mut self, token: Token) {
        self.lifecycle.set_token(token);
    }

    /// Opens the initiator's end, with what the handshake has authenticated.
    pub(crate) fn secured(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        (peer, shard): (&Parameters, u8),
        (max_datagram, rtt): (usize, Nanos),
        settings: &Settings,
        now: Instant,
    ) {
        self.lifecycle.secured(shard, max_datagram);
        self.start(calls, peer, rtt, settings, now);
        self.liveness.heard(now);
        self.liveness.take_probe();
    }

    /// A reset has come with the peer's proof. Hosts that share a key can be made to give that for
    /// one another, so an open session ends only once its probes have gone unanswered too.
    pub(crate) fn handle_proven_reset(&mut self, calls: &mut Calls<S, impl Default>, now: Instant) {
        self.give_up_bypass(now);
        self.suspect_dead_end(calls, CloseReason::Reset, now);
    }
}
