//! [`proptest`](mod@proptest) strategies for settings and RTT traces. The traces are synthetic.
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

use core::time::Duration;
use std::vec::Vec;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use crate::{Algorithm, Config, Hyperactive, Params, Rate, Sample};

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
