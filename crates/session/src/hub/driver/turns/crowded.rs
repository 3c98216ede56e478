//! Turns while more sessions are ready than one round can serve.
//!
//! Their calls must wait somewhere. Here they cost nothing. Once sent, they would wait in a NIC or
//! at the peer, where each runs a probe timer and is soon taken for lost. So a crowd is let out no
//! faster than the device takes it, or than the host reads the answers.

use rtt_clock::{Instant, Nanos};

use super::{Stop, TURN};
use crate::congestion::Controller;
use crate::connection::Allow;
use crate::hub::device::Device;
use crate::hub::driver::Hub;
use crate::hub::host::Host;
use crate::hub::ids::SessionId;

/// A session is fetched into the cache so many turns before its own.
const LOOK_AHEAD: usize = 3;
/// After this long with a full device, the ready sessions need their turns to set their timers.
const LONGEST_HOLD: Nanos = Nanos::from_millis(100);

/// How far a crowd may be let out.
pub(super) struct Intake {
    /// How many more sessions may have a turn before the host reads again, if that is limited.
    turns_left: Option<usize>,
    /// The end of the wait for a full device. `Instant::MAX` unless the last turn found it so.
    held_until: Instant,
}

impl Intake {
    pub(super) const OPEN: Self = Self { turns_left: None, held_until: Instant::MAX };

    pub(super) fn is_held(&self, now: Instant) -> bool {
        self.held_until != Instant::MAX && now < self.held_until
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn end_hold(&mut self) {
        self.held_until = Instant::MAX;
    }

    pub(super) fn held_until(&self) -> Instant {
        self.held_until
    }
}

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// Tells the hub that the host has read a burst of so many `datagrams`, and whether that left
    /// its receive queue empty. While it did not, and hundreds of sessions have something to send,
    /// only as many of them get a turn until the next call. A host need not call this, but with
    /// thousands of busy sessions it may then start calls faster than it reads their replies.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn handle_burst_end(&mut self, datagrams: usize, is_emptied: bool) {
        self.turns.intake.turns_left = (!is_emptied).then_some(datagrams.max(1));
    }

    /// Gives turns in order while no session has been put off. Says whether that ends the round.
    #[inline(never)]
    pub(super) fn take_crowded_turns(&mut self, device: &mut impl Device<Route = R>) -> bool {
        while self.turns.waiting.is_empty()
            && let Some(id) = self.sessions.ready.front()
        {
            if self.turns.left == 0 || self.turns.intake.turns_left == Some(0) {
                return true;
            }
            if let Some(later) = self.sessions.ready.get(LOOK_AHEAD) {
                self.prefetch(later);
            }
            let stop = self.take_turn(id, (Allow::Data, TURN), device);
            if stop != Stop::Blocked {
                self.turns.intake.end_hold();
            } else if self.may_hold_crowd(id) {
                return true;
            }
            self.turns.intake.turns_left.iter_mut().for_each(|left| *left -= 1);
            self.sessions.ready.pop(&mut self.sessions.table[id].queued);
            if stop != Stop::Done {
                self.put_off(id);
            }
        }
        false
    }

    /// Whether all may wait behind a session that is blocked. Sockets keep a separate queue for
    /// silent peers, so that one of those is blocked says nothing of the others.
    fn may_hold_crowd(&mut self, id: SessionId) -> bool {
        let (intake, now) = (&mut self.turns.intake, self.sessions.now);
        intake.held_until = intake.held_until.min(now + LONGEST_HOLD);
        self.turns.device_was_full
            && intake.is_held(now)
            && !self.flows[id].connection.is_peer_silent(now)
    }
}
