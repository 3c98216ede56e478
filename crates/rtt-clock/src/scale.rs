//! The length of a counter's tick, and how it is followed as it drifts or changes.

use crate::{Instant, Nanos};

/// A counter's value and the time, read together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub(crate) ticks: u64,
    pub(crate) at: Instant,
    /// How far apart the two can have been read.
    pub(crate) doubt: Nanos,
}

/// Nanoseconds per tick, with 32 fraction bits. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scale(u64);

impl Scale {
    pub(crate) const NANOSECOND: Self = Self(1 << 32);

    pub(crate) fn new(ticks: u64, span: Nanos) -> Option<Self> {
        let scale = (u128::from(span.as_nanos()) << 32).checked_div(u128::from(ticks))?;
        u64::try_from(scale).ok().filter(|&scale| scale != 0).map(Self)
    }

    /// `None` if the counter stood still or went back.
    pub(crate) fn between(earlier: Reading, later: Reading) -> Option<Self> {
        let ticks = u64::try_from(later.ticks.wrapping_sub(earlier.ticks).cast_signed()).ok()?;
        Self::new(ticks, later.at - earlier.at)
    }

    pub(crate) fn fixed_point(self) -> u64 {
        self.0
    }

    #[inline]
    pub(crate) fn span(self, ticks: u64) -> Nanos {
        let nanos = (u128::from(ticks) * u128::from(self.0)) >> 32;
        Nanos::from_nanos(u64::try_from(nanos).unwrap_or(u64::MAX))
    }

    pub(crate) fn hertz(self) -> u64 {
        (1_000_000_000 << 32) / self.0
    }

    /// Within 0.2%: four times what NTP slews by, and four times a measurement's worst error.
    pub(crate) fn agrees_with(self, other: Self) -> bool {
        self.0.abs_diff(other.0) <= self.0 / 512
    }

    fn nudged_towards(self, other: Self) -> Self {
        Self(self.0 - self.0 / 8 + other.0 / 8)
    }
}

/// Measures a counter's rate over one window of time after another.
///
/// A step spoils one window and a change of rate shows in all that follow, so a new rate is
/// believed when two windows in a row agree on it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RateTracker {
    scale: Option<Scale>,
    window_start: Option<Reading>,
    candidate: Option<Scale>,
    bad_windows: u32,
}

impl RateTracker {
    const SHORTEST_WINDOW: Nanos = Nanos::from_millis(1);
    /// A window is this many times longer than the doubt at its ends.
    const WINDOW_PER_DOUBT: u64 = 2048;

    pub(crate) const fn new(scale: Option<Scale>) -> Self {
        Self { scale, window_start: None, candidate: None, bad_windows: 0 }
    }

    #[inline]
    pub(crate) fn scale(&self) -> Option<Scale> {
        self.scale
    }

    /// How many windows in a row have shown no steady rate.
    pub(crate) fn bad_windows(&self) -> u32 {
        self.bad_windows
    }

    pub(crate) fn observe(&mut self, reading: Reading) {
        // Starting again from a much sharper reading keeps one slow read from holding a window
        // open for seconds.
        let slack = Nanos::from_micros(1);
        let Some(start) =
            self.window_start.filter(|start| start.doubt <= reading.doubt * 4 + slack)
        else {
            self.window_start = Some(reading);
            return;
        };
        let needed = (start.doubt + reading.doubt) * Self::WINDOW_PER_DOUBT;
        if reading.at - start.at < needed.max(Self::SHORTEST_WINDOW) {
            return;
        }
        self.window_start = Some(reading);
        let measured = Scale::between(start, reading);
        let confirm = |known: Option<Scale>| known.zip(measured).filter(|(a, b)| a.agrees_with(*b));
        if let Some((known, measured)) = confirm(self.scale).or(confirm(self.candidate)) {
            self.scale = Some(known.nudged_towards(measured));
            self.candidate = None;
            self.bad_windows = 0;
        } else {
            self.candidate = measured;
            self.bad_windows = self.bad_windows.saturating_add(1);
        }
    }
}
