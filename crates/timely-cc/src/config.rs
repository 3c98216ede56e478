//! The settings, and the published sets of them.

use core::time::Duration;

use crate::Rate;

/// What happens between the two thresholds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// Add δ while the gradient *g* is not positive, else multiply by 1 − β*g*. Flows can settle
    /// at unequal rates.
    Original,
    /// Blend adding δ with a cut in proportion to the delay above the reference, weighted by the
    /// gradient. Flows settle at equal rates, at [`Params::fixed_point`](crate::Params::fixed_point).
    Patched,
}

/// A faster increase, once the path has had room for several samples in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hyperactive {
    /// Always add δ.
    Off,
    /// The original's: add `factor` × δ once `after` samples in a row have fallen between the
    /// thresholds with a gradient that is not positive. It needs [`Algorithm::Original`].
    Gradient {
        /// The length of the run.
        after: u8,
        /// The multiple of δ.
        factor: u8,
    },
    /// Rondo's: once `after` samples in a row have been below the low threshold, the increase
    /// doubles with each further one. Freed capacity is then found in logarithmic time.
    Doubling {
        /// The length of the run.
        after: u8,
    },
}

/// The settings of Timely's rate update. Start from a preset, and check the result with
/// [`Params::new`](crate::Params::new).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The rule between the thresholds.
    pub algorithm: Algorithm,
    /// α, in (0, 1]: the weight of the newest RTT difference in their moving average.
    pub alpha: f64,
    /// β, in (0, 1]: the strength of a decrease.
    pub beta: f64,
    /// δ: the additive increase.
    pub delta: Rate,
    /// If set, δ applies at this rate and scales with the square root of the rate elsewhere. The
    /// patched algorithm's queue then grows with the root of the number of flows, not with the
    /// number, so that one δ serves two flows and thousands.
    pub delta_pivot: Option<Rate>,
    /// Below this delay the rate only rises.
    pub low: Duration,
    /// Above this delay the rate only falls.
    pub high: Duration,
    /// The delay from which the patched algorithm measures its error.
    pub reference: Duration,
    /// The averaged RTT difference that counts as a gradient of one.
    pub min_rtt: Duration,
    /// When to add more than δ.
    pub hyperactive: Hyperactive,
    /// In (0, 1]: the largest share of the rate that one step may take away.
    pub max_decrease: f64,
    /// The largest share of the rate that one step may add; infinite for no limit.
    pub max_increase: f64,
    /// The floor. Without one the patched rule can reach zero, and then no sample ever comes.
    pub min_rate: Rate,
    /// The ceiling. A [`Controller`](crate::Controller) keeps to it and to the floor in every phase,
    /// so it never bypasses the pacer on a link that may be faster.
    pub max_rate: Rate,
}

impl Config {
    /// The original algorithm with its paper's parameters, and α as "ECN or Delay" models it.
    /// The floor (1 Mbit/s) and the ceiling (100 Gbit/s) are this crate's.
    pub const ORIGINAL: Self = Self {
        algorithm: Algorithm::Original,
        alpha: 0.875,
        beta: 0.8,
        delta: Rate::from_mbps(10.0),
        delta_pivot: None,
        low: Duration::from_micros(50),
        high: Duration::from_micros(500),
        reference: Duration::from_micros(50),
        min_rtt: Duration::from_micros(20),
        hyperactive: Hyperactive::Gradient { after: 5, factor: 5 },
        max_decrease: 1.0,
        max_increase: f64::INFINITY,
        min_rate: Rate::from_mbps(1.0),
        max_rate: Rate::from_gbps(100.0),
    };

    /// The patched algorithm with the parameters of "ECN or Delay".
    pub const PATCHED: Self = Self {
        algorithm: Algorithm::Patched,
        beta: 0.008,
        hyperactive: Hyperactive::Off,
        ..Self::ORIGINAL
    };

    /// The original algorithm with eRPC's parameters.
    pub const ERPC: Self = Self {
        alpha: 0.46,
        beta: 0.26,
        delta: Rate::from_mbps(40.0),
        high: Duration::from_micros(1000),
        min_rtt: Duration::from_micros(2),
        max_decrease: 0.5,
        min_rate: Rate::from_mbps(120.0),
        ..Self::ORIGINAL
    };

    /// Rondo's default. Its samples are queueing delays (the RTT less the path's base RTT), one a
    /// round trip, each [with its cycle](crate::Sample::with_cycle).
    pub const RONDO: Self = Self {
        algorithm: Algorithm::Patched,
        alpha: 0.875,
        beta: 0.4,
        delta: Rate::from_mbps(250.0),
        delta_pivot: Some(Rate::from_gbps(1.0)),
        low: Duration::from_micros(8),
        high: Duration::from_micros(500),
        reference: Duration::from_micros(16),
        min_rtt: Duration::from_micros(500),
        hyperactive: Hyperactive::Doubling { after: 4 },
        max_decrease: 0.5,
        max_increase: 0.5,
        min_rate: Rate::from_mbps(1.0),
        max_rate: Rate::from_gbps(1600.0),
    };
}

impl Default for Config {
    /// [`Config::RONDO`].
    fn default() -> Self {
        Self::RONDO
    }
}
