//! A client's session with its one peer.

use std::net::SocketAddr;
use std::sync::Arc;

use super::dialer::Dialer;
use super::route::{Demand, Pick};
use crate::tokio::line::Line;
use crate::{CallError, CloseReason, Instant, Nanos, SessionId};

/// With no call to make, a peer that has just failed is not tried again sooner than this.
const REVIVAL_PAUSE: Nanos = Nanos::from_millis(50);

pub(super) struct Direct {
    peer: SocketAddr,
    line: Arc<Line>,
    session: Option<SessionId>,
    is_open: bool,
    is_used: bool,
    /// The earliest time to connect with no call to make, and whether anybody has asked for that.
    revive_at: Instant,
    is_wanted: bool,
}

impl Direct {
    pub(super) fn new(peer: SocketAddr, line: Arc<Line>) -> Self {
        let (is_open, is_used, is_wanted) = Default::default();
        Self { peer, line, session: None, is_open, is_used, revive_at: Instant::ZERO, is_wanted }
    }

    pub(super) fn session(&self) -> Option<SessionId> {
        self.session
    }

    #[inline]
    pub(super) fn pick(&mut self, dialer: &mut Dialer<'_>, demand: Demand) -> Pick {
        match self.connect(dialer) {
            Ok(session) if self.is_open => Pick::Use(session),
            // Until the handshake tells the peer's limits, only one slot is sure to exist.
            Ok(session) if !demand.is_stream && !std::mem::replace(&mut self.is_used, true) => {
                Pick::Use(session)
            }
            Ok(_) => Pick::Wait,
            Err(error) => Pick::Fail { error, up_to: u64::MAX },
        }
    }

    #[inline]
    fn connect(&mut self, dialer: &mut Dialer<'_>) -> Result<SessionId, CallError> {
        let session = dialer.reconnect(self.peer, self.session).map_err(CallError::Connect)?;
        if self.session.replace(session) != Some(session) {
            (self.is_open, self.is_used) = (false, false);
        }
        Ok(session)
    }

    pub(super) fn handle_connected(&mut self, session: SessionId) {
        if self.session == Some(session) {
            self.is_open = true;
            self.line.outage.send_replace(None);
        }
    }

    pub(super) fn handle_closed(&mut self, session: SessionId, reason: CloseReason, now: Instant) {
        if self.session.take_if(|own| *own == session).is_some() {
            self.revive_at = now + REVIVAL_PAUSE;
            // A peer that resets the session is alive, and one that this side has left may be.
            let is_down =
                !matches!(reason, CloseReason::Reset | CloseReason::Closed | CloseReason::Aborted);
            self.line.outage.send_replace(is_down.then_some(reason));
        }
    }

    #[cfg(feature = "tower")]
    pub(super) fn revive(&mut self, now: Instant) {
        (self.is_wanted, self.revive_at) = (self.session.is_none(), self.revive_at.max(now));
    }

    pub(super) fn deadline(&self) -> Instant {
        if self.is_wanted { self.revive_at } else { Instant::MAX }
    }

    pub(super) fn handle_timeout(&mut self, dialer: &mut Dialer<'_>) {
        self.is_wanted = false;
        if self.connect(dialer).is_err() {
            // The fault is this side's, and a call will name it.
            self.line.outage.send_replace(None);
        }
    }
}
