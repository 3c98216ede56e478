//! The update at the end of each round trip.

use core::mem;

use super::reading::Reading;
use super::round::Round;
use super::{BITS_PER_SECOND, Controller, MAX_WINDOW, Phase, pause};
use crate::{Band, Rate, Sample, Span, State, Time};

/// While the pacer holds a flow at the ceiling, the window covers this many round trips at that
/// rate, so that late acknowledgements do not slow the flow further.
const CEILING_WINDOW_RTTS: f32 = 2.0;

/// Slow start also ends once this share of the bytes counts as marked. Half as much is enough in a
/// round with loss, which no passing burst explains.
const MARKS_TO_END_SLOW_START: f32 = 0.5;

/// Fewer packets in a round show little noise. A flow on a socket that went by that would fall
/// further behind those that still see it, as its receiver cannot keep the queue short.
const SPARSE_PACKETS: u16 = 8;

impl Controller {
    /// Takes the round's last sample. Its lowest would hide more noise, but lags, which makes the
    /// queue swing, and is lower for flows with more packets, which is unfair.
    #[inline(never)]
    pub(super) fn end_round(&mut self, now: Time, sent_at: Time, rtt: u32) {
        let mut round = mem::replace(&mut self.round, Round::starting(now));
        if round.marked_bytes > 0 {
            let bytes = round.total_bytes().max(1.0);
            round.marked_bytes =
                (bytes * self.noise.discount(round.marked_bytes as f32 / bytes)) as u32;
        }
        let is_starting = self.phase == Phase::SlowStart;
        if round.limited && round.acked_bytes > 0 && (is_starting || self.phase == Phase::Steady) {
            self.noise.note_delivery(rtt as f32 / round.acked_bytes as f32, is_starting);
        }

        let base = self.base.nanos() as f32;
        let queue = (rtt as f32 - base).max(0.0);
        let is_sparse = !self.hosts.know_link() && round.acked_bytes < self.packets(SPARSE_PACKETS);
        self.noise.end_round(queue, round.limited && !is_sparse);
        let elapsed = (now - sent_at).as_nanos_u32() as f32;
        if round.limited {
            self.hosts.observe(elapsed - base - queue);
        }
        let reading = Reading::new(self, base, queue);
        let beyond_noise = queue - self.noise.level();
        let marked = self.signals.weigh(
            &self.tuning,
            &round,
            beyond_noise,
            (self.packet_bytes as f32, self.is_scheduled),
        );

        let queued = self.params.band_of(reading.delay as f32) != Band::Low;
        self.rounds_without_queue =
            if queued { 0 } else { self.rounds_without_queue.saturating_add(1) };
        let low = reading.queue_for(&self.params, self.params.low);
        self.queue_threshold = (base + low) as u32;
        self.standing_threshold =
            (base + low.max(self.tuning.noise_margin * self.noise.level())) as u32;
        if self.contest(&round, &reading) {
            return;
        }
        let phase = self.phase;
        self.phase = match phase {
            Phase::SlowStart => self.after_slow_start_round(&round, &reading, marked),
            _ if self.should_pause(now, &round, &reading) => Phase::Pause,
            Phase::Pause => Phase::Hold(pause::HOLD_ROUNDS),
            Phase::Hold(1)
                if self.is_scheduled && !self.noise.is_evident() && self.pause.is_recent(now) =>
            {
                Phase::Hold(1)
            }
            Phase::Hold(1) | Phase::Steady | Phase::Contest(_) => Phase::Steady,
            Phase::Hold(rounds) => Phase::Hold(rounds - 1),
        };
        if phase != Phase::SlowStart {
            let before = self.state.rate();
            self.step(&round, &reading, phase == Phase::Steady && self.phase == Phase::Steady);
            self.heed_signals(&round, &reading, marked, before);
        }
        if self.phase != Phase::SlowStart {
            self.set_window_and_pacing_rate(&reading);
        } else if let Some(ceiling) = self.bounds.paced_ceiling() {
            // A flow that the pacer holds back builds no queue, so its window would double for ever.
            let enough = (CEILING_WINDOW_RTTS * ceiling * elapsed.max(reading.rtt())) as u32;
            self.window = self.window.min(enough.saturating_add(self.initial_window()));
        }
        // A check in this round may have raised the base RTT above the round's own sample.
        let rtt = reading.rtt().max(self.base.nanos() as f32);
        self.window = self.window.max(self.window_for_floor(rtt));
    }

