//! The floor and the ceiling, as they apply to the pacer and the window.

use core::num::NonZeroU64;

use crate::{Config, PacingRate, Params, Rate};

/// `min_rate` and `max_rate` on one path, in bits per second.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    floor: u64,
    ceiling: NonZeroU64,
    /// Whether the sender could exceed the ceiling if it bypassed the pacer.
    needs_pacer: bool,
}

impl Bounds {
    pub(super) fn new(params: &Params, link_rate: Option<Rate>) -> Self {
        // No link is taken to be faster than the default ceiling, so that one never needs the pacer.
        let fastest = Config::RONDO.max_rate.bits_per_second();
        let link = link_rate.map_or(fastest, |link| link.bits_per_second().min(fastest));
        let ceiling = NonZeroU64::new(params.max_rate as u64).unwrap_or(NonZeroU64::MIN);
        Self {
            floor: libm::ceil(params.min_rate) as u64,
            ceiling,
            needs_pacer: params.max_rate < link,
        }
    }

    /// The pacing rate for a flow that the window alone may control: none, or else the ceiling.
    pub(super) fn bypass(&self) -> Option<PacingRate> {
        self.needs_pacer.then_some(PacingRate(self.ceiling))
    }

    /// The nearest pacing rate to `bits` per second.
    pub(super) fn clamp(&self, bits: f32) -> PacingRate {
        let bits = NonZeroU64::new((bits as u64).max(self.floor)).unwrap_or(NonZeroU64::MIN);
        PacingRate(bits.min(self.ceiling))
    }

    /// The window that the floor needs over a round trip of `rtt` nanoseconds.
    pub(super) fn min_window(&self, rtt: f32) -> f32 {
        self.floor as f32 / super::BITS_PER_SECOND * rtt
    }

    /// The ceiling in bytes per nanosecond, if it is the pacer that keeps to it.
    pub(super) fn paced_ceiling(&self) -> Option<f32> {
        self.needs_pacer.then(|| self.ceiling.get() as f32 / super::BITS_PER_SECOND)
    }
}
