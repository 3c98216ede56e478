//! The steps of a TLS handshake, and the session that the last one opens.
//!
//! Each side gives TLS its hello and its shard as parameters, and uses only the peer's that come
//! that way. The acceptor's has the session's token in place of the cookie. Anybody can see a cookie
//! before its session exists, and could then get a reset's proof for it.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use packet_codec::wire::{Features, FlightPart, Hello, Refusal, TlsFailure, Token};
use rtt_clock::{Instant, Nanos};

use crate::congestion::Controller;
use crate::connection::Connection;
use crate::handshake::{Admitted, Phase, is_usable};
use crate::hub::device::Device;
use crate::hub::driver::Hub;
use crate::hub::driver::flows::Origin;
use crate::hub::driver::receive::report_connected;
use crate::hub::handshakes::{Accepted, Pending, Stage};
use crate::hub::host::{Host, Notice};
use crate::hub::sessions::{Event, Handler};
use crate::protection::{
    Channel, Handshake, Identity, NOTE_LEN, Progress, Secured, longest_unsealed,
};
use crate::settings::{MIN_DATAGRAM, PROTECTION_OVERHEAD};

const INVALID: Refusal = Refusal::Tls(TlsFailure::Invalid);

/// What the last step gives, once it has been checked.
struct Outcome {
    channel: Box<Channel>,
    identity: Identity,
    /// The peer's. The initiator's `issued` is the round trip that it has measured, in nanoseconds.
    hello: Hello,
    shard: u8,
}

