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
use crate::hub::host::{Host, StoreOf};
use crate::hub::ids::SessionId;
use crate::hub::member::CallsOf;
use crate::hub::outbound::Gate;
use crate::hub::record::InRecord;
use crate::hub::sealer::Sealer;
use crate::hub::sessions::Sessions;

/// How soon to try again a route whose next hop is being resolved. The wait grows with the peer's
/// silence, so that hundreds of dead neighbours do not keep the hub busy.
const RESOLVE_RETRY: Nanos = Nanos::from_micros(200);

/// Where a run was not possible, so many packets go one by one before the next try.
const RUN_RETRY: usize = 4;

/// Sends up to `most` consecutive fragments, and gives their number. Whatever stops it is left for
/// the next packet to meet again. It is a function of its own so that the loop has the registers.
#[inline(never)]
fn send_fragment_run<H: Host, D: Device>(
    (connection, calls): (&mut Connection<StoreOf<H>, impl Controller>, &mut CallsOf<H>),
    (device, route, sealer): (&mut D, &mut D::Route, &mut Sealer),
    gate: &mut Gate,
    (most, Occasion { settings, now, .. }): (usize, Occasion<'_>),
    source: &InRecord<'_, H>,
) -> usize {
    let count = connection.with_fragment_run(
        calls,
        (most, settings, now),
        #[cfg_attr(not(debug_assertions), inline(always))]
        |run, most| {
            for _ in 0..most {
                let mut len = 0;
                let _ = device.send(
                    route,
                    0,
                    #[cfg_attr(not(debug_assertions), inline(always))]
                    |buffer| {
                        len = run.write(buffer, source);
                        sealer.seal(buffer, len)
                    },
                );
                if len == 0 || gate.book_and_is_shut(len, (true, 0), now) {
                    break;
                }
            }
        },
    );
    count.unwrap_or(0)
}

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// Sends what one session may, and then sets its alarm.
    #[inline(never)]
    pub(super) fn take_turn(
        &mut self,
        id: SessionId,
        (allow, most): (Allow, usize),
        device: &mut impl Device<Route = R>,
    ) -> Stop {
        let stop = self.take_bypassed_turn(id, (allow, most), device);
        let stop = stop.unwrap_or_else(|| self.take_other_turn(id, (allow, most), device));
        // Writing a whole turn takes long enough to show in the round trips that are measured.
        if stop == Stop::More && self.turns.left < ROUND - TURN / 2 {
            self.read_clock(device);
        }
        stop
    }

    #[inline(never)]
    fn take_other_turn(
        &mut self,
        id: SessionId,
        (allow, most): (Allow, usize),
        device: &mut impl Device<Route = R>,
    ) -> Stop {
        #[cfg(feature = "alloc")]
        if self.security.is_some() && self.flows.get(id).is_some() {
            self.take_flight_turn(id, device);
        }
        let Sessions { table, settings, now, .. } = &self.sessions;
        if allow == Allow::Data
            && let Some(Flow { connection, .. }) = self.flows.get_mut(id)
            && connection.begin_bypass_from_rest(&table[id].calls, settings, *now)
            && let Some(stop) = self.take_first_bypassed_turn(id, (allow, most), device)
        {
            return stop;
        }
        self.take_full_turn(id, (allow, most), device)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn take_full_turn(
        &mut self,
        id: SessionId,
        (allow, most): (Allow, usize),
        device: &mut impl Device<Route = R>,
    ) -> Stop {
        let Some(Flow { connection, route, sealer, alarm, activity, close_turn, .. }) =
            self.flows.get_mut(id)
        else {
            return self.take_first_turn(id, allow, device);
        };
        let (sessions, turns) = (&mut self.sessions, &mut self.turns);
        let (member, settings, now) = (&mut sessions.table[id], &sessions.settings, sessions.now);
        let calls = &mut member.calls;
        connection.give_up_bypass(now);
        if let Some(back_off) = &mut turns.back_off {
            connection.share_back_off(back_off);
        }
        let source = InRecord::new(&mut sessions.timers, now);
        device.advise(route, Advice::PeerIsSilent(connection.is_peer_silent(now)));
        let (last, mut retry_at) = (turns.left.saturating_sub(most), Instant::MAX);
        let (mut has_sent_data, mut next_run_at) = (false, usize::MAX);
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
                sealer.seal(buffer, len)
            });
            if transmit.carries_data() && sent.is_ok() {
                (sessions.active_at, has_sent_data) = (now, true);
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
                let kind = (transmit.carries_data(), transmit.level());
                if turns.gate.book_and_is_shut(len, kind, now)
                    || turns.left == last
                    || !connection.may_follow(transmit, calls, now)
                {
                    break;
                }
                if turns.left <= next_run_at && connection.may_have_fragment_run(calls) {
                    let (most, link) =
                        (turns.left - last, (&mut *device, &mut *route, &mut *sealer));
                    let count = send_fragment_run(
                        (connection, calls),
                        link,
                        &mut turns.gate,
                        (most, occasion),
                        &source,
                    );
                    turns.left -= count;
                    next_run_at = turns.left.saturating_sub(if count == 0 { RUN_RETRY } else { 1 });
                    if turns.gate.is_shut(now)
                        || turns.left == last
                        || !connection.may_follow(transmit, calls, now)
                    {
                        break;
                    }
                }
                sent = device.send(route, 0, |buffer| {
                    len = connection.write_follower(calls, buffer, occasion, &source);
                    sealer.seal(buffer, len)
                });
            }
        };

        if has_sent_data && connection.begin_bypass(calls, settings, now) {
            // With nothing left to send, this only sets the bypass's own timers.
            let stop = self.take_first_bypassed_turn(id, (Allow::Signals, 0), device);
            return stop.unwrap_or(Stop::More);
        }
        let deadline = connection.poll_deadline(calls, settings, now).min(retry_at);
        sessions.timers.wake_by(alarm, id, deadline, now);
        if connection.has_fill(calls) {
            turns.filling.join(id, &mut member.queued);
        }
        if let Some(reason) = connection.closed() {
            turns.ended.push(id, reason, &mut member.queued);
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
        match find_route(device, (member.peer, None), settings) {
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

    /// Gives a session that has just read a lone datagram its turn now, if it is first in line and
    /// in a bypass. Its call then needs no round.
    #[inline(never)]
    pub(in crate::hub::driver) fn answer_at_once(
        &mut self,
        id: SessionId,
        device: &mut impl Device<Route = R>,
    ) {
        self.follow_orders();
        if self.turns.waiting.is_empty()
            && self.sessions.ready.front() == Some(id)
            && self.flows[id].connection.is_bypassed()
        {
            self.read_clock(device);
            self.turns.left = ROUND;
            let stop = self.take_bypassed_turn(id, (Allow::Data, TURN), device);
            device.flush();
            if stop == Some(Stop::Done) {
                self.sessions.ready.pop(&mut self.sessions.table[id].queued);
            }
        }
    }
}
