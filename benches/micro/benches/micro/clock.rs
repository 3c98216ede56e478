//! Reading the time, and taking an RTT sample.

use std::hint::black_box;

use criterion::Criterion;
use rtt_clock::{Clock, Nanos, RttEstimator};

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("clock");
    let mut clock = Clock::new();
    println!("clock: {}", clock.source());
    group.bench_function("Clock::now", |bencher| bencher.iter(|| clock.now()));
    group.bench_function("std Instant::now", |bencher| bencher.iter(std::time::Instant::now));
    group.bench_function("RttEstimator::update", |bencher| {
        let mut rtt = RttEstimator::new();
        bencher.iter(|| black_box(&mut rtt).update(black_box(Nanos::from_micros(7))));
    });
}
