//! What the clones of a client or a channel share with their node's loop.

use std::net::SocketAddr;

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
    Servers(std::sync::Arc<Directory>),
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
