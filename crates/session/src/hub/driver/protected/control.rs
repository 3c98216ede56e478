//! The control datagrams of a protected hub, which travel in the clear, and the flights that they
//! carry. Anybody may have sent one, so none acts on an open session without a proof.

use alloc::boxed::Box;

use packet_codec::wire::{
    self, Features, Flags, FlightPart, Frame, Frames, Header, Hello, ParseError, Refusal,
    TlsFailure, Writer,
};
use rtt_clock::Instant;

use crate::congestion::Controller;
use crate::handshake::{CloseReason, Phase, write_refusal};
use crate::hub::cookies::Spent;
use crate::hub::device::{Advice, Datagram, Device};
use crate::hub::driver::Hub;
use crate::hub::driver::flows::Flows;
use crate::hub::driver::strangers::{find_route, send_once, send_reset};
use crate::hub::error::Dropped;
use crate::hub::handshakes::{Handshakes, Pending, Stage};
use crate::hub::host::{Host, Notice};
use crate::hub::ids::SessionId;
use crate::hub::sessions::Handler;
use crate::protection::Exchange;

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    pub(super) fn handshakes(&mut self) -> &mut Handshakes<R> {
        &mut self.security.as_mut().expect("only a protected hub has handshakes").handshakes
    }

    #[cold]
    pub(super) fn handle_clear(
        &mut self,
        datagram: &Datagram<'_>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Dropped> {
        self.streak.end();
        self.follow_orders();
        let (header, mut frames) = wire::parse(datagram.payload).map_err(|error| match error {
            ParseError::Crc => Dropped::Crc,
            _ => Dropped::Malformed,
        })?;
        if !header.flags.contains(Flags::CRC) {
            return Err(Dropped::Crc);
        }
        let (is_current, from) = (header.version == wire::VERSION, datagram.from);
        if let Some(pending) = self.handshakes().get_mut(header.token) {
            if (pending.peer.ip(), pending.peer.port()) != (from.ip(), from.port()) {
                return Err(Dropped::WrongAddress);
            }
            return match is_current {
                true => self.continue_handshake((header, frames), device, handler),
                false => Err(Dropped::Version),
            };
        }
        match (self.flows.find(header.token), frames.next()) {
            (Some(id), _) if self.flows[id].connection.phase() == Phase::Connecting => {
                let outcome = self.handle_unexpected(datagram, device, handler);
                self.begin_connecting(id, &header, datagram);
                outcome.map(drop)
            }
            (Some(id), Some(Ok(Frame::ProvenReset(proof)))) if is_current => {
                self.handle_proven_reset(id, &proof, datagram)
            }
            (Some(_), _) => Err(Dropped::Forged),
            (None, Some(Ok(Frame::Confirm(hello)))) if is_current => {
                self.begin_accepting((&header, &hello), datagram, device, handler)?;
                self.continue_handshake((header, frames), device, handler)
            }
            // A connect, or a stray. Neither can open a session.
            (None, _) => self.handle_unexpected(datagram, device, handler).map(drop),
        }
    }

    fn handle_proven_reset(
        &mut self,
        id: SessionId,
        proof: &[u8; 16],
        datagram: &Datagram<'_>,
    ) -> Result<(), Dropped> {
        let (flow, member, now) =
            (&mut self.flows[id], &mut self.sessions.table[id], datagram.arrival.now);
        if !flow.sealer.channel.as_ref().is_some_and(|channel| channel.is_peer_proof(proof)) {
            return Err(Dropped::Forged);
        } else if !member.is_from_peer(datagram.from) {
            return Err(Dropped::WrongAddress);
        }
        flow.connection.handle_proven_reset(&mut member.calls, now);
        self.closing.note_answer(flow.close_turn, now);
        self.sessions.ready.join(id, &mut member.queued);
        Ok(())
    }

    /// Starts the initiator's side, if the `challenge` that has just been read gave it a cookie.
    fn begin_connecting(&mut self, id: SessionId, challenge: &Header, datagram: &Datagram<'_>) {
        let (connection, now) = (&self.flows[id].connection, self.sessions.now);
        let (Phase::Securing, Some(confirmation)) = (connection.phase(), connection.confirmation())
        else {
            return;
        };
        let key = connection.receive_token();
        if self.handshakes().get_mut(key).is_some() {
            return self.end_unsecured(id, CloseReason::Tls(TlsFailure::Invalid));
        }
        let header =
            Header { token: key, number: 0, ..*challenge }.answer(self.sessions.settings.shard);
        let rtt = datagram.arrival.at - Instant::from_nanos(challenge.number);
        self.handshakes().insert(Box::new(Pending {
            peer: *datagram.from,
            local: datagram.to.copied(),
            header,
            confirmation,
            rtt,
            exchange: Exchange::initiator(),
            tls: None,
            stage: Stage::Connecting(id),
            has_news: false,
            answered_at: None,
            is_queued: false,
            started_at: now,
            progress_at: now,
        }));
    }

    /// Starts the acceptor's side for a good cookie. Until that has proved the address, a stranger
    /// costs no memory and no public-key work.
    fn begin_accepting(
        &mut self,
        (header, confirmation): (&Header, &Hello),
        datagram: &Datagram<'_>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Dropped> {
        let (peer, local) = (*datagram.from, datagram.to.copied());
        let (settings, now) = (self.sessions.settings, self.sessions.now);
        if header.to_shard != settings.shard {
            return Err(Dropped::UnknownSession);
        } else if let Some(Spent::Refused(refusal)) = self.cookies.spent(header.token) {
            send_once(device, peer, local, |buffer| {
                write_refusal(buffer, header, settings.shard, refusal)
            });
            return Err(Dropped::BadCookie);
        }
        let admitted = self.cookies.admit(peer, header, confirmation, now);
        if admitted.is_none() || !confirmation.parameters.features.contains(Features::TLS) {
            send_reset(peer, local, header, settings.shard, device);
            return Err(Dropped::BadCookie);
        }
        let header = Header { number: 0, ..header.answer(settings.shard) };
        let (mut route, max_datagram) =
            find_route(device, (peer, local), &settings).map_err(|_| Dropped::WrongAddress)?;
        if !self.handshakes().may_accept(peer.ip()) {
            // A report of nothing received keeps the initiator trying.
            send_parts((device, &mut route), (&header, None), &Exchange::acceptor());
            return Err(Dropped::Held);
        }
        let pending = Box::new(Pending {
            peer,
            local,
            header,
            confirmation: *confirmation,
            rtt: now - Instant::from_nanos(confirmation.issued),
            exchange: Exchange::acceptor(),
            tls: None,
            stage: Stage::Accepting { route, max_datagram, token: self.cookies.nonce() },
            has_news: false,
            answered_at: None,
            is_queued: false,
            started_at: now,
            progress_at: now,
        });
        match self
            .reason_to_refuse()
            .or_else(|| (!handler.accepts(peer)).then_some(Refusal::Denied))
        {
            Some(refusal) => self.give_up(*pending, refusal, device),
            None => self.handshakes().insert(pending),
        }
        Ok(())
    }

    /// Reads a datagram of a handshake that is under way.
    fn continue_handshake(
        &mut self,
        (header, mut frames): (Header, Frames<'_>),
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Dropped> {
        let frame = frames.find(|frame| !matches!(frame, Ok(Frame::Confirm(_))));
        let Some(mut pending) = self.handshakes().remove(header.token) else { return Ok(()) };
        let mut outcome = Ok(());
        match (frame, &pending.stage) {
            (Some(Ok(Frame::Flight(part))), _) => {
                self.handle_part(&mut pending, &part, device);
                if let (Stage::Finishing(..), Some(_)) = (&pending.stage, pending.exchange.flight())
                {
                    self.finish_connecting(*pending, device, handler);
                    return Ok(());
                }
            }
            (Some(Ok(Frame::Refuse(refusal))), Stage::Accepting { .. }) => {
                self.sessions.host().log(pending.peer, Notice::Withdrawn(refusal));
                self.spend_cookie(&pending, Spent::Ended);
                return Ok(());
            }
            (
                Some(Ok(frame @ (Frame::Refuse(_) | Frame::Reset))),
                &(Stage::Connecting(id) | Stage::Finishing(id, _)),
            ) => {
                let reason = match frame {
                    Frame::Refuse(refusal) => CloseReason::Refused(refusal),
                    _ => CloseReason::Reset,
                };
                self.end_unsecured(id, reason);
                return Ok(());
            }
            _ => outcome = Err(Dropped::Malformed),
        }
        self.handshakes().insert(pending);
        outcome
    }

    /// Only the initiator has a timer. The acceptor answers each of its bursts, and also each chunk
    /// that it has had before, as a short queue may drop the end of every burst.
    fn handle_part(
        &mut self,
        pending: &mut Pending<R>,
        part: &FlightPart<'_>,
        device: &mut impl Device<Route = R>,
    ) {
        let now = self.sessions.now;
        let is_news = pending.exchange.handle_part(part);
        if is_news {
            (pending.has_news, pending.progress_at) = (true, now);
        }
        if let Stage::Connecting(id) | Stage::Finishing(id, _) = pending.stage {
            self.flows[id].connection.handle_flight_part(is_news, now);
            pending.answered_at = Some(now);
            if part.is_last && pending.has_news && pending.exchange.has_gap() {
                self.request_flight_turn(id);
            }
        } else if part.is_last || (!is_news && pending.exchange.only_reports_after(part)) {
            self.send_flight(pending, device);
        }
    }

    pub(super) fn request_flight_turn(&mut self, id: SessionId) {
        self.flows[id].connection.request_flight_turn();
        self.sessions.ready.join(id, &mut self.sessions.table[id].queued);
    }

    /// Sends an initiator's part of its handshake, if that is due.
    #[inline(never)]
    pub(in crate::hub::driver) fn take_flight_turn(
        &mut self,
        id: SessionId,
        device: &mut impl Device<Route = R>,
    ) {
        let now = self.sessions.now;
        if self.flows[id].connection.take_flight_turn(now)
            && let Some(key) = self.handshakes().key_of(id)
            && let Some(mut pending) = self.handshakes().remove(key)
        {
            if pending.is_queued || pending.is_kept_waiting(now) {
                self.flows[id].connection.excuse_silence(now);
            } else {
                self.send_flight(&mut pending, device);
            }
            self.handshakes().insert(pending);
        }
    }

    pub(super) fn send_flight(
        &mut self,
        pending: &mut Pending<R>,
        device: &mut impl Device<Route = R>,
    ) {
        let confirmation = pending.is_initiator().then_some(pending.confirmation);
        let route = route_of(&mut self.flows, &mut pending.stage);
        send_parts((device, route), (&pending.header, confirmation), &pending.exchange);
        (pending.has_news, pending.answered_at) = (false, None);
    }

    /// Ends a handshake that has been taken out of the table, and tells the peer why.
    pub(super) fn give_up(
        &mut self,
        mut pending: Pending<R>,
        refusal: Refusal,
        device: &mut impl Device<Route = R>,
    ) {
        if let Stage::Open(_) = pending.stage {
            return self.spend_cookie(&pending, Spent::Ended);
        }
        let (route, frame) =
            (route_of(&mut self.flows, &mut pending.stage), Frame::Refuse(refusal));
        let _ = device.send(route, 0, |buffer| Writer::single(buffer, &pending.header, &frame));
        match (pending.session(), refusal) {
            (Some(id), Refusal::Tls(failure)) => self.end_unsecured(id, CloseReason::Tls(failure)),
            (Some(_), _) => {}
            (None, _) => {
                self.sessions.host().log(pending.peer, Notice::Refused(refusal));
                self.spend_cookie(&pending, Spent::Refused(refusal));
            }
        }
    }

    /// A session has been heard under its keys, or is ending, so it needs its handshake no more.
    #[cold]
    pub(in crate::hub::driver) fn end_handshake_of(
        &mut self,
        id: SessionId,
        device: &mut impl Device<Route = R>,
    ) {
        if let Some(pending) = self.take_handshake_of(id) {
            self.give_up(pending, Refusal::Closing, device);
        }
    }

    pub(in crate::hub::driver) fn take_handshake_of(
        &mut self,
        id: SessionId,
    ) -> Option<Pending<R>> {
        let handshakes = &mut self.security.as_mut()?.handshakes;
        handshakes.remove(handshakes.key_of(id)?).map(|pending| *pending)
    }

    /// A replay of the handshake's datagrams must not cost its public-key work again.
    fn spend_cookie(&mut self, pending: &Pending<R>, how: Spent) {
        let issued = Instant::from_nanos(pending.confirmation.issued);
        self.cookies.spend(pending.header.token.reversed(), issued, how, self.sessions.now);
    }

    fn end_unsecured(&mut self, id: SessionId, reason: CloseReason) {
        let member = &mut self.sessions.table[id];
        self.flows[id].connection.end(&mut member.calls, reason);
        self.sessions.ready.join(id, &mut member.queued);
    }
}

fn route_of<'a, H: Host, C, R>(
    flows: &'a mut Flows<H, C, R>,
    stage: &'a mut Stage<R>,
) -> &'a mut R {
    match stage {
        Stage::Accepting { route, .. } => route,
        Stage::Connecting(id) | Stage::Finishing(id, _) | Stage::Open(id) => &mut flows[*id].route,
    }
}

/// What the device cannot take is lost, and the initiator's timer repairs that.
fn send_parts<D: Device>(
    (device, route): (&mut D, &mut D::Route),
    (header, confirmation): (&Header, Option<Hello>),
    exchange: &Exchange,
) {
    // A path that drops GSO batches is found only once the session is open.
    device.advise(route, Advice::Batching(false));
    for part in exchange.parts() {
        let _ = device.send(route, 0, |buffer| {
            let mut writer = Writer::new(buffer, true);
            confirmation.map(|hello| writer.push(&Frame::Confirm(hello)));
            writer.push(&Frame::Flight(part));
            writer.finish(header)
        });
    }
    device.advise(route, Advice::Batching(true));
}
