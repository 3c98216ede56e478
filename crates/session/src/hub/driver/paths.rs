//! Peers that change their address, and errors that the network reports.

use core::net::SocketAddr;

use packet_codec::wire::{Frame, Frames, Header};
use rtt_clock::Nanos;

use super::flows::Flow;
use super::strangers::{Stranger, find_route, send_once};
use super::{Handled, Hub};
use crate::congestion::Controller;
use crate::handshake::{CloseReason, Phase};
use crate::hub::device::{Advice, Device, Trouble};
use crate::hub::error::Dropped;
use crate::hub::host::{Host, Notice};
use crate::hub::ids::SessionId;
use crate::hub::sessions::{Event, Handler};

/// The answer to a `PATH_CHALLENGE` counts in the period of this length in which that was sent,
/// and in the next.
const CHALLENGE_PERIOD: Nanos = Nanos::from_secs(4);
/// A burst from a new address draws one challenge, and not one for each of its datagrams.
const CHALLENGE_GAP: Nanos = Nanos::from_millis(1);

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// A datagram with a session's token, from another address than its peer's. None of it is
    /// acted on until that address has answered a challenge, and the peer repairs the loss.
    ///
    /// The challenge is a keyed hash, so an address that never answers costs no memory.
    #[cold]
    pub(super) fn handle_other_address(
        &mut self,
        id: SessionId,
        stranger: Stranger,
        mut frames: Frames<'_>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<Handled, Dropped> {
        let (Stranger { header, from, to, len }, now) = (stranger, self.sessions.now);
        let connection = &self.flows[id].connection;
        let is_protected = self.sessions.settings.is_protected();
        // Replays from elsewhere draw answers without end, which must not wear the key out.
        let has_worn_key = self.flows[id].sealer.is_wearing_out();
        if has_worn_key || !connection.may_have_moved(&header, len, &self.sessions.settings) {
            return Err(Dropped::WrongAddress);
        }
        let (ends, period) =
            ([self.sessions.table[id].peer, from], now.as_nanos() / CHALLENGE_PERIOD.as_nanos());
        let value_in = |period| self.cookies.gate().path_challenge(header.token, ends, period);
        // Neither frame draws a challenge, or two ends that had both moved would trade them for ever.
        let answer = match frames.next() {
            Some(Ok(Frame::PathChallenge(value))) => Frame::PathResponse(value),
            Some(Ok(Frame::PathResponse(value))) => {
                let is_right = [period, period.wrapping_sub(1)].map(value_in).contains(&value);
                // Whoever can race copies can also relay a challenge, and would then drop everything.
                // It cannot silence the peer's true address (RFC 9000, 9.3.3).
                let has_left = !is_protected || connection.has_unanswered_probes();
                let has_moved =
                    is_right && has_left && self.follow_peer(id, &stranger, device, handler);
                return has_moved.then(Handled::default).ok_or(Dropped::WrongAddress);
            }
            _ => {
                let (value, (last, sent_at)) = (value_in(period), self.last_challenge);
                if value == last && now - sent_at < CHALLENGE_GAP {
                    return Err(Dropped::WrongAddress);
                }
                self.last_challenge = (value, now);
                if is_protected {
                    self.flows[id].connection.probe_old_path(now);
                    self.sessions.ready.join(id, &mut self.sessions.table[id].queued);
                }
                Frame::PathChallenge(value)
            }
        };
        let Flow { connection, sealer, .. } = &mut self.flows[id];
        let write = |buffer: &mut [u8]| connection.write_signal(&answer, buffer);
        send_once(device, from, to, |buffer| sealer.write(buffer, write));
        Err(Dropped::WrongAddress)
    }

    /// Moves a session to the address that has answered its challenge, if it may.
    fn follow_peer(
        &mut self,
        id: SessionId,
        &Stranger { from, to, .. }: &Stranger,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> bool {
        let (sessions, flow) = (&mut self.sessions, &mut self.flows[id]);
        let member = &mut sessions.table[id];
        let is_new_host = from.ip() != member.peer.ip();
        let Ok((route, route_limit)) = find_route(device, (from, to), &sessions.settings) else {
            return false;
        };
        if is_new_host && member.is_accepted && !handler.accepts(from) {
            return false;
        }
        let overhead = sessions.settings.overhead();
        let limits =
            is_new_host.then(|| (device.max_datagram(&route) - overhead, route_limit - overhead));
        flow.connection.give_up_bypass(sessions.now);
        flow.connection.handle_move(&mut member.calls, limits, &sessions.settings, sessions.now);
        flow.route = route;
        let old = member.move_to(from);
        sessions.ready.join(id, &mut member.queued);
        sessions.host().log(from, Notice::Moved(old));
        handler.on_event(sessions, Event::Moved(id));
        true
    }

    /// Reads an error that the host or ICMP has reported about a datagram to `peer`. `quoted` is as
    /// much of that datagram's UDP payload as the report holds.
    ///
    /// Says whether it was believed: the quote must have the header of a session's datagram, with
    /// its secret token. Even then a session ends only after probes have gone unanswered, and a
    /// connect goes on waiting for a port that is closed, as its server may be about to start.
    /// Under TLS, no report ends an open session.
    #[cold]
    pub fn handle_trouble(
        &mut self,
        (peer, quoted): (SocketAddr, &[u8]),
        trouble: Trouble,
        device: &mut impl Device<Route = R>,
    ) -> bool {
        let Some(header) = Header::peek(quoted) else { return false };
        let Some(id) = self.flows.find(header.token.reversed()) else { return false };
        self.follow_orders();
        let (sessions, Flow { connection, route, .. }) = (&mut self.sessions, &mut self.flows[id]);
        let (member, now) = (&mut sessions.table[id], sessions.now);
        let is_plausible = match (sessions.settings.is_protected(), connection.phase()) {
            (false, _) | (true, Phase::Connecting) => connection.has_sent(&header),
            (true, Phase::Closing) => true,
            // Whoever sees a datagram can forge a report of it, so none may end the session.
            (true, Phase::Open) => matches!(trouble, Trouble::TooBig(_) | Trouble::SourceGone),
            (true, _) => false,
        };
        if !(member.is_from_peer(&peer) && is_plausible) {
            return false;
        }
        connection.give_up_bypass(now);
        let calls = &mut member.calls;
        match (trouble, connection.phase() == Phase::Connecting) {
            (Trouble::TooBig(len), _) => {
                let len = len.saturating_sub(sessions.settings.overhead());
                connection.handle_size_limit(calls, len, &sessions.settings, now)
            }
            (Trouble::SourceGone, _) => {
                device.advise(route, Advice::Source(None));
                connection.probe_new_path();
            }
            (Trouble::PortClosed, false) => {
                connection.handle_dead_end(calls, &header, CloseReason::PortClosed, now);
            }
            (Trouble::NoRoute, true) => {
                let why =
                    "the network has none, or forbids it: check the address, routes and firewalls";
                connection.handle_dead_end(calls, &header, CloseReason::NoRoute(why), now);
            }
            // Routes come back, so an open session keeps its whole timeout (RFC 1122, 4.2.3.9).
            (Trouble::PortClosed, true) | (Trouble::NoRoute, false) => {}
        }
        sessions.ready.join(id, &mut member.queued);
        true
    }
}
