//! Delay that is no queue: what virtual NICs and busy hosts add.
//!
//! A queue grows only as fast as packets are put into it. Noise is under no such limit: a packet
//! that happens to pass freely is followed by one that is held for the full time. So a round trip
//! that keeps leaping from one packet to the next shows noise. A held packet holds up those behind
//! it, so in a dense stream the leaps are small. The full height shows after a pause.

use crate::Time;

/// A queue may grow this many times as fast as time passes.
const FASTEST_GROWTH: f32 = 1.5;
/// Leaps up to this many nanoseconds are what a few packets of other flows cause.
const LEAST_LEAP: f32 = 5e3;
/// A leap may take so many samples to reach its height.
const LEAP_SAMPLES: u8 = 3;
const GENEROUS_LEAP_SAMPLES: u8 = 6;
/// The sample before a leap had some noise too, so the noise is taken as this multiple of the leap.
const LEAP_TO_LEVEL: f32 = 1.1;
/// A leap after a pause that is this share of the usual delay accounts for all of it. The pause
/// has then shown that no other flow keeps much of a queue.
const TELLING_LEAP: f32 = 0.5;
const GENEROUS_TELLING_LEAP: f32 = 0.4;
/// Noise is evident while this share of rounds has a leap. Bursts of other flows cause fewer.
const EVIDENT: f32 = 0.3;
/// With so many nanoseconds of it known, the leap after a pause counts even if it is not.
const KNOWN: f32 = 12e3;
/// Delay beyond this is never put down to noise: it would be a stalled host's, and rare.
pub(super) const MOST: f32 = 300e3;
/// The estimate fades over so many rounds, and over so many once the delay stays below half of it.
const FADE_ROUNDS: f32 = 200.0;
const GENEROUS_FADE_ROUNDS: f32 = 600.0;
const REFUTED_FADE_ROUNDS: f32 = 32.0;
/// The estimate is generous for a flow that has this share of its own link.
const GENEROUS_SHARE: f32 = 0.35;
/// Packets that noise has held are let go in a burst, of which a switch marks the tail even on an
/// idle link. Up to this share of a round's bytes is put down to that: none at the first of these
/// usual delays, and all of it from the second. The delay is what flows at a bottleneck agree on.
const BURST_MARKS: f32 = 0.6;
const BURST_DELAYS: (f32, f32) = (30e3, 90e3);
/// The share of rounds with a leap, and the rate of delivery, are averaged over so many rounds.
const MEMORY_ROUNDS: f32 = 8.0;
/// The usual delay is averaged over so many.
const DELAY_MEMORY_ROUNDS: f32 = 32.0;

/// An estimate of the most that noise adds to a round trip. Times are nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Noise {
    level: f32,
    usual_delay: f32,
    /// The last sample, and the low bits of the time at which its packet was sent.
    last: f32,
    sent_at: u32,
    /// The sample before the last leap, and how many more samples may add to that leap.
    low: f32,
    samples_left: u8,
    /// The time for which a byte of the flow's own can hold up the next: the inverse of the rate at
    /// which they have lately been delivered.
    byte_time: f32,
    /// The share of recent rounds that had a leap.
    frequency: f32,
    /// Whether this round has had a leap, and a sample above half of `level`.
    has_leapt: bool,
    is_borne_out: bool,
    /// The estimate is generous while `byte_time` is below this.
    generous_below: f32,
}

impl Noise {
    /// A byte takes so long on the local link, if that is known.
    pub(super) fn new(link_byte_time: Option<f32>) -> Self {
        let generous_below = link_byte_time.map_or(f32::INFINITY, |time| time / GENEROUS_SHARE);
        Self { generous_below, ..Self::default() }
    }

    /// Too low an estimate leaves a link idle, and too high a one makes flows that share it unequal.
    /// A flow that has much of its own link has few to be unequal with, and one that does not know
    /// that link's speed cannot leave the wait for it out. Theirs rises more readily, and fades later.
    fn is_generous(&self) -> bool {
        self.byte_time < self.generous_below
    }

    pub(super) fn level(&self) -> f32 {
        self.level
    }

    /// The delay over the base RTT of late, be it noise or queue.
    pub(super) fn usual_delay(&self) -> f32 {
        self.usual_delay
    }

