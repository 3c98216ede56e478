//! The response to ECN marks, and to a buffer that is shorter than the target queue.
//!
//! Each round, the rate rises or falls in proportion to how far the share of marked bytes is from
//! the share that the flow tolerates. A slower flow tolerates more. All flows at a bottleneck meet
//! the same share, so they settle at one rate, whatever their round trips and base RTTs.
//!
//! Without ECN, losses show how deep the buffer is, and from then on the share of it that the queue
//! fills stands in for the share marked. Unlike loss itself, that signal is the same for all flows.

use super::round::Round;
use super::settings::Tuning;

/// A flow at this many bits per second tolerates marks on half of its bytes.
const PIVOT_RATE: f32 = 200e6;
/// A flow that sends less than a packet in so many round trips takes larger steps, up to this gain.
const SPARSE_ROUND_TRIPS: f32 = 25.0;
const MOST_GAIN: f32 = 0.5;
/// No round takes the rate below this share.
const LEAST_FACTOR: f32 = 0.5;
/// Signals govern the rate until so many times the usual gap between them has passed without one.
const QUIET_GAPS: f32 = 8.0;
/// The round trip is averaged over this many rounds.
const RTT_MEMORY: f32 = 32.0;
/// The share lost is averaged over about this many packets.
const LOSS_MEMORY: f32 = 128.0;
/// A queue of fewer nanoseconds does not show that a loss came from a full buffer.
const LEAST_QUEUE: f32 = 2e3;
/// The queue at a loss is taken for the buffer's depth once this share is being lost.
const OVERFLOWING: f32 = 0.003;
/// A shorter queue at a loss tells more of the moment than of the buffer, and flows would disagree.
const LEAST_DEPTH: f32 = 12e3;
/// A queue of this multiple of that depth shows that it was wrong.
const REFUTING_DEPTHS: f32 = 2.0;
/// So much of the buffer may fill with no signal.
const FREE_FILL: f32 = 0.1;

/// Times are nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Signals {
    /// The recent share of bytes lost.
    lost: f32,
    /// The queue at which the buffer overflows. Infinite until it has.
    depth: f32,
    /// For how many more rounds signals govern the rate.
    rounds_left: f32,
    mean_rtt: f32,
    random: u16,
    is_pressed: bool,
}

impl Signals {
    pub(super) fn new(seed: u64) -> Self {
        let random = (seed ^ seed >> 16 ^ seed >> 32 ^ seed >> 48) as u16;
        Self {
            lost: 0.0,
            depth: f32::INFINITY,
            rounds_left: 0.0,
            mean_rtt: 0.0,
            random,
            is_pressed: false,
        }
    }

    /// Forgets the signals so far, and the depth of the buffer.
    pub(super) fn forget(&mut self) {
        *self = Self::new(self.random.into());
    }

    /// Whether there have been signals lately.
    #[inline]
    pub(super) fn govern(&self) -> bool {
        self.rounds_left > 0.0
    }

    /// Whether they come from how full the buffer is. That takes a true base RTT, as Timely does.
    pub(super) fn go_by_depth(&self) -> bool {
        self.govern() && self.depth.is_finite()
    }

    /// Whether the last round had more of them than the flow tolerates.
    pub(super) fn is_pressed(&self) -> bool {
        self.is_pressed
    }

    /// The usual round trip while they have governed.
    pub(super) fn mean_rtt(&self) -> f32 {
        self.mean_rtt
    }

    /// The share of a round's bytes that count as marked. Loss at a full buffer comes with a queue,
    /// and random loss comes without, so loss counts only if there is a `queue`, or if it is heavy.
    ///
    /// Only a flow that `is_scheduled` keeps below the buffer's depth. Any other may share its
    /// receiver with older peers, which would take what it left.
    pub(super) fn weigh(
        &mut self,
        tuning: &Tuning,
        round: &Round,
        queue: f32,
        (packet_bytes, is_scheduled): (f32, bool),
    ) -> f32 {
        let (bytes, memory) = (round.total_bytes().max(1.0), LOSS_MEMORY * packet_bytes);
        let (lost, has_queue) = (round.lost_bytes as f32, queue > LEAST_QUEUE);
        self.lost = (self.lost * memory + lost) / (memory + bytes);
        if !is_scheduled || round.marked_bytes > 0 || queue > REFUTING_DEPTHS * self.depth {
            self.depth = f32::INFINITY;
        } else if lost > 0.0 && has_queue && self.lost > OVERFLOWING && self.depth.is_infinite() {
            self.depth = LEAST_DEPTH;
        }
        self.depth = self.depth.max(queue);
        let marked =
            (round.marked_bytes as f32 / bytes).max(queue / self.depth - FREE_FILL).min(1.0);
        let by_chance = if has_queue { 0.0 } else { (tuning.loss_tolerance / self.lost).min(1.0) };
        marked + tuning.loss_weight * (1.0 - by_chance) * lost / bytes
    }

    /// The factor on a `rate`, in bits per second, that is so many `packets` in a round trip, after
    /// a round with this share `marked`. There is none unless signals govern.
    pub(super) fn factor(
        &mut self,
        tuning: &Tuning,
        marked: f32,
        rate: f32,
        rtt: f32,
        packets: f32,
    ) -> Option<f32> {
        let tolerated = 1.0 / (1.0 + libm::sqrtf(rate / PIVOT_RATE));
        self.mean_rtt += (rtt - self.mean_rtt) / if self.govern() { RTT_MEMORY } else { 1.0 };
        self.rounds_left = (self.rounds_left - 1.0).max(0.0);
        self.is_pressed = marked > tolerated;
        if marked > 0.0 {
            // One loss weighs as much as many marks, so losses are that much further apart.
            self.rounds_left = QUIET_GAPS * marked.max(1.0) / tolerated;
        }
        let gain = (tuning.mark_gain / (SPARSE_ROUND_TRIPS * packets).min(1.0))
            .min(MOST_GAIN.max(tuning.mark_gain));
        self.govern().then(|| (1.0 + gain * (tolerated - marked)).max(LEAST_FACTOR))
    }

    /// A random share, within ±¼ and zero without signals, by which to lengthen the gap between
    /// packets. A flow could otherwise keep step with the queue's swings, and always miss its peaks.
    pub(super) fn pacing_jitter(&mut self) -> f32 {
        // A full-period linear congruential generator; only its high bits matter here.
        self.random = self.random.wrapping_mul(25_173).wrapping_add(13_849);
        let share = f32::from(self.random.cast_signed()) / f32::from(i16::MAX) / 4.0;
        if self.govern() { share } else { 0.0 }
    }
}
