//! One received datagram: finding its session, and the order in which its parts are read.

use core::net::IpAddr;

use packet_codec::wire::{self, Flags, Frame, Frames, Header, ParseError, Token};

use super::Hub;
use super::flows::{Flow, Flows, Origin};
use super::reader::Reader;
use super::strangers::Stranger;
use crate::congestion::Controller;
use crate::connection::Discard;
use crate::hub::crowd::PeerHash;
use crate::hub::device::{Advice, Datagram, Device};
use crate::hub::error::Dropped;
use crate::hub::host::{Host, Notice};
use crate::hub::ids::SessionId;
use crate::hub::sessions::{Event, Handler, Sessions};
use crate::recovery::Arrival;

/// The longest lone datagram whose answer is worth hurrying.
const LONE_DATAGRAM: usize = 192;

/// What a datagram brought.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Handled {
    /// How many requests, replies and fragments it carried.
    pub messages: usize,
    /// Whether its session has received so much that [`Hub::poll_transmit`] should acknowledge it
    /// before more is read.
    pub should_transmit: bool,
}

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// Reads a datagram, and calls `handler` back for what it brings. `device` is for the answers
    /// that belong to no session's turn, such as those to strangers.
    ///
    /// # Errors
    /// If the datagram, or a part of it, was dropped. That needs no action but counting.
    #[inline(always)]
    pub fn handle_datagram(
        &mut self,
        datagram: &Datagram<'_>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<Handled, Dropped> {
        self.handle_time(datagram.arrival.now);
        self.has_read = true;
        let (header, frames) = wire::parse(datagram.payload).map_err(|error| match error {
            ParseError::Crc => Dropped::Crc,
            _ => Dropped::Malformed,
        })?;
        let table = &self.sessions.table;
        let prefetch = |flows: &Flows<H, C, R>, id| {
            if table.outgrows_cache() {
                flows.prefetch(id);
                table.prefetch(id);
            }
        };
        let id = match self.flows.find_with(header.token, prefetch) {
            Some(id) if header.version == wire::VERSION => id,
            _ => {
                let (from, to, len) =
                    (*datagram.from, datagram.to.copied(), datagram.payload.len());
                let stranger = Stranger { header, from, to, len };
                match self.handle_stranger(stranger, frames.clone(), device, handler)? {
                    Some(id) => id,
                    None => return Ok(Handled::default()),
                }
            }
        };
        self.follow_orders();
        let (sessions, flow, arrival) =
            (&mut self.sessions, &mut self.flows[id], &datagram.arrival);
        let member = &mut sessions.table[id];
        if !member.is_from_peer(datagram.from) {
            let (from, to, len) = (*datagram.from, datagram.to.copied(), datagram.payload.len());
            let stranger = Stranger { header, from, to, len };
            return self.handle_other_address(id, stranger, frames.clone(), device, handler);
        }
        flow.connection.handle_header(&mut member.calls, &header, arrival).map_err(dropped)?;
        let is_early = self.credits.note(&mut flow.activity, arrival.now);
        sessions.ready.join(id, &mut member.queued);
        if matches!(flow.origin, Origin::Connecting) && flow.connection.is_open() {
            flow.origin = Origin::Connected;
            report_connected(sessions, id, handler);
        }
        if header.flags.contains(Flags::CONTROL) {
            let context = (*arrival, datagram.to.copied());
            self.handle_control(id, (header, frames), context, device, handler)?;
            self.closing.note_answer(self.flows[id].close_turn, arrival.now);
            return Ok(Handled::default());
        }
        handler.prefetch(frames.clone());

        let (mut reader, mut frames, mut late_ack) =
            (Reader { id, flow, sessions, inbound: &mut self.inbound }, frames, None);
        if let Some((ack, rest)) = frames.split_ack() {
            // A lone call is answered first, so that the ACK is read while the answer travels.
            if datagram.is_lone && datagram.payload.len() <= LONE_DATAGRAM && !rest.is_empty() {
                late_ack = Some(ack);
            } else {
                reader.handle_ack(&ack, *arrival);
            }
            frames = rest;
        }
        let outcome = reader.handle_frames((&header, frames), datagram, device, handler);
        let Flow { connection, claim, activity, .. } = reader.flow;
        if is_early {
            if matches!(outcome, Ok(1..)) {
                self.credits.note_messages(activity);
            }
            if activity.is_first() && connection.has_no_probe_out() {
                let peer = PeerHash::of(reader.sessions.table[id].peer, connection.peer_shard());
                self.crowd.note_heard(peer, arrival.now);
            }
        }
        let should_transmit = connection.should_acknowledge();
        if reader.inbound.must_note(connection, header.number, self.credits.busy()) {
            let (packet, busy) = ((header, datagram.payload.len()), self.credits.busy());
            reader.inbound.note_arrival((connection, claim), packet, busy, *arrival);
        }
        if let Some(ack) = late_ack {
            self.answer_at_once(id, device);
            let (flow, sessions) = (&mut self.flows[id], &mut self.sessions);
            Reader { id, flow, sessions, inbound: &mut self.inbound }.handle_ack(&ack, *arrival);
            self.skip_empty_turn(id);
        }
        outcome.map(|messages| Handled { messages, should_transmit })
    }

    /// The handshake's answers, and resets.
    #[cold]
    fn handle_control(
        &mut self,
        id: SessionId,
        (header, frames): (Header, Frames<'_>),
        (arrival, to): (Arrival, Option<IpAddr>),
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Dropped> {
        let sessions = &mut self.sessions;
        for frame in frames {
            let frame = frame.map_err(|_| Dropped::Malformed)?;
            // The cookie becomes the session's token. If that were another session's, or a spent
            // cookie, this peer would take the other's place.
            if let Frame::Challenge(hello) = frame
                && let token = Token(hello.secret).reversed()
                && (self.flows.find(token).is_some_and(|owner| owner != id)
                    || self.cookies.spent(token).is_some())
            {
                return Err(Dropped::BadCookie);
            }
            let (calls, settings) = (&mut sessions.table[id].calls, &sessions.settings);
            let has_cookie = (self.flows[id].connection)
                .handle_control(calls, (&header, &frame), &arrival, settings)
                .map_err(|_| Dropped::Malformed)?;
            if has_cookie {
                // The cookie is for this address, whichever the host comes to prefer.
                device.advise(&mut self.flows[id].route, Advice::Source(to));
                self.flows.change_token(id, header.token);
                sessions.fail_calls_over_limits(id, handler);
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn dropped(why: Discard) -> Dropped {
    match why {
        Discard::NoCrc => Dropped::Crc,
        Discard::Replayed => Dropped::Replayed,
        Discard::Unexpected => Dropped::UnknownSession,
    }
}

#[cold]
fn report_connected<H: Host>(
    sessions: &mut Sessions<H>,
    id: SessionId,
    handler: &mut impl Handler<H>,
) {
    sessions.host().log(sessions.table[id].peer, Notice::Connected);
    handler.on_event(sessions, Event::Connected(id));
}
