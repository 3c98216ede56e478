//! The whole controller: Timely's rate update, driving a window and a pacing rate.
//!
//! Inside, times are nanoseconds, sizes are bytes, and speeds are bytes per nanosecond.

mod base_rtt;
mod bounds;
mod contest;
mod input;
mod noise;
mod pause;
mod reading;
mod rival;
mod round;
mod settings;
mod signals;
mod update;

use core::num::NonZeroU16;

use base_rtt::BaseRtt;
use bounds::Bounds;
use contest::{Contest, Lookout};
pub use input::{Feedback, Path, RttSample};
use noise::Noise;
use reading::Hosts;
use round::Round;
pub use settings::Settings;
use settings::Tuning;
use signals::Signals;

use crate::{ConfigError, PacingRate, Params, Rate, Span, State, Time};

/// Leaves a sender room to count its bytes in flight in 32 bits.
const MAX_WINDOW: u32 = 1 << 30;
/// One byte per nanosecond.
const BITS_PER_SECOND: f32 = 8e9;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    /// The window doubles each round trip until a queue forms.
    SlowStart,
    /// Timely sets the rate.
    Steady,
    /// The flow stops briefly, so that the queue drains and the base RTT shows.
    Pause,
    /// It does not refill the queue for so many more rounds, so that other flows see that too.
    Hold(u8),
    /// Another flow keeps the buffer full, so loss alone sets the rate.
    Contest(Contest),
}

/// One flow's congestion controller: acknowledgements in, a window and a pacing rate out.
///
/// It gives [`step`](crate::step) the queueing delay once a round trip. Around that it adds slow
/// start, the window, a margin for noise, responses to ECN marks, loss, idleness and loss-based
/// rivals, and short pauses that keep the base RTT true.
///
/// Call [`on_start`](Self::on_start) before the first packet, [`on_feedback`](Self::on_feedback) for
/// each acknowledgement or loss, and [`on_idle`](Self::on_idle) when sending resumes. Send a packet
/// only if both [`window`](Self::window) and [`pacing_rate`](Self::pacing_rate) allow it.
///
/// # The floor and the ceiling
///
/// A pacing rate always lies between [`min_rate`](crate::Config::min_rate) and
/// [`max_rate`](crate::Config::max_rate), and from the first RTT sample on the window leaves room for
/// `min_rate`. The pacer is bypassed only if the ceiling is out of reach anyway: at or above the
/// path's [`link_rate`](Path::link_rate), or the default of 1600 Gbit/s. So the presets with a ceiling
/// of 100 Gbit/s bypass it on a link known to be no faster, and are paced on any other.
#[derive(Clone, Debug)]
pub struct Controller {
    params: Params,
    tuning: Tuning,
    bounds: Bounds,
    state: State,
    base: BaseRtt,
    round: Round,
    noise: Noise,
    signals: Signals,
    lookout: Lookout,
    hosts: Hosts,
    pause: pause::Trigger,
    pacing_rate: Option<PacingRate>,
    window: u32,
    /// RTTs below this show no queue.
    queue_threshold: u32,
    /// RTTs above this show a queue that is beyond the noise, and as long as Timely keeps one.
    standing_threshold: u32,
    last_rtt: u32,
    packet_bytes: u32,
    rounds_without_queue: u8,
    /// The last round's delay was high: at the target in slow start, or an overload after it. One
    /// burst or stall can cause that, so it takes two such rounds in a row to count.
    delay_was_high: bool,
    is_scheduled: bool,
    phase: Phase,
}

impl Default for Controller {
    /// A controller with [`Settings::RONDO`].
    fn default() -> Self {
        Self::from(Params::RONDO)
    }
}

impl From<Params> for Controller {
    /// A controller with another rate update, and the other [`Settings`] at their defaults.
    fn from(params: Params) -> Self {
        Self::unstarted(params, Tuning::new(&Settings::RONDO))
    }
}

impl Controller {
    /// Checks `settings`. Clone the result for each flow.
    ///
    /// # Errors
    /// Names the first setting that is out of range.
    pub fn new(settings: &Settings) -> Result<Self, ConfigError> {
        let params = Params::new(&settings.timely)?;
        settings.check()?;
        Ok(Self::unstarted(params, Tuning::new(settings)))
    }

    /// The same, with another [`Settings::initial_window_packets`].
    #[must_use]
    pub fn with_initial_window(mut self, packets: NonZeroU16) -> Self {
        self.tuning.initial_window_packets = packets;
        self
    }

    /// Starts a flow on `path`, and forgets any earlier one.
    pub fn on_start(&mut self, path: &Path) {
        let packet_time = path.link_rate.map_or(0.0, |link| {
            path.packet_bytes as f32 * BITS_PER_SECOND / (link.bits_per_second() as f32).max(1.0)
        });
        *self = Self {
            bounds: Bounds::new(&self.params, path.link_rate),
            base: BaseRtt::new(path.now, path.rtt.as_nanos_u32()),
            round: Round::starting(path.now),
            noise: Noise::new(
                path.link_rate.map(|_| packet_time / path.packet_bytes.max(1) as f32),
            ),
            signals: Signals::new(path.seed),
            is_scheduled: path.is_scheduled,
            hosts: Hosts::new(packet_time),
            packet_bytes: path.packet_bytes.max(1),
            ..Self::unstarted(self.params, self.tuning)
        };
        self.enter_slow_start(self.initial_window());
    }

