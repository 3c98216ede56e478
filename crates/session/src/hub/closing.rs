//! Pacing the ends of sessions.
//!
//! No credit covers a `CLOSE`, and it is repeated only a few times. If thousands of sessions sent
//! theirs at once, most would be lost in the peer's receive queue, and the peer would hold those
//! sessions until its idle timeout. So only a window of them is out at a time.

use super::crowd::PeerHash;
use super::host::{Host, QueueOf};
use super::ids::SessionId;
use super::storage::{Queue, Tables};

/// Peers share so many windows by their hash, so that a dead one seldom holds up another.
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
}

/// `admitted` counts the sessions whose turn is `Admitted` with this window.
struct Window<H: Host> {
    admitted: u32,
    /// It may also name sessions that have ended while they waited.
    waiting: QueueOf<H, SessionId>,
}

pub(super) struct Closing<H: Host> {
    windows: [Window<H>; WINDOWS],
    limit: u32,
}

impl<H: Host> Closing<H> {
    pub(super) fn new() -> Self {
        let window = |_| Window { admitted: 0, waiting: Default::default() };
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
            CloseTurn::NotAsked => peer.place_among(WINDOWS) as u8,
            CloseTurn::Waiting(index) => index,
            CloseTurn::Admitted(_) => return true,
        };
        let Window { admitted, waiting } = &mut self.windows[usize::from(index)];
        // A queue that ended sessions have filled must not keep this one from closing.
        if *admitted < self.limit || waiting.len() >= H::Storage::SESSIONS {
            (*admitted, *turn) = (*admitted + 1, CloseTurn::Admitted(index));
            return true;
        }
        if *turn == CloseTurn::NotAsked {
            waiting.push_back(id);
            *turn = CloseTurn::Waiting(index);
        }
        false
    }

    /// A session has ended. Its place in the window goes to the next that waits, which this gives.
    /// `admit` is offered each in turn, and says whether that session still wants the place.
    pub(super) fn pass_on(
        &mut self,
        turn: CloseTurn,
        mut admit: impl FnMut(SessionId, CloseTurn) -> bool,
    ) -> Option<SessionId> {
        let CloseTurn::Admitted(index) = turn else { return None };
        let Window { admitted, waiting } = &mut self.windows[usize::from(index)];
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
