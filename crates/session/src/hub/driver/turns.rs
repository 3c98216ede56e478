//! Giving each session that has something to send its turn at the device, and removing those that
//! have said their last.

use rtt_clock::{Instant, Nanos};

use super::Hub;
use super::flows::{Flow, Origin};
use super::strangers::find_route;
use crate::congestion::Controller;
use crate::connection::{Allow, Connection, Occasion};
use crate::handshake::CloseReason;
use crate::hub::cookies::Spent;
use crate::hub::device::{Blocked, Device};
use crate::hub::error::Cause;
use crate::hub::host::{Host, Notice};
use crate::hub::ids::SessionId;
use crate::hub::member::{Ended, Filling, Waiting};
use crate::hub::record::InRecord;
use crate::hub::sessions::{Event, Handler};
use crate::hub::settings::HubSettings;
use crate::sending::{FillBackOff, RateLimit};

/// A session's turn, in datagrams: as many full ones as a GSO batch holds.
const TURN: usize = 44;
/// The most that one `poll_transmit` sends, so that acknowledgements are read in good time.
const ROUND: usize = 4 * TURN;
/// How soon to try again a route whose next hop is being resolved.
const RESOLVE_RETRY: Nanos = Nanos::from_micros(200);
/// Normal priority and RC3's four levels. A device's queue for each may be full by itself.
const PRIORITIES: usize = 5;

/// Why a session's turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stop {
    /// It has nothing more that may go now.
    Done,
    /// It has used the turn up.
    More,
    /// The device or the hub's rate limit takes no more.
    Blocked,
}

/// The sessions that are owed another turn, and what all turns share.
pub(super) struct Turns<H: Host> {
    waiting: Waiting<H>,
    filling: Filling<H>,
    ended: Ended<H>,
    rate_limit: Option<RateLimit>,
    /// With RC3 on: what any session has learnt of its harm.
    back_off: Option<FillBackOff>,
    /// How many more datagrams the current round may send, or the last one could have.
    left: usize,
    /// Whether the device has said that it is full since it was last flushed.
    device_was_full: bool,
}

impl<H: Host> Turns<H> {
    pub(super) fn new(settings: &HubSettings) -> Self {
        Self {
            waiting: Waiting::default(),
            filling: Filling::default(),
            ended: Ended::default(),
            rate_limit: settings.max_rate.map(RateLimit::new),
            back_off: settings.session.rc3.map(|_| FillBackOff::default()),
            left: ROUND,
            device_was_full: false,
        }
    }

    #[inline(always)]
    fn is_idle(&self) -> bool {
        self.waiting.is_empty() & self.filling.is_empty()
    }