    #[inline(never)]
    pub(super) fn observe_noise(&mut self, sent_at: Time, bytes: u32, rtt: u32) {
        if matches!(self.phase, Phase::SlowStart | Phase::Contest(_)) {
            return self.noise.skip(sent_at);
        }
        let (delay, has_paused) =
            (rtt.saturating_sub(self.base.nanos()) as f32, self.phase != Phase::Steady);
        self.noise.observe(delay, sent_at, bytes, has_paused);
    }

    /// Takes feedback that has no RTT sample, as that of a packet which was overtaken has none.
    #[inline(never)]
    pub(super) fn observe_straggler(&mut self, now: Time, sent_at: Time, acked_bytes: u32) {
        if self.is_scheduled && acked_bytes > 0 {
            let later_by = (now - sent_at).as_nanos_u32().saturating_sub(self.last_rtt) as f32;
            self.noise.observe_straggler(later_by - self.hosts.delay(), sent_at);
        }
    }

    /// While there are marks or losses, the rate is the lower of what they and the delay allow.
    fn heed_signals(&mut self, round: &Round, reading: &Reading, marked: f32, before: Rate) {
        let (bits, rtt, packet) =
            (before.bits_per_second() as f32, reading.rtt(), self.packet_bytes as f32);
        let packets = bits / BITS_PER_SECOND * rtt / packet;
        let Some(factor) = self.signals.factor(&self.tuning, marked, bits, rtt, packets) else {
            return;
        };
        // A cut counts from the rate that was in use, which may be far below the one allowed.
        let used = (round.total_bytes() + packet) / rtt * BITS_PER_SECOND;
        let allowed = match factor < 1.0 {
            true => bits.min(2.0 * used) * factor,
            false if round.limited => bits * factor,
            false => bits,
        };
        let allowed = self.params.clamp(Rate::from_bits_per_second(allowed.into()));
        // Timely's own increase is slow at low rates, and says nothing against a faster one.
        if allowed < self.state.rate() || self.state.rate() > before {
            self.state = self.state.with_rate(allowed);
        }
    }

    pub(super) fn speed(&self) -> f32 {
        self.state.rate().bits_per_second() as f32 / BITS_PER_SECOND
    }

    /// The queueing delay at which Timely would keep the present rate.
    fn target_queue(&self, reading: &Reading) -> f32 {
        reading.queue_for(&self.params, self.params.fixed_point_nanos(self.state.rate()) as f32)
    }

    /// Hands over to Timely once the queue is as long as Timely would keep it.
    fn after_slow_start_round(&mut self, round: &Round, reading: &Reading, marked: f32) -> Phase {
        // The packets of this round left under the window as it was before they grew it.
        let grown = if self.delay_was_high { 0 } else { round.acked_bytes.min(self.window / 2) };
        let speed = (self.window - grown) as f32 / reading.rtt();
        let marked = if round.lost_bytes > 0 { 2.0 * marked } else { marked };
        let high = reading.delay >= self.params.fixed_point_nanos(rate(speed))
            || marked >= MARKS_TO_END_SLOW_START;
        // The window stands still for a round, to tell a queue from another flow's burst.
        let confirmed = mem::replace(&mut self.delay_was_high, high) || round.lost_bytes > 0;
        if !(high && confirmed) {
            return Phase::SlowStart;
        }
        let speed = self.bounds.paced_ceiling().map_or(speed, |ceiling| speed.min(ceiling));
        let delivered = round.acked_bytes as f32 + self.packet_bytes as f32 / 2.0;
        let delivered_share = (delivered / round.total_bytes()).min(1.0);
        self.state = State::new(self.params.clamp(rate(speed * delivered_share)));
        self.pause = pause::Trigger::default();
        if round.limited && reading.base < pause::LONG_PATH_NANOS {
            Phase::Pause
        } else {
            Phase::Steady
        }
    }

