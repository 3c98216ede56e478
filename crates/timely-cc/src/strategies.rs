//! [`proptest`](mod@proptest) strategies for settings, RTT traces and feedback, all synthetic.
//!
//! [`settings`], [`path`] and [`events`] drive a whole [`Controller`]:
//!
//! ```
//! use proptest::prelude::*;
//! use timely_cc::{Controller, Rate, Settings, strategies};
//!
//! let mut mine = Settings::default();
//! mine.timely.min_rate = Rate::from_mbps(50.0);
//!
//! proptest!(|(path in strategies::path(), events in strategies::events(50))| {
//!     let mut controller = Controller::new(&mine).unwrap();
//!     controller.on_start(&path);
//!     for event in events {
//!         event.apply(&mut controller);
//!         let rate = controller.pacing_rate();
//!         prop_assert!(rate.is_none_or(|rate| rate.bits_per_second() >= 50_000_000));
//!     }
//! });
//! ```
//!
//! [`params`] and [`trace`] drive the rate update alone:
//!
//! ```
//! use proptest::prelude::*;
//! use timely_cc::{Config, Params, Rate, State, step, strategies};
//!
//! let mut mine = Config::PATCHED;
//! mine.max_decrease = 0.25;
//! let mine = Params::new(&mine).unwrap();
//!
//! proptest!(|(trace in strategies::trace(50))| {
//!     let mut state = State::new(Rate::from_gbps(10.0));
//!     for sample in trace {
//!         let before = state.rate().bits_per_second();
//!         state = step(&mine, state, sample);
//!         prop_assert!(state.rate().bits_per_second() >= 0.749 * before);
//!     }
//! });
//! ```

use core::num::NonZeroU16;
use core::time::Duration;
use std::vec::Vec;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use crate::{
    Algorithm, Config, Controller, Feedback, Hyperactive, Params, Path, Rate, RttSample, Sample,
    Settings, Span, Time,
};

/// Values from `least` to `most`, with each order of magnitude equally likely.
fn spread(least: f64, most: f64) -> impl Strategy<Value = f64> {
    (libm::log(least)..=libm::log(most)).prop_map(move |log| libm::exp(log).clamp(least, most))
}

/// Delays from 100 ns to 100 ms.
fn delay() -> impl Strategy<Value = Duration> {
    spread(1e2, 1e8).prop_map(|nanos| Duration::from_nanos(nanos as u64))
}

/// Rates from 1 kbit/s to 1 Tbit/s.
pub fn rate() -> impl Strategy<Value = Rate> {
    spread(1e3, 1e12).prop_map(Rate::from_bits_per_second)
}

/// RTTs: mostly from 100 ns to 100 ms, and now and then zero or the longest `Duration`.
pub fn rtt() -> impl Strategy<Value = Duration> {
    prop_oneof![30 => delay(), 1 => Just(Duration::ZERO), 1 => Just(Duration::MAX)]
}

/// Valid settings: the presets, and sets with every field drawn.
pub fn config() -> impl Strategy<Value = Config> {
    const PRESETS: &[Config] = &[Config::ORIGINAL, Config::PATCHED, Config::ERPC, Config::RONDO];
    let fraction = || spread(1e-3, 1.0);
    let doubling = || (0..10_u8).prop_map(|after| Hyperactive::Doubling { after });
    let gradient =
        (0..10_u8, 1..10_u8).prop_map(|(after, factor)| Hyperactive::Gradient { after, factor });
    let rules = prop_oneof![
        (Just(Algorithm::Original), prop_oneof![Just(Hyperactive::Off), doubling(), gradient]),
        (Just(Algorithm::Patched), prop_oneof![Just(Hyperactive::Off), doubling()]),
    ];
    let gains = (fraction(), fraction(), rate(), option::of(rate()));
    let delays = (delay(), delay(), delay(), delay());
    let limits = (fraction(), option::of(spread(1e-2, 10.0)), rate(), rate());
    let drawn = (rules, gains, delays, limits).prop_map(|(rules, gains, delays, limits)| {
        let (algorithm, hyperactive) = rules;
        let (alpha, beta, delta, delta_pivot) = gains;
        let (one, other, reference, min_rtt) = delays;
        let (max_decrease, max_increase, slow, fast) = limits;
        let (min_rate, max_rate) = if slow <= fast { (slow, fast) } else { (fast, slow) };
        Config {
            algorithm,
            alpha,
            beta,
            delta,
            delta_pivot,
            low: one.min(other),
            high: one.max(other),
            reference,
            min_rtt,
            hyperactive,
            max_decrease,
            max_increase: max_increase.unwrap_or(f64::INFINITY),
            min_rate,
            max_rate,
        }
    });
    prop_oneof![1 => select(PRESETS), 3 => drawn]
}

/// [`config`], checked.
pub fn params() -> impl Strategy<Value = Params> {
    config().prop_map(|config| Params::new(&config).expect("the strategy draws valid settings"))
}

/// Samples of any [`rtt`], with and without an elapsed time and a cycle.
pub fn sample() -> impl Strategy<Value = Sample> {
    (rtt(), option::of(rtt()), option::of(rtt())).prop_map(|(rtt, elapsed, cycle)| {
        Sample::new(rtt)
            .with_elapsed(elapsed.unwrap_or(Duration::MAX))
            .with_cycle(cycle.unwrap_or_default())
    })
}

