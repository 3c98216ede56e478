//! Turns sustained loss into delay, the one signal that Timely understands.
//!
//! Loss at a full buffer comes with a queue, and random loss comes without. So loss mainly
//! magnifies the queue that is measured: flows then settle at a queue that fits a shallow buffer,
//! while on a lossy but empty path there is nothing to magnify.

use super::round::Round;
use super::settings::Tuning;

/// The average spans at most this many rounds, so that a flow with few packets forgets loss too.
const MEMORY_ROUNDS: f32 = 64.0;

/// The recent share of bytes lost.
#[derive(Clone, Copy, Debug)]
pub(super) struct Loss {
    share: f32,
    random: u32,
}

impl Loss {
    pub(super) fn new(seed: u64) -> Self {
        Self { share: 0.0, random: (seed ^ (seed >> 32)) as u32 }
    }

    pub(super) fn add(&mut self, tuning: &Tuning, round: &Round, packet_bytes: f32) {
        let bytes = round.total_bytes();
        let memory = f32::from(tuning.loss_memory_packets.get()) * packet_bytes;
        let memory = memory.min(MEMORY_ROUNDS * bytes.max(packet_bytes));
        self.share = (self.share * memory + round.lost_bytes as f32) / (memory + bytes);
    }

    /// What a queueing delay of so many nanoseconds counts as.
    pub(super) fn magnify(&self, tuning: &Tuning, queue: f32) -> f32 {
        let excess = (self.share - tuning.loss_tolerance).max(0.0);
        queue * (1.0 + tuning.loss_gain * excess) + tuning.loss_delay * excess
    }

    /// A random share, within ±½ and zero without loss, by which to lengthen the gap between
    /// packets. Flows whose packets met at a full buffer would otherwise meet there every time.
    pub(super) fn pacing_jitter(&mut self) -> f32 {
        // A full-period linear congruential generator; only its high bits matter here.
        self.random = self.random.wrapping_mul(747_796_405).wrapping_add(2_891_336_453);
        self.random.cast_signed() as f32 / i32::MAX as f32 * (8.0 * self.share).min(0.5)
    }
}
