//! Pacing the ends of sessions.
//!
//! No credit covers a `CLOSE`, and it is repeated only a few times. If thousands of sessions sent
//! theirs at once, most would be lost in the peer's receive queue, and the peer would hold those
//! sessions until its idle timeout. So only a window of them is out at a time.

use rtt_clock::Instant;

use super::crowd::PeerHash;
use super::host::{Host, QueueOf};
use super::ids::SessionId;
use super::storage::{Queue, Tables};

/// Peers share so many windows by their hash. Only one peer's sessions wait for each, so that a
/// dead peer holds up no other.
const WINDOWS: usize = 8;
/// A quarter of the small datagrams that a socket with Linux's default buffer holds.
const WINDOW: u32 = 64;

/// A session's standing with [`Closing`], and the window that it uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum CloseTurn {
    #[default]
    NotAsked,
    Waiting(u8),
    Admitted(u8),
    /// Other peers' sessions wait for every window.
    Unpaced,
}

/// `admitted` counts the sessions whose turn is `Admitted` with this window.
struct Window<H: Host> {
    admitted: u32,
    /// It may also name sessions that have ended while they waited.
    waiting: QueueOf<H, SessionId>,
    /// Whose sessions wait, if any do.
    peer: PeerHash,
    /// When a `CLOSE` was last answered.
    answered_at: Instant,
}

pub(super) struct Closing<H: Host> {
    windows: [Window<H>; WINDOWS],
    limit: u32,
}

impl<H: Host> Closing<H> {
    pub(super) fn new() -> Self {
        let window = |_| {
            let (admitted, waiting, peer, answered_at) = Default::default();
            Window { admitted, waiting, peer, answered_at }
        };
        Self { windows: core::array::from_fn(window), limit: WINDOW }
    }

    /// Whether a session may send `CLOSE` now. If not, it waits for a place to be passed on.
    #[cold]
    pub(super) fn admit(
        &mut self,
        (id, turn): (SessionId, &mut CloseTurn),
        peer: PeerHash,
    ) -> bool {
        let index = match *turn {
            CloseTurn::NotAsked => self.window_for(peer),
            CloseTurn::Waiting(index) => Some(index),
            CloseTurn::Admitted(_) | CloseTurn::Unpaced => return true,
        };
        let Some(index) = index else {
            *turn = CloseTurn::Unpaced;
            return true;
        };
        let Window { admitted, waiting, peer: waiter, .. } = &mut self.windows[usize::from(index)];
        // A queue that ended sessions have filled must not keep this one from closing.
        if *admitted < self.limit || waiting.len() >= H::Storage::SESSIONS {
            (*admitted, *turn) = (*admitted + 1, CloseTurn::Admitted(index));
            return true;
        }
        if *turn == CloseTurn::NotAsked {
            waiting.push_back(id);
            (*waiter, *turn) = (peer, CloseTurn::Waiting(index));
        }
        false
    }

    fn window_for(&self, peer: PeerHash) -> Option<u8> {
        let indices = || (0..WINDOWS).map(|step| (peer.place_among(WINDOWS) + step) % WINDOWS);
        let is_free = |&index: &usize| self.windows[index].waiting.is_empty();
        let own = indices().find(|index| !is_free(index) && self.windows[*index].peer == peer);
        own.or_else(|| indices().find(is_free)).map(|index| index as u8)
    }

    /// The peer of a session with this turn has answered.
    pub(super) fn note_answer(&mut self, turn: CloseTurn, now: Instant) {
        if let CloseTurn::Admitted(index) = turn {
            self.windows[usize::from(index)].answered_at = now;
        }
    }

    /// When a session's peer last showed that it lives, by answering those ahead in the window. A
    /// session that waits sends nothing, so it would otherwise time out with its peer untold.
    pub(super) fn answered_at(&self, turn: CloseTurn) -> Option<Instant> {
        let (CloseTurn::Waiting(index) | CloseTurn::Admitted(index)) = turn else { return None };
        Some(self.windows[usize::from(index)].answered_at)
    }

    /// A session has ended. Its place in the window goes to the next that waits, which this gives.
    /// `admit` is offered each in turn, and says whether that session still wants the place.
    pub(super) fn pass_on(
        &mut self,
        turn: CloseTurn,
        mut admit: impl FnMut(SessionId, CloseTurn) -> bool,
    ) -> Option<SessionId> {
        let CloseTurn::Admitted(index) = turn else { return None };
        let Window { admitted, waiting, .. } = &mut self.windows[usize::from(index)];
        let next = core::iter::from_fn(|| waiting.pop_front()).find(|&id| admit(id, turn));
        *admitted -= u32::from(next.is_none());
        next
    }

    pub(super) fn has_waiting(&self) -> bool {
        self.windows.iter().any(|window| !window.waiting.is_empty())
    }

    /// Admits every session from now on.
    pub(super) fn lift_limit(&mut self) {
        self.limit = u32::MAX;
    }
}