/// Traces of up to `max_len` samples: either unrelated ones, or a queue that wanders above a base
/// RTT, with rare spikes.
pub fn trace(max_len: usize) -> impl Strategy<Value = Vec<Sample>> {
    let moves = vec((-1.0..=1.0, option::weighted(0.02, delay())), 0..=max_len);
    let wandering = (delay(), spread(1e-7, 1e-4), moves).prop_map(|(base, stride, moves)| {
        let mut queue = 0.0_f64;
        let sample = |(direction, spike): (f64, Option<Duration>)| {
            queue = (queue + direction * stride).max(0.0);
            Sample::new(base + Duration::from_secs_f64(queue) + spike.unwrap_or_default())
        };
        moves.into_iter().map(sample).collect()
    });
    prop_oneof![vec(sample(), 0..=max_len), wandering]
}

/// Valid settings of the whole controller: the default, and sets with every field drawn.
pub fn settings() -> impl Strategy<Value = Settings> {
    let packets = || spread(1.0, 1e3).prop_map(|n| NonZeroU16::MIN.saturating_add(n as u16 - 1));
    let start = (config(), packets(), 1..10_u8);
    let stretch = (delay(), delay(), delay());
    let pacer = (1..30_u8, 0..100_u16, 0..100_u16, spread(1.0, 16.0));
    let scheduled = (spread(1.0, 16.0), 0.0..=16.0);
    let signals = (spread(1e-3, 1.0), spread(1e-2, 1e3), spread(1e-4, 1.0));
    let idle = (delay(), 1..=31_u8);
    let groups = (start, stretch, pacer, scheduled, signals, idle);
    let drawn = groups.prop_map(|(start, stretch, pacer, scheduled, signals, idle)| Settings {
        timely: start.0,
        initial_window_packets: start.1,
        overload_factor: start.2,
        stretch_beyond_rtt: stretch.0,
        stretch_beyond_packet_time: stretch.1,
        stretch_beyond_host_delay: stretch.2,
        bypass_after_rounds: pacer.0,
        bypass_min_packets: pacer.1,
        headroom_min_packets: pacer.2,
        pacing_headroom: pacer.3,
        scheduled_stretch: scheduled.0,
        noise_margin: scheduled.1,
        mark_gain: signals.0,
        loss_weight: signals.1,
        loss_tolerance: signals.2,
        idle_half_life: idle.0,
        idle_restart_half_lives: idle.1,
    });
    prop_oneof![1 => Just(Settings::RONDO), 3 => drawn]
}

/// Paths that start at [`Time::ZERO`], with any [`rtt`], with or without a link [`rate`], and with
/// either kind of receiver.
pub fn path() -> impl Strategy<Value = Path> {
    (rtt(), 64..=9000_u32, option::of(rate()), any::<(u64, bool)>()).prop_map(
        |(rtt, packet_bytes, link_rate, (seed, is_scheduled))| Path {
            link_rate,
            is_scheduled,
            seed,
            ..Path::new(Time::ZERO, rtt.into(), packet_bytes)
        },
    )
}

/// Something that a sender tells a started [`Controller`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// For [`Controller::on_feedback`].
    Feedback(Feedback),
    /// For [`Controller::on_idle`].
    Idle(Span),
}

impl Event {
    /// Tells `controller`.
    pub fn apply(&self, controller: &mut Controller) {
        match self {
            Self::Feedback(feedback) => controller.on_feedback(feedback),
            Self::Idle(idle) => controller.on_idle(*idle),
        }
    }
}

/// Up to `max_len` events, in order of time from [`Time::ZERO`].
///
/// The RTT stays at a base, or at a queue above it, for some tens of events at a time, so that a
/// controller passes through all its phases. Among them are spikes, losses, marks, feedback with no sample,
/// and idleness. The events do not react to the controller; [`model`](crate::model) does.
pub fn events(max_len: usize) -> impl Strategy<Value = Vec<Event>> {
    let bytes = || spread(1e1, 1e7).prop_map(|bytes| bytes as u32);
    let rare = |delay| option::weighted(0.03, delay);
    let new_queue = option::weighted(0.05, option::of(delay()));
    let delays = (new_queue, option::weighted(0.02, rtt()), rare(delay()), rare(delay()));
    let flags = (prop::bool::weighted(0.95), prop::bool::weighted(0.9), prop::bool::weighted(0.8));
    let signals = (option::weighted(0.05, bytes()), option::weighted(0.05, bytes()));
    let draws = vec((delays, bytes(), signals, flags), 0..=max_len);
    (delay(), draws).prop_map(|(base, draws)| {
        let (mut now, mut queue, mut events) = (Time::ZERO, Duration::ZERO, Vec::new());
        for (delays, acked_bytes, (lost_bytes, marked_bytes), flags) in draws {
            let (new_queue, spike, in_hosts, idle) = delays;
            let (sampled, limited, ends_round) = flags;
            if let Some(idle) = idle {
                now = now + idle.into();
                events.push(Event::Idle(idle.into()));
                continue;
            }
            queue = new_queue.map_or(queue, Option::unwrap_or_default);
            let at_least = spike.unwrap_or(base + queue);
            let at_most = at_least.saturating_add(in_hosts.unwrap_or_default()).into();
            now = now + ((base + queue) / if ends_round { 1 } else { 8 }).into();
            events.push(Event::Feedback(Feedback {
                now,
                sent_at: now - Span::from(base + queue),
                rtt: sampled.then_some(RttSample::between(at_least.into(), at_most)),
                acked_bytes,
                lost_bytes: lost_bytes.unwrap_or(0),
                marked_bytes: marked_bytes.unwrap_or(0).min(acked_bytes),
                limited,
            }));
        }
        events
    })
}
