//! What a channel knows of one server.

use std::net::SocketAddr;

use rondo_session::CallRefusal;

use super::dialer::Dialer;
use crate::tokio::directory::ServerStatus;
use crate::{CloseReason, Instant, Nanos, SessionId};

/// The pause after a server's first failure. It doubles with each further one, up to about a second.
const FIRST_PAUSE: Nanos = Nanos::from_millis(8);
const MOST_DOUBLINGS: u8 = 7;
/// Calls wait this long for a check, and then go to another server if there is one.
pub(super) const CHECK_PATIENCE: Nanos = Nanos::from_millis(2);
/// A server of the first release answers no check, so a new session stands in for one. That costs
/// more, and is done only after this much silence.
const OLD_SERVERS_SILENCE: Nanos = Nanos::from_millis(100);
/// For this long after it has refused a call as overloaded, a server comes last. It answers quickly
/// and so has few calls open, which would draw all the others to it.
const SHUNNED_FOR: Nanos = Nanos::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Down { retry_at: Instant },
    Connecting(SessionId),
    Connected(SessionId),
}

pub(super) struct Server {
    pub(super) address: SocketAddr,
    pub(super) state: State,
    /// The channel's calls and streams on its present session.
    pub(super) open: usize,
    /// How many of its sessions have failed since it last answered, and why the last did.
    failures: u8,
    pub(super) failure: Option<CloseReason>,
    heard_at: Instant,
    /// When the check that is under way was sent.
    checked_at: Option<Instant>,
    takes_checks: bool,
    shunned_until: Instant,
}

impl Server {
    pub(super) fn new(address: SocketAddr) -> Self {
        Self {
            address,
            state: State::Down { retry_at: Instant::ZERO },
            open: 0,
            failures: 0,
            failure: None,
            heard_at: Instant::ZERO,
            checked_at: None,
            takes_checks: true,
            shunned_until: Instant::ZERO,
        }
    }

    pub(super) fn session(&self) -> Option<SessionId> {
        match self.state {
            State::Connecting(session) | State::Connected(session) => Some(session),
            State::Down { .. } => None,
        }
    }

    /// Whether nothing is known against it, so that a call may as well wait for it.
    pub(super) fn is_promising(&self) -> bool {
        self.failures == 0 && self.session().is_some()
    }

    /// Whether a call that `came_at` that time needs no check first. A server that is draining still
    /// opens sessions, so after a failure a handshake is not enough.
    #[inline]
    pub(super) fn is_fresh(&self, check_after: Nanos, came_at: Instant) -> bool {
        let silence = came_at - self.heard_at;
        match self.takes_checks {
            true => silence <= check_after && self.failures == 0,
            false => silence <= check_after.max(OLD_SERVERS_SILENCE),
        }
    }

    /// When calls stop waiting for the check that is under way.
    #[inline]
    pub(super) fn overdue_at(&self) -> Instant {
        self.checked_at.map_or(Instant::MAX, |at| at + CHECK_PATIENCE)
    }

    /// The lowest goes first.
    #[inline]
    pub(super) fn rank(&self, now: Instant) -> (bool, usize) {
        (now < self.shunned_until, self.open)
    }

    /// Starts a check, unless one is under way. Says whether the session can stay.
    pub(super) fn check(&mut self, dialer: &mut Dialer<'_>) -> bool {
        let (State::Connected(session), None) = (self.state, self.checked_at) else { return true };
        match dialer.check(session) {
            Ok(()) => self.checked_at = Some(dialer.cx.now()),
            Err(CallRefusal::Unsupported) => {
                return std::mem::replace(&mut self.takes_checks, false);
            }
            // Its slots are full, and the next answer will do as well. Or it is about to end.
            Err(_) => {}
        }
        true
    }

    pub(super) fn handle_connected(&mut self, session: SessionId, now: Instant) {
        (self.state, self.heard_at) = (State::Connected(session), now);
    }

    pub(super) fn end_check(&mut self) {
        self.checked_at = None;
    }

    /// It has answered on its present session.
    #[inline]
    pub(super) fn hear(&mut self, now: Instant) {
        (self.heard_at, self.failures, self.failure) = (now, 0, None);
    }

    pub(super) fn shun(&mut self, now: Instant) {
        self.shunned_until = now + SHUNNED_FOR;
    }

    /// Its session is of no more use. With no `failure`, the next can start at once.
    pub(super) fn leave(&mut self, failure: Option<CloseReason>, now: Instant) {
        let pause = FIRST_PAUSE * (1 << self.failures.min(MOST_DOUBLINGS));
        self.state = State::Down { retry_at: if failure.is_some() { now + pause } else { now } };
        self.failures = self.failures.saturating_add(failure.is_some().into());
        self.failure = failure.or(self.failure);
        (self.open, self.checked_at, self.takes_checks) = (0, None, true);
    }

    pub(super) fn status(&self) -> ServerStatus {
        let is_up =
            matches!(self.state, State::Connected(_)) && (self.failures == 0 || !self.takes_checks);
        ServerStatus { address: self.address, is_up, open: self.open, failure: self.failure }
    }
}
