//! The settings of the whole controller.

use core::num::NonZeroU16;
use core::time::Duration;

use crate::ConfigError::{self, NotPositive, OutOfRange};
use crate::{Config, Span};

/// The settings of a [`Controller`](crate::Controller). Start from the default, which is Rondo's,
/// and check the result with [`Controller::new`](crate::Controller::new).
///
/// Each controller holds a checked copy of about 110 bytes, whatever the values.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// The rate update, with the floor and the ceiling. Its thresholds are queueing delays, counted
    /// from the path's base RTT. The default is [`Config::RONDO`].
    pub timely: Config,
    /// How many packets a new or long-idle flow may send before it hears back. The default is 4: a
    /// thousand flows that start at once then fit in 6 MB of switch buffer.
    pub initial_window_packets: NonZeroU16,
    /// A delay beyond this multiple of the target counts in full only if the next round's is as
    /// high, since one stalled host looks like an overload. At least 1. The default is 2, which
    /// ordinary swings of the queue do not reach.
    pub overload_factor: u8,

    /// On a path with a longer base RTT, the thresholds stretch in proportion. Flows converge by a
    /// share of threshold ÷ RTT each round, which would otherwise dwindle. The default is 100 µs,
    /// which leaves most paths within a datacenter unstretched, and so equal.
    pub stretch_beyond_rtt: Duration,
    /// The thresholds also stretch on a local link that takes longer than this for a packet. The
    /// default is 8 µs, so that the target queue always covers two packets.
    pub stretch_beyond_packet_time: Duration,
    /// The thresholds also stretch where a round trip spends longer than this inside the hosts.
    /// The default is 50 µs: slower hosts send and acknowledge in bursts, and only a longer queue
    /// keeps the link busy between them.
    pub stretch_beyond_host_delay: Duration,

    /// The pacer is bypassed after this many rounds in a row without a queue. At least 1. The
    /// default is 8, so that a queue which empties for a moment does not set off bursts.
    pub bypass_after_rounds: u8,
    /// The pacer is bypassed only with a window of this many packets. The default is 4, as a
    /// smaller window is too coarse to set the rate.
    pub bypass_min_packets: u16,
    /// A window of this many packets sets the rate by itself, and the pacer only breaks up bursts.
    /// The default is 8, where one packet more or less changes the rate by about an eighth.
    pub headroom_min_packets: u16,
    /// With such a window, the pacer runs this many times as fast as the rate. From 1 to 16. The
    /// default is 1.1: enough not to interfere with the window, and still smooth.
    pub pacing_headroom: f64,

    /// With a receiver that schedules its own link, the thresholds stretch at least this much, and
    /// so does `stretch_beyond_rtt`. From 1 to 16. The default is 3, which puts them above the
    /// bursts that such a receiver lets through unscheduled, and above noise too slight to measure.
    pub scheduled_stretch: f64,
    /// The reference delay is at least this multiple of the noise that the flow has measured. From
    /// 0, which takes all delay for a queue, to 16. The default is 1.25. It applies only with such a
    /// receiver, as among many flows those that send the least cannot measure noise.
    pub noise_margin: f64,

    /// A round in which every packet is marked cuts the rate by at most this share. From 0 to 1. The
    /// default is 0.12: marks come in spells of two or three rounds, and the cuts of one spell then
    /// do not quite empty the queue.
    pub mark_gain: f64,
    /// A loss that comes with a queue counts as this many marks. From 0 to 1000. The default is 6,
    /// at which flows that share a shallow buffer lose a few percent.
    pub loss_weight: f64,
    /// Up to this share of bytes may be lost with no queue, and be put down to chance. From 0 to 1.
    /// The default is 0.06.
    pub loss_tolerance: f64,

    /// The window halves for each such span of idleness, or for each four base RTTs if that is
    /// longer. At most 4 s. The default is 1 ms, in which a datacenter's traffic can change
    /// entirely, while calls that follow one another keep their window.
    pub idle_half_life: Duration,
    /// After this many half-lives, even a flow that was slower than a new one starts afresh. From 1
    /// to 31. The default is 16, so that a short rest does not free the senders of a large incast.
    pub idle_restart_half_lives: u8,
}

