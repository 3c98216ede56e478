//! The host's clock.

use std::sync::LazyLock;

use crate::{Calibration, CheckedClock, Counter, Fallback, Instant, Nanos, Source, counter};

/// The processor's counter, with the operating system's monotonic clock as its reference.
#[derive(Clone, Copy, Debug)]
struct Host {
    origin: std::time::Instant,
}

impl Counter for Host {
    #[inline]
    fn ticks(&mut self) -> u64 {
        counter::read()
    }

    #[inline]
    fn reference(&mut self) -> Instant {
        Instant::ZERO + Nanos::from(self.origin.elapsed())
    }
}

static PATTERN: LazyLock<Clock> = LazyLock::new(|| {
    let mut host = Host { origin: std::time::Instant::now() };
    let calibration: Result<_, Fallback> =
        counter::probe().and_then(|()| Calibration::measure(&mut host));
    Clock(CheckedClock::new(host, calibration))
});

/// A monotonic clock that costs about one read of the processor's counter.
///
/// It is a [`CheckedClock`] on the invariant TSC of x86-64 or the generic timer of aarch64, and
/// falls back to the operating system's clock. All clocks of a process count from one origin.
#[derive(Clone, Debug)]
pub struct Clock(CheckedClock<Host>);

impl Clock {
    /// A clock. The first one in a process calibrates the counter, which takes about 2 ms.
    pub fn new() -> Self {
        PATTERN.clone()
    }

    /// The time.
    #[inline]
    pub fn now(&mut self) -> Instant {
        self.0.now()
    }

    /// What the clock reads at present, and why.
    pub fn source(&self) -> Source {
        self.0.source()
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::new()
    }
}
