//! What a hub and its sessions have counted, and what they hold.

use core::net::SocketAddr;

use rtt_clock::Nanos;

use super::Hub;
use crate::congestion::Controller;
use crate::hub::budget::Pool;
use crate::hub::host::Host;
use crate::hub::ids::SessionId;
use crate::stats::{Counters, Gauges};

/// A reading of the whole hub.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Totals over all its sessions, past and present.
    pub counters: Counters,
    /// Sums over its present sessions.
    pub gauges: Gauges,
    /// Deferred requests that have not been answered.
    pub deferred: usize,
    /// Bytes held against `request_budget`, in both directions.
    pub request_bytes: usize,
    /// Bytes held against `reply_budget`, in both directions.
    pub reply_bytes: usize,
    /// Slots allocated for peers' calls.
    pub served_slots: usize,
    /// Streams that have yet to be reported as ended.
    pub streams: usize,
    /// Bytes of their messages that wait to be delivered.
    pub unread_bytes: usize,
    /// TLS handshakes that are under way, in both directions.
    pub handshakes: usize,
    /// Requests that were answered as overloaded.
    pub overloaded: u64,
}

/// A reading of one session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionUsage {
    /// The other end.
    pub peer: SocketAddr,
    /// Whether the peer began the session.
    pub is_accepted: bool,
    /// The smoothed round trip, with the peer's delay in answering.
    pub rtt: Nanos,
    /// The longest UDP payload that it now sends; zero until the handshake has ended.
    pub max_datagram: usize,
    /// Its totals.
    pub counters: Counters,
    /// Its present amounts.
    pub gauges: Gauges,
}

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// The hub's counters and gauges. It visits every session.
    pub fn usage(&self) -> Usage {
        let used = |pool| self.sessions.budgets.used(pool);
        let mut usage = Usage {
            counters: self.retired,
            gauges: Gauges::default(),
            deferred: used(Pool::Deferred),
            request_bytes: used(Pool::RequestsOut) + used(Pool::RequestsIn),
            reply_bytes: used(Pool::RepliesOut) + used(Pool::RepliesIn),
            served_slots: used(Pool::ServedSlots),
            streams: 0,
            unread_bytes: 0,
            handshakes: 0,
            overloaded: self.sessions.overloaded,
        };
        #[cfg(feature = "alloc")]
        {
            usage.handshakes = self.security.as_ref().map_or(0, |tls| tls.handshakes.len());
            (usage.streams, usage.unread_bytes) = (self.stream_count(), self.streams.unread());
        }
        for session in self.ids().filter_map(|id| self.session_usage(id)) {
            usage.counters += session.counters;
            usage.gauges += session.gauges;
        }
        usage
    }

    /// One session's, unless it has ended.
    pub fn session_usage(&self, session: SessionId) -> Option<SessionUsage> {
        let member = self.sessions.table.get(session)?;
        let mut usage = SessionUsage {
            peer: member.peer,
            is_accepted: member.is_accepted,
            rtt: Nanos::ZERO,
            max_datagram: 0,
            counters: member.calls.counters(),
            gauges: member.calls.gauges(),
        };
        if let Some(flow) = self.flows.get(session) {
            usage.rtt = flow.connection.rtt();
            if let len @ 1.. = flow.connection.max_datagram() {
                usage.max_datagram = len + self.sessions.settings.overhead();
            }
            usage.counters += flow.connection.counters();
            usage.gauges += flow.connection.gauges();
        }
        Some(usage)
    }
}
