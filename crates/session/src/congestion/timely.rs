//! Timely, driving a window and a pacing rate.

use core::num::NonZeroU16;
use core::time::Duration;

use carousel_wheel::Rate;
use rtt_clock::{Instant, Nanos};
use timely_cc::{Band, Params, Sample, State};

use super::base_rtt::BaseRtt;
use super::round::{Round, short};
use super::{Controller, Feedback, Path};

/// On paths with a longer base RTT, in nanoseconds, the thresholds stretch in proportion.
const LONG_PATH: f32 = 80e3;
/// The loss rate is averaged over about this many packets.
const LOSS_MEMORY: f32 = 128.0;
/// Loss up to this share is stray, and ignored.
const STRAY_LOSS: f32 = 0.02;
/// Each 1% of loss beyond that adds 60% to the queueing delay that Timely sees...
const LOSS_GAIN: f32 = 60.0;
/// ...and 1.5 µs, for a bottleneck that drops without queueing.
const LOSS_DELAY: f32 = 150e3;
/// The pacer is bypassed after this many rounds in a row without a queue.
const CALM_ROUNDS: u8 = 8;
/// The window halves for each such span of idleness, or for each four base RTTs if that is longer.
const IDLE_HALF_LIFE: Nanos = Nanos::from_millis(1);
const MAX_WINDOW: u32 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The window doubles each round trip, unpaced, until a queue forms.
    SlowStart,
    /// Timely sets the rate.
    Steady,
    /// The sender holds back for so many more rounds, to see the path without its own queue.
    Drain(u8),
}

/// Rondo's default controller: patched Timely, fed the queueing delay once a round trip.
#[derive(Clone, Debug)]
pub struct Timely {
    params: Params,
    state: State,
    base: BaseRtt,
    round: Round,
    pace: Option<Rate>,
    window: u32,
    /// RTTs below this, in nanoseconds, show no queue.
    calm_below: u32,
    /// The recent share of bytes lost.
    loss: f32,
    packet_bytes: u32,
    initial_packets: NonZeroU16,
    calm_rounds: u8,
    phase: Phase,
}

impl Default for Timely {
    fn default() -> Self {
        Self::new(Params::RONDO)
    }
}

impl Timely {
    /// The default initial window, in packets. A thousand senders that start at once then fit in
    /// 6 MB of switch buffer.
    pub const INITIAL_WINDOW: NonZeroU16 = NonZeroU16::new(4).unwrap();

    /// A controller with other parameters. Their thresholds count from the path's base RTT.
    pub fn new(params: Params) -> Self {
        Self {
            params,
            state: State::new(timely_cc::Rate::MAX),
            base: BaseRtt::new(Instant::ZERO, u32::MAX),
            round: Round::starting(Instant::ZERO),
            pace: None,
            window: 0,
            calm_below: 0,
            loss: 0.0,
            packet_bytes: 1,
            initial_packets: Self::INITIAL_WINDOW,
            calm_rounds: 0,
            phase: Phase::SlowStart,
        }
    }

    /// Sets how many packets a new or long-idle session may send before it hears back.
    #[must_use]
    pub fn with_initial_window(self, packets: NonZeroU16) -> Self {
        Self { initial_packets: packets, ..self }
    }

    fn initial_window(&self) -> u32 {
        self.packet_bytes.saturating_mul(self.initial_packets.get().into()).min(MAX_WINDOW)
    }

    fn slow_start(&mut self, window: u32) {
        self.phase = Phase::SlowStart;
        self.window = window;
        self.pace = None;
    }

    fn stretch(&self) -> f32 {
        (self.base.nanos() as f32 / LONG_PATH).max(1.0)
    }

