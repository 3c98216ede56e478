//! Giving each session that has something to send its turn at the device.

mod bypass;
mod crowded;
mod send;

use rtt_clock::{Instant, Nanos};

use self::crowded::Intake;
use super::Hub;
use super::flows::Flow;
use crate::congestion::Controller;
use crate::connection::Allow;
use crate::hub::device::Device;
use crate::hub::host::Host;
use crate::hub::ids::SessionId;
use crate::hub::member::{Aborted, Ended, Filling};
use crate::hub::outbound::{Gate, Waiting};
use crate::hub::sessions::Handler;
use crate::hub::settings::HubSettings;
use crate::sending::FillBackOff;

/// A session's turn, in datagrams: as many full ones as a GSO batch holds.
const TURN: usize = 44;
/// The most that one `poll_transmit` sends, so that acknowledgements are read in good time.
const ROUND: usize = 4 * TURN;
/// How long sessions count as contending for the link, once two have waited for it together.
const SHARED_FOR: Nanos = Nanos::from_micros(200);
/// Normal priority and RC3's four levels. A device's queue for each may be full by itself.
const PRIORITIES: usize = 5;

/// Why a session's turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stop {
    /// It has nothing more that may go now.
    Done,
    /// It has used the turn up.
    More,
    /// The device or the gate takes no more.
    Blocked,
}

/// The sessions that are owed another turn, and what all turns share.
pub(super) struct Turns<H: Host> {
    pub(super) waiting: Waiting<H>,
    pub(super) filling: Filling<H>,
    pub(super) aborted: Aborted<H>,
    pub(super) ended: Ended<H>,
    gate: Gate,
    /// Until then, sessions count as contending for the link.
    shared_until: Instant,
    /// With RC3 on: what any session has learnt of its harm.
    back_off: Option<FillBackOff>,
    /// How many more datagrams the current round may send, or the last one could have.
    left: usize,
    /// Whether the device has said that it is full since it was last flushed.
    device_was_full: bool,
    intake: Intake,
}

