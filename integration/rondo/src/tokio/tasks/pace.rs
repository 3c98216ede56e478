//! Deciding whether a method's handler is quick enough to start in its endpoint's own task.
//!
//! Spawning a task costs more than a small call does. But while a handler runs in the endpoint's
//! task, the endpoint waits, and no other worker can share the load.

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

/// A first poll is quick if it is no longer than this.
const QUICK: Duration = Duration::from_micros(10);
/// So many quick ones in a row move a method to the endpoint's task.
const PROOF: u8 = 16;
/// There, one in so many is timed.
const TIMED_EVERY: u8 = 16;

/// How many of a method's last first polls were quick, up to [`PROOF`].
#[derive(Debug, Default)]
pub(super) struct Pace(AtomicU8);

impl Pace {
    #[inline]
    pub(super) fn is_quick(&self) -> bool {
        self.0.load(Ordering::Relaxed) >= PROOF
    }

    /// Times a first poll.
    pub(super) fn time<T>(&self, poll: impl FnOnce() -> T) -> T {
        let (started, outcome) = (Instant::now(), poll());
        // Workers may overwrite each other's count, which only delays the verdict.
        let longer = (self.0.load(Ordering::Relaxed) + 1).min(PROOF);
        self.0.store(if started.elapsed() <= QUICK { longer } else { 0 }, Ordering::Relaxed);
        outcome
    }

    /// Times it only now and then. `count` is the caller's, and goes round.
    #[inline]
    pub(super) fn sample<T>(&self, count: &mut u8, poll: impl FnOnce() -> T) -> T {
        *count = (*count + 1) % TIMED_EVERY;
        if *count == 0 { self.time(poll) } else { poll() }
    }
}
