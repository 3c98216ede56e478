//! Timely, driving a window and a pacing rate.
//!
//! Inside, times are nanoseconds, sizes are bytes, and speeds are bytes per nanosecond.

use core::num::{NonZeroU16, NonZeroU64};
use core::time::Duration;

use carousel_wheel::Rate;
use rtt_clock::{Instant, Nanos};
use timely_cc::{Band, Params, Sample, State};

use super::base_rtt::BaseRtt;
use super::loss::Loss;
use super::round::Round;
use super::{Controller, Feedback, Path};

/// On paths with a longer base RTT than this, the thresholds stretch in proportion. Flows converge
/// by a share of threshold / RTT each round, which would otherwise dwindle.
const LONG_PATH: f32 = 100e3;
/// They stretch too on a link that takes longer than this for a packet, since the target must
/// cover a few packets...
const SLOW_LINK: f32 = 8e3;
/// ...and where a round trip spends longer than this inside the hosts. Hosts that slow send and
/// acknowledge in bursts, and only a longer queue keeps the link busy between them.
const SLOW_HOSTS: f32 = 50e3;
/// The time in the hosts is averaged over this many rounds, each counted up to a limit.
const HOSTS_MEMORY: f32 = 32.0;
const MOST_IN_HOSTS: f32 = 1e6;
/// The pacer is bypassed after this many rounds in a row without a queue...
const CALM_ROUNDS: u8 = 8;
/// ...if the window holds this many packets. A smaller one is too coarse to set the rate.
const UNPACED_PACKETS: u32 = 4;
/// A window of this many packets sets the rate by itself, and sooner than the pacer could. The
/// pacer then only breaks up bursts, and runs this much faster so as not to interfere.
const FINE_PACKETS: f32 = 8.0;
const PACE_HEADROOM: f32 = 1.1;
/// The queue is on target while within these multiples of it.
const ON_TARGET: core::ops::RangeInclusive<f32> = 0.75..=1.4;
/// If it leaves the target after this many rounds, another sender has paused or arrived.
const SETTLED_ROUNDS: u8 = 16;
/// A delay beyond this multiple of the target is an overload, or else a host that stalled.
const OVERLOAD: u32 = 2;
/// A pause lasts two RTTs: one to drain the queue, and one for others to notice and join in. On a
/// long path this much, and so many times the target queue, is enough.
const PAUSE: f32 = 96e3;
const PAUSE_QUEUES: f32 = 3.0;
/// After a pause, the sender keeps a little under its rate for this many rounds.
const HOLD_ROUNDS: u8 = 3;
const HOLD_SHARE: f32 = 0.9;
/// The window halves for each such span of idleness, or each four base RTTs if that is longer.
const IDLE_HALF_LIFE: Nanos = Nanos::from_millis(1);
/// After this many half-lives, even a sender that was slower than a new one starts afresh.
const IDLE_RESTART: u64 = 16;
const MAX_WINDOW: u32 = 1 << 30;
const BITS_PER_SECOND: f32 = 8e9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The window doubles each round trip, unpaced, until a queue forms.
    SlowStart,
    /// Timely sets the rate.
    Steady,
    /// The sender stops briefly, so that the queue drains and the base RTT shows.
    Pause,
    /// It does not refill the queue for so many more rounds, so that the others see that too.
    Hold(u8),
}

/// What one round's sample says of the path.
#[derive(Clone, Copy)]
struct Reading {
    base: f32,
    queue: f32,
    /// The factor on Timely's thresholds.
    stretch: f32,
    /// The queue as Timely is to see it: unstretched, and magnified by loss.
    delay: Duration,
}

impl Reading {
    fn rtt(&self) -> f32 {
        (self.base + self.queue).max(1.0)
    }
}

