//! Opening a session: the initiator's connect and confirmation, and the acceptor's first state.

use packet_codec::wire::{Features, Flags, Frame, Header, Parameters, Token, Writer};
use rtt_clock::{Instant, Nanos};

use crate::close::CloseReason;
use crate::congestion::{Controller, Path};
use crate::gate::{Admitted, COOKIE_LIFETIME, is_usable};
use crate::receive::Verdict;
use crate::received::Arrival;
use crate::sent::WIRE_OVERHEAD;
use crate::session::{Phase, Session};
use crate::settings::{Grant, MAX_DATAGRAM, MIN_DATAGRAM, Settings};
use crate::slot::{Role, State};
use crate::storage::Store;
use crate::transmit::whole_limit;

impl<S: Store> Session<S> {
    /// Starts to connect. `nonce` must be unguessable. Calls can be made at once, and travel with
    /// the cookie's echo.
    pub fn connect(settings: &Settings, nonce: Token, now: Instant) -> Self {
        let mut session = Self::new(settings, nonce, now);
        session.liveness.probe_due = true;
        session
    }

    /// Opens the session of a confirmation that a [`Gate`](crate::Gate) has admitted. Feed it the
    /// same datagram next. `max_datagram` is the largest UDP payload on the way to the peer.
    pub fn accept(
        settings: &Settings,
        admitted: &Admitted,
        max_datagram: usize,
        now: Instant,
        controller: &mut impl Controller,
    ) -> Self {
        let mut session = Self::new(settings, admitted.token.reversed(), now);
        (session.phase, session.initiator) = (Phase::Open, false);
        session.peer_shard = admitted.peer_shard;
        session.agree(admitted.parameters, max_datagram, now - admitted.issued, now, controller);
        session
    }

    /// Whether the acceptor may have given the session up because this host stood still for
    /// `pause`, and nothing would be lost by a [`reconnect`](Self::reconnect).
    pub fn should_reconnect(&self, pause: Nanos) -> bool {
        let mut slots = self.sides[Role::Caller as usize].slots.iter();
        (self.initiator && self.phase == Phase::Open && !self.draining)
            && pause > self.liveness.shared_idle_timeout / 2
            && self.served.open == 0
            && !slots.any(|slot| slot.is_open() && slot.sent)
    }

    /// Starts over with a new handshake, keeping the calls that wait, none of which has been sent.
    /// It needs a fresh controller, and the callee's slots are gone.
    pub fn reconnect(&mut self, nonce: Token, now: Instant) {
        let mut fresh = Self::connect(&self.settings, nonce, now);
        let mut side = core::mem::take(&mut self.sides[Role::Caller as usize]);
        for slot in side.slots.iter_mut() {
            if slot.is_open() {
                slot.number = fresh.calls.next_number;
                fresh.calls.next_number += 1;
                fresh.calls.pending += 1;
            } else {
                (slot.state, slot.number) = (State::Free, 0);
            }
        }
        // The new log counts its positions afresh.
        side.transfers.iter_mut().for_each(|transfer| transfer.first_piece = 0);
        fresh.sides[Role::Caller as usize] = side;
        fresh.outbox = core::mem::take(&mut self.outbox);
        fresh.outbox.forget(Role::Callee);
        fresh.limit_slots(self.calls.limit);
        fresh.counters = self.counters;
        fresh.liveness.active(now);
        *self = fresh;
    }

    #[cold]
    pub(crate) fn write_connect(&mut self, buffer: &mut [u8], now: Instant, grant: Grant) -> usize {
        (self.liveness.probe_due, self.liveness.asked_at) = (false, now);
        // The cookie covers these, so every attempt must say the same.
        let hello = self.hello.get_or_insert_default();
        if hello.parameters.max_datagram == 0 {
            hello.parameters = self.settings.parameters(buffer.len(), grant);
        }
        let connect = Frame::Connect(**hello);
        // The challenge echoes the number, which times the attempt that it answers.
        let header = Header { number: now.as_nanos(), ..self.header(Flags::CONTROL | Flags::CRC) };
        Writer::single(buffer, &header, &connect)
    }

    #[cold]
    pub(crate) fn handle_control<'a>(
        &mut self,
        header: &Header,
        frame: Frame<'a>,
        arrival: &Arrival,
        controller: &mut impl Controller,
    ) -> Verdict<'a> {
        match (frame, self.phase) {
            (Frame::Challenge(hello), Phase::Connecting) if is_usable(&hello.parameters) => {
                let sent_at = Instant::from_nanos(header.number);
                // A challenge that lay unread for long may hold a cookie that has expired.
                if arrival.now - sent_at > COOKIE_LIFETIME / 4 {
                    return Verdict::Nothing;
                }
                let Some(own) = self.hello.as_deref_mut() else { return Verdict::Invalid };
                (own.secret, own.issued) = (self.token.0, hello.issued);
                let max_datagram = own.parameters.max_datagram.into();
                (self.token, self.peer_shard) = (Token(hello.secret), header.from_shard);
                self.phase = Phase::Confirming;
                self.liveness.heard(arrival.now);
                self.liveness.probe_due = !self.outbox.has_work();
                self.liveness.asked_at = arrival.now;
                self.sent.rtt.reset_back_off();
                self.agree(
                    hello.parameters,
                    max_datagram,
                    arrival.at - sent_at,
                    arrival.now,
                    controller,
                );
                return Verdict::Challenged;
            }
            (Frame::Refuse(refusal), Phase::Connecting | Phase::Confirming) => {
                self.set_closed(CloseReason::Refused(refusal));
            }
            (Frame::Reset, Phase::Confirming | Phase::Open | Phase::Closing) => {
                self.set_closed(CloseReason::Reset);
            }
            _ => return Verdict::Invalid,
        }
        Verdict::Nothing
    }

    fn agree(
        &mut self,
        peer: Parameters,
        max_datagram: usize,
        rtt: Nanos,
        now: Instant,
        controller: &mut impl Controller,
    ) {
        self.crc |= peer.features.contains(Features::CRC);
        self.max_datagram =
            max_datagram.min(peer.max_datagram.into()).clamp(MIN_DATAGRAM, MAX_DATAGRAM);
        self.whole_limit = whole_limit(self.max_datagram);
        self.max_outgoing = self.settings.max_message.min(peer.max_message);
        self.limit_slots(self.settings.slots.min(peer.slots));
        self.refit_queued_calls();
        self.sent.credit = u32::from(peer.credit).max(1);
        self.sent.handshake_rtt = rtt;
        self.loss.network_rtt = rtt;
        (self.fill.credit, self.fill.harm.base_rtt) = (peer.fill_credit.into(), rtt);
        let peer_idle = Nanos::from_millis(peer.idle_timeout_millis.into());
        self.liveness.shared_idle_timeout = self.settings.idle_timeout.min(peer_idle);

        let mut path = Path::new(now, rtt, self.max_datagram as u32 + WIRE_OVERHEAD);
        (path.link_rate, path.seed) = (self.settings.link_rate, self.token.0);
        controller.on_start(&path);
    }

    /// After a reconnect the datagrams may be smaller than the ones that a call was queued for.
    fn refit_queued_calls(&mut self) {
        for index in 0..self.slots_allocated(Role::Caller) {
            let slot = self.sides[Role::Caller as usize].slots[index];
            if slot.state == State::SendingWhole && slot.len > self.whole_limit {
                let id = crate::SlotId { role: Role::Caller, index: index as u16 };
                self.queue_message(id, slot.label, slot.len);
            }
        }
    }
}