    /// Takes in packets that were acknowledged or declared lost.
    #[inline(always)]
    pub fn on_feedback(&mut self, feedback: &Feedback) {
        self.round.add(feedback);
        if feedback.limited && self.phase == Phase::SlowStart && !self.delay_was_high {
            self.window = self.window.saturating_add(feedback.acked_bytes).min(MAX_WINDOW);
        }
        let Some(sample) = feedback.rtt else {
            return self.observe_straggler(feedback.now, feedback.sent_at, feedback.acked_bytes);
        };
        self.base.observe(sample.at_most.as_nanos_u32());
        let rtt = sample.at_least.as_nanos_u32();
        self.last_rtt = rtt;
        if rtt < self.queue_threshold && self.is_at_ease() {
            return;
        }
        if self.is_scheduled {
            self.observe_noise(feedback.sent_at, feedback.acked_bytes, rtt);
        }
        if feedback.sent_at >= self.round.start {
            self.end_round(feedback.now, feedback.sent_at, rtt);
        }
    }

    /// The round trip below which an acknowledgement changes neither the window nor the rate, if it
    /// reports no loss or mark and the sender was not held back. A sender may give such feedback in
    /// sums, with only a sample now and then. It is `None` while any feedback may change them.
    #[inline]
    pub fn bypass_rtt(&self) -> Option<Span> {
        self.is_at_ease().then(|| Span::from_nanos(self.queue_threshold.into()))
    }

    /// Whether there is no pacing, no loss, no mark and no wish to go faster.
    #[inline(always)]
    fn is_at_ease(&self) -> bool {
        self.pacing_rate.is_none()
            && !self.round.limited
            && self.round.lost_bytes | self.round.marked_bytes == 0
    }

    /// Sending resumes after `idle` with nothing to send and nothing in flight.
    #[inline]
    pub fn on_idle(&mut self, idle: Span) {
        if idle.as_nanos() >= self.tuning.idle_half_life.into() {
            self.decay(idle);
        }
    }

    /// How many bytes may be in flight. A packet may start while fewer are, so one always can.
    #[inline]
    pub fn window(&self) -> u32 {
        self.window
    }

    /// The rate to pace at, or `None` to bypass the pacer. Apply a new rate to the wait that is
    /// under way: below one packet a round trip, that wait is all there is to control.
    #[inline]
    pub fn pacing_rate(&self) -> Option<PacingRate> {
        self.pacing_rate
    }

    /// The rate that Timely's update has arrived at, from which the window and the pacing rate
    /// follow. It is `None` in slow start.
    pub fn timely_rate(&self) -> Option<Rate> {
        (self.phase != Phase::SlowStart).then(|| self.state.rate())
    }

    /// Whether a queue stands on the path now, going by the last sample, marks and losses. One that
    /// a loss-based flow keeps full does not count, as holding back would not shorten it.
    pub fn sees_queue(&self) -> bool {
        self.last_rtt > self.standing_threshold || self.signals.is_pressed()
    }

    /// The estimate of the most that noise adds to a round trip.
    pub fn noise(&self) -> Span {
        Span::from_nanos(self.noise.level() as u64)
    }

    /// The estimate of the path's round trip with no queue.
    pub fn base_rtt(&self) -> Span {
        Span::from_nanos(self.base.nanos().into())
    }

    fn unstarted(params: Params, tuning: Tuning) -> Self {
        let bounds = Bounds::new(&params, None);
        Self {
            params,
            tuning,
            bounds,
            state: State::new(Rate::MAX),
            base: BaseRtt::new(Time::ZERO, u32::MAX),
            round: Round::starting(Time::ZERO),
            noise: Noise::default(),
            signals: Signals::new(0),
            is_scheduled: false,
            lookout: Lookout::default(),
            hosts: Hosts::new(0.0),
            pause: pause::Trigger::default(),
            pacing_rate: bounds.bypass(),
            window: 1,
            queue_threshold: 0,
            standing_threshold: u32::MAX,
            last_rtt: 0,
            packet_bytes: 1,
            rounds_without_queue: 0,
            delay_was_high: false,
            phase: Phase::SlowStart,
        }
    }

    fn packets(&self, count: u16) -> u32 {
        self.packet_bytes.saturating_mul(count.into()).min(MAX_WINDOW)
    }

    fn initial_window(&self) -> u32 {
        self.packets(self.tuning.initial_window_packets.get())
    }

    /// Packets stay in flight for `rtt` in the network, and for the delay in the hosts as well.
    fn window_for_floor(&self, rtt: f32) -> u32 {
        (self.bounds.min_window(rtt + self.hosts.delay()) as u32).min(MAX_WINDOW)
    }

    fn enter_slow_start(&mut self, window: u32) {
        (self.phase, self.delay_was_high) = (Phase::SlowStart, false);
        (self.window, self.pacing_rate) = (window, self.bounds.bypass());
        self.noise.interrupt();
    }

    fn decay(&mut self, idle: Span) {
        let base = self.base.nanos();
        let half_life = u64::from(self.tuning.idle_half_life).max(4 * u64::from(base));
        let halvings = (idle.as_nanos() / half_life).min(31);
        let restart = halvings >= self.tuning.idle_restart_half_lives.into();
        if restart || (halvings > 0 && self.window > self.initial_window()) {
            let for_floor = self.window_for_floor(base as f32).min(self.window);
            let decayed = self.window >> halvings;
            self.enter_slow_start(decayed.max(for_floor).max(self.initial_window()));
        }
    }
}