    /// What is left of the share of a round that was `marked`, once bursts have been allowed for.
    pub(super) fn discount(&self, marked: f32) -> f32 {
        let (least, most) = BURST_DELAYS;
        let weight = ((self.usual_delay - least) / (most - least)).clamp(0.0, 1.0);
        let by_bursts = BURST_MARKS * weight * (self.level / KNOWN).min(1.0);
        (marked - by_bursts).max(0.0) / (1.0 - by_bursts)
    }

    pub(super) fn is_evident(&self) -> bool {
        self.frequency >= EVIDENT
    }

    /// The rate at which the flow's bytes have lately been delivered, in bits per second.
    pub(super) fn delivery_rate(&self) -> f32 {
        super::BITS_PER_SECOND / self.byte_time
    }

    /// Takes the `delay` over the base RTT of a packet that was sent at `sent_at`, and that so many
    /// `bytes` of the flow's own have followed the last sample up to.
    #[inline]
    pub(super) fn observe(&mut self, delay: f32, sent_at: Time, bytes: u32, has_paused: bool) {
        let sent_at = sent_at.as_nanos() as u32;
        let gap = sent_at.wrapping_sub(core::mem::replace(&mut self.sent_at, sent_at)) as f32;
        let last = core::mem::replace(&mut self.last, delay);
        self.samples_left = self.samples_left.saturating_sub(1);
        self.is_borne_out |= delay >= self.level / 2.0;
        if delay - last > FASTEST_GROWTH * gap.max(bytes as f32 * self.byte_time) + LEAST_LEAP {
            self.has_leapt = true;
            if self.samples_left == 0 {
                (self.low, self.samples_left) = (
                    last,
                    if has_paused && self.is_generous() {
                        GENEROUS_LEAP_SAMPLES
                    } else {
                        LEAP_SAMPLES
                    },
                );
            }
        }
        if self.samples_left > 0 && (self.is_evident() || (has_paused && self.level > KNOWN)) {
            let leap = delay - self.low;
            let telling = if self.is_generous() { GENEROUS_TELLING_LEAP } else { TELLING_LEAP };
            let is_telling = has_paused && leap > telling * delay.max(self.usual_delay);
            let seen = if is_telling { delay } else { delay.min(LEAP_TO_LEVEL * leap) };
            self.level = self.level.max(seen.min(MOST));
        }
    }

    /// A sample goes unused.
    pub(super) fn skip(&mut self, sent_at: Time) {
        self.sent_at = sent_at.as_nanos() as u32;
    }

    /// A packet has taken so much longer than that of the last sample. If that one left later, and
    /// so overtook it, no queue is to blame. This shows even where packets are too sparse for leaps.
    pub(super) fn observe_straggler(&mut self, later_by: f32, sent_at: Time) {
        let head_start = self.sent_at.wrapping_sub(sent_at.as_nanos() as u32);
        if (head_start as f32) < MOST.min(later_by) && later_by > LEAST_LEAP {
            (self.has_leapt, self.is_borne_out) = (true, true);
            self.level = self.level.max((LEAP_TO_LEVEL * later_by).min(MOST));
        }
    }

    /// Forgets the last sample, as the next cannot be compared with it.
    pub(super) fn interrupt(&mut self) {
        self.last = f32::INFINITY;
    }

    /// A round at the flow's full rate has delivered a byte in so long. In slow start, where the
    /// rate doubles, the earlier rounds count for nothing.
    pub(super) fn note_delivery(&mut self, byte_time: f32, is_starting: bool) {
        self.byte_time +=
            (byte_time - self.byte_time) / if is_starting { 1.0 } else { MEMORY_ROUNDS };
    }

    /// Unless the flow `can_measure` the noise anew, the estimate stands for as long as the delay
    /// bears it out. One that is not held back cannot, as the noise shows in full only after a pause.
    pub(super) fn end_round(&mut self, delay: f32, can_measure: bool) {
        self.usual_delay += (delay - self.usual_delay) / DELAY_MEMORY_ROUNDS;
        let leaps = f32::from(u8::from(core::mem::take(&mut self.has_leapt)));
        self.frequency += (leaps - self.frequency) / MEMORY_ROUNDS;
        let is_borne_out = core::mem::take(&mut self.is_borne_out);
        let fade = if self.is_generous() { GENEROUS_FADE_ROUNDS } else { FADE_ROUNDS };
        if !is_borne_out {
            self.level -= self.level / REFUTED_FADE_ROUNDS;
        } else if can_measure {
            self.level -= self.level / fade;
        }
    }
}