    /// When the sessions that were put off can go on, unless they wait for room in the device.
    pub(super) fn deadline(&mut self, now: Instant) -> Instant {
        if self.is_idle() {
            return Instant::MAX;
        }
        match self.rate_limit.as_mut().and_then(|limit| limit.wait(now)) {
            Some(released) => released,
            None if self.device_was_full && self.left > 0 => Instant::MAX,
            None => now,
        }
    }
}

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// Sends what may go now, up to 176 datagrams, and flushes the device. Then it tells `handler`
    /// of the sessions that have ended, and of their calls. Says whether anything was sent.
    #[inline(always)]
    pub fn poll_transmit(
        &mut self,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> bool {
        if self.sessions.ready.is_empty() & self.turns.is_idle() {
            device.flush();
            return false;
        }
        let has_sent = self.send_round(device);
        if !self.turns.ended.is_empty() {
            self.remove_ended(handler);
        }
        has_sent
    }

    #[inline(never)]
    fn send_round(&mut self, device: &mut impl Device<Route = R>) -> bool {
        self.follow_orders();
        let mut left_at_flush = None;
        self.turns.left = ROUND;
        // A flush may make the room that a full device lacked, and then nothing would wake the
        // host to use it. So the round ends only once the device is full even after a flush.
        loop {
            self.turns.device_was_full = false;
            self.take_turns(device);
            if left_at_flush.replace(self.turns.left) == Some(self.turns.left) {
                break;
            }
            device.flush();
            if !self.turns.device_was_full {
                break;
            }
        }
        self.turns.left < ROUND
    }

    #[inline(always)]
    fn take_turns(&mut self, device: &mut impl Device<Route = R>) {
        if !self.turns.waiting.is_empty() {
            self.take_waiting_turns(device);
        }
        while self.turns.left > 0
            && let Some(id) = self.sessions.ready.front()
        {
            let allow = if self.turns.waiting.is_empty() { Allow::Data } else { Allow::Signals };
            let stop = self.take_turn(id, allow, device);
            let member = &mut self.sessions.table[id];
            if stop == Stop::More {
                self.sessions.ready.rotate();
                continue;
            }
            self.sessions.ready.pop(&mut member.queued);
            if stop == Stop::Blocked || (allow == Allow::Signals && member.calls.has_data()) {
                self.turns.waiting.join(id, &mut member.queued);
            }
        }
        if !self.turns.filling.is_empty() && self.turns.waiting.is_empty() {
            self.take_fill_turns(device);
        }
        if self.turns.rate_limit.is_some() && self.sessions.ready.is_empty() && self.turns.is_idle()
        {
            self.turns.rate_limit.iter_mut().for_each(RateLimit::rest);
        }
    }

    /// Those that were put off go first, in order, which shares a rate limit evenly.
    #[inline(never)]
    fn take_waiting_turns(&mut self, device: &mut impl Device<Route = R>) {
        while let (before @ 1.., Some(id)) = (self.turns.left, self.turns.waiting.front()) {
            match self.take_turn(id, Allow::Data, device) {
                Stop::Done => self.turns.waiting.pop(&mut self.sessions.table[id].queued),
                Stop::Blocked if self.turns.left == before => break,
                Stop::More | Stop::Blocked => self.turns.waiting.rotate(),
            }
        }
    }

    #[inline(never)]
    fn take_fill_turns(&mut self, device: &mut impl Device<Route = R>) {
        // One that is blocked may be so at its own level only, so the others still get a try.
        let mut blocked = 0;
        while self.turns.left > 0
            && blocked < self.turns.filling.len().min(PRIORITIES)
            && let Some(id) = self.turns.filling.front()
        {
            match self.take_turn(id, Allow::Fill, device) {
                Stop::Done => self.turns.filling.pop(&mut self.sessions.table[id].queued),
                stop => {
                    blocked += usize::from(stop == Stop::Blocked);
                    self.turns.filling.rotate();
                }
            }
        }
    }

    /// Sends what one session may, and then sets its alarm.
    #[inline(never)]
    fn take_turn(
        &mut self,
        id: SessionId,
        allow: Allow,
        device: &mut impl Device<Route = R>,
    ) -> Stop {
        let Some(Flow { connection, route, alarm, .. }) = self.flows.get_mut(id) else {
            return self.take_first_turn(id, allow, device);
        };
        let (sessions, turns) = (&mut self.sessions, &mut self.turns);
        let (member, settings, now) = (&mut sessions.table[id], &sessions.settings, sessions.now);
        let calls = &mut member.calls;
        let occasion = Occasion { settings, now, grant: self.credits.grant() };
        if let Some(back_off) = &mut turns.back_off {
            connection.share_back_off(back_off);
        }
        let (last, mut retry_at) = (turns.left.saturating_sub(TURN), Instant::MAX);
        let stop = loop {
            let is_limited =
                turns.rate_limit.as_mut().is_some_and(|limit| limit.wait(now).is_some());
            let allowed = if is_limited { Allow::Signals } else { allow };
            let Some(transmit) = connection.poll_transmit(calls, allowed, settings, now) else {
                let has_more = || calls.has_data() || allow == Allow::Fill;
                break if allowed < allow && has_more() { Stop::Blocked } else { Stop::Done };
            };
            if turns.left == last {
                break Stop::More;
            }
            let mut len = 0;
            let sent = device.send(route, transmit.level(), |buffer| {
                len = connection.write(calls, transmit, buffer, occasion, &InRecord);
                len
            });
            match sent {
                Ok(()) => turns.left -= 1,
                Err(Blocked::Resolving) => {
                    retry_at = now + RESOLVE_RETRY;
                    break Stop::Done;
                }
                Err(Blocked::Full) => {
                    turns.device_was_full = true;
                    break Stop::Blocked;
                }
            }
            if transmit.carries_data() {
                sessions.active_at = now;
                if let Some(limit) = &mut turns.rate_limit {
                    limit.book(now, len);
                }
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
        if stop == Stop::More
            && turns.left < ROUND - TURN / 2
            && let Some(now) = device.now()
        {
            self.handle_time(now);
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
            Ok(route) => {
                let (controller, nonce) = (self.pattern.clone(), self.cookies.nonce());
                let connection =
                    Connection::connect(controller, settings, nonce, self.sessions.now);
                self.flows.insert(id, connection, route, Origin::Connecting);
                self.follow_orders_of(id);
                self.take_turn(id, allow, device)
            }
            Err(why) => {
                member.calls.stop();
                self.turns.ended.push(id, CloseReason::NoRoute(why), &mut member.queued);
                Stop::Done
            }
        }
    }

    /// Sends one datagram of a session's data now, if nothing stands in its way. The session stays
    /// ready, and its turn sees to the rest.
    #[inline(always)]
    pub(super) fn answer_at_once(&mut self, id: SessionId, device: &mut impl Device<Route = R>) {
        if self.turns.rate_limit.is_some()
            || !self.turns.waiting.is_empty()
            || !self.sessions.table[id].calls.has_data()
        {
            return;
        }
        self.follow_orders();
        if let Some(now) = device.now() {
            self.handle_time(now);
        }
        let (sessions, grant) = (&mut self.sessions, self.credits.grant());
        let (calls, settings, now) =
            (&mut sessions.table[id].calls, &sessions.settings, sessions.now);
        let Flow { connection, route, .. } = &mut self.flows[id];
        if let Some(transmit) = connection.poll_transmit(calls, Allow::Data, settings, now)
            && transmit.carries_data()
        {
            let occasion = Occasion { settings, now, grant };
            let _ = device.send(route, 0, |buffer| {
                connection.write(calls, transmit, buffer, occasion, &InRecord)
            });
            device.flush();
        }
    }

    /// Fails the calls of each session that is over, frees the session, and tells the handler.
    #[cold]
    fn remove_ended(&mut self, handler: &mut impl Handler<H>) {
        while let Some((id, reason)) = self.turns.ended.pop() {
            let (sessions, turns) = (&mut self.sessions, &mut self.turns);
            let queued = &mut sessions.table[id].queued;
            sessions.ready.bar(id, queued);
            sessions.ordered.bar(id, queued);
            turns.waiting.bar(id, queued);
            turns.filling.bar(id, queued);
            sessions.fail_all(id, Cause::SessionEnded(reason), handler);
            sessions.forget_served(id, handler);

            if let Some(flow) = self.flows.get_mut(id) {
                sessions.timers.stop(&mut flow.alarm);
                self.credits.forget(flow.activity);
                self.retired += flow.connection.counters();
                if let Origin::Accepted { issued, .. } = flow.origin {
                    let cookie = flow.connection.receive_token();
                    self.cookies.spend(cookie, issued, Spent::Ended, sessions.now);
                }
                self.flows.remove(id);
            }
            self.retired += sessions.table[id].calls.counters();
            let peer = sessions.table[id].peer;
            sessions.table.remove(id);
            sessions.host().log(peer, Notice::Ended(reason));
            handler.on_event(sessions, Event::Closed(id, reason));
        }
    }
}
