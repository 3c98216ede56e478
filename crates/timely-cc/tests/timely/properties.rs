//! What holds for any settings and any trace.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use timely_cc::{Config, Params, Rate, Sample, State, step, strategies};

use crate::seeded;

/// Runs flows that start at unequal rates through a fluid model of one link's queue.
/// Returns the final delay in seconds, and the rates.
fn share_link(params: &Params, capacity: f64, weights: &[f64], rounds: u32) -> (f64, Vec<f64>) {
    let total: f64 = weights.iter().sum();
    let start = |weight| State::new(Rate::from_bits_per_second(capacity * weight / total));
    let mut flows: Vec<State> = weights.iter().map(start).collect();
    let rate = |flow: &State| flow.rate().bits_per_second();
    let mut delay = params.low().as_secs_f64();
    for _ in 0..rounds {
        // In one round trip the queue grows by the share that the link cannot carry.
        delay = (delay * flows.iter().map(rate).sum::<f64>() / capacity).max(1e-6);
        let sample = Sample::new(Duration::from_secs_f64(delay));
        flows.iter_mut().for_each(|flow| *flow = step(params, *flow, sample));
    }
    (delay, flows.iter().map(rate).collect())
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn the_rate_is_finite_and_in_bounds(
        config in strategies::config(),
        start in strategies::rate(),
        trace in strategies::trace(60),
    ) {
        let params = Params::new(&config).unwrap();
        let mut state = State::new(start);
        for sample in trace {
            state = step(&params, state, sample);
            prop_assert!(config.min_rate <= state.rate() && state.rate() <= config.max_rate);
            prop_assert!(state.gradient(&params).is_finite());
        }
    }

    #[test]
    fn within_a_band_a_higher_sample_never_gives_a_higher_rate(
        params in strategies::params(),
        start in strategies::rate(),
        history in strategies::trace(10),
        mut rtts in vec(strategies::rtt(), 40),
    ) {
        let state = history.iter().fold(State::new(start), |state, s| step(&params, state, *s));
        let after = |rtt| step(&params, state, Sample::new(rtt)).rate().bits_per_second();
        // Samples close to the last one are those with a gradient between its limits.
        if let Some(last) = history.last() {
            rtts.extend((90..110).map(|percent| last.rtt() / 100 * percent));
        }
        rtts.sort();
        for pair in rtts.windows(2).filter(|pair| params.band(pair[0]) == params.band(pair[1])) {
            prop_assert!(after(pair[1]) <= after(pair[0]) * (1.0 + 1e-12), "at {pair:?}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn patched_flows_converge_to_equal_rates_at_the_fixed_point(
        gbps in 5.0..25.0_f64,
        weights in vec(1.0..20.0, 2..12),
    ) {
        let Config { beta, delta, low, .. } = Config::PATCHED;
        let (capacity, flows) = (gbps * 1e9, weights.len() as f64);
        let expected = low.as_secs_f64() * (1.0 + flows * delta.bits_per_second() / (beta * capacity));
        let stated = Params::PATCHED.fixed_point(Rate::from_bits_per_second(capacity / flows));
        prop_assert!((stated.as_secs_f64() / expected - 1.0).abs() < 1e-4);

        let (delay, rates) = share_link(&Params::PATCHED, capacity, &weights, 30_000);
        prop_assert!((delay / expected - 1.0).abs() < 0.01, "{delay} s, not {expected} s");
        for rate in rates {
            prop_assert!((rate * flows / capacity - 1.0).abs() < 0.01, "{rate} bit/s");
        }
    }
}
