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

/// With a scheduling receiver, a flow joins in when the round trip dips below its mean by this share
/// of the target queue, unless it has paused within so many rounds.
pub(super) const DIP: f32 = 0.25;
const REST_ROUNDS: u8 = 4;
const MEAN_ROUNDS: f32 = 8.0;
/// Such flows hold back for at least so many nanoseconds. An empty queue makes rounds short, and a
/// flow that sends less than a packet in each would otherwise miss it.
const LEAST_HOLD: u32 = 1_000_000;
/// A pause that lowered the base RTT is repeated once, so long and so many rounds later. The flows
/// that took part do that together, which gives those that missed it a second chance.
const ECHO_AFTER: u32 = 4_000_000;
const ECHO_AFTER_ROUNDS: u8 = 16;
/// A flow that noise may be holding back pauses after so many rounds, to see the noise in full.
const NOISE_CHECK_ROUNDS: u8 = 16;

/// What a round showed, as far as pauses depend on it.
pub(super) struct Signs {
    /// How the flow tells that others are pausing.
    pub(super) cue: Cue,
    /// The delay was at or above the low threshold, or the buffer is too shallow for that.
    pub(super) queued: bool,
    /// The delay was above the reference, on a path with evident noise.
    pub(super) may_be_noise: bool,
    /// The window or the pacer held the sender back.
    pub(super) limited: bool,
    /// The flow was neither pausing nor holding.
    pub(super) steady: bool,
}

pub(super) enum Cue {
    /// The queue, which is this multiple of its target, leaves the target after a stable spell.
    /// Flows whose receivers do not schedule may meet peers that know no other cue.
    OffTarget(f32),
    /// The `rtt` falls by over `least` nanoseconds. It needs no stable spell, so it still works
    /// while newcomers keep arriving.
    Dip { rtt: f32, least: f32 },
}

/// Decides when to pause.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Trigger {
    mean_rtt: f32,
    /// The low bits of the time of the last pause.
    paused_at: u32,
    owes_echo: bool,
    rounds_on_target: u8,
    rounds_since_pause: u8,
}

impl Trigger {
    /// Whether to pause in the next round. It also moves `base` on to its next check.
    pub(super) fn fires(&mut self, now: Time, signs: &Signs, base: &mut BaseRtt) -> bool {
        let is_noise_due = signs.may_be_noise && self.rounds_since_pause >= NOISE_CHECK_ROUNDS;
        let mut pause = (self.is_cued(&signs.cue) || is_noise_due) && signs.steady;
        let rested = self.nanos_since_pause(now);
        let is_echo_due =
            self.owes_echo && rested >= ECHO_AFTER && self.rounds_since_pause >= ECHO_AFTER_ROUNDS;
        pause |=
            is_echo_due && signs.steady && signs.queued && matches!(signs.cue, Cue::Dip { .. });
        // A pause at about that time is another flow's echo.
        self.owes_echo &= !(pause && rested >= ECHO_AFTER / 4 * 3);
        if base.has_fallen() {
            (pause, self.owes_echo) = (true, true);
        }
        if base.is_due(now) {
            if signs.limited && signs.queued {
                base.check(now);
                pause |= signs.steady;
            } else {
                base.postpone(now);
            }
        }
        self.rounds_since_pause = self.rounds_since_pause.saturating_add(1);
        if pause {
            (self.rounds_on_target, self.rounds_since_pause) = (0, 0);
            self.paused_at = now.as_nanos() as u32;
        }
        pause && signs.limited
    }

    /// Whether a flow with a scheduling receiver should still hold back after its last pause.
    pub(super) fn is_recent(&self, now: Time) -> bool {
        self.nanos_since_pause(now) < LEAST_HOLD
    }

    /// It wraps after 4 s, which at worst puts an echo off or lengthens a hold by its usual time.
    fn nanos_since_pause(&self, now: Time) -> u32 {
        (now.as_nanos() as u32).wrapping_sub(self.paused_at)
    }

    fn is_cued(&mut self, cue: &Cue) -> bool {
        match *cue {
            Cue::OffTarget(queue) if ON_TARGET.contains(&queue) => {
                self.rounds_on_target = self.rounds_on_target.saturating_add(1);
                false
            }
            Cue::OffTarget(_) => core::mem::take(&mut self.rounds_on_target) >= STABLE_ROUNDS,
            Cue::Dip { rtt, least } => {
                let has_dipped = self.mean_rtt - rtt > least;
                // The mean starts afresh from the drained queue.
                let memory =
                    if self.rounds_since_pause < REST_ROUNDS / 2 { 1.0 } else { MEAN_ROUNDS };
                self.mean_rtt += (rtt - self.mean_rtt) / memory;
                has_dipped && self.rounds_since_pause >= REST_ROUNDS
            }
        }
    }
}

/// The least pause after which noise of up to this `delay` holds none of the flow's packets.
pub(super) fn for_noise(delay: f32) -> f32 {
    1.1 * delay.min(super::noise::MOST)
}

/// How long to pause. It does not follow the measured RTT, which a stalled host can make any length.
pub(super) fn length(target_rtt: f32, target_queue: f32) -> f32 {
    (2.0 * target_rtt).min(LONGEST_NANOS + LONGEST_QUEUES * target_queue)
}
