//! Scheduling what the hub sends: the order of the sessions that have been put off, and keeping the
//! NIC's queue short enough for that order to matter.

use rtt_clock::{Instant, Nanos};

use super::host::Host;
use super::ids::SessionId;
use super::link::LinkClock;
use super::ranked::{Key, Ranked};
use super::settings::HubSettings;
use crate::calls::{OLDEST_TURN, Rank};
use crate::sending::RateLimit;
use crate::settings::WIRE_OVERHEAD;

/// How much data may wait in the NIC of a host that comes back on time.
const NIC_BACKLOG: Nanos = Nanos::from_micros(4);
/// A host that comes back later than this has stalled, and no backlog would have covered that.
const MOST_LATENESS: Nanos = Nanos::from_micros(250);

/// What holds back the data of all sessions together.
pub(super) struct Gate {
    rate_limit: Option<RateLimit>,
    /// `None` if the link's speed is unknown.
    nic: Option<Nic>,
    /// Whether either is there.
    exists: bool,
}

struct Nic {
    link: LinkClock,
    /// The backlog from which data is held back, until half of that is left.
    most: Nanos,
    least_most: Nanos,
    /// When the host was asked to come back, or `Instant::MAX` if data is not being held back.
    opens_at: Instant,
}

impl Nic {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn wait(&mut self, now: Instant) -> Option<Instant> {
        if self.opens_at == Instant::MAX {
            if self.link.free_at() <= now + self.most {
                return None;
            }
            self.opens_at = self.link.free_at() - self.most / 2;
        }
        if now < self.opens_at {
            return Some(self.opens_at);
        }
        // The backlog grows to cover the host's lateness, so that the link never runs dry.
        let late = (now - core::mem::replace(&mut self.opens_at, Instant::MAX)).min(MOST_LATENESS);
        self.most = (self.most - self.most / 32).max(self.least_most + late * 2);
        None
    }
}

impl Gate {
    pub(super) fn new(settings: &HubSettings) -> Self {
        let nic = settings.session.link_rate.map(LinkClock::new).map(|link| {
            let most = NIC_BACKLOG.max(link.time_of(3 << 10));
            Nic { link, most, least_most: most, opens_at: Instant::MAX }
        });
        let exists = settings.max_rate.is_some() || nic.is_some();
        Self { rate_limit: settings.max_rate.map(RateLimit::new), nic, exists }
    }

    /// Whether it can ever hold data back.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn exists(&self) -> bool {
        self.exists
    }

    /// When data at normal priority may next go, if not `now`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn wait(&mut self, now: Instant) -> Option<Instant> {
        self.wait_for_limit(now).or_else(|| self.nic.as_mut()?.wait(now))
    }

    /// The same for RC3 fill, which waits behind normal packets in the NIC.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn wait_for_limit(&mut self, now: Instant) -> Option<Instant> {
        self.rate_limit.as_mut()?.wait(now)
    }

    /// Counts a datagram of `len` bytes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn book(&mut self, len: usize, (carries_data, level): (bool, u8), now: Instant) {
        if let Some(limit) = self.rate_limit.as_mut().filter(|_| carries_data) {
            limit.book(now, len);
        }
        if let Some(nic) = self.nic.as_mut().filter(|_| level == 0) {
            nic.link.book(len as u32 + WIRE_OVERHEAD, now);
        }
    }

    /// [Books](Self::book) a datagram, and says whether the next must wait.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn book_and_is_shut(&mut self, len: usize, kind: (bool, u8), now: Instant) -> bool {
        if self.exists() {
            self.book(len, kind, now);
        }
        self.is_shut(now)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_shut(&mut self, now: Instant) -> bool {
        self.exists() && self.wait(now).is_some()
    }

    /// Nothing waits to be sent, so the host is not late for anything.
    pub(super) fn rest(&mut self) {
        self.rate_limit.iter_mut().for_each(RateLimit::rest);
        self.nic.iter_mut().for_each(|nic| nic.opens_at = Instant::MAX);
    }
}

/// The sessions whose data could go, but has been put off. Each is queued at its rank. One counts
/// as the younger for having had a turn by rank.
pub(super) struct Waiting<H: Host> {
    sessions: Ranked<H, SessionId>,
    /// How many datagrams others have sent since the oldest last had its turn.
    passed_over: usize,
}

impl<H: Host> Waiting<H> {
    pub(super) fn new() -> Self {
        Self { sessions: Ranked::new(), passed_over: 0 }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_empty(&self) -> bool {
        !self.sessions.has_queued()
    }

    pub(super) fn len(&self) -> usize {
        self.sessions.len()
    }

    /// Whether a session of this rank would go next.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn yields_to(&self, rank: impl FnOnce() -> Rank) -> bool {
        self.sessions.best_rank().is_none_or(|best| rank() < best && self.owed_to_oldest() == 0)
    }

    fn owed_to_oldest(&self) -> usize {
        self.passed_over / usize::from(OLDEST_TURN - 1)
    }

    /// Puts a session last of its rank, unless it is at that rank already.
    pub(super) fn join(&mut self, id: SessionId, place: &mut Option<Key>, rank: Rank) {
        let key = *place.get_or_insert_with(|| self.sessions.insert(id));
        if self.sessions.rank(key) != Some(rank) {
            self.sessions.enqueue(key, rank, false);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn leave(&mut self, place: &mut Option<Key>) {
        if let Some(key) = place.take() {
            self.sessions.remove(key);
        }
    }

    /// The session whose turn it is. If that is for its age, it may send only so many datagrams.
    pub(super) fn next(&mut self) -> Option<(SessionId, Option<usize>)> {
        let (best, oldest) = (self.sessions.best()?, self.sessions.by_age().next()?);
        Some(match self.owed_to_oldest() {
            owed @ 1.. if oldest != best => (self.sessions[oldest], Some(owed)),
            _ => (self.sessions[best], None),
        })
    }

    /// A session has sent so many datagrams in a turn that it had for its rank.
    pub(super) fn note_turn(&mut self, place: Option<Key>, datagrams: usize) {
        let is_oldest = self.sessions.by_age().next().is_none_or(|oldest| Some(oldest) == place);
        self.passed_over = if is_oldest { 0 } else { self.passed_over + datagrams };
        if let Some(key) = place {
            self.sessions.make_youngest(key);
            self.sessions.dequeue(key);
        }
    }

    /// The oldest has sent so many datagrams in a turn that it had for its age.
    pub(super) fn note_oldest_turn(&mut self, datagrams: usize) {
        self.passed_over =
            self.passed_over.saturating_sub(datagrams * usize::from(OLDEST_TURN - 1));
    }
}