/// A step's [`Progress`], once an answer has been put in the exchange.
enum Stepped {
    Partial,
    Offloaded,
    /// The last answer has an outcome.
    Answered(Option<Outcome>),
}

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// When [`run_handshakes`](Self::run_handshakes) is next needed.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::hub::driver) fn handshakes_deadline(&self) -> Instant {
        let deadline =
            |security: &super::Security<R>| security.handshakes.deadline(self.sessions.active_at);
        self.security.as_deref().map_or(Instant::MAX, deadline)
    }

    /// Ends the handshakes that have expired, and runs one step if one may. Says whether it did.
    #[inline(never)]
    pub(in crate::hub::driver) fn run_handshakes(
        &mut self,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> bool {
        let (now, active_at) = (self.sessions.now, self.sessions.active_at);
        if now < self.handshakes_deadline() {
            return false;
        }
        self.follow_orders();
        for pending in self.handshakes().take_expired(now) {
            self.give_up(pending, Refusal::Tls(TlsFailure::TooSlow), device);
        }
        let next = self.handshakes().take_next(active_at, now);
        let has_run = next.is_some();
        if let Some(pending) = next {
            let started = device.now().unwrap_or(now);
            self.take_step(pending, device, handler);
            let ended = device.now().unwrap_or(started);
            self.handshakes().note_step(started, ended);
        }
        device.flush();
        has_run
    }

    fn take_step(
        &mut self,
        mut pending: Box<Pending<R>>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) {
        let now = self.sessions.now;
        let accepted = match (self.step(&mut pending), pending.session()) {
            (Ok(Stepped::Partial), _) => return self.handshakes().insert(pending),
            (Ok(Stepped::Offloaded), _) => return self.handshakes().insert_offloaded(pending, now),
            (Ok(Stepped::Answered(None)), _) => Ok(None),
            (Ok(Stepped::Answered(Some(outcome))), None) => {
                self.check_accepting(&pending, outcome, handler).map(Some)
            }
            (Ok(Stepped::Answered(Some(outcome))), Some(_)) => {
                self.take_keys(&mut pending, outcome).map(|()| None)
            }
            (Err(refusal), _) => Err(refusal),
        };
        pending.progress_at = now;
        match accepted {
            Err(refusal) => return self.give_up(*pending, refusal, device),
            Ok(Some(outcome)) => pending = self.open_accepted(pending, outcome, handler),
            Ok(None) => {}
        }
        if let Stage::Connecting(id) | Stage::Finishing(id, _) = pending.stage {
            let connection = &mut self.flows[id].connection;
            connection.excuse_silence(now);
            connection.request_flight_turn();
            connection.take_flight_turn(now);
            self.sessions.ready.join(id, &mut self.sessions.table[id].queued);
        }
        self.send_flight(&mut pending, device);
        self.handshakes().insert(pending);
    }

    /// Has TLS work on the peer's flight. Each flight ends with a note, which is blank but for a
    /// side's last.
    fn step(&mut self, pending: &mut Pending<R>) -> Result<Stepped, Refusal> {
        match pending.session() {
            Some(id) if self.flows[id].connection.phase() != Phase::Securing => {
                return Err(Refusal::Closing);
            }
            Some(_) => {}
            None => self.reason_to_refuse().map_or(Ok(()), Err)?,
        }
        let tls = match pending.tls.take() {
            Some(tls) => tls,
            None => self.start_tls(pending).map_err(Refusal::Tls)?,
        };
        let tls = pending.tls.insert(tls);
        let (flight, peer_note) = match pending.exchange.flight().ok_or(INVALID)? {
            [] => (&[][..], [0; NOTE_LEN]),
            flight => {
                flight.split_last_chunk().map(|(flight, note)| (flight, *note)).ok_or(INVALID)?
            }
        };
        let mut answer = Vec::new();
        let (outcome, note) = match tls.step(flight, &mut answer).map_err(Refusal::Tls)? {
            Progress::Partial => return Ok(Stepped::Partial),
            Progress::Offloaded => return Ok(Stepped::Offloaded),
            Progress::Answered => (None, [0; NOTE_LEN]),
            Progress::Secured(secured) => {
                pending.tls = None;
                let (mut outcome, note) = self.check_secured(pending, secured)?;
                (pending.is_initiator() || outcome.channel.open_note(peer_note))
                    .then_some(())
                    .ok_or(INVALID)?;
                (Some(outcome), note)
            }
        };
        answer.extend(note);
        if answer.len() > FlightPart::LONGEST_FLIGHT {
            return Err(Refusal::Tls(TlsFailure::TooLong));
        }
        pending.exchange.answer(answer);
        Ok(Stepped::Answered(outcome))
    }

    fn start_tls(&mut self, pending: &Pending<R>) -> Result<Box<dyn Handshake>, TlsFailure> {
        let own = match pending.stage {
            Stage::Accepting { max_datagram, token, .. } => {
                let grant = self.offer_credit(pending.confirmation.parameters.features);
                let parameters = self.sessions.settings.parameters(max_datagram, grant);
                Hello { secret: token.0, issued: 0, parameters }
            }
            _ => Hello { secret: 0, issued: pending.rtt.as_nanos(), ..pending.confirmation },
        };
        let parameters = [&own.to_bytes()[..], &[self.sessions.settings.shard]].concat();
        let protection = &self.security.as_ref().ok_or(TlsFailure::Invalid)?.protector.0;
        match pending.is_initiator() {
            true => protection.connect(pending.peer, &parameters),
            false => protection.accept(pending.peer, &parameters),
        }
    }

    fn check_secured(
        &self,
        pending: &Pending<R>,
        secured: Secured,
    ) -> Result<(Outcome, [u8; NOTE_LEN]), Refusal> {
        let (hello, rest) = secured.parameters.split_first_chunk().ok_or(INVALID)?;
        let (hello, &shard) = (Hello::from_bytes(hello), rest.first().ok_or(INVALID)?);
        let peer = &hello.parameters;
        let token = match pending.stage {
            Stage::Accepting { token, .. } => token,
            _ => Token(hello.secret).reversed(),
        };
        // The acceptor has based its first credit on the hello that came in the clear.
        let is_valid = is_usable(peer)
            && (pending.is_initiator() || *peer == pending.confirmation.parameters)
            && usize::from(peer.max_datagram) >= MIN_DATAGRAM + PROTECTION_OVERHEAD
            && peer.features.contains(Features::TLS)
            && !peer.features.contains(Features::CRC)
            && self.flows.find(token).is_none();
        let security = self.security.as_ref().filter(|_| is_valid).ok_or(INVALID)?;
        let proof = security.reset_proof(token, self.sessions.settings.shard, pending.local);
        let (channel, note) = Channel::new(secured.keys, proof).ok_or(INVALID)?;
        Ok((Outcome { channel: Box::new(channel), identity: secured.identity, hello, shard }, note))
    }

    /// The initiator takes the session's token now, as the acceptor may use it at any time from here.
    fn take_keys(&mut self, pending: &mut Pending<R>, outcome: Outcome) -> Result<(), Refusal> {
        let (Outcome { channel, identity, hello, shard }, id) =
            (outcome, pending.session().ok_or(INVALID)?);
        let flow = &mut self.flows[id];
        let old = flow.connection.receive_token();
        flow.connection.set_token(Token(hello.secret));
        flow.sealer.channel = Some(channel);
        self.flows.change_token(id, old);
        let accepted = Accepted { parameters: hello.parameters, shard, identity };
        pending.stage = Stage::Finishing(id, Box::new(accepted));
        Ok(())
    }

    /// The acceptor's last flight has come, whose note shows that it has opened the session.
    pub(super) fn finish_connecting(
        &mut self,
        pending: Pending<R>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) {
        let note = pending.exchange.flight().and_then(<[u8]>::last_chunk).copied();
        let flow = pending.session().map(|id| &mut self.flows[id]);
        let flow = flow.filter(|flow| flow.connection.phase() == Phase::Securing);
        let channel = flow.and_then(|flow| flow.sealer.channel.as_mut());
        if !channel.zip(note).is_some_and(|(channel, note)| channel.open_note(note)) {
            return self.give_up(pending, INVALID, device);
        }
        let Stage::Finishing(id, accepted) = pending.stage else { return };
        let (sessions, flow) = (&mut self.sessions, &mut self.flows[id]);
        let most =
            pending.confirmation.parameters.max_datagram.min(accepted.parameters.max_datagram);
        flow.connection.secured(
            &mut sessions.table[id].calls,
            (&accepted.parameters, accepted.shard),
            (longest_unsealed(most.into()), pending.rtt),
            &sessions.settings,
            sessions.now,
        );
        sessions.set_identity(id, Some(Arc::new(accepted.identity)));
        sessions.ready.join(id, &mut sessions.table[id].queued);
        sessions.fail_calls_over_limits(id, handler);
        if matches!(flow.origin, Origin::Connecting) {
            flow.origin = Origin::Connected;
            report_connected(sessions, id, handler);
        }
    }

    fn check_accepting(
        &self,
        pending: &Pending<R>,
        outcome: Outcome,
        handler: &mut impl Handler<H>,
    ) -> Result<Outcome, Refusal> {
        let is_welcome = handler.accepts_identity(pending.peer, &outcome.identity);
        is_welcome.then_some(outcome).ok_or(Refusal::Denied)
    }

    fn open_accepted(
        &mut self,
        mut pending: Box<Pending<R>>,
        Outcome { channel, identity, hello, shard }: Outcome,
        handler: &mut impl Handler<H>,
    ) -> Box<Pending<R>> {
        let Stage::Accepting { route, max_datagram, token } = pending.stage else { return pending };
        let (id, sessions) = (self.sessions.add(pending.peer, true), &mut self.sessions);
        pending.stage = Stage::Open(id);
        // The time since the cookie was made includes the initiator's first step.
        let (now, rtt) = (sessions.now, pending.rtt.min(Nanos::from_nanos(hello.issued)));
        let admitted = Admitted::secured(token, (hello.parameters, shard), now - rtt);
        let most = longest_unsealed(max_datagram.min(hello.parameters.max_datagram.into()));
        let (calls, controller) = (&mut sessions.table[id].calls, self.pattern.clone());
        let mut connection =
            Connection::accept(calls, controller, &sessions.settings, (&admitted, most), now);
        // An initiator that has given up meanwhile answers this with a reset.
        connection.probe_new_path();
        self.credits.note_accepted();
        self.flows.insert(id, connection, route, Origin::Secured);
        self.flows[id].sealer.channel = Some(channel);
        sessions.set_identity(id, Some(Arc::new(identity)));
        sessions.host().log(pending.peer, Notice::Accepted);
        handler.on_event(sessions, Event::Accepted(id));
        pending
    }
}
