//! The handles of sessions, calls and deferred requests. A stale one names nothing.

/// Names a session of its hub, until that session has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId {
    pub(super) index: u32,
    /// Counts the hub's sessions from one up, so that the default names nothing.
    pub(super) generation: u32,
}

/// Names a call that this side has started, to [cancel](super::Sessions::cancel) it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId {
    pub(super) session: SessionId,
    pub(super) slot: u16,
    pub(super) serial: u64,
}

/// Names a request that has been [deferred](super::Sessions::defer).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId {
    pub(super) session: SessionId,
    pub(super) slot: u16,
    pub(super) serial: u64,
}

impl RequestId {
    /// The session that the request came on.
    pub fn session(self) -> SessionId {
        self.session
    }
}
