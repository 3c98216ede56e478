//! The real clock. The bounds hold however long the thread is kept from running.

use std::thread;
use std::time::Duration;

use rtt_clock::{Clock, Nanos};

/// Twice the most that a clock may be ahead.
const TOLERANCE: Nanos = Nanos::from_micros(800);

#[test]
fn it_keeps_the_operating_systems_time_and_never_goes_back() {
    let mut clock = Clock::new();
    let outer = std::time::Instant::now();
    let start = clock.now();
    let inner = std::time::Instant::now();
    let mut last = start;
    while inner.elapsed() < Duration::from_millis(20) {
        let now = clock.now();
        assert!(now >= last);
        last = now;
    }
    let elapsed = clock.now() - start;
    assert!(elapsed + TOLERANCE >= Nanos::from_millis(20));
    assert!(elapsed <= Nanos::from(outer.elapsed()) + TOLERANCE);
}

#[test]
fn all_clocks_share_an_origin() {
    let mut clock = Clock::new();
    thread::sleep(Duration::from_millis(10));
    let before = clock.now();
    let other = thread::spawn(|| Clock::new().now()).join().unwrap();
    assert!(before <= other + TOLERANCE && other <= clock.now() + TOLERANCE);
}
