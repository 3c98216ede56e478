//! One socket to be read, and the choice of when and how to read it.

use std::sync::Arc;

use rondo_transport::{Instant, Nanos};
use socket2::Socket;

/// A socket that was empty this recently is being spun on. It most likely holds one message at most,
/// which cannot have waited long. It is also the longest that a quiet socket is passed over.
const MOMENT: Nanos = Nanos::from_micros(10);
/// How long after its last message a socket is still read at every poll.
const LIVELY: Nanos = Nanos::from_micros(200);
/// A read asks for about this many bytes, so that they are still in the cache when they are used.
const BURST_BYTES: usize = 128 << 10;
pub(super) const BURST_MESSAGES: usize = 24;

/// What a read has brought: so many messages, and the length of the longest.
pub(super) struct Got {
    pub(super) count: usize,
    pub(super) longest: usize,
}

pub(crate) struct Lane {
    pub(crate) socket: Arc<Socket>,
    /// When the last read left it empty, if it did.
    empty_at: Option<Instant>,
    message_at: Instant,
    burst: usize,
}

impl Lane {
    pub(crate) fn new(socket: &Arc<Socket>) -> Self {
        Self { socket: socket.clone(), empty_at: None, message_at: Instant::ZERO, burst: 2 }
    }

    #[inline]
    pub(super) fn was_just_empty(&self, now: Instant) -> bool {
        self.empty_at.is_some_and(|at| now - at < MOMENT)
    }

    /// Whether a poll may pass it over, to spin faster on another.
    #[inline]
    pub(super) fn is_quiet(&self, now: Instant) -> bool {
        self.was_just_empty(now) && !self.is_lively(now)
    }

    /// Whether it has had a message lately.
    #[inline]
    pub(super) fn is_lively(&self, now: Instant) -> bool {
        self.silence(now) <= LIVELY
    }

    #[inline]
    pub(crate) fn silence(&self, now: Instant) -> Nanos {
        now - self.message_at
    }

    /// How many messages to ask for. Asking for more than there are costs a second look.
    #[inline]
    pub(super) fn burst(&self, now: Instant) -> usize {
        if self.was_just_empty(now) { 1 } else { self.burst }
    }

    /// Takes note of a read, and returns `emptied`.
    #[inline]
    pub(super) fn note(&mut self, now: Instant, got: Option<Got>, emptied: bool) -> bool {
        // After messages, the next read asks for a burst even if these emptied the socket.
        self.empty_at = (emptied && got.is_none()).then_some(now);
        if let Some(Got { count, longest }) = got {
            self.message_at = now;
            // Each message that is asked for needs a header made, whether or not it comes.
            let likely = if emptied { 4 * count } else { BURST_MESSAGES };
            self.burst = (BURST_BYTES / longest.max(1)).min(likely).clamp(2, BURST_MESSAGES);
        }
        emptied
    }

    /// Has the next poll read it in full.
    pub(crate) fn stir(&mut self) {
        self.empty_at = None;
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.empty_at.is_some()
    }
}