/// Rondo's default controller: patched Timely, given the queueing delay once a round trip.
///
/// Around [`timely_cc::step`] it adds slow start, a window, a response to sustained loss, and short
/// pauses that keep the base RTT true. While there is no queue it bypasses the pacer.
///
/// ```
/// use core::num::NonZeroU16;
/// use rondo_session::congestion::{Controller, Path, Timely};
/// use rtt_clock::{Instant, Nanos};
///
/// let mut timely = Timely::default().with_initial_window(NonZeroU16::new(10).unwrap());
/// timely.on_start(&Path::new(Instant::ZERO, Nanos::from_micros(6), 1500));
/// assert_eq!((timely.window(), timely.rate()), (15_000, None));
/// ```
#[derive(Clone, Debug)]
pub struct Timely {
    params: Params,
    state: State,
    base: BaseRtt,
    round: Round,
    loss: Loss,
    /// In bits per second.
    pace: Option<NonZeroU64>,
    window: u32,
    /// RTTs below this show no queue.
    calm_below: u32,
    packet_bytes: u32,
    /// A full packet's time on the local link, or zero if that is unknown.
    packet_time: f32,
    /// The usual part of a round trip that is spent inside the two hosts.
    in_hosts: f32,
    initial_packets: NonZeroU16,
    calm_rounds: u8,
    settled_rounds: u8,
    /// The last round's delay was far too long. It is believed once the next one is too.
    alarmed: bool,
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
            loss: Loss::default(),
            pace: None,
            window: 1,
            calm_below: 0,
            packet_bytes: 1,
            packet_time: 0.0,
            in_hosts: 0.0,
            initial_packets: Self::INITIAL_WINDOW,
            calm_rounds: 0,
            settled_rounds: 0,
            alarmed: false,
            phase: Phase::SlowStart,
        }
    }

    /// Sets how many packets a new or long-idle session may send before it hears back.
    #[must_use]
    pub fn with_initial_window(self, packets: NonZeroU16) -> Self {
        Self { initial_packets: packets, ..self }
    }

    fn packets(&self, count: u32) -> u32 {
        self.packet_bytes.saturating_mul(count).min(MAX_WINDOW)
    }

    fn initial_window(&self) -> u32 {
        self.packets(self.initial_packets.get().into())
    }

    fn slow_start(&mut self, window: u32) {
        (self.phase, self.window, self.pace, self.alarmed) =
            (Phase::SlowStart, window, None, false);
    }

    fn speed(&self) -> f32 {
        self.state.rate().bits_per_second() as f32 / BITS_PER_SECOND
    }

    /// The queue at which Timely would keep the present rate.
    fn target(&self, reading: &Reading) -> f32 {
        nanos(self.params.fixed_point(self.state.rate())) * reading.stretch
    }

    /// Takes the round's last sample. Its lowest would hide more noise, but lags, which makes the
    /// queue swing, and is lower for senders with more packets, which is unfair.
    #[inline(never)]
    fn end_round(&mut self, now: Instant, sent_at: Instant, rtt: u32) {
        let round = core::mem::replace(&mut self.round, Round::starting(now));
        self.loss.add(&round, self.packet_bytes as f32);

        let base = self.base.nanos() as f32;
        let queue = (rtt as f32 - base).max(0.0);
        if round.limited {
            let in_hosts = (short(now - sent_at) as f32 - base - queue).clamp(0.0, MOST_IN_HOSTS);
            self.in_hosts += (in_hosts - self.in_hosts) / HOSTS_MEMORY;
        }
        let stretch = base / LONG_PATH + self.in_hosts / SLOW_HOSTS;
        let stretch = stretch.max(self.packet_time / SLOW_LINK).max(1.0);
        let delay = span(self.loss.magnify(queue / stretch));
        let reading = Reading { base, queue, stretch, delay };

        let calm = self.params.band(delay) == Band::Low;
        self.calm_rounds = if calm { self.calm_rounds.saturating_add(1) } else { 0 };
        self.calm_below = (base + nanos(self.params.low()) * stretch) as u32;

        let phase = self.phase;
        self.phase = match phase {
            Phase::SlowStart => self.after_slow_start_round(&round, &reading),
            _ if self.should_pause(now, &round, &reading) => Phase::Pause,
            Phase::Pause => Phase::Hold(HOLD_ROUNDS),
            Phase::Hold(1) | Phase::Steady => Phase::Steady,
            Phase::Hold(rounds) => Phase::Hold(rounds - 1),
        };
        if phase != Phase::SlowStart {
            self.step(&round, &reading, phase == Phase::Steady && self.phase == Phase::Steady);
        }
        if self.phase != Phase::SlowStart {
            self.set_limits(&reading);
        }
    }

    /// Hands over to Timely once the queue is as long as Timely would keep it.
    fn after_slow_start_round(&mut self, round: &Round, reading: &Reading) -> Phase {
        // The packets of this round left under the window as it was before they grew it.
        let grown = if self.alarmed { 0 } else { round.acked_bytes.min(self.window / 2) };
        let speed = (self.window - grown) as f32 / reading.rtt();
        let queued = reading.delay >= self.params.fixed_point(rate(speed));
        // The window stands still for a round, to tell a queue from another sender's burst.
        let believed = core::mem::replace(&mut self.alarmed, queued) || round.lost_bytes > 0;
        if !(queued && believed) {
            return Phase::SlowStart;
        }
        let arrived = round.acked_bytes as f32 + self.packet_bytes as f32 / 2.0;
        let arrived = (arrived / round.settled_bytes()).min(1.0);
        self.state = State::new(self.params.clamp(rate(speed * arrived)));
        self.settled_rounds = 0;
        // On a long path a pause costs much, and a standing queue is a small part of the RTT.
        if round.limited && reading.base < LONG_PATH { Phase::Pause } else { Phase::Steady }
    }

    /// A queue drains fully only if most of its senders pause at once. So a sender pauses when its
    /// own check is due, and also when the queue shows that others are pausing, or that a newcomer
    /// needs them to.
    fn should_pause(&mut self, now: Instant, round: &Round, reading: &Reading) -> bool {
        let on_target = ON_TARGET.contains(&(reading.queue / self.target(reading)));
        let steady = self.phase == Phase::Steady;
        let mut pause = steady && !on_target && self.settled_rounds >= SETTLED_ROUNDS;
        pause |= self.base.has_fallen();
        if self.base.is_due(now) {
            if round.limited && self.calm_rounds == 0 {
                self.base.check(now);
                pause |= steady;
            } else {
                self.base.postpone(now);
            }
        }
        self.settled_rounds =
            if on_target && !pause { self.settled_rounds.saturating_add(1) } else { 0 };
        pause && round.limited
    }

    fn step(&mut self, round: &Round, reading: &Reading, steady: bool) {
        let before = self.state.rate();
        let overload = self.params.fixed_point(before) * OVERLOAD;
        let believed = core::mem::replace(&mut self.alarmed, reading.delay > overload);
        // A queue that a pause has shortened is no reason to speed up, but a long one is real.
        if !(steady || self.alarmed) {
            return;
        }
        let delay = if believed { reading.delay } else { reading.delay.min(overload) };
        let cycle = reading.rtt() + self.packet_bytes as f32 / self.speed();
        let sample = Sample::new(delay).with_cycle(span(cycle / reading.stretch));
        self.state = timely_cc::step(&self.params, self.state, sample);
        if !round.limited && self.state.rate() > before {
            self.state = self.state.with_rate(before);
        }
    }

    /// Sends at Timely's rate while the queue is on target, and like a window around it: slower as
    /// the queue grows. A bare rate would let the queue run on until the next update, and swing.
    fn set_limits(&mut self, reading: &Reading) {
        let (speed, packet, rtt) = (self.speed(), self.packet_bytes as f32, reading.rtt());
        let gap = packet / speed;
        let target = self.target(reading);
        let target_rtt = reading.base + target;
        let window = speed * target_rtt + packet;
        let pace = window / (rtt + gap * (1.0 + self.loss.scatter()));
        let pace = match self.phase {
            Phase::Pause => {
                // Not the measured RTT, which a stalled host can make as long as it likes.
                let pause = (2.0 * target_rtt).min(PAUSE + PAUSE_QUEUES * target);
                // If it is over within a round trip, a packet that is already in flight ends it.
                self.round.start = self.round.start - Nanos::from(span(target_rtt - pause));
                packet / (gap + pause)
            }
            Phase::Hold(_) => pace.min(speed * HOLD_SHARE),
            _ if window >= FINE_PACKETS * packet => pace.max(speed) * PACE_HEADROOM,
            _ => pace,
        };
        self.window = (window as u32).min(MAX_WINDOW);
        let bypass = self.phase == Phase::Steady
            && self.calm_rounds >= CALM_ROUNDS
            && self.window >= self.packets(UNPACED_PACKETS);
        let bits = ((pace * BITS_PER_SECOND) as u64).max(1);
        self.pace = NonZeroU64::new(bits).filter(|_| !bypass);
    }
}

