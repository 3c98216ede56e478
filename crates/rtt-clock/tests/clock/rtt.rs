//! Samples, smoothing and the timeout.

use rtt_clock::{Instant, Nanos, RttEstimator, TimeoutBounds, round_trip, serialisation};

const BOUNDS: TimeoutBounds = TimeoutBounds { initial: us(1000), min: us(50), max: us(1_000_000) };

const fn us(micros: u64) -> Nanos {
    Nanos::from_micros(micros)
}

#[test]
fn a_round_trip_leaves_out_serialisation() {
    let wire = serialisation(64 * 1024, 10_000_000_000);
    assert_eq!(wire, Nanos::from_nanos(52_428));
    let sent = Instant::from_nanos(1000);
    assert_eq!(round_trip(sent, sent + wire + us(6), wire), us(6));
    assert_eq!(round_trip(sent, sent + us(6), wire), Nanos::ZERO);
    assert_eq!(serialisation(1500, 0), Nanos::ZERO);
    assert_eq!(serialisation(u32::MAX, 8_000_000_000), Nanos::from_nanos(u32::MAX.into()));
}

#[test]
fn smoothing_follows_rfc_6298() {
    let mut rtt = RttEstimator::new();
    assert!(!rtt.has_sample());
    assert_eq!(rtt.timeout(BOUNDS), us(1000));
    rtt.update(us(80));
    assert_eq!((rtt.smoothed(), rtt.variance(), rtt.timeout(BOUNDS)), (us(80), us(40), us(240)));
    rtt.update(us(160));
    assert_eq!((rtt.smoothed(), rtt.variance(), rtt.timeout(BOUNDS)), (us(90), us(50), us(290)));
    assert_eq!((rtt.min(), rtt.latest()), (us(80), us(160)));
}

#[test]
fn back_off_doubles_from_the_floor_to_the_ceiling_and_a_sample_ends_it() {
    let mut rtt = RttEstimator::new();
    rtt.update(us(2));
    for doublings in 0..300 {
        assert_eq!(rtt.timeout(BOUNDS), us(50 << doublings.min(20)).min(BOUNDS.max));
        rtt.back_off();
    }
    let mut answered = rtt;
    answered.reset_back_off();
    rtt.update(us(2));
    assert_eq!([rtt.timeout(BOUNDS), answered.timeout(BOUNDS)], [us(50); 2]);
}

#[test]
fn extreme_samples_overflow_nothing_and_are_forgotten() {
    let mut rtt = RttEstimator::new();
    for sample in
        [[Nanos::MAX; 300], [Nanos::ZERO; 300], [Nanos::MAX; 300], [us(100); 300]].concat()
    {
        rtt.update(sample);
    }
    assert!(rtt.timeout(BOUNDS) >= us(100) && rtt.timeout(BOUNDS) < us(101));
    assert_eq!(size_of::<RttEstimator>(), 20);
}