impl Settings {
    /// Rondo's default.
    pub const RONDO: Self = Self {
        timely: Config::RONDO,
        initial_window_packets: NonZeroU16::new(4).unwrap(),
        overload_factor: 2,
        stretch_beyond_rtt: Duration::from_micros(100),
        stretch_beyond_packet_time: Duration::from_micros(8),
        stretch_beyond_host_delay: Duration::from_micros(50),
        bypass_after_rounds: 8,
        bypass_min_packets: 4,
        headroom_min_packets: 8,
        pacing_headroom: 1.1,
        scheduled_stretch: 3.0,
        noise_margin: 1.25,
        mark_gain: 0.12,
        loss_weight: 6.0,
        loss_tolerance: 0.06,
        idle_half_life: Duration::from_millis(1),
        idle_restart_half_lives: 16,
    };

    /// Checks all but `timely`, which `Params::new` does.
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        let within = |name, value: f64, least: u32, most: u32| {
            let holds = (f64::from(least)..=f64::from(most)).contains(&value);
            (holds, OutOfRange { name, least, most })
        };
        let positive = |name, span: Duration| (!span.is_zero(), NotPositive(name));
        let checks = [
            (self.overload_factor > 0, NotPositive("overload_factor")),
            positive("stretch_beyond_rtt", self.stretch_beyond_rtt),
            positive("stretch_beyond_packet_time", self.stretch_beyond_packet_time),
            positive("stretch_beyond_host_delay", self.stretch_beyond_host_delay),
            (self.bypass_after_rounds > 0, NotPositive("bypass_after_rounds")),
            within("pacing_headroom", self.pacing_headroom, 1, 16),
            within("loss_tolerance", self.loss_tolerance, 0, 1),
            within("scheduled_stretch", self.scheduled_stretch, 1, 16),
            within("noise_margin", self.noise_margin, 0, 16),
            within("mark_gain", self.mark_gain, 0, 1),
            within("loss_weight", self.loss_weight, 0, 1000),
            positive("idle_half_life", self.idle_half_life),
            (
                self.idle_half_life.as_nanos() <= 4_000_000_000,
                ConfigError::TooLong("idle_half_life"),
            ),
            within("idle_restart_half_lives", self.idle_restart_half_lives.into(), 1, 31),
        ];
        checks.into_iter().try_for_each(|(holds, error)| if holds { Ok(()) } else { Err(error) })
    }
}

impl Default for Settings {
    /// [`Settings::RONDO`].
    fn default() -> Self {
        Self::RONDO
    }
}

/// [`Settings`] less `timely`, in the compact form that a controller holds. Times are nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tuning {
    pub(super) initial_window_packets: NonZeroU16,
    pub(super) overload_factor: u8,
    pub(super) stretch_beyond_rtt: f32,
    pub(super) stretch_beyond_packet_time: f32,
    pub(super) stretch_beyond_host_delay: f32,
    pub(super) bypass_after_rounds: u8,
    pub(super) bypass_min_packets: u16,
    pub(super) headroom_min_packets: u16,
    pub(super) pacing_headroom: f32,
    pub(super) scheduled_stretch: f32,
    pub(super) noise_margin: f32,
    pub(super) mark_gain: f32,
    pub(super) loss_weight: f32,
    pub(super) loss_tolerance: f32,
    pub(super) idle_half_life: u32,
    pub(super) idle_restart_half_lives: u8,
}

impl Tuning {
    /// `settings` must have passed [`Settings::check`].
    pub(super) fn new(settings: &Settings) -> Self {
        use crate::sample::nanos;
        Self {
            initial_window_packets: settings.initial_window_packets,
            overload_factor: settings.overload_factor,
            stretch_beyond_rtt: nanos(settings.stretch_beyond_rtt),
            stretch_beyond_packet_time: nanos(settings.stretch_beyond_packet_time),
            stretch_beyond_host_delay: nanos(settings.stretch_beyond_host_delay),
            bypass_after_rounds: settings.bypass_after_rounds,
            bypass_min_packets: settings.bypass_min_packets,
            headroom_min_packets: settings.headroom_min_packets,
            pacing_headroom: settings.pacing_headroom as f32,
            scheduled_stretch: settings.scheduled_stretch as f32,
            noise_margin: settings.noise_margin as f32,
            mark_gain: settings.mark_gain as f32,
            loss_weight: settings.loss_weight as f32,
            loss_tolerance: settings.loss_tolerance as f32,
            idle_half_life: Span::from(settings.idle_half_life).as_nanos_u32(),
            idle_restart_half_lives: settings.idle_restart_half_lives,
        }
    }
}
