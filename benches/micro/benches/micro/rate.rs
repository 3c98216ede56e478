//! Deciding a rate, and pacing at it.

use std::hint::black_box;
use std::time::Duration;

use carousel_wheel::{Pacer, Span, Time};
use criterion::Criterion;
use timely_cc::{Params, Sample, State, step};

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("rate");
    // RTTs from 5 to 604 µs in a scattered order, which fall below, in and above the middle band.
    let samples: Vec<_> =
        (0..600).map(|n| Sample::new(Duration::from_micros(5 + n * 247 % 600))).collect();
    for (name, params) in
        [("original", Params::ORIGINAL), ("patched", Params::PATCHED), ("rondo", Params::RONDO)]
    {
        group.bench_function(format!("Timely step, {name}"), |bencher| {
            let mut state = State::new(timely_cc::Rate::from_gbps(10.0));
            let mut samples = samples.iter().cycle();
            bencher.iter(|| {
                state = step(black_box(&params), state, *samples.next().unwrap());
                state.rate()
            });
        });
    }
    group.bench_function("Pacer::stamp", |bencher| {
        let mut pacer = Pacer::new();
        let rate = carousel_wheel::Rate::from_bits_per_second(25_000_000_000);
        bencher.iter(|| pacer.stamp(black_box(Time::ZERO), 1500, black_box(rate), Span::ZERO));
    });
}
