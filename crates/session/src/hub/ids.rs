//! The handles of sessions, calls, streams and deferred requests. A stale one names nothing.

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

/// The duty to answer a deferred request. It counts against `max_deferred`, and the request's bytes
/// against `request_budget`, until it is given to [`respond`](super::Sessions::respond) of the same hub.
#[derive(Debug)]
#[must_use = "the caller waits until this is given to `respond`"]
pub struct Deferred {
    pub(super) id: RequestId,
    pub(super) charged_bytes: u32,
}

impl Deferred {
    /// The request, as [`Event::Abandoned`](super::Event::Abandoned) names it.
    pub fn id(&self) -> RequestId {
        self.id
    }
}

/// Names a stream of its hub, until that has been reported as ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId {
    pub(super) session: SessionId,
    pub(super) index: u32,
    pub(super) serial: u64,
}

impl StreamId {
    /// The session that carries the stream.
    pub fn session(self) -> SessionId {
        self.session
    }
}
