//! A session as a member of a hub: its state machine, and what the hub keeps beside that.

use core::net::{IpAddr, SocketAddr};

use rtt_clock::{Instant, Nanos};

use super::budget::Share;
use super::credit::Activity;
use super::host::{Host, QueueOf, StoreOf};
use super::ids::SessionId;
use super::record::Record;
use super::storage::Queue;
use super::timers::Alarm;
use crate::connection::Connection;

/// The parts are open to the whole hub because they are independent: no invariant joins them.
pub(super) struct Member<H: Host> {
    pub(super) connection: Connection<StoreOf<H>, Record<H>>,
    pub(super) share: Share,
    pub(super) queued: Queued,
    pub(super) alarm: Alarm,
    pub(super) activity: Activity,
    pub(super) progress: Progress,
    pub(super) peer: SocketAddr,
    pub(super) origin: Origin,
}

/// Which side began a session.
#[derive(Clone, Copy, Debug)]
pub(super) enum Origin {
    /// This one, and the host has yet to hear that the session is open.
    Connecting,
    /// This one.
    Connected,
    /// The peer, which dialled the address `local` and showed a cookie that was made at `issued`.
    Accepted { local: Option<IpAddr>, issued: Instant },
}

impl<H: Host> Member<H> {
    pub(super) fn new(
        id: SessionId,
        connection: Connection<StoreOf<H>, Record<H>>,
        peer: SocketAddr,
        origin: Origin,
    ) -> Self {
        Self {
            connection,
            share: Share::new(id.index),
            queued: Queued::default(),
            alarm: Alarm::OFF,
            activity: Activity::default(),
            progress: Progress::default(),
            peer,
            origin,
        }
    }

    /// Whether a datagram from this address can be the peer's. IPv6 flow labels and scopes vary.
    #[inline(always)]
    pub(super) fn is_from_peer(&self, from: &SocketAddr) -> bool {
        match (&self.peer, from) {
            (SocketAddr::V4(peer), SocketAddr::V4(from)) => peer == from,
            (peer, from) => peer.port() == from.port() && peer.ip() == from.ip(),
        }
    }

    /// The local address that the peer dialled.
    pub(super) fn local(&self) -> Option<IpAddr> {
        match self.origin {
            Origin::Accepted { local, .. } => local,
            _ => None,
        }
    }
}

/// Whether a session's fragments are arriving fast enough to deserve the room that they hold.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    since: Instant,
    bytes: u32,
}

impl Progress {
    /// A peer that has not sent this much in this long has stalled.
    const BYTES: u32 = 64 << 10;
    const TIME: Nanos = Nanos::from_millis(100);

    pub(super) fn start(&mut self, now: Instant) {
        *self = Self { since: now, bytes: 0 };
    }

    #[inline(always)]
    pub(super) fn add(&mut self, bytes: usize, now: Instant) {
        self.bytes += bytes as u32;
        if self.bytes >= Self::BYTES {
            self.start(now);
        }
    }

    pub(super) fn has_stalled(&self, now: Instant) -> bool {
        now - self.since > Self::TIME
    }
}

/// One bit for each [`SessionQueue`] that holds a session.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Queued(u8);

/// Live sessions in order. A session is in it exactly when it has bit `N`, and so at most once.
pub(super) struct SessionQueue<H: Host, const N: u8>(QueueOf<H, SessionId>);

/// The sessions that may have something to send, or an alarm to move.
pub(super) type Ready<H> = SessionQueue<H, 0>;
/// The sessions whose turn a full device or the hub's rate limit has put off.
pub(super) type Waiting<H> = SessionQueue<H, 1>;
/// The sessions with RC3 fill, which goes once nothing else can.
pub(super) type Filling<H> = SessionQueue<H, 2>;
/// The sessions that are over, and are yet to be removed.
pub(super) type Ended<H> = SessionQueue<H, 3>;

impl<H: Host, const N: u8> Default for SessionQueue<H, N> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<H: Host, const N: u8> SessionQueue<H, N> {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds a session at the back, unless it is in the queue.
    #[inline(always)]
    pub(super) fn join(&mut self, id: SessionId, queued: &mut Queued) {
        if queued.0 & 1 << N == 0 {
            queued.0 |= 1 << N;
            self.0.push_back(id);
        }
    }

    #[inline(always)]
    pub(super) fn front(&self) -> Option<SessionId> {
        self.0.front().copied()
    }

    /// Takes out the session at the front, whose bits are `queued`.
    #[inline(always)]
    pub(super) fn pop(&mut self, queued: &mut Queued) {
        queued.0 &= !(1 << N);
        self.0.pop_front();
    }

    /// Sends the session at the front to the back.
    pub(super) fn rotate(&mut self) {
        if let Some(id) = self.0.pop_front() {
            self.0.push_back(id);
        }
    }

    /// Takes out a session that is about to be removed, and keeps it from joining again.
    pub(super) fn bar(&mut self, id: SessionId, queued: &mut Queued) {
        if queued.0 & 1 << N != 0 {
            self.0.retain(|&other| other != id);
        }
        queued.0 |= 1 << N;
    }
}
