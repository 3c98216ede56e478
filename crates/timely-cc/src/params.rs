//! Checked settings.

use core::time::Duration;

use crate::sample::nanos;
use crate::{Algorithm, Config, Hyperactive, Rate};

/// Why a [`Config`] or [`Settings`](crate::Settings) was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The named setting is outside (0, 1].
    #[error("`{0}` must be above 0 and at most 1")]
    NotAFraction(&'static str),
    /// The named setting is zero, negative or NaN.
    #[error("`{0}` must be above zero")]
    NotPositive(&'static str),
    /// The named rate is too low.
    #[error("`{0}` must be at least 1 bit/s")]
    RateTooLow(&'static str),
    /// The first setting exceeds the second.
    #[error("`{0}` must not exceed `{1}`")]
    OutOfOrder(&'static str, &'static str),
    /// [`Hyperactive::Gradient`] was set for the patched algorithm, which has no such case.
    #[error("`Hyperactive::Gradient` needs `Algorithm::Original`; use `Off` or `Doubling`")]
    HyperactiveMismatch,
    /// The named setting is outside its range, or NaN.
    #[error("`{name}` must be from {least} to {most}")]
    OutOfRange {
        /// The setting.
        name: &'static str,
        /// Its lowest valid value.
        least: u32,
        /// Its highest.
        most: u32,
    },
    /// The named time is too long.
    #[error("`{0}` must be at most 4 s")]
    TooLong(&'static str),
}

/// Where a sample lies against the thresholds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Band {
    /// Below the low threshold.
    Low,
    /// At or between the thresholds.
    Middle,
    /// Above the high threshold.
    High,
}

/// A [`Config`] that has been checked.
///
/// It is held in single precision, so that a copy for each flow is cheap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Params {
    pub(crate) algorithm: Algorithm,
    pub(crate) hyperactive: Hyperactive,
    pub(crate) alpha: f32,
    pub(crate) beta: f32,
    pub(crate) max_decrease: f32,
    pub(crate) max_increase: f32,
    // In nanoseconds.
    pub(crate) low: f32,
    pub(crate) high: f32,
    pub(crate) reference: f32,
    pub(crate) min_rtt: f32,
    // In bits per second. A pivot of zero is none.
    delta: f32,
    delta_pivot: f32,
    pub(crate) min_rate: f64,
    pub(crate) max_rate: f64,
}

/// Returns the error unless the condition holds. `?` is not yet allowed in a `const fn`.
macro_rules! require {
    ($condition:expr, $error:expr) => {
        let holds = $condition;
        if !holds {
            return Err($error);
        }
    };
}

impl Params {
    /// [`Config::ORIGINAL`], checked.
    pub const ORIGINAL: Self = Self::preset(&Config::ORIGINAL);
    /// [`Config::PATCHED`], checked.
    pub const PATCHED: Self = Self::preset(&Config::PATCHED);
    /// [`Config::ERPC`], checked.
    pub const ERPC: Self = Self::preset(&Config::ERPC);
    /// [`Config::RONDO`], checked.
    pub const RONDO: Self = Self::preset(&Config::RONDO);

    /// Checks `config`.
    ///
    /// # Errors
    /// Names the first setting that is out of range.
    pub const fn new(config: &Config) -> Result<Self, ConfigError> {
        use ConfigError::{NotAFraction, NotPositive, OutOfOrder, RateTooLow};

        const fn is_fraction(value: f64) -> bool {
            value as f32 > 0.0 && value <= 1.0
        }

        let min_rate = config.min_rate.bits_per_second();
        let max_rate = config.max_rate.bits_per_second();
        let delta = config.delta.bits_per_second();
        require!(is_fraction(config.alpha), NotAFraction("alpha"));
        require!(is_fraction(config.beta), NotAFraction("beta"));
        require!(is_fraction(config.max_decrease), NotAFraction("max_decrease"));
        require!(config.max_increase as f32 > 0.0, NotPositive("max_increase"));
        require!(!config.low.is_zero(), NotPositive("low"));
        require!(!config.reference.is_zero(), NotPositive("reference"));
        require!(!config.min_rtt.is_zero(), NotPositive("min_rtt"));
        require!(config.low.as_nanos() <= config.high.as_nanos(), OutOfOrder("low", "high"));
        require!(delta >= 1.0, RateTooLow("delta"));
        require!(min_rate >= 1.0, RateTooLow("min_rate"));
        require!(min_rate <= max_rate, OutOfOrder("min_rate", "max_rate"));
        let mut delta_pivot = 0.0;
        if let Some(pivot) = config.delta_pivot {
            delta_pivot = pivot.bits_per_second();
            require!(delta_pivot >= 1.0, RateTooLow("delta_pivot"));
        }
        if let Hyperactive::Gradient { factor, .. } = config.hyperactive {
            require!(factor > 0, NotPositive("hyperactive.factor"));
            require!(
                matches!(config.algorithm, Algorithm::Original),
                ConfigError::HyperactiveMismatch
            );
        }
        Ok(Self {
            algorithm: config.algorithm,
            hyperactive: config.hyperactive,
            alpha: config.alpha as f32,
            beta: config.beta as f32,
            max_decrease: config.max_decrease as f32,
            max_increase: config.max_increase as f32,
            low: nanos(config.low),
            high: nanos(config.high),
            reference: nanos(config.reference),
            min_rtt: nanos(config.min_rtt),
            delta: delta as f32,
            delta_pivot: delta_pivot as f32,
            min_rate,
            max_rate,
        })
    }

    const fn preset(config: &Config) -> Self {
        match Self::new(config) {
            Ok(params) => params,
            Err(_) => panic!("a preset is invalid"),
        }
    }

    /// The band in which a sample of `rtt` falls.
    #[inline]
    pub fn band(&self, rtt: Duration) -> Band {
        self.band_of(nanos(rtt))
    }

    #[inline]
    pub(crate) fn band_of(&self, rtt: f32) -> Band {
        if rtt < self.low {
            Band::Low
        } else if rtt > self.high {
            Band::High
        } else {
            Band::Middle
        }
    }

    /// The low threshold.
    #[inline]
    pub fn low(&self) -> Duration {
        Duration::from_nanos(self.low as u64)
    }

    /// `rate`, brought within the floor and the ceiling.
    #[inline]
    pub fn clamp(&self, rate: Rate) -> Rate {
        Rate::from_bits_per_second(rate.bits_per_second().max(self.min_rate).min(self.max_rate))
    }

    /// The steady delay at which the patched rule holds a flow at `rate`: reference × (1 + δ/β`rate`).
    ///
    /// *N* flows on a link of capacity *C* settle at `fixed_point(C / N)`, provided that it lies
    /// between the thresholds.
    #[inline]
    pub fn fixed_point(&self, rate: Rate) -> Duration {
        Duration::from_nanos(self.fixed_point_nanos(rate))
    }

    #[inline]
    pub(crate) fn fixed_point_nanos(&self, rate: Rate) -> u64 {
        let rate = self.clamp(rate).bits_per_second();
        let error = self.delta_at(rate) / (f64::from(self.beta) * rate);
        (f64::from(self.reference) * (1.0 + error)) as u64
    }

    /// The additive increase for a flow at `rate`.
    #[inline]
    pub(crate) fn delta_at(&self, rate: f64) -> f64 {
        let delta = f64::from(self.delta);
        if self.delta_pivot == 0.0 {
            delta
        } else {
            delta * libm::sqrt(rate / f64::from(self.delta_pivot))
        }
    }
}

impl Default for Params {
    /// [`Params::RONDO`].
    fn default() -> Self {
        Self::RONDO
    }
}