impl Controller for Timely {
    fn on_start(&mut self, path: &Path) {
        *self = Self {
            base: BaseRtt::new(path.now, short(path.rtt)),
            round: Round::starting(path.now),
            loss: Loss::new(path.seed),
            packet_bytes: path.packet_bytes.max(1),
            packet_time: path.link_rate.map_or(0.0, |link| {
                path.packet_bytes as f32 * BITS_PER_SECOND / link.bits_per_second() as f32
            }),
            initial_packets: self.initial_packets,
            ..Self::new(self.params)
        };
        self.slow_start(self.initial_window());
    }

    #[inline]
    fn on_feedback(&mut self, feedback: &Feedback) {
        self.round.add(feedback);
        if feedback.limited && self.phase == Phase::SlowStart && !self.alarmed {
            self.window = self.window.saturating_add(feedback.acked_bytes).min(MAX_WINDOW);
        }
        let Some(sample) = feedback.rtt else { return };
        self.base.observe(short(sample.at_most));
        let rtt = short(sample.at_least);
        // With no queue, no loss and no wish to go faster, an update would change nothing.
        let uncongested = rtt < self.calm_below
            && self.pace.is_none()
            && !self.round.limited
            && self.round.lost_bytes == 0;
        if !uncongested && feedback.sent_at >= self.round.start {
            self.end_round(feedback.now, feedback.sent_at, rtt);
        }
    }

