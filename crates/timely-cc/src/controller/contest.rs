//! Holding a share of a queue that a loss-based flow, such as TCP, keeps full.
//!
//! No cut of ours shortens such a queue, so by delay alone the flow would starve. It then does as
//! its rival does: it grows a little each round, and cuts at each loss. But it stops growing short of
//! the full buffer. So flows of ours never overflow it by themselves, and once the rival has gone
//! nothing prolongs the contest.

use super::reading::Reading;

/// A queue of so many nanoseconds is longer than Timely's own. If one has stood for so many rounds,
/// a loss starts a contest.
const LONG_QUEUE: f32 = 400e3;
const ROUNDS_BEFORE_LOSS: u8 = 4;
/// No loss is needed after so many rounds, with this queue and a quarter of the base RTT.
const SURE_QUEUE: f32 = 4e6;
const ROUNDS_TO_BE_SURE: u8 = 10;
/// Only a flow with so many packets in flight takes part. Crowds of smaller ones fill a buffer too.
const LEAST_PACKETS: f32 = 8.0;
/// What a loss leaves of the window: the same as for CUBIC.
const KEPT: f32 = 0.7;
/// The window grows by so many packets each round: about as CUBIC's does on a short path.
const GROWTH_PACKETS: f32 = 0.7;
/// A small window grows by this share at most, or a crowd would overshoot the buffer in one round.
const MOST_GROWTH: f32 = 0.05;
/// As shares of the round trip with a full buffer: where growth stops, what only the rival can
/// reach, and where a cut of every flow could not have brought it.
const GROW_BELOW: f32 = 0.9;
const NEARLY_FULL: f32 = 0.97;
const DESERTED: f32 = 0.6;
/// The contest ends after so many rounds with no sign of the rival.
const PATIENCE: u8 = 128;

/// Counts the rounds for which a long queue has stood.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lookout(u8);

impl Lookout {
    /// Whether a contest starts after a round that `has_queue`, in which so many `packets` arrived.
    pub(super) fn finds_rival(
        &mut self,
        reading: &Reading,
        has_queue: bool,
        has_loss: bool,
        packets: f32,
    ) -> bool {
        self.0 = if has_queue && reading.queue > LONG_QUEUE { self.0.saturating_add(1) } else { 0 };
        let is_sure =
            self.0 >= ROUNDS_TO_BE_SURE && reading.queue > SURE_QUEUE.max(reading.base / 4.0);
        let is_found =
            packets >= LEAST_PACKETS && (is_sure || (has_loss && self.0 >= ROUNDS_BEFORE_LOSS));
        if is_found {
            self.0 = 0;
        }
        is_found
    }
}

/// Times are nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Contest {
    /// The round trip with a full buffer.
    peak: f32,
    rounds_left: u8,
    was_nearly_full: bool,
    has_just_cut: bool,
    /// The buffer has filled since this flow last cut its window.
    awaits_cut: bool,
}

impl Contest {
    pub(super) fn new(rtt: f32) -> Self {
        Self {
            peak: rtt,
            rounds_left: PATIENCE,
            was_nearly_full: true,
            has_just_cut: true,
            awaits_cut: false,
        }
    }

    /// The round trip by which a window and a rate stand for each other.
    pub(super) fn peak(&self) -> f32 {
        self.peak
    }

    /// The factor on a window of so many `packets` after a round, unless the contest is over.
    pub(super) fn next_round(&mut self, rtt: f32, has_loss: bool, packets: f32) -> Option<f32> {
        let is_nearly_full = rtt >= NEARLY_FULL * self.peak;
        // One overflow can show in two rounds. A paced flow may lose nothing in it, and would then
        // take what its rival gives up each time. So the rival's cut counts as a loss too.
        let has_overflowed = has_loss && !self.has_just_cut && rtt >= KEPT * self.peak;
        let cuts = has_overflowed || (self.awaits_cut && rtt < GROW_BELOW * self.peak);
        let has_filled = is_nearly_full && !self.was_nearly_full;
        if cuts || has_filled {
            (self.rounds_left, self.awaits_cut) = (PATIENCE, !cuts);
        }
        self.peak = rtt.max(if has_overflowed { NEARLY_FULL * self.peak } else { self.peak });
        (self.was_nearly_full, self.has_just_cut) = (is_nearly_full, cuts);
        self.rounds_left =
            self.rounds_left.checked_sub(1).filter(|_| rtt >= DESERTED * self.peak)?;
        Some(match rtt < GROW_BELOW * self.peak {
            _ if cuts => KEPT,
            true => 1.0 + (GROWTH_PACKETS / packets).min(MOST_GROWTH),
            false => 1.0,
        })
    }
}
