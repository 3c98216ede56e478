//! A session, and all that the endpoint keeps for it.

use std::net::{IpAddr, SocketAddr};

use rondo_session::{Heap, Payloads, Session, SlotId};
use rtt_clock::Instant;

use crate::budget::Amounts;
use crate::credit::Activity;
use crate::entry::Entry;
use crate::timers::Armed;

/// The entries of the calling and of the serving side, indexed by `Role` and then by slot.
#[derive(Debug, Default)]
pub(crate) struct Entries(pub(crate) [Vec<Entry>; 2]);

impl Entries {
    #[inline(always)]
    pub(crate) fn at(&mut self, id: SlotId) -> &mut Entry {
        &mut self.0[id.role as usize][usize::from(id.index)]
    }
}

impl Payloads for Entries {
    #[inline(always)]
    fn message(&self, id: SlotId) -> &[u8] {
        self.0[id.role as usize][usize::from(id.index)].bytes()
    }

    #[inline(always)]
    fn part(&self, id: SlotId, range: std::ops::Range<usize>) -> &[u8] {
        let message = self.message(id);
        crate::hint::prefetch_after(message, range.start, range.len());
        &message[range]
    }
}

/// Which of the endpoint's queues hold a connection.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Queued {
    pub(crate) ready: bool,
    pub(crate) waiting: bool,
    pub(crate) filling: bool,
    pub(crate) ended: bool,
}

#[derive(Debug)]
pub(crate) struct Connection {
    pub(crate) session: Session<Heap>,
    pub(crate) entries: Entries,
    pub(crate) share: Amounts,
    pub(crate) queued: Queued,
    pub(crate) peer: SocketAddr,
    /// The local address that the peer dialled.
    pub(crate) local: Option<IpAddr>,
    /// Whether the app has heard that the session is open.
    pub(crate) announced: bool,
    pub(crate) timer: Armed,
    pub(crate) activity: Activity,
    /// Numbers calls and deferred requests, so that a stale handle matches nothing.
    pub(crate) serial: u64,
    /// By slot, for the calls that have one.
    pub(crate) deadlines: Vec<Armed>,
    /// When the peer's arriving requests last gained a useful amount, and what they have since.
    pub(crate) progress: (Instant, usize),
    /// When the cookie was made, if this side accepted the session.
    pub(crate) cookie_issued: Option<Instant>,
}

impl Connection {
    pub(crate) fn new(session: Session<Heap>, peer: SocketAddr) -> Box<Self> {
        Box::new(Self {
            session,
            entries: Entries::default(),
            share: Amounts::default(),
            queued: Queued::default(),
            peer,
            local: None,
            announced: false,
            timer: Armed::default(),
            activity: Activity::default(),
            serial: 0,
            deadlines: Vec::new(),
            progress: (Instant::ZERO, 0),
            cookie_issued: None,
        })
    }

    /// Whether a datagram from this address can be the peer's. IPv6 flow labels and scopes vary.
    #[inline(always)]
    pub(crate) fn is_from_peer(&self, from: &SocketAddr) -> bool {
        match (&self.peer, from) {
            (SocketAddr::V4(peer), SocketAddr::V4(from)) => peer == from,
            (peer, from) => peer.port() == from.port() && peer.ip() == from.ip(),
        }
    }
}
