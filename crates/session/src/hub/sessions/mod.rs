//! The part of a hub that its owner and its handler can use: everything but I/O.

mod calling;
mod completing;
mod extended;
mod fragments;
mod handler;
#[cfg(feature = "alloc")]
mod identities;
mod reconnect;
mod replies;
mod requests;
mod run_queue;
mod serving;
#[cfg(feature = "alloc")]
mod streams;

use core::net::SocketAddr;

use carousel_wheel::Rate;
use packet_codec::wire::Features;
use rtt_clock::Instant;

pub use self::handler::{Event, Handler, Opening, Request, StreamEvent};
pub(super) use self::run_queue::SLICE;
use self::run_queue::Stopwatch;
use super::budget::Budgets;
use super::error::ConnectError;
use super::host::Host;
use super::ids::SessionId;
use super::member::{Holding, Member, Ordered, Ready, RunQueue};
use super::record::INLINE;
use super::settings::HubSettings;
use super::storage::Tables;
use super::table::SessionTable;
use super::timers::Timers;
use super::triage::Triage;
use crate::settings::Settings;

/// Connects, calls and replies. A [`Handler`] is lent it, and a [`Hub`](super::Hub) dereferences to
/// its own.
///
/// Nothing here sends or calls back. What it queues leaves in the next
/// [`poll_transmit`](super::Hub::poll_transmit).
// A session whose state has changed since its last turn is in `ready`.
pub struct Sessions<H: Host> {
    pub(super) table: SessionTable<H>,
    pub(super) budgets: Budgets<<H::Storage as Tables>::Ledger>,
    pub(super) ready: Ready<H>,
    pub(super) ordered: Ordered<H>,
    pub(super) holding: Holding<H>,
    pub(super) run_queue: RunQueue<H>,
    /// How many requests those sessions have waiting, with the places of cancelled ones.
    run_queue_len: usize,
    stopwatch: Stopwatch,
    triage: Triage,
    /// The bytes of replies that were arriving when those that wait were last tried.
    replies_at_last_try: usize,
    pub(super) timers: Timers<H>,
    pub(super) settings: Settings,
    pub(super) now: Instant,
    /// When a message last came or went.
    pub(super) active_at: Instant,
    /// Requests that were answered as overloaded.
    pub(super) overloaded: u64,
    /// Whether the request of the current callback is still to be answered or deferred.
    is_unanswered: bool,
    /// When its caller gives up, or `Instant::MAX` if that is not known.
    deadline: Instant,
    /// Its block of headers.
    headers: H::Buffer,
    /// Whether a reply may be waiting for room, or a stream for a visit.
    pub(super) has_chores: bool,
    #[cfg(feature = "alloc")]
    pub(super) streams: super::streams::Streams<H::Buffer>,
    is_shutting_down: bool,
    max_sessions: usize,
    next_eviction: Instant,
    /// Under TLS, each open session's peer, at the session's index.
    #[cfg(feature = "alloc")]
    identities: alloc::vec::Vec<Option<alloc::sync::Arc<crate::protection::Identity>>>,
    host: H,
}

impl<H: Host> Sessions<H> {
    pub(super) fn new(host: H, settings: &HubSettings, extensions: Features, now: Instant) -> Self {
        Self {
            table: SessionTable::new(),
            budgets: Budgets::new(settings),
            ready: Ready::default(),
            holding: Holding::default(),
            run_queue: RunQueue::default(),
            run_queue_len: 0,
            stopwatch: Stopwatch::default(),
            triage: Triage::new(1),
            replies_at_last_try: 0,
            timers: Timers::new(),
            ordered: Ordered::default(),
            settings: Settings {
                kept_reply_len: INLINE as u16,
                extensions,
                sends_batches: settings.sends_batches,
                ..settings.session
            },
            now,
            active_at: Instant::ZERO,
            overloaded: 0,
            is_unanswered: false,
            deadline: Instant::MAX,
            headers: Default::default(),
            has_chores: false,
            #[cfg(feature = "alloc")]
            streams: super::streams::Streams::new(settings),
            is_shutting_down: false,
            max_sessions: settings.max_sessions,
            next_eviction: Instant::ZERO,
            #[cfg(feature = "alloc")]
            identities: Default::default(),
            host,
        }
    }

