//! The update at the end of each round trip.

use core::mem;

use super::reading::Reading;
use super::round::Round;
use super::{BITS_PER_SECOND, Controller, MAX_WINDOW, Phase, pause};
use crate::{Band, Rate, Sample, Span, State, Time};

/// While the pacer holds a flow at the ceiling, the window covers this many round trips at that
/// rate, so that late acknowledgements do not slow the flow further.
const CEILING_WINDOW_RTTS: f32 = 2.0;

impl Controller {
    /// Takes the round's last sample. Its lowest would hide more noise, but lags, which makes the
    /// queue swing, and is lower for flows with more packets, which is unfair.
    #[inline(never)]
    pub(super) fn end_round(&mut self, now: Time, sent_at: Time, rtt: u32) {
        let round = mem::replace(&mut self.round, Round::starting(now));
        self.loss.add(&self.tuning, &round, self.packet_bytes as f32);

        let base = self.base.nanos() as f32;
        let queue = (rtt as f32 - base).max(0.0);
        let elapsed = (now - sent_at).as_nanos_u32() as f32;
        if round.limited {
            self.hosts.observe(elapsed - base - queue);
        }
        let reading = Reading::new(&self.tuning, base, queue, &self.hosts, &self.loss);

        let queued = self.params.band_of(reading.delay as f32) != Band::Low;
        self.rounds_without_queue =
            if queued { 0 } else { self.rounds_without_queue.saturating_add(1) };
        self.queue_threshold = (base + self.params.low * reading.stretch) as u32;

        let phase = self.phase;
        self.phase = match phase {
            Phase::SlowStart => self.after_slow_start_round(&round, &reading),
            _ if self.should_pause(now, &round, &reading) => Phase::Pause,
            Phase::Pause => Phase::Hold(pause::HOLD_ROUNDS),
            Phase::Hold(1) | Phase::Steady => Phase::Steady,
            Phase::Hold(rounds) => Phase::Hold(rounds - 1),
        };
        if phase != Phase::SlowStart {
            self.step(&round, &reading, phase == Phase::Steady && self.phase == Phase::Steady);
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

    fn speed(&self) -> f32 {
        self.state.rate().bits_per_second() as f32 / BITS_PER_SECOND
    }

    /// The queueing delay at which Timely would keep the present rate.
    fn target_queue(&self, reading: &Reading) -> f32 {
        self.params.fixed_point_nanos(self.state.rate()) as f32 * reading.stretch
    }

    /// Hands over to Timely once the queue is as long as Timely would keep it.
    fn after_slow_start_round(&mut self, round: &Round, reading: &Reading) -> Phase {
        // The packets of this round left under the window as it was before they grew it.
        let grown = if self.delay_was_high { 0 } else { round.acked_bytes.min(self.window / 2) };
        let speed = (self.window - grown) as f32 / reading.rtt();
        let high = reading.delay >= self.params.fixed_point_nanos(rate(speed));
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
        let pauses = round.limited && reading.base < pause::LONG_PATH_NANOS;
        if pauses { Phase::Pause } else { Phase::Steady }
    }

    fn should_pause(&mut self, now: Time, round: &Round, reading: &Reading) -> bool {
        let signs = pause::Signs {
            queue_over_target: reading.queue / self.target_queue(reading),
            queued: self.rounds_without_queue == 0,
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
        let cycle = (reading.rtt() + self.packet_bytes as f32 / self.speed()) / reading.stretch;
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
        let target_rtt = reading.base + target_queue;
        let window = speed * target_rtt + packet;
        let pace = window / (reading.rtt() + gap * (1.0 + self.loss.pacing_jitter()));
        let pace = match self.phase {
            Phase::Pause => {
                let pause = pause::length(target_rtt, target_queue);
                // If it is over within a round trip, a packet that is already in flight ends it.
                self.round.start = self.round.start - Span::from_nanos((target_rtt - pause) as u64);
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

fn rate(speed: f32) -> Rate {
    Rate::from_bits_per_second(f64::from(speed * BITS_PER_SECOND))
}
