//! Conversion from a synthetic NIC clock and a synthetic wall clock.

use rtt_clock::{ForeignClock, Instant};

const MILLI: u64 = 1_000_000;
const EPOCH: u64 = 1_700_000_000_000_000_000;

fn at(nanos: u64) -> Instant {
    Instant::from_nanos(nanos)
}

/// Feeds a reading that takes a microsecond, somewhere within which the other clock is read.
fn feed(clock: &mut ForeignClock, now: u64, ticks_at: impl Fn(u64) -> u64) {
    let read_at = now - now.wrapping_mul(0x9E37_79B9_7F4A_7C15) % 1001;
    clock.observe(at(now - 1000), ticks_at(read_at), at(now));
}

/// Feeds a reading when one is due, and gives the worst error on timestamps 30 µs old.
fn follow(
    clock: &mut ForeignClock,
    millis: std::ops::Range<u64>,
    ticks_at: impl Fn(u64) -> u64,
) -> Option<u64> {
    let mut worst = Some(0);
    for now in (millis.start * MILLI..millis.end * MILLI).step_by(100_003) {
        if clock.is_due(at(now)) {
            feed(clock, now, &ticks_at);
        }
        let converted = clock.convert(ticks_at(now - 30_000), at(now));
        worst = worst.zip(converted).map(|(worst, converted): (u64, _)| {
            worst.max(converted.as_nanos().abs_diff(now - 30_000))
        });
    }
    worst
}

#[test]
fn an_unknown_frequency_is_learnt_and_its_drift_followed() {
    // 156.25 MHz, wrapping after 64 ms, and speeding up by 100 ppm each second.
    let nic = |nanos: u64| {
        let seconds = nanos as f64 / 1e9;
        ((156.25e6 * (seconds + 50e-6 * seconds * seconds)) as u64).wrapping_sub(10_000_000)
    };
    let mut clock = ForeignClock::unknown_frequency();
    assert_eq!(follow(&mut clock, 1..15, nic), None);
    assert!(follow(&mut clock, 15..5000, nic).unwrap() < 800);
    assert!(clock.hertz().unwrap().abs_diff(156_328_125) < 10_000, "{:?}", clock.hertz());
    assert_eq!(clock.steps(), 0);
}

#[test]
fn a_step_gives_no_absurd_time() {
    for step in [-3_600_000_000_000, -50_000, 50_000, 1_000_000_000] {
        let (old, new) =
            (|nanos| EPOCH + nanos, |nanos: u64| (EPOCH + nanos).wrapping_add_signed(step));
        let mut clock = ForeignClock::nanoseconds();
        assert!(follow(&mut clock, 1..10_000, old).unwrap() < 800);
        let now = 10_000 * MILLI;
        feed(&mut clock, now, new);
        assert_eq!(clock.steps(), 1);
        assert_eq!(clock.convert(old(now - 10_000), at(now)), None, "step {step}");
        assert!(follow(&mut clock, 10_001..10_100, new).unwrap() < 2500, "step {step}");
    }
}

#[test]
fn a_new_frequency_is_learnt() {
    let mut clock = ForeignClock::nanoseconds();
    follow(&mut clock, 1..20, |nanos| nanos);
    follow(&mut clock, 20..40, |nanos| nanos / 4);
    assert!(follow(&mut clock, 40..60, |nanos| nanos / 4).unwrap() < 800);
}

#[test]
fn a_frozen_clock_converts_nothing() {
    let mut clock = ForeignClock::unknown_frequency();
    follow(&mut clock, 1..100, |_| 7);
    assert_eq!((clock.hertz(), clock.convert(7, at(100 * MILLI))), (None, None));
}

#[test]
fn an_interrupted_reading_is_ignored() {
    let mut clock = ForeignClock::nanoseconds();
    clock.observe(at(MILLI), EPOCH + MILLI, at(MILLI));
    clock.observe(at(2 * MILLI), EPOCH + 2 * MILLI, at(6 * MILLI));
    assert_eq!(clock.convert(EPOCH + 5 * MILLI, at(6 * MILLI)), Some(at(5 * MILLI)));
    assert!(clock.is_due(at(6 * MILLI)));
}

#[test]
fn an_interrupted_first_reading_converts_nothing() {
    let mut clock = ForeignClock::nanoseconds();
    clock.observe(at(10 * MILLI), EPOCH + 14 * MILLI, at(14 * MILLI));
    assert_eq!(clock.convert(EPOCH + 13 * MILLI, at(14 * MILLI)), None);
    assert!(clock.is_due(at(14 * MILLI)));
}

#[test]
fn nothing_converts_to_the_future_or_on_stale_readings() {
    let mut clock = ForeignClock::nanoseconds();
    assert_eq!(clock.convert(EPOCH, at(0)), None);
    clock.observe(at(0), EPOCH, at(0));
    assert_eq!(clock.convert(EPOCH + 1500, at(1000)), Some(at(1000)));
    for ticks in [EPOCH + MILLI, 0, u64::MAX] {
        assert_eq!(clock.convert(ticks, at(1000)), None);
    }
    assert_eq!(clock.convert(EPOCH + 2000 * MILLI, at(2000 * MILLI)), None);
}