    fn should_pause(&mut self, now: Time, round: &Round, reading: &Reading) -> bool {
        let (target, is_governed) = (self.target_queue(reading), self.signals.govern());
        let cue = if self.is_scheduled && !is_governed {
            pause::Cue::Dip {
                rtt: reading.rtt(),
                least: pause::DIP * target + self.noise.level() / 2.0,
            }
        } else {
            pause::Cue::OffTarget(reading.queue / target)
        };
        let signs = pause::Signs {
            cue,
            queued: self.rounds_without_queue == 0 || self.signals.go_by_depth(),
            may_be_noise: self.noise.is_evident()
                && !is_governed
                && reading.delay as f32 >= self.params.reference,
            limited: round.limited,
            steady: self.phase == Phase::Steady,
        };
        self.pause.fires(now, &signs, &mut self.base)
    }

    fn step(&mut self, round: &Round, reading: &Reading, steady: bool) {
        let before = self.state.rate();
        let target = self.params.fixed_point_nanos(before);
        let overload = target.saturating_mul(self.tuning.overload_factor.into());
        let confirmed = mem::replace(&mut self.delay_was_high, reading.delay > overload);
        // A queue that a pause has shortened is no reason to speed up, but a long one is real.
        if !(steady || self.delay_was_high) {
            return;
        }
        let delay = if confirmed { reading.delay } else { reading.delay.min(overload) };
        let gap = self.packet_bytes as f32 / self.speed();
        let cycle = (reading.rtt() + gap) / reading.stretch;
        let sample = Sample { rtt: delay as f32, cycle: cycle as u64 as f32, weight: 1.0 };
        self.state = crate::step(&self.params, self.state, sample);
        // An application-limited flow has not tested the rate that it has, let alone a higher one.
        if !round.limited && self.state.rate() > before {
            self.state = self.state.with_rate(before);
        }
    }

    /// Sends at Timely's rate while the queue is on target, and like a window around it: slower as
    /// the queue grows. A bare rate would let the queue run on until the next update, and swing.
    fn set_window_and_pacing_rate(&mut self, reading: &Reading) {
        let (speed, packet) = (self.speed(), self.packet_bytes as f32);
        let gap = packet / speed;
        let target_queue = self.target_queue(reading);
        let mut target_rtt = reading.base + target_queue;
        if self.signals.govern() {
            // Marks keep the queue below Timely's target.
            target_rtt = target_rtt.min(self.signals.mean_rtt());
        }
        let window = speed * target_rtt + packet;
        let pace = window / (reading.rtt() + gap * (1.0 + self.signals.pacing_jitter()));
        let pace = match self.phase {
            Phase::Pause => {
                let (mut pause, mut rtt) = (pause::length(target_rtt, target_queue), target_rtt);
                if self.noise.is_evident() {
                    // Long enough for the packets that noise holds to get out of the way.
                    pause = pause.min(target_queue).max(pause::for_noise(reading.queue));
                    rtt = reading.rtt();
                }
                // If it is over within a round trip, a packet that is already in flight ends it.
                self.round.start = self.round.start - Span::from_nanos((rtt - pause) as u64);
                packet / (gap + pause)
            }
            Phase::Hold(_) => pace.min(speed * pause::HOLD_SHARE),
            _ if window >= f32::from(self.tuning.headroom_min_packets) * packet => {
                pace.max(speed) * self.tuning.pacing_headroom
            }
            _ => pace,
        };
        self.window = (window as u32).min(MAX_WINDOW);

        let uncongested = self.phase == Phase::Steady
            && !self.signals.govern()
            && self.rounds_without_queue >= self.tuning.bypass_after_rounds;
        let bypass = uncongested && self.window >= self.packets(self.tuning.bypass_min_packets);
        self.pacing_rate = if bypass {
            self.bounds.bypass()
        } else {
            Some(self.bounds.clamp(pace * BITS_PER_SECOND))
        };
        // Below the ceiling, Timely's rate rises until the window covers the hosts' delay as well.
        if uncongested && self.bounds.paced_ceiling().is_some() && self.is_at_ceiling() {
            let window = CEILING_WINDOW_RTTS * speed * (target_rtt + self.hosts.delay()) + packet;
            self.window = (window as u32).min(MAX_WINDOW);
        }
    }

    fn is_at_ceiling(&self) -> bool {
        self.state.rate().bits_per_second() >= self.params.max_rate
    }
}

pub(super) fn rate(speed: f32) -> Rate {
    Rate::from_bits_per_second(f64::from(speed * BITS_PER_SECOND))
}