    fn end_round(&mut self, feedback: &Feedback) {
        let now = feedback.now;
        let round = core::mem::replace(&mut self.round, Round::starting(now));
        let settled = round.acked_bytes as f32 + round.lost_bytes as f32;
        let memory = LOSS_MEMORY * self.packet_bytes as f32;
        self.loss = (self.loss * memory + round.lost_bytes as f32) / (memory + settled);

        let stretch = self.stretch();
        let base = self.base.nanos() as f32;
        let queue = (round.rtt as f32 - base).max(0.0);
        let excess = (self.loss - STRAY_LOSS).max(0.0);
        let delay = span(queue / stretch * (1.0 + LOSS_GAIN * excess) + LOSS_DELAY * excess);
        let calm = self.params.band(delay) == Band::Low;
        self.calm_rounds = if calm { self.calm_rounds.saturating_add(1) } else { 0 };
        self.calm_below = (base + nanos(self.params.low()) * stretch) as u32;
        let rtt = (base + queue).max(1.0);

        match self.phase {
            Phase::SlowStart => {
                let sent = self.window.saturating_sub(round.acked_bytes).max(self.window / 2);
                let rate =
                    timely_cc::Rate::from_bits_per_second(f64::from(sent as f32 * 8e9 / rtt));
                if delay < self.params.fixed_point(rate) {
                    return;
                }
                self.state = State::new(self.params.clamp(rate));
                self.phase = Phase::Steady;
            }
            Phase::Drain(0) => {
                self.base.checked(now);
                self.phase = Phase::Steady;
            }
            Phase::Drain(left) => self.phase = Phase::Drain(left - 1),
            Phase::Steady if self.base.is_due(now) && !calm => self.phase = Phase::Drain(1),
            Phase::Steady => {
                let before = self.state.rate();
                let gap = self.packet_bytes as f32 * 8e9 / before.bits_per_second() as f32;
                let sample = Sample::new(delay).with_cycle(span((rtt + gap) / stretch));
                self.state = timely_cc::step(&self.params, self.state, sample);
                if !round.limited && self.state.rate() > before {
                    self.state = self.state.with_rate(before);
                }
            }
        }

        let rate = self.state.rate();
        let per_nano = rate.bits_per_second() as f32 / 8e9;
        let packet = self.packet_bytes as f32;
        let target = nanos(self.params.fixed_point(rate)) * stretch;
        let window = per_nano * (base + target) + packet;
        let pace = window / (rtt + packet / per_nano);
        self.window = (window as u32).min(MAX_WINDOW);
        self.pace = Some(Rate::from_bits_per_second((pace * 8e9) as u64));
        if let Phase::Drain(_) = self.phase {
            self.window /= 8;
            self.pace = Some(Rate::from_bits_per_second((pace * 4e9) as u64));
        } else if self.calm_rounds >= CALM_ROUNDS && self.window >= 4 * self.packet_bytes {
            self.pace = None;
        }
    }
}

impl Controller for Timely {
    fn on_start(&mut self, path: &Path) {
        *self = Self::new(self.params).with_initial_window(self.initial_packets);
        self.packet_bytes = path.packet_bytes.max(1);
        self.base = BaseRtt::new(path.now, short(path.rtt));
        self.round = Round::starting(path.now);
        self.slow_start(self.initial_window());
    }

    #[inline]
    fn on_feedback(&mut self, feedback: &Feedback) {
        if let Some(sample) = feedback.rtt {
            self.base.observe(short(sample.at_most));
            if self.pace.is_none()
                && !feedback.limited
                && feedback.lost_bytes == 0
                && short(sample.at_least) < self.calm_below
            {
                self.round.rtt = 0;
                self.round.acked_bytes =
                    self.round.acked_bytes.saturating_add(feedback.acked_bytes);
                return;
            }
        }
        if self.phase == Phase::SlowStart && feedback.limited {
            self.window = self.window.saturating_add(feedback.acked_bytes).min(MAX_WINDOW);
        }
        if self.round.add(feedback) {
            self.end_round(feedback);
        }
    }

    #[inline]
    fn on_idle(&mut self, idle: Nanos) {
        if idle < IDLE_HALF_LIFE {
            return;
        }
        let half_life = IDLE_HALF_LIFE.as_nanos().max(4 * u64::from(self.base.nanos()));
        let halvings = (idle.as_nanos() / half_life).min(31);
        if halvings >= 16 || (halvings > 0 && self.window > self.initial_window()) {
            self.slow_start((self.window >> halvings).max(self.initial_window()));
        }
    }

    #[inline]
    fn window(&self) -> u32 {
        self.window.max(1)
    }

    #[inline]
    fn rate(&self) -> Option<Rate> {
        self.pace
    }
}

fn span(nanos: f32) -> Duration {
    Duration::from_nanos(nanos as u64)
}

fn nanos(span: Duration) -> f32 {
    span.as_nanos() as u64 as f32
}
