//! One received datagram: finding its session, and the order in which its parts are read.

use core::net::IpAddr;

use packet_codec::wire::{self, Flags, Frame, Frames, Header, ParseError, Token};
use rtt_clock::Instant;

use super::Hub;
use super::flows::{Flow, Origin};
use super::reader::Reader;
use super::strangers::Stranger;
use super::streak::Streak;
use crate::congestion::Controller;
use crate::connection::Discard;
use crate::hub::credit::Credits;
use crate::hub::crowd::{Crowd, PeerHash};
use crate::hub::device::{Advice, Datagram, Device};
use crate::hub::error::Dropped;
use crate::hub::host::{Host, Notice};
use crate::hub::ids::SessionId;
use crate::hub::sessions::{Event, Handler, Sessions};
use crate::hub::sweep::Sweep;
use crate::recovery::Arrival;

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
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn handle_datagram(
        &mut self,
        datagram: &Datagram<'_>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<Handled, Dropped> {
        #[cfg(feature = "alloc")]
        if self.security.is_some() {
            return self.handle_protected(&{ *datagram }, device, handler);
        }
        self.handle_plain(datagram, device, handler)
    }

    /// Reads a datagram that had no protection, or has been opened.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn handle_plain(
        &mut self,
        datagram: &Datagram<'_>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<Handled, Dropped> {
        match self.continue_streak(datagram, device, handler) {
            Some(outcome) => outcome.map(|()| Handled { messages: 1, should_transmit: false }),
            // A copy, so that a streak can stay in registers.
            None => self.handle_any(&{ *datagram }, device, handler),
        }
    }

    /// Most are an open session's next plain packet, whose header needs few checks.
    #[inline(never)]
    fn handle_any(
        &mut self,
        datagram: &Datagram<'_>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<Handled, Dropped> {
        self.streak.end();
        self.handle_time(datagram.arrival.now);
        self.has_read = true;
        self.follow_orders();
        if let Some((header, frames)) = parse_plain(datagram.payload)
            && let may_be_burst = self.flows.recent(header.token).is_some()
            && let Some(id) = self.flows.find_recent(header.token)
            && let (flow, member) = (&mut self.flows[id], &mut self.sessions.table[id])
            && flow.connection.expects(header.number)
            && member.is_from_peer(datagram.from)
        {
            flow.connection.begin_next(&mut member.calls, &datagram.arrival);
            let is_early = self.credits.note(&mut flow.activity, datagram.arrival.now);
            self.sessions.ready.join(id, &mut member.queued);
            self.sessions.table.note_warm(id);
            let (sessions, inbound) = (&mut self.sessions, &mut self.inbound);
            let mut reader = Reader { id, flow, sessions, inbound };
            let outcome = reader.handle_frames((&header, frames), datagram, device, handler);
            if outcome.is_ok() {
                let connection = &mut reader.flow.connection;
                connection.end_next(&header, &datagram.arrival);
                if may_be_burst && !(is_early | datagram.is_lone) {
                    self.streak =
                        Streak::after(id, header.token, datagram, connection.followers_end());
                }
            }
            let shared = (&mut self.credits, &mut self.crowd, &mut self.sweep);
            let handled = account(reader, shared, (&header, datagram), is_early, outcome);
            if datagram.is_lone {
                self.answer_at_once(id, device);
            }
            return handled;
        }
        self.handle_unexpected(datagram, device, handler)
    }

    /// Whether it has too many sessions for them all to stay in the processor's cache, so that a
    /// host gains by calling [`prefetch`](Self::prefetch).
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[doc(hidden)]
    pub fn outgrows_cache(&self) -> bool {
        self.sessions.table.outgrows_cache()
    }

    /// The session that a datagram would belong to, going only by its token.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[doc(hidden)]
    pub fn peek_session(&self, payload: &[u8]) -> Option<SessionId> {
        self.flows.find(Header::peek(payload)?.token)
    }

    /// Whether a datagram would belong to the session that was read last, which needs no fetching.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[doc(hidden)]
    pub fn is_cached(&self, payload: &[u8]) -> bool {
        Header::peek(payload).is_some_and(|header| self.flows.recent(header.token).is_some())
    }

    /// Asks for a session that will soon be used to be fetched into the cache.
    #[inline(never)]
    #[doc(hidden)]
    pub fn prefetch(&self, session: SessionId) {
        self.flows.prefetch(session);
        self.sessions.table.prefetch(session);
    }

    /// Any datagram but an open session's next plain packet.
    #[inline(never)]
    pub(super) fn handle_unexpected(
        &mut self,
        datagram: &Datagram<'_>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<Handled, Dropped> {
        let (header, frames) = wire::parse(datagram.payload).map_err(|error| match error {
            ParseError::Crc => Dropped::Crc,
            _ => Dropped::Malformed,
        })?;
        let id = match self.flows.find_recent(header.token) {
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
        let mut reader = Reader { id, flow, sessions, inbound: &mut self.inbound };
        let outcome = reader.handle_frames((&header, frames), datagram, device, handler);
        if outcome.is_ok() {
            reader.flow.connection.handle_end(&header, arrival);
        }
        let shared = (&mut self.credits, &mut self.crowd, &mut self.sweep);
        let handled = account(reader, shared, (&header, datagram), is_early, outcome);
        if datagram.is_lone {
            self.answer_at_once(id, device);
        }
        handled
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

/// Parses a tracked packet at normal priority and without a CRC.
#[cfg_attr(not(debug_assertions), inline(always))]
fn parse_plain(payload: &[u8]) -> Option<(Header, Frames<'_>)> {
    let Header { version, flags, .. } = Header::peek(payload)?;
    if version != wire::VERSION || flags | Flags::ACK_NOW != Flags::TRACKED | Flags::ACK_NOW {
        return None;
    }
    wire::parse(payload).ok()
}

/// Counts a datagram that has been read against what the sessions share. It `is_early` if it is one
/// of its session's first few in a while.
#[cfg_attr(not(debug_assertions), inline(always))]
fn account<H: Host, C: Controller, R>(
    Reader { id, flow, sessions, inbound }: Reader<'_, H, C, R>,
    (credits, crowd, sweep): (&mut Credits, &mut Crowd, &mut Sweep<H>),
    (header, datagram): (&Header, &Datagram<'_>),
    is_early: bool,
    outcome: Result<usize, Dropped>,
) -> Result<Handled, Dropped> {
    let Flow { connection, claim, activity, .. } = flow;
    if is_early {
        if matches!(outcome, Ok(1..)) {
            credits.note_messages(activity);
        }
        if activity.is_first() && connection.has_no_probe_out() {
            let peer = PeerHash::of(sessions.table[id].peer, connection.peer_shard());
            crowd.note_heard(peer, datagram.arrival.now);
        }
        // A crowd is mostly answered in order. By the next sweep this session would be out of cache.
        if sweep.sessions.front() == Some(id) && connection.overdue_at() == Instant::MAX {
            sweep.sessions.pop(&mut sessions.table[id].queued);
        }
    }
    if inbound.must_note(connection, header.number, credits.busy()) {
        let packet = (header.flags, header.number, datagram.payload.len());
        inbound.note_arrival((connection, claim), packet, credits.busy(), datagram.arrival);
    }
    outcome.map(|messages| Handled { messages, should_transmit: connection.should_acknowledge() })
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn dropped(why: Discard) -> Dropped {
    match why {
        Discard::NoCrc => Dropped::Crc,
        Discard::Replayed => Dropped::Replayed,
        Discard::Unexpected => Dropped::UnknownSession,
    }
}

#[cold]
pub(super) fn report_connected<H: Host>(
    sessions: &mut Sessions<H>,
    id: SessionId,
    handler: &mut impl Handler<H>,
) {
    sessions.host().log(sessions.table[id].peer, Notice::Connected);
    handler.on_event(sessions, Event::Connected(id));
}
