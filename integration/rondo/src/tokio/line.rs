//! What the clones of a client or a channel share with their node's loop.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::{Semaphore, watch};

use super::directory::Directory;
use crate::{CloseReason, SessionId};

/// Names a client or a channel, with its clones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LineId(pub(super) u64);

/// Whom a line calls.
pub(super) enum Target {
    Address(SocketAddr),
    Session(SessionId),
    Servers(Arc<Directory>),
}

pub(super) struct Line {
    pub(super) id: LineId,
    pub(super) target: Target,
    /// A permit for each call that the node may hold. The loop gives it back with the call's result,
    /// even if nobody waits any more, which is what bounds the node's queues. It is closed when the
    /// node stops.
    pub(super) room: Semaphore,
    /// Why the last session with an [address](Target::Address) failed, until another has opened.
    pub(super) outage: watch::Sender<Option<CloseReason>>,
}

impl Line {
    /// Takes a permit that somebody must later give back, and says whether there was one. Those who wait
    /// come first, so it takes none ahead of them.
    #[inline(always)]
    pub(super) fn try_take_permit(&self) -> bool {
        self.room.try_acquire().map(|permit| permit.forget()).is_ok()
    }
}

/// One of a line's permits, which is given back unless it is handed over to the node with a call.
pub(super) struct Room(Option<Arc<Line>>);

impl Room {
    pub(super) fn try_take(line: &Arc<Line>) -> Option<Self> {
        line.try_take_permit().then(|| Self(Some(Arc::clone(line))))
    }

    /// There is none once the node has stopped.
    pub(super) async fn take(line: Arc<Line>) -> Option<Self> {
        line.room.acquire().await.ok()?.forget();
        Some(Self(Some(line)))
    }

    pub(super) fn hand_over(mut self) {
        self.0 = None;
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.0.iter().for_each(|line| line.room.add_permits(1));
    }
}
