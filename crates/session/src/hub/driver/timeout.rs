//! The passing of time: timers that fall due, and pauses of the whole host.

use rtt_clock::{Instant, Nanos};

use super::Hub;
use super::flows::Flow;
use crate::congestion::Controller;
use crate::connection::Connection;
use crate::hub::crowd::PeerHash;
use crate::hub::host::{Host, Notice};
use crate::hub::ids::SessionId;
use crate::hub::sealer::Sealer;
use crate::hub::sessions::Handler;
use crate::hub::timers::{Alarm, Timer};

/// A gap between two readings of the clock from which peers may have given this side up.
const PAUSE: Nanos = Nanos::from_millis(100);

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// Tells the hub the time, and does no more. A time that is in its past is ignored.
    ///
    /// The other inputs bring the time with them. This is for a host that has read its clock and
    /// wants [`now`](crate::hub::Sessions::now) to show it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn handle_time(&mut self, now: Instant) {
        if now > self.sessions.now {
            let gap = now - core::mem::replace(&mut self.sessions.now, now);
            if gap > PAUSE {
                self.pause = self.pause.max(gap);
                self.reconnect_after(gap);
            }
        }
    }

    /// Acts on whatever is due at `now`. Calling it sooner than needed is harmless, and cheap.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn handle_timeout(&mut self, now: Instant, handler: &mut impl Handler<H>) {
        self.handle_time(now);
        if now >= self.sessions.timers.next() {
            self.fire_timers(handler);
        }
        if now >= self.sweep.due_at() {
            self.wake_overdue();
        }
        if !self.probing.is_empty() {
            self.release_probes();
        }
        if self.pause > Nanos::ZERO {
            // Replies that came during the pause have been read since, and may have left more
            // sessions idle.
            let pause = core::mem::take(&mut self.pause);
            self.reconnect_after(pause);
        }
    }

    /// When [`handle_timeout`](Self::handle_timeout) and [`poll_transmit`](Self::poll_transmit) are
    /// next needed, if no datagram comes first. That is [`now`](crate::hub::Sessions::now) if they
    /// are needed at once, and `Instant::MAX` if nothing will ever be due.
    pub fn poll_deadline(&mut self) -> Instant {
        let now = self.sessions.now;
        let is_held = self.turns.holds_crowd(now);
        if (!self.sessions.ready.is_empty() && !is_held)
            || !self.sessions.run_queue.is_empty()
            || self.pause > Nanos::ZERO
        {
            return now;
        }
        let probes = if self.probing.is_empty() { Instant::MAX } else { self.crowd.refills_at() };
        #[cfg(feature = "alloc")]
        let probes = probes.min(self.handshakes_deadline());
        self.sessions
            .timers
            .next()
            .min(self.sweep.due_at())
            .min(probes)
            .min(if self.sessions.has_chores { self.chores_deadline() } else { Instant::MAX })
            .min(self.turns.deadline(now))
            .min(self.inbound.deadline())
            .max(now)
    }

    /// Reopens the idle sessions that a pause has outlasted, so that their next calls succeed.
    #[cold]
    fn reconnect_after(&mut self, pause: Nanos) {
        self.follow_orders();
        let mut cursor = 0;
        while let Some(id) = self.sessions.table.next_from(&mut cursor) {
            let calls = &self.sessions.table[id].calls;
            if self.flows.get(id).is_some_and(|flow| flow.connection.should_reconnect(calls, pause))
            {
                self.shake_hands_again(id);
            }
        }
    }

    /// Opens a session anew under the same handle. The peer must hold none of its calls.
    fn shake_hands_again(&mut self, id: SessionId) {
        #[cfg(feature = "alloc")]
        {
            self.take_handshake_of(id);
            self.sessions.set_identity(id, None);
        }
        let (sessions, Flow { connection, claim, sealer, .. }) =
            (&mut self.sessions, &mut self.flows[id]);
        *sealer = Sealer::default();
        self.inbound.remove(claim);
        // No request is open, so there is no event for a handler.
        sessions.forget_served(id, &mut ());
        sessions.host().log(sessions.table[id].peer, Notice::Reconnecting);
        let (member, old) = (&mut sessions.table[id], connection.receive_token());
        let (controller, nonce) = (self.pattern.clone(), self.cookies.nonce());
        let offer = connection.offer(&sessions.settings);
        connection.reconnect(
            &mut member.calls,
            controller,
            &sessions.settings,
            nonce,
            sessions.now,
        );
        connection.limit_offer(offer);
        sessions.ready.join(id, &mut member.queued);
        self.flows.change_token(id, old);
    }

    #[inline(never)]
    fn fire_timers(&mut self, handler: &mut impl Handler<H>) {
        // Callbacks may set timers that are due at once, so each pass is bounded. The second lets a
        // completion cancel other calls before their requests leave.
        for _ in 0..2 {
            for _ in 0..self.sessions.timers.len() {
                match self.sessions.timers.pop(self.sessions.now) {
                    Some(Timer::Session(id)) => self.handle_alarm(id),
                    Some(Timer::Call(id, slot, what)) => {
                        self.sessions.handle_call_timer((id, slot), what, handler);
                    }
                    None => return,
                }
            }
        }
    }

    fn handle_alarm(&mut self, id: SessionId) {
        let (Flow { connection, alarm, .. }, now) = (&mut self.flows[id], self.sessions.now);
        *alarm = Alarm::OFF;
        match connection.snooze_in_bypass(now) {
            Some(deadline) => self.sessions.timers.wake_by(alarm, id, deadline, now),
            None => self.wake(id),
        }
    }

    /// Wakes the sessions whose bypass has waited too long for an acknowledgement.
    #[inline(never)]
    fn wake_overdue(&mut self) {
        // The first pass wakes none. It finds how many wait, on which their grace depends.
        if self.visit_swept(Instant::ZERO) {
            self.visit_swept(self.sessions.now - self.sweep.grace());
        }
    }

    /// Drops the sessions that have had their answer, and wakes those that were overdue `by` then.
    /// Says whether one of the others needs waking.
    fn visit_swept(&mut self, by: Instant) -> bool {
        let mut first = Instant::MAX;
        for _ in 0..self.sweep.sessions.len() {
            let Some(id) = self.sweep.sessions.front() else { break };
            let overdue_at = self.flows[id].connection.overdue_at();
            if by < overdue_at && overdue_at != Instant::MAX {
                first = first.min(overdue_at);
                self.sweep.sessions.rotate();
                continue;
            }
            self.sweep.sessions.pop(&mut self.sessions.table[id].queued);
            if by >= overdue_at {
                self.wake(id);
            }
        }
        self.sweep.restart(first, self.sessions.now)
    }

    fn wake(&mut self, id: SessionId) {
        self.follow_orders();
        let (sessions, flow) = (&mut self.sessions, &mut self.flows[id]);
        let (member, settings, now) = (&mut sessions.table[id], &sessions.settings, sessions.now);
        let Flow { connection, close_turn, .. } = flow;
        connection.end_bypass(now);
        let peer =
            |connection: &Connection<_, _>| PeerHash::of(member.peer, connection.peer_shard());
        if connection.is_giving_up(settings, now)
            && let Some(at) = self.crowd.heard_at(peer(connection))
        {
            connection.vouch_for_peer(at);
        }
        if let Some(at) = self.closing.answered_at(*close_turn) {
            connection.vouch_for_peer(at);
        }
        if connection.wants_probe(&member.calls, settings, now)
            && !self.crowd.take_own(peer(connection), now)
        {
            connection.defer_probe();
            self.probing.join(id, &mut member.queued);
        }
        connection.handle_timeout(&mut member.calls, settings, now);
        sessions.ready.join(id, &mut member.queued);
    }

    /// Lets the sessions that wait to probe do so in order, as far as the ration goes. Those that
    /// have had their answer meanwhile take none of it.
    #[inline(never)]
    fn release_probes(&mut self) {
        self.follow_orders();
        let sessions = &mut self.sessions;
        while let Some(id) = self.probing.front() {
            let (member, connection) = (&mut sessions.table[id], &mut self.flows[id].connection);
            let (settings, now) = (&sessions.settings, sessions.now);
            connection.end_bypass(now);
            if connection.wants_probe(&member.calls, settings, now) {
                if !self.crowd.take_shared(self.credits.received(), now) {
                    return connection.defer_probe();
                }
                connection.probe(&mut member.calls, now);
            }
            self.probing.pop(&mut member.queued);
            sessions.ready.join(id, &mut member.queued);
        }
    }
}
