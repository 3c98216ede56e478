//! Each rule against a figure worked out from its equation.

use timely_cc::{Config, Hyperactive, Params, Rate, Sample, State, step};

use crate::micros;

/// The rates, in Mbit/s, that a flow at `mbps` has after each of `samples`.
fn rates<const N: usize>(params: &Params, mbps: f64, samples: [Sample; N]) -> [f64; N] {
    let mut state = State::new(Rate::from_mbps(mbps));
    samples.map(|sample| {
        state = step(params, state, sample);
        state.rate().bits_per_second() / 1e6
    })
}

fn rtt(rtt: u64) -> Sample {
    Sample::new(micros(rtt))
}

#[track_caller]
fn assert_close<const N: usize>(actual: [f64; N], expected: [f64; N]) {
    let close = actual.iter().zip(expected).all(|(a, e)| (a - e).abs() < 0.005);
    assert!(close, "{actual:?} is not {expected:?}");
}

#[test]
fn the_moving_average_starts_from_the_first_sample() {
    let mut config = Config::PATCHED;
    config.alpha = 0.48;
    config.min_rtt = micros(1);
    let params = Params::new(&config).unwrap();
    let mut state = State::new(Rate::from_gbps(1.0));
    let averages = [351, 50, 352, 83, 86].map(|sample| {
        state = step(&params, state, rtt(sample));
        state.gradient(&params)
    });
    assert_close(averages, [0.0, -144.48, 69.83, -92.81, -46.82]);
}

#[test]
fn the_outer_bands_add_delta_and_cut_by_the_excess() {
    assert_close(rates(&Params::ORIGINAL, 1000.0, [rtt(49), rtt(1000)]), [1010.0, 606.0]);
    assert_close(rates(&Params::PATCHED, 1000.0, [rtt(49), rtt(1000)]), [1010.0, 1005.96]);
}

#[test]
fn the_original_cuts_by_the_gradient() {
    // g = 0.875 × 4 / 20.
    assert_close(rates(&Params::ORIGINAL, 990.0, [rtt(100), rtt(104)]), [1000.0, 860.0]);
}

#[test]
fn the_original_adds_five_deltas_after_five_in_a_row() {
    let expected = [1010.0, 1020.0, 1030.0, 1040.0, 1090.0, 1140.0];
    assert_close(rates(&Params::ORIGINAL, 1000.0, [rtt(100); 6]), expected);
}

#[test]
fn the_patched_weight_runs_from_a_gradient_of_minus_a_quarter_to_a_quarter() {
    let mut config = Config::PATCHED;
    config.alpha = 1.0;
    let params = Params::new(&config).unwrap();
    // At 150 µs the error is 2, so the rate becomes 10 (1 − w) + 1000 (1 − 0.016 w).
    let after = |previous| {
        let state = step(&params, State::new(Rate::MAX), rtt(previous));
        let state = step(&params, state.with_rate(Rate::from_gbps(1.0)), rtt(150));
        state.rate().bits_per_second() / 1e6
    };
    let expected = [1010.0, 1010.0, 1002.2, 997.0, 984.0, 984.0];
    assert_close([170, 155, 152, 150, 145, 100].map(after), expected);
}

#[test]
fn erpc_at_most_halves_and_has_a_floor() {
    let expected = [400.0, 200.0, 120.0];
    assert_close(rates(&Params::ERPC, 360.0, [rtt(60), rtt(400), rtt(900)]), expected);
}

#[test]
fn frequent_samples_make_smaller_updates() {
    let samples = [5, 20, 80].map(|elapsed| rtt(20).with_elapsed(micros(elapsed)));
    assert_close(rates(&Params::PATCHED, 1000.0, samples), [1002.5, 1012.5, 1022.5]);
}

#[test]
fn a_long_cycle_makes_smaller_updates_up_to_the_high_threshold() {
    let samples = [20, 1000].map(|delay| rtt(delay).with_cycle(micros(500)));
    assert_close(rates(&Params::ORIGINAL, 999.0, samples), [1000.0, 600.0]);
}

#[test]
fn delta_follows_the_root_of_the_rate() {
    assert_close(rates(&Params::RONDO, 1000.0, [rtt(0)]), [1250.0]);
    assert_close(rates(&Params::RONDO, 16_000.0, [rtt(0)]), [17_000.0]);
}

#[test]
fn the_increase_doubles_while_there_is_room_up_to_its_limit() {
    let mut config = Config::PATCHED;
    config.hyperactive = Hyperactive::Doubling { after: 2 };
    config.max_increase = 0.25;
    let params = Params::new(&config).unwrap();
    let samples = [40, 40, 40, 40, 50, 40].map(rtt);
    assert_close(rates(&params, 100.0, samples), [110.0, 120.0, 140.0, 175.0, 175.0, 185.0]);
}