impl<H: Host> Turns<H> {
    pub(super) fn new(settings: &HubSettings) -> Self {
        Self {
            waiting: Waiting::new(),
            filling: Filling::default(),
            aborted: Aborted::default(),
            ended: Ended::default(),
            gate: Gate::new(settings),
            back_off: settings.session.rc3.map(|_| FillBackOff::default()),
            shared_until: Instant::ZERO,
            left: ROUND,
            device_was_full: false,
            intake: Intake::OPEN,
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn is_idle(&self) -> bool {
        self.waiting.is_empty() & self.filling.is_empty()
    }

    /// Whether the ready sessions wait where they are, for room in the device.
    pub(super) fn holds_crowd(&self, now: Instant) -> bool {
        self.device_was_full && self.intake.is_held(now)
    }

    /// When the sessions that were put off can go on, unless they wait for room in the device.
    pub(super) fn deadline(&mut self, now: Instant) -> Instant {
        if self.holds_crowd(now) {
            return self.intake.held_until();
        } else if self.is_idle() {
            return Instant::MAX;
        }
        let held_until = if self.waiting.is_empty() {
            self.gate.wait_for_limit(now)
        } else {
            self.gate.wait(now)
        };
        match held_until {
            Some(released) => released,
            None if self.device_was_full && self.left > 0 => Instant::MAX,
            None => now,
        }
    }
}

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// Sends what may go now, up to 176 datagrams, and flushes the device. Then it tells `handler`
    /// of the sessions that have ended, and of their calls. If slow handlers have left a queue of
    /// requests, it may run those for a millisecond. Before it sends, it delivers streams' messages
    /// for as long. Says whether anything was sent or run.
    ///
    /// Under TLS it may then run one step of one handshake.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn poll_transmit(
        &mut self,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> bool {
        let has_sent = self.serve_sessions(device, handler);
        #[cfg(feature = "alloc")]
        if self.security.is_some() {
            return self.run_handshakes(device, handler) | has_sent;
        }
        has_sent
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn serve_sessions(
        &mut self,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> bool {
        if self.sessions.has_chores {
            self.do_chores(device, handler);
        }
        let is_idle = self.sessions.ready.is_empty() & self.sessions.run_queue.is_empty();
        if is_idle & self.turns.is_idle() & !self.inbound.is_contended() {
            device.flush();
            return false;
        }
        let has_sent = self.send_round(device);
        if self.turns.ended.is_empty()
            & self.turns.aborted.is_empty()
            & self.sessions.run_queue.is_empty()
        {
            return has_sent;
        }
        self.finish_round(device, handler) | has_sent
    }

    /// Says whether any request ran. Peers have had their acknowledgements first.
    #[cold]
    fn finish_round(
        &mut self,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> bool {
        self.fail_aborted(handler);
        self.remove_ended(device, handler);
        let has_run = !self.sessions.run_queue.is_empty() && self.serve_run_queue(device, handler);
        if has_run {
            self.send_round(device);
            self.fail_aborted(handler);
            self.remove_ended(device, handler);
        }
        has_run
    }

    #[inline(never)]
    fn send_round(&mut self, device: &mut impl Device<Route = R>) -> bool {
        self.streak.end();
        self.follow_orders();
        if self.inbound.is_contended() {
            self.grant();
        }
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

    /// Grants the hub's link to the peers whose turn has come. Their sessions then tell them.
    #[inline(never)]
    fn grant(&mut self) {
        while let Some((id, reason)) = self.inbound.next(self.sessions.now) {
            let Flow { connection, claim, .. } = &mut self.flows[id];
            self.inbound.grant((connection, claim), reason, self.sessions.now);
            self.sessions.ready.join(id, &mut self.sessions.table[id].queued);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn take_turns(&mut self, device: &mut impl Device<Route = R>) {
        if self.sessions.ready.len() > ROUND && self.take_crowded_turns(device) {
            return;
        }
        self.turns.intake.end_hold();
        while self.turns.left > 0
            && let Some(id) = self.sessions.ready.front()
        {
            if self.turns.waiting.is_empty() {
                let stop = self.take_turn(id, (Allow::Data, TURN), device);
                self.sessions.ready.pop(&mut self.sessions.table[id].queued);
                if stop != Stop::Done {
                    self.put_off(id);
                }
            } else {
                self.take_contended_turn(id, device);
            }
        }
        if !self.turns.waiting.is_empty() {
            self.take_waiting_turns(device);
        }
        if !self.turns.filling.is_empty() && self.turns.waiting.is_empty() {
            self.take_fill_turns(device);
        }
        if self.turns.gate.exists() && self.sessions.ready.is_empty() && self.turns.is_idle() {
            self.turns.gate.rest();
        }
    }

    #[inline(never)]
    fn put_off(&mut self, id: SessionId) {
        if let Some(flow) = self.flows.get_mut(id) {
            self.turns.waiting.join(id, &mut flow.place, self.sessions.table[id].calls.rank());
            if self.turns.waiting.len() > 1 {
                self.turns.shared_until = self.sessions.now + SHARED_FOR;
            }
        }
    }

    /// The turn of a ready session while others wait. Its data goes only if it outranks theirs, and
    /// else waits with them.
    #[inline(never)]
    fn take_contended_turn(&mut self, id: SessionId, device: &mut impl Device<Route = R>) {
        let (calls, before) = (&self.sessions.table[id].calls, self.turns.left);
        let goes_first = self.turns.waiting.yields_to(|| calls.rank());
        let stop = self.take_turn(
            id,
            (if goes_first { Allow::Data } else { Allow::Signals }, TURN),
            device,
        );
        let member = &mut self.sessions.table[id];
        self.sessions.ready.pop(&mut member.queued);
        if goes_first {
            self.turns.waiting.note_turn(None, before - self.turns.left);
        }
        if stop != Stop::Done || (!goes_first && member.calls.has_data()) {
            self.put_off(id);
        }
    }

    #[inline(never)]
    fn take_waiting_turns(&mut self, device: &mut impl Device<Route = R>) {
        while let (before @ 1.., Some((id, owed))) = (self.turns.left, self.turns.waiting.next()) {
            let stop = self.take_turn(id, (Allow::Data, owed.unwrap_or(TURN).min(TURN)), device);
            let (sent, place) = (before - self.turns.left, &mut self.flows[id].place);
            match owed {
                _ if stop == Stop::Blocked && sent == 0 => break,
                Some(_) => self.turns.waiting.note_oldest_turn(sent),
                None => self.turns.waiting.note_turn(*place, sent),
            }
            match stop {
                Stop::Done => self.turns.waiting.leave(place),
                Stop::More | Stop::Blocked => self.put_off(id),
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
            match self.take_turn(id, (Allow::Fill, TURN), device) {
                Stop::Done => self.turns.filling.pop(&mut self.sessions.table[id].queued),
                stop => {
                    blocked += usize::from(stop == Stop::Blocked);
                    self.turns.filling.rotate();
                }
            }
        }
    }
}
