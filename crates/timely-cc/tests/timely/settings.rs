//! Bad settings are refused by name.

use std::time::Duration;

use timely_cc::{Config, Hyperactive, Params, Rate};

#[track_caller]
fn assert_refused(change: impl FnOnce(&mut Config), message: &str) {
    let mut config = Config::RONDO;
    change(&mut config);
    let error = Params::new(&config).unwrap_err().to_string();
    assert!(error.starts_with(message), "{error}");
}

#[test]
fn fractions_must_lie_above_zero_and_up_to_one() {
    for bad in [0.0, 1e-300, -0.5, 1.01, f64::NAN, f64::INFINITY] {
        assert_refused(|c| c.alpha = bad, "`alpha` must be above 0 and at most 1");
        assert_refused(|c| c.beta = bad, "`beta` must be above 0 and at most 1");
        assert_refused(|c| c.max_decrease = bad, "`max_decrease` must be above 0 and at most 1");
    }
}

#[test]
fn zeros_are_refused() {
    let none = Rate::from_bits_per_second(f64::NAN);
    assert_refused(|c| c.low = Duration::ZERO, "`low` must be above zero");
    assert_refused(|c| c.reference = Duration::ZERO, "`reference` must be above zero");
    assert_refused(|c| c.min_rtt = Duration::ZERO, "`min_rtt` must be above zero");
    assert_refused(|c| c.max_increase = f64::NAN, "`max_increase` must be above zero");
    assert_refused(|c| c.delta = none, "`delta` must be at least 1 bit/s");
    assert_refused(|c| c.delta_pivot = Some(none), "`delta_pivot` must be at least 1 bit/s");
    assert_refused(|c| c.min_rate = none, "`min_rate` must be at least 1 bit/s");
    assert_refused(
        |c| c.hyperactive = Hyperactive::Gradient { after: 5, factor: 0 },
        "`hyperactive.factor` must be above zero",
    );
}

#[test]
fn contradictions_are_refused() {
    assert_refused(|c| c.low = Duration::from_secs(1), "`low` must not exceed `high`");
    assert_refused(|c| c.min_rate = Rate::MAX, "`min_rate` must not exceed `max_rate`");
    assert_refused(
        |c| c.hyperactive = Config::ORIGINAL.hyperactive,
        "`Hyperactive::Gradient` needs `Algorithm::Original`",
    );
}