    #[inline]
    fn on_idle(&mut self, idle: Nanos) {
        if idle < IDLE_HALF_LIFE {
            return;
        }
        let half_life = IDLE_HALF_LIFE.as_nanos().max(4 * u64::from(self.base.nanos()));
        let halvings = (idle.as_nanos() / half_life).min(31);
        if halvings >= IDLE_RESTART || (halvings > 0 && self.window > self.initial_window()) {
            self.slow_start((self.window >> halvings).max(self.initial_window()));
        }
    }

    #[inline]
    fn window(&self) -> u32 {
        self.window
    }

    #[inline]
    fn rate(&self) -> Option<Rate> {
        self.pace.map(|bits| Rate::from_bits_per_second(bits.get()))
    }
}

/// Up to about four seconds, which keeps a session small.
#[inline]
fn short(span: Nanos) -> u32 {
    u32::try_from(span.as_nanos()).unwrap_or(u32::MAX)
}

fn span(nanos: f32) -> Duration {
    Duration::from_nanos(nanos as u64)
}

fn nanos(span: Duration) -> f32 {
    span.as_nanos() as u64 as f32
}

fn rate(speed: f32) -> timely_cc::Rate {
    timely_cc::Rate::from_bits_per_second(f64::from(speed * BITS_PER_SECOND))
}

#[cfg(test)]
mod tests;
