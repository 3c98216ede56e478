//! What one session sends in its turn.

use rtt_clock::{Instant, Nanos};

use super::{ROUND, Stop, TURN};
use crate::congestion::Controller;
use crate::connection::{Allow, Connection, Occasion};
use crate::handshake::CloseReason;
use crate::hub::crowd::PeerHash;
use crate::hub::device::{Advice, Blocked, Device};
use crate::hub::driver::Hub;
use crate::hub::driver::flows::{Flow, Origin};
use crate::hub::driver::strangers::find_route;
use crate::hub::host::Host;
use crate::hub::ids::SessionId;
use crate::hub::record::InRecord;

/// How soon to try again a route whose next hop is being resolved. The wait grows with the peer's
/// silence, so that hundreds of dead neighbours do not keep the hub busy.
const RESOLVE_RETRY: Nanos = Nanos::from_micros(200);

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// Sends what one session may, and then sets its alarm.
    #[inline(never)]
    pub(super) fn take_turn(
        &mut self,
        id: SessionId,
        (allow, most): (Allow, usize),
        device: &mut impl Device<Route = R>,
    ) -> Stop {
        let Some(Flow { connection, route, alarm, activity, close_turn, .. }) =
            self.flows.get_mut(id)
        else {
            return self.take_first_turn(id, allow, device);
        };
        let (sessions, turns) = (&mut self.sessions, &mut self.turns);
        let (member, settings, now) = (&mut sessions.table[id], &sessions.settings, sessions.now);
        let calls = &mut member.calls;
        if let Some(back_off) = &mut turns.back_off {
            connection.share_back_off(back_off);
        }
        let source = InRecord::new(&mut sessions.timers, now);
        device.advise(route, Advice::PeerIsSilent(connection.is_peer_silent(now)));
        let (last, mut retry_at) = (turns.left.saturating_sub(most), Instant::MAX);
        let stop = 'turn: loop {
            let is_limited = turns.gate.exists()
                && match allow {
                    Allow::Fill => turns.gate.wait_for_limit(now).is_some(),
                    _ => turns.gate.wait(now).is_some(),
                };
            let allowed = if is_limited { Allow::Signals } else { allow };
            let Some(transmit) = connection.poll_transmit(calls, allowed, settings, now) else {
                let has_more = || calls.has_data() || allow == Allow::Fill;
                break if allowed < allow && has_more() { Stop::Blocked } else { Stop::Done };
            };
            if turns.left == last {
                break Stop::More;
            }
            if transmit.is_close()
                && !self
                    .closing
                    .admit((id, close_turn), PeerHash::of(member.peer, connection.peer_shard()))
            {
                if calls.pending() > 0 {
                    turns.aborted.join(id, &mut member.queued);
                }
                break Stop::Done;
            }
            let grant = self.inbound.credit_for(connection, (&self.credits, activity), now);
            let occasion = Occasion { settings, now, grant, shares_link: now < turns.shared_until };
            device.set_ecn(route, connection.wants_marks(calls));
            device.advise(route, Advice::Batching(connection.may_batch()));
            let mut len = 0;
            let mut sent = device.send(route, transmit.level(), |buffer| {
                len = connection.write(calls, transmit, buffer, occasion, &source);
                len
            });
            if transmit.carries_data() && sent.is_ok() {
                sessions.active_at = now;
            }
            // The first datagram has taken every signal along. So those that follow it need only
            // the check on data, and a shorter way of being written.
            loop {
                match sent {
                    Ok(()) => turns.left -= 1,
                    Err(Blocked::Resolving) => {
                        retry_at = now + RESOLVE_RETRY.max(connection.silence(now) / 8);
                        break 'turn Stop::Done;
                    }
                    Err(Blocked::Full) => {
                        turns.device_was_full = true;
                        break 'turn Stop::Blocked;
                    }
                }
                if turns.gate.exists() {
                    turns.gate.book(len, (transmit.carries_data(), transmit.level()), now);
                    if turns.gate.wait(now).is_some() {
                        break;
                    }
                }
                if turns.left == last || !connection.may_follow(transmit, calls, now) {
                    break;
                }
                sent = device.send(route, 0, |buffer| {
                    len = connection.write_follower(calls, buffer, occasion, &source);
                    len
                });
            }
        };

        let deadline = connection.poll_deadline(calls, settings, now).min(retry_at);
        sessions.timers.wake_by(alarm, id, deadline, now);
        if connection.has_fill(calls) {
            turns.filling.join(id, &mut member.queued);
        }
        if let Some(reason) = connection.closed() {
            turns.ended.push(id, reason, &mut member.queued);
        }
        // Writing a whole turn takes long enough to show in the round trips that are measured.
        if stop == Stop::More && turns.left < ROUND - TURN / 2 {
            self.read_clock(device);
        }
        stop
    }

    /// The turn of a session that this side has begun, and that has no flow yet.
    #[cold]
    fn take_first_turn(
        &mut self,
        id: SessionId,
        allow: Allow,
        device: &mut impl Device<Route = R>,
    ) -> Stop {
        let (member, settings) = (&mut self.sessions.table[id], &self.sessions.settings);
        match find_route(device, member.peer, None) {
            Ok((mut route, max_datagram)) => {
                device.advise(&mut route, Advice::Connecting);
                let (controller, nonce) = (self.pattern.clone(), self.cookies.nonce());
                let mut connection =
                    Connection::connect(controller, settings, nonce, self.sessions.now);
                connection.limit_offer(max_datagram);
                self.flows.insert(id, connection, route, Origin::Connecting);
                self.follow_orders_of(id);
                self.take_turn(id, (allow, TURN), device)
            }
            Err(why) => {
                member.calls.stop();
                self.turns.ended.push(id, CloseReason::NoRoute(why), &mut member.queued);
                Stop::Done
            }
        }
    }

    /// Sets the alarm of a session that has been [answered at once](Self::answer_at_once), if that
    /// is all that its turn would do. A lone call then needs no round.
    #[inline(always)]
    pub(in crate::hub::driver) fn skip_empty_turn(&mut self, id: SessionId) {
        self.follow_orders();
        let (sessions, Flow { connection, alarm, .. }) = (&mut self.sessions, &mut self.flows[id]);
        let (member, settings, now) = (&mut sessions.table[id], &sessions.settings, sessions.now);
        let calls = &mut member.calls;
        if sessions.ready.front() == Some(id)
            && self.turns.back_off.is_none()
            && connection.is_open()
            && !(calls.has_data() || connection.has_fill(calls))
            && connection.poll_transmit(calls, Allow::Signals, settings, now).is_none()
        {
            sessions.timers.wake_by(alarm, id, connection.poll_deadline(calls, settings, now), now);
            sessions.ready.pop(&mut member.queued);
        }
    }

    /// Sends one datagram of a session's data now, if nothing stands in its way. The session stays
    /// ready, and its turn sees to the rest.
    #[inline(always)]
    pub(in crate::hub::driver) fn answer_at_once(
        &mut self,
        id: SessionId,
        device: &mut impl Device<Route = R>,
    ) {
        if !self.turns.waiting.is_empty()
            || !self.sessions.table[id].calls.has_data()
            || (self.turns.gate.exists() && self.turns.gate.wait(self.sessions.now).is_some())
        {
            return;
        }
        self.follow_orders();
        self.read_clock(device);
        let sessions = &mut self.sessions;
        let (calls, settings, now) =
            (&mut sessions.table[id].calls, &sessions.settings, sessions.now);
        let Flow { connection, route, activity, .. } = &mut self.flows[id];
        if let Some(transmit) = connection.poll_transmit(calls, Allow::Data, settings, now)
            && transmit.carries_data()
        {
            let grant = self.inbound.credit_for(connection, (&self.credits, activity), now);
            let (occasion, mut len) = (Occasion { settings, now, grant, shares_link: false }, 0);
            let source = InRecord::new(&mut sessions.timers, now);
            device.advise(route, Advice::PeerIsSilent(false));
            let _ = device.send(route, 0, |buffer| {
                len = connection.write(calls, transmit, buffer, occasion, &source);
                len
            });
            device.flush();
            if self.turns.gate.exists() {
                self.turns.gate.book(len, (true, 0), now);
            }
        }
    }
}
