//! Measuring a counter's rate against a reference clock.

use core::fmt;

use crate::scale::{Reading, Scale};
use crate::{Instant, Nanos};

/// A counter that is cheap to read, with a slower clock that can be trusted.
pub trait Counter {
    /// Reads the counter. It may wrap at 64 bits.
    fn ticks(&mut self) -> u64;

    /// Reads the reference clock, which keeps running and never goes back.
    fn reference(&mut self) -> Instant;
}

/// Why a clock reads its reference rather than its counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fallback {
    /// This architecture has no counter that the crate can read.
    NoCounter,
    /// The processor does not promise that its counter ticks evenly in every power state.
    NotInvariant,
    /// The counter stood still.
    Frozen,
    /// The counter ran backwards.
    Reversed,
    /// Every attempt to read the counter and the reference together was interrupted.
    Interrupted,
    /// The counter kept no steady rate.
    Unsteady,
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoCounter => "this architecture has no supported cycle counter",
            Self::NotInvariant => "the processor does not report an invariant TSC",
            Self::Frozen => "the cycle counter stood still",
            Self::Reversed => "the cycle counter ran backwards",
            Self::Interrupted => "calibration of the cycle counter was interrupted every time",
            Self::Unsteady => "the cycle counter kept no steady rate",
        })
    }
}

impl core::error::Error for Fallback {}

/// The measured rate of a [`Counter`].
#[derive(Clone, Copy, Debug)]
pub struct Calibration {
    pub(crate) scale: Scale,
    /// How long an undisturbed reading of both clocks takes.
    pub(crate) read_time: Nanos,
}

const WINDOW: Nanos = Nanos::from_millis(1);
const MAX_WINDOWS: usize = 8;
const READS_PER_SAMPLE: usize = 16;
/// Ends a window even if the reference breaks its promise to run.
const MAX_SPINS: usize = 1 << 20;
/// No clock takes this long to read unless something came between.
const SLOWEST_READ: Nanos = Nanos::from_micros(10);

impl Calibration {
    /// Spins until two windows of a millisecond agree on the rate, for at most eight windows.
    ///
    /// # Errors
    /// What was wrong with the last window, if no two in a row agreed.
    pub fn measure(counter: &mut impl Counter) -> Result<Self, Fallback> {
        let mut previous = Err(Fallback::Unsteady);
        for _ in 0..MAX_WINDOWS {
            let current = Self::measure_window(counter);
            if let (Ok(Self { scale, .. }), Ok(current)) = (previous, current)
                && scale.agrees_with(current.scale)
            {
                return Ok(current);
            }
            previous = current;
        }
        Err(previous.err().unwrap_or(Fallback::Unsteady))
    }

    /// Ticks per second.
    pub fn hertz(&self) -> u64 {
        self.scale.hertz()
    }

    fn measure_window(counter: &mut impl Counter) -> Result<Self, Fallback> {
        let start = sharpest_reading(counter);
        for _ in 0..MAX_SPINS {
            if counter.reference() - start.at >= WINDOW {
                break;
            }
        }
        let end = sharpest_reading(counter);
        let read_time = start.doubt.max(end.doubt);
        match end.ticks.wrapping_sub(start.ticks).cast_signed() {
            0 => Err(Fallback::Frozen),
            ..0 => Err(Fallback::Reversed),
            _ if read_time > SLOWEST_READ => Err(Fallback::Interrupted),
            _ => Scale::between(start, end)
                .map(|scale| Self { scale, read_time })
                .ok_or(Fallback::Unsteady),
        }
    }
}

/// Reads the counter between two readings of the reference. The doubt is thus in the reference's
/// units, and means something even when the counter has gone wrong.
pub(crate) fn read_both(counter: &mut impl Counter) -> Reading {
    let before = counter.reference();
    let ticks = counter.ticks();
    let doubt = counter.reference() - before;
    Reading { ticks, at: before + doubt / 2, doubt }
}

fn sharpest_reading(counter: &mut impl Counter) -> Reading {
    let first = read_both(counter);
    (1..READS_PER_SAMPLE)
        .map(|_| read_both(counter))
        .fold(first, |best, next| if next.doubt < best.doubt { next } else { best })
}
