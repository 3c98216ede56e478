//! The half of a session that callbacks reach, and the queues in which sessions wait.

use core::net::SocketAddr;

use carousel_wheel::Rate;
use rtt_clock::{Instant, Nanos};

use super::budget::Share;
use super::host::{Host, QueueOf, StoreOf};
use super::ids::SessionId;
use super::record::Record;
use super::slab::Place;
use super::storage::Queue;
use crate::calls::Calls;
use crate::handshake::CloseReason;
use crate::settings::Settings;
use crate::storage::Store;

pub(super) type CallsOf<H> = Calls<StoreOf<H>, Record<H>>;

/// A session's calls, and what the hub keeps beside them. No invariant joins the parts.
pub(super) struct Member<H: Host> {
    pub(super) calls: CallsOf<H>,
    pub(super) share: Share,
    pub(super) generation: u32,
    pub(super) queued: Queued,
    pub(super) progress: Progress,
    pub(super) peer: SocketAddr,
    /// Once the peer has moved: where it was when the session began.
    pub(super) first_address: Option<<StoreOf<H> as Store>::Boxed<Option<SocketAddr>>>,
    /// Whether the peer began the session.
    pub(super) is_accepted: bool,
    pub(super) orders: Option<<StoreOf<H> as Store>::Boxed<Orders>>,
}

/// What the host has asked of a session's connection, which a callback cannot reach. The hub
/// carries it out before it next uses any connection.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Orders {
    pub(super) abort: bool,
    pub(super) retry_connect: bool,
    /// A new hard rate limit, or the lifting of one.
    pub(super) max_rate: Option<Option<Rate>>,
}

/// A vacant place is marked by its generation, which spares each call the test of an `Option`.
impl<H: Host> Default for Member<H> {
    fn default() -> Self {
        let id = SessionId { index: 0, generation: Self::VACANT };
        Self::new(id, SocketAddr::from(([0; 4], 0)), false, &Settings::default())
    }
}

impl<H: Host> Place for Member<H> {
    fn is_vacant(&self) -> bool {
        self.generation == Self::VACANT
    }
}

impl<H: Host> Member<H> {
    /// The generation that no handle has.
    pub(super) const VACANT: u32 = u32::MAX;

    pub(super) fn new(
        id: SessionId,
        peer: SocketAddr,
        is_accepted: bool,
        settings: &Settings,
    ) -> Self {
        Self {
            calls: Calls::new(settings),
            share: Share::new(id.index),
            generation: id.generation,
            queued: Queued::default(),
            progress: Progress::default(),
            peer,
            first_address: None,
            is_accepted,
            orders: None,
        }
    }

    /// Whether the peer is at this address, or was when the session began.
    #[inline]
    pub(super) fn is_known_as(&self, address: SocketAddr) -> bool {
        self.peer == address || self.first_address.as_deref() == Some(&Some(address))
    }

    /// Gives the address that the peer has left.
    pub(super) fn move_to(&mut self, address: SocketAddr) -> SocketAddr {
        self.first_address.get_or_insert_default().get_or_insert(self.peer);
        core::mem::replace(&mut self.peer, address)
    }

    /// Whether a datagram from this address can be the peer's. IPv6 flow labels and scopes vary.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_from_peer(&self, from: &SocketAddr) -> bool {
        match (&self.peer, from) {
            (SocketAddr::V4(peer), SocketAddr::V4(from)) => peer == from,
            (peer, from) => peer.port() == from.port() && peer.ip() == from.ip(),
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

    #[cfg_attr(not(debug_assertions), inline(always))]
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
pub(super) struct Queued(u16);

/// Live sessions in order. A session is in it exactly when it has bit `N`, and so at most once.
pub(super) struct SessionQueue<H: Host, const N: u8>(QueueOf<H, SessionId>);

/// The sessions that may have something to send, or an alarm to move.
pub(super) type Ready<H> = SessionQueue<H, 0>;
/// The sessions with a reply that waits for room.
pub(super) type Holding<H> = SessionQueue<H, 1>;
/// The sessions that wait for their ration of probes.
pub(super) type Probing<H> = SessionQueue<H, 4>;
/// The sessions with RC3 fill, which goes once nothing else can.
pub(super) type Filling<H> = SessionQueue<H, 2>;
/// The sessions with requests that wait for their handlers.
pub(super) type RunQueue<H> = SessionQueue<H, 5>;
/// The sessions that must wait to send `CLOSE`, and whose calls are to fail meanwhile.
pub(super) type Aborted<H> = SessionQueue<H, 6>;
/// The sessions that may await an acknowledgement in a bypass.
pub(super) type Swept<H> = SessionQueue<H, 8>;
/// The sessions with [`Orders`].
pub(super) type Ordered<H> = SessionQueue<H, 3>;

impl<H: Host, const N: u8> Default for SessionQueue<H, N> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<H: Host, const N: u8> SessionQueue<H, N> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds a session at the back, unless it is in the queue.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn join(&mut self, id: SessionId, queued: &mut Queued) {
        if queued.0 & 1 << N == 0 {
            queued.0 |= 1 << N;
            self.0.push_back(id);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn front(&self) -> Option<SessionId> {
        self.0.front().copied()
    }

    /// The session so many places behind the front.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn get(&self, place: usize) -> Option<SessionId> {
        self.0.get(place).copied()
    }

    /// Takes out the session at the front, whose bits are `queued`.
    #[cfg_attr(not(debug_assertions), inline(always))]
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

/// The sessions that are over, and why, until they are removed. Each joins once.
pub(super) struct Ended<H: Host>(QueueOf<H, (SessionId, CloseReason)>);

impl<H: Host> Default for Ended<H> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<H: Host> Ended<H> {
    const BIT: u16 = 1 << 7;

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[cold]
    pub(super) fn push(&mut self, id: SessionId, reason: CloseReason, queued: &mut Queued) {
        if queued.0 & Self::BIT == 0 {
            queued.0 |= Self::BIT;
            self.0.push_back((id, reason));
        }
    }

    pub(super) fn pop(&mut self) -> Option<(SessionId, CloseReason)> {
        self.0.pop_front()
    }
}
