//! The choice between Timely and no congestion control.

use carousel_wheel::Rate;
use rtt_clock::Nanos;

use super::{Controller, Feedback, Path, Timely};

/// No congestion control: only the peer's credit and the rate limits bound the sender.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unlimited;

impl Controller for Unlimited {
    #[inline]
    fn on_start(&mut self, _: &Path) {}

    #[inline]
    fn on_feedback(&mut self, _: &Feedback) {}

    #[inline]
    fn window(&self) -> u32 {
        u32::MAX
    }

    #[inline]
    fn rate(&self) -> Option<Rate> {
        None
    }

    fn takes_grants(&self) -> bool {
        false
    }

    #[inline]
    fn bypass_rtt(&self) -> Option<Nanos> {
        Some(Nanos::MAX)
    }
}

/// One of Rondo's own controllers, chosen at run time. The default is [`Timely`].
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "there may be no allocator to box it with")]
pub enum Builtin {
    /// See [`Timely`].
    Timely(Timely),
    /// See [`Unlimited`].
    Unlimited,
}

impl Default for Builtin {
    fn default() -> Self {
        Self::Timely(Timely::default())
    }
}

impl From<Timely> for Builtin {
    fn from(timely: Timely) -> Self {
        Self::Timely(timely)
    }
}

impl From<Unlimited> for Builtin {
    fn from(_: Unlimited) -> Self {
        Self::Unlimited
    }
}

impl Controller for Builtin {
    #[inline]
    fn on_start(&mut self, path: &Path) {
        if let Self::Timely(timely) = self {
            timely.on_start(path);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn on_feedback(&mut self, feedback: &Feedback) {
        if let Self::Timely(timely) = self {
            timely.on_feedback(feedback);
        }
    }

    #[inline]
    fn on_idle(&mut self, idle: Nanos) {
        if let Self::Timely(timely) = self {
            timely.on_idle(idle);
        }
    }

    fn on_path_change(&mut self, path: &Path) {
        if let Self::Timely(timely) = self {
            timely.on_path_change(path);
        }
    }

    #[inline]
    fn window(&self) -> u32 {
        match self {
            Self::Timely(timely) => timely.window(),
            Self::Unlimited => Unlimited.window(),
        }
    }

    #[inline]
    fn rate(&self) -> Option<Rate> {
        match self {
            Self::Timely(timely) => timely.rate(),
            Self::Unlimited => Unlimited.rate(),
        }
    }

    fn takes_grants(&self) -> bool {
        matches!(self, Self::Timely(_))
    }

    fn sees_queue(&self) -> bool {
        matches!(self, Self::Timely(timely) if timely.sees_queue())
    }

    #[inline]
    fn bypass_rtt(&self) -> Option<Nanos> {
        match self {
            Self::Timely(timely) => timely.bypass_rtt(),
            Self::Unlimited => Unlimited.bypass_rtt(),
        }
    }
}
