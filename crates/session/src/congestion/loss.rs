//! Turns sustained loss into delay, the one signal that Timely understands.
//!
//! Loss at a full buffer comes with a queue, and random loss comes without. So loss mainly
//! magnifies the queue that is measured: senders then settle at a queue that fits a shallow buffer,
//! while on a lossy but empty path there is nothing to magnify.

use super::round::Round;

/// The share is averaged over about this many packets...
const MEMORY_PACKETS: f32 = 128.0;
/// ...or this many rounds if they are fewer, so that a slow sender forgets too.
const MEMORY_ROUNDS: f32 = 64.0;
/// Loss up to this share is stray, and ignored.
const STRAY: f32 = 0.015;
/// Each 1% beyond that makes the queue look longer by half...
const MAGNIFICATION: f32 = 50.0;
/// ...and by 1.5 µs, for a bottleneck that drops without queueing.
const DELAY_NANOS: f32 = 150e3;

/// The recent share of bytes lost.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Loss {
    share: f32,
    dice: u32,
}

impl Loss {
    pub(super) fn new(seed: u64) -> Self {
        Self { share: 0.0, dice: (seed ^ (seed >> 32)) as u32 }
    }

    pub(super) fn add(&mut self, round: &Round, packet_bytes: f32) {
        let settled = round.settled_bytes();
        let memory = (MEMORY_PACKETS * packet_bytes).min(MEMORY_ROUNDS * settled.max(packet_bytes));
        self.share = (self.share * memory + round.lost_bytes as f32) / (memory + settled);
    }

    /// What a queue of so many nanoseconds counts as.
    pub(super) fn magnify(&self, queue: f32) -> f32 {
        let excess = (self.share - STRAY).max(0.0);
        queue * (1.0 + MAGNIFICATION * excess) + DELAY_NANOS * excess
    }

    /// A random share, within ±½ and zero without loss, by which to stretch the gap between
    /// packets. Senders that met at a full buffer would otherwise meet there every time.
    pub(super) fn scatter(&mut self) -> f32 {
        // A full-period linear congruential generator; only its high bits matter here.
        self.dice = self.dice.wrapping_mul(747_796_405).wrapping_add(2_891_336_453);
        self.dice.cast_signed() as f32 / i32::MAX as f32 * (8.0 * self.share).min(0.5)
    }
}
