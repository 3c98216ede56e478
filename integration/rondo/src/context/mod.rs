//! The part of an endpoint that its owner and its callbacks can use: everything but polling.

mod calling;
mod serving;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use carousel_wheel::Rate;
use rondo_session::{Gate, Session, Settings};
use rtt_clock::{Instant, Nanos};

pub use calling::CallId;

use crate::budget::Budgets;
use crate::connection::Connection;
use crate::responder::Mailbox;
use crate::table::Table;
use crate::timers::Timers;
use crate::{Config, ConnectError, RequestId, SessionId};

/// Connects, calls and replies. Callbacks are lent one, and an [`Endpoint`](crate::Endpoint)
/// dereferences to its own.
///
/// Nothing here blocks or does I/O. What it queues leaves at the end of the current poll, or in
/// the next.
#[derive(Debug)]
pub struct Context {
    pub(crate) table: Table,
    pub(crate) budgets: Budgets,
    /// Sessions that may have something to send, or a timer to move.
    pub(crate) ready: VecDeque<SessionId>,
    pub(crate) now: Instant,
    /// Whether the request of the current callback is still to be answered or deferred.
    pub(crate) unanswered: bool,
    /// Work left for the poll, which has a fresh time and can call back.
    pub(crate) errands: VecDeque<Errand>,
    pub(crate) timers: Timers,
    pub(crate) mailbox: Arc<Mailbox>,
    pub(crate) gate: Gate,
    pub(crate) settings: Settings,
    pub(crate) max_sessions: usize,
    pub(crate) shutting_down: bool,
    pub(crate) overloaded: u64,
}

/// There are at most two for each call and one for each session, responder or pause.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Errand {
    Route(SessionId),
    StartDeadline(CallId, Duration),
    Cancel(CallId),
    Abandoned(RequestId),
    /// The endpoint was not polled for this long.
    Resume(Nanos),
}

impl Context {
    pub(crate) fn new(
        config: &Config,
        settings: Settings,
        key: [u8; 16],
        waker: Waker,
        now: Instant,
    ) -> Self {
        Self {
            table: Table::default(),
            budgets: Budgets::new(config),
            ready: VecDeque::new(),
            now,
            unanswered: false,
            errands: VecDeque::new(),
            timers: Timers::new(),
            mailbox: Arc::new(Mailbox::new(waker)),
            gate: Gate::new(key),
            settings,
            max_sessions: config.max_sessions,
            shutting_down: false,
            overloaded: 0,
        }
    }

    /// The time that the endpoint last read: in a callback, when the burst was picked up. It costs
    /// no clock read.
    #[inline]
    pub fn now(&self) -> Instant {
        self.now
    }

    /// Starts a session. Calls can be made on it at once; if it fails to open, they fail.
    ///
    /// # Errors
    /// If the endpoint is full or shutting down.
    pub fn connect(&mut self, mut peer: SocketAddr) -> Result<SessionId, ConnectError> {
        if self.shutting_down {
            return Err(ConnectError::ShuttingDown);
        }
        if self.table.len() >= self.max_sessions {
            return Err(ConnectError::SessionLimit(self.max_sessions));
        }
        peer.set_ip(peer.ip().to_canonical());
        let session = Session::connect(&self.settings, self.gate.nonce(), self.now);
        let id = self.table.insert(Connection::new(session, peer));
        self.errands.push_back(Errand::Route(id));
        Ok(id)
    }

    /// Ends a session gracefully: new calls are refused in both directions, open ones finish, and
    /// [`Event::Closed`](crate::Event::Closed) follows.
    pub fn close(&mut self, session: SessionId) {
        self.change(session, Session::close);
    }

    /// Ends a session at once. Its open calls fail.
    pub fn abort(&mut self, session: SessionId) {
        let now = self.now;
        self.change(session, |session| session.abort(now));
    }

    /// [Closes](Self::close) every session, and refuses new ones. Poll until
    /// [`session_count`](Self::session_count) is zero.
    pub fn shut_down(&mut self) {
        self.shutting_down = true;
        for session in self.table.select(|_| true) {
            self.close(session);
        }
    }

    /// Sets or lifts one session's hard rate limit, in place of `Config::session_max_rate`.
    pub fn set_max_rate(&mut self, session: SessionId, rate: Option<Rate>) {
        self.change(session, |session| session.set_max_rate(rate));
    }

    /// How many sessions the endpoint holds, opening and closing ones included.
    pub fn session_count(&self) -> usize {
        self.table.len()
    }

    /// Those sessions.
    pub fn sessions(&self) -> impl Iterator<Item = SessionId> {
        self.table.iter().map(|(id, _)| id)
    }

    /// The other end of a session, unless it has ended.
    pub fn peer(&self, session: SessionId) -> Option<SocketAddr> {
        self.table.get(session).map(|connection| connection.peer)
    }

    fn change(&mut self, id: SessionId, change: impl FnOnce(&mut Session<rondo_session::Heap>)) {
        if let Some(connection) = self.table.get_mut(id) {
            change(&mut connection.session);
            mark_ready(&mut self.ready, id, connection);
        }
    }
}

#[inline(always)]
pub(crate) fn mark_ready(
    ready: &mut VecDeque<SessionId>,
    id: SessionId,
    connection: &mut Connection,
) {
    if !connection.queued.ready {
        connection.queued.ready = true;
        ready.push_back(id);
    }
}
