//! A clock that runs on a counter and keeps checking it against a reference.

use core::fmt;

use crate::calibration::read_both;
use crate::scale::{RateTracker, Reading, Scale};
use crate::{Calibration, Counter, Fallback, Instant, Nanos};

/// How far the counter is trusted past a check, which bounds the harm that a fault can do.
const TRUST_NANOS: u64 = 200_000;
/// How many readings are trusted past a check: a counter that all but stops never uses up its time.
const TRUST_READS: u32 = 1024;
/// A counter that shows no steady rate for this many windows is given up.
const MAX_BAD_WINDOWS: u32 = 16;

/// What a clock reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The counter.
    Counter {
        /// Its measured ticks per second.
        hertz: u64,
    },
    /// The reference, which for `Clock` is the operating system's monotonic clock.
    Reference(Fallback),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Counter { hertz } => write!(f, "cycle counter at {:.1} MHz", *hertz as f64 / 1e6),
            Self::Reference(why) => write!(f, "OS clock, because {why}"),
        }
    }
}

/// Turns a [`Counter`] into the time of its reference clock, at the cost of one multiplication.
///
/// The reference is read only when the counter has not advanced, or 200 µs or 1024 readings after
/// the last check. A counter that steps by more than 200 µs, either way, therefore never shows in a
/// result. A new rate is learnt within milliseconds, and a counter with no steady rate is given up.
/// Results never go back, and are never more than 400 µs ahead of the reference.
#[derive(Clone, Debug)]
pub struct CheckedClock<C> {
    counter: C,
    anchor_ticks: u64,
    anchor_nanos: u64,
    /// Nanoseconds per tick since the anchor, with 32 fraction bits.
    slope: u64,
    trusted_ticks: u64,
    trusted_reads: u32,
    last_nanos: u64,
    rate: RateTracker,
    max_doubt: Nanos,
    fallback: Option<Fallback>,
}

impl<C: Counter> CheckedClock<C> {
    /// A clock on `counter`, or on its reference alone if calibration failed.
    pub fn new(counter: C, calibration: Result<Calibration, Fallback>) -> Self {
        let read_time = calibration.map_or(Nanos::ZERO, |calibration| calibration.read_time);
        Self {
            counter,
            anchor_ticks: 0,
            anchor_nanos: 0,
            slope: 0,
            trusted_ticks: 0,
            trusted_reads: 0,
            last_nanos: 0,
            rate: RateTracker::new(calibration.ok().map(|calibration| calibration.scale)),
            max_doubt: read_time * 2 + Nanos::from_nanos(500),
            fallback: calibration.err(),
        }
    }

    /// The time.
    #[inline]
    pub fn now(&mut self) -> Instant {
        if self.trusted_reads != 0 {
            self.trusted_reads -= 1;
            let ticks = self.counter.ticks().wrapping_sub(self.anchor_ticks);
            if ticks < self.trusted_ticks {
                // `trusted_ticks` keeps the product below `TRUST_NANOS << 32`.
                let nanos = self.anchor_nanos.saturating_add((ticks * self.slope) >> 32);
                if nanos > self.last_nanos {
                    self.last_nanos = nanos;
                    return Instant::from_nanos(nanos);
                }
            }
        }
        self.check()
    }

    /// What the clock reads at present, and why.
    pub fn source(&self) -> Source {
        match self.fallback {
            Some(why) => Source::Reference(why),
            None => Source::Counter { hertz: self.rate.scale().map_or(0, Scale::hertz) },
        }
    }

    #[cold]
    fn check(&mut self) -> Instant {
        self.trusted_reads = 0;
        let reference = if self.fallback.is_some() {
            self.counter.reference()
        } else {
            let reading = read_both(&mut self.counter);
            // An interrupted reading anchors nothing, so the next call checks again.
            if reading.doubt <= self.max_doubt {
                self.anchor(reading);
                reading.at
            } else {
                reading.at + reading.doubt / 2
            }
        };
        self.last_nanos = self.last_nanos.max(reference.as_nanos());
        Instant::from_nanos(self.last_nanos)
    }

    fn anchor(&mut self, reading: Reading) {
        self.rate.observe(reading);
        let Some(scale) = self.rate.scale().filter(|_| self.rate.bad_windows() < MAX_BAD_WINDOWS)
        else {
            self.fallback = Some(match reading.ticks.wrapping_sub(self.anchor_ticks) {
                0 => Fallback::Frozen,
                _ => Fallback::Unsteady,
            });
            return;
        };
        self.anchor_ticks = reading.ticks;
        self.anchor_nanos = self.last_nanos.max(reading.at.as_nanos());
        // A clock that has got ahead runs slow until the reference catches up, rather than stop.
        let lead = self.anchor_nanos - reading.at.as_nanos();
        let speed = (2 * TRUST_NANOS).saturating_sub(lead);
        let scale = scale.fixed_point();
        self.slope = scale.saturating_mul(speed) / (2 * TRUST_NANOS);
        self.trusted_ticks = (TRUST_NANOS << 32) / scale;
        self.trusted_reads = TRUST_READS;
    }
}