    /// The host that the hub was made with.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn host(&self) -> &H {
        &self.host
    }

    /// The same, to change its own state.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn host_mut(&mut self) -> &mut H {
        &mut self.host
    }

    /// The settings that every session has.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The latest time that the hub has been told.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn now(&self) -> Instant {
        self.now
    }

    /// When a message last came or went. Acknowledgements and keepalives do not count.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[doc(hidden)]
    pub fn active_at(&self) -> Instant {
        self.active_at
    }

    /// Starts a session. Calls can be made on it at once; if it fails to open, they fail.
    ///
    /// # Errors
    /// If the hub is full or shutting down.
    pub fn connect(&mut self, mut peer: SocketAddr) -> Result<SessionId, ConnectError> {
        self.check_room()?;
        peer.set_ip(peer.ip().to_canonical());
        Ok(self.add(peer, false))
    }

    /// Whether another session may start, in either direction.
    pub(super) fn check_room(&self) -> Result<(), ConnectError> {
        if self.is_shutting_down {
            Err(ConnectError::ShuttingDown)
        } else if self.table.len() >= self.max_sessions {
            Err(ConnectError::SessionLimit(self.max_sessions))
        } else {
            Ok(())
        }
    }

    pub(super) fn add(&mut self, peer: SocketAddr, is_accepted: bool) -> SessionId {
        let id = self.table.insert(|id| Member::new(id, peer, is_accepted, &self.settings));
        self.ready.join(id, &mut self.table[id].queued);
        id
    }

    /// Ends a session gracefully: new calls are refused in both directions, open calls and streams
    /// finish, and [`Event::Closed`] follows.
    pub fn close(&mut self, session: SessionId) {
        if let Some(member) = self.table.get_mut(session) {
            member.calls.drain();
            self.ready.join(session, &mut member.queued);
        }
    }

    /// Ends a session at once. Its open calls fail.
    pub fn abort(&mut self, session: SessionId) {
        self.order(session, |member| {
            member.calls.stop();
            member.orders.get_or_insert_default().abort = true;
        });
    }

    /// [Closes](Self::close) every session, and refuses new ones. Keep the hub running until it
    /// [`is_empty`](Self::is_empty).
    pub fn shut_down(&mut self) {
        self.is_shutting_down = true;
        let mut cursor = 0;
        while let Some(session) = self.table.next_from(&mut cursor) {
            self.close(session);
        }
    }

    /// Whether [`shut_down`](Self::shut_down) has been called.
    pub fn is_shutting_down(&self) -> bool {
        self.is_shutting_down
    }

    /// Has a session that is still connecting repeat its `CONNECT` now, and not after its back-off.
    #[doc(hidden)]
    pub fn retry_connect(&mut self, session: SessionId) {
        self.order(session, |member| member.orders.get_or_insert_default().retry_connect = true);
    }

    /// Sets or lifts one session's hard rate limit, in place of `Settings::max_rate`.
    pub fn set_max_rate(&mut self, session: SessionId, rate: Option<Rate>) {
        self.order(session, |member| member.orders.get_or_insert_default().max_rate = Some(rate));
    }

    /// How many sessions the hub holds, opening and closing ones included.
    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Those sessions.
    pub fn ids(&self) -> impl Iterator<Item = SessionId> {
        let mut cursor = 0;
        core::iter::from_fn(move || self.table.next_from(&mut cursor))
    }

    /// The other end of a session, unless it has ended.
    pub fn peer(&self, session: SessionId) -> Option<SocketAddr> {
        self.table.get(session).map(|member| member.peer)
    }

    /// Whether a session has neither ended nor begun to close.
    pub fn takes_calls(&self, session: SessionId) -> bool {
        self.table.get(session).is_some_and(|member| !member.calls.is_draining())
    }

    /// Whether the peer began a session, and that has not ended.
    pub fn is_accepted(&self, session: SessionId) -> bool {
        self.table.get(session).is_some_and(|member| member.is_accepted)
    }

    fn order(&mut self, id: SessionId, give: impl FnOnce(&mut Member<H>)) {
        if let Some(member) = self.table.get_mut(id) {
            give(member);
            self.ordered.join(id, &mut member.queued);
            self.ready.join(id, &mut member.queued);
        }
    }
}

#[cfg(test)]
impl<H: Host> Sessions<H> {
    /// Goes on as if so many more calls had been made on a session.
    pub(crate) fn skip_calls(&mut self, session: SessionId, count: u64) {
        self.table[session].calls.skip_numbers(count);
    }
}

impl<H: Host> core::fmt::Debug for Sessions<H> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Sessions").field("len", &self.len()).finish_non_exhaustive()
    }
}
