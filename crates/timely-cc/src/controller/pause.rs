//! Short pauses that drain the queue, so that the base RTT shows.
//!
//! A queue drains fully only if most of its flows pause at once. So a flow pauses when its own check
//! of the base RTT is due, and also when the queue shows that others are pausing, or that a newcomer
//! needs them to. The figures here are not settings, because that works only if all flows share them.

use core::ops::RangeInclusive;

use super::base_rtt::BaseRtt;
use crate::Time;

/// The queue is on target while within these multiples of it.
const ON_TARGET: RangeInclusive<f32> = 0.75..=1.4;
/// If it leaves the target after this many rounds, another flow has paused or arrived.
const STABLE_ROUNDS: u8 = 16;
/// A pause lasts two RTTs: one to drain the queue, and one for others to notice and join in. On a
/// long path these nanoseconds, and so many times the target queue, are enough.
const LONGEST_NANOS: f32 = 96e3;
const LONGEST_QUEUES: f32 = 3.0;
/// After a pause, the flow keeps to a share of its rate for this many rounds. The queue then stays
/// empty for long enough that the other flows measure it too.
pub(super) const HOLD_ROUNDS: u8 = 3;
pub(super) const HOLD_SHARE: f32 = 0.9;
/// With a longer base RTT than this, no pause follows slow start: it would cost much, and a standing
/// queue is a small part of the RTT.
pub(super) const LONG_PATH_NANOS: f32 = 100e3;

/// What a round showed, as far as pauses depend on it.
pub(super) struct Signs {
    /// The queue as a multiple of its target.
    pub(super) queue_over_target: f32,
    /// The delay was at or above the low threshold.
    pub(super) queued: bool,
    /// The window or the pacer held the sender back.
    pub(super) limited: bool,
    /// The flow was neither pausing nor holding.
    pub(super) steady: bool,
}

/// Decides when to pause.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Trigger {
    rounds_on_target: u8,
}

impl Trigger {
    /// Whether to pause in the next round. It also moves `base` on to its next check.
    pub(super) fn fires(&mut self, now: Time, signs: &Signs, base: &mut BaseRtt) -> bool {
        let on_target = ON_TARGET.contains(&signs.queue_over_target);
        let mut pause = signs.steady && !on_target && self.rounds_on_target >= STABLE_ROUNDS;
        pause |= base.has_fallen();
        if base.is_due(now) {
            if signs.limited && signs.queued {
                base.check(now);
                pause |= signs.steady;
            } else {
                base.postpone(now);
            }
        }
        self.rounds_on_target =
            if on_target && !pause { self.rounds_on_target.saturating_add(1) } else { 0 };
        pause && signs.limited
    }
}

/// How long to pause. It does not follow the measured RTT, which a stalled host can make any length.
pub(super) fn length(target_rtt: f32, target_queue: f32) -> f32 {
    (2.0 * target_rtt).min(LONGEST_NANOS + LONGEST_QUEUES * target_queue)
}
