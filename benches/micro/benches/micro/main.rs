//! Micro-benchmarks of the algorithm crates, and of a whole call. All inputs are synthetic.

mod call;
mod clock;
mod codec;
mod rate;
mod wheel;

use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};

/// The operations take nanoseconds, so half a second holds millions of them.
fn brief() -> Criterion {
    Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(500))
        .sample_size(30)
        .nresamples(2000)
}

criterion_group! {
    name = benches;
    config = brief();
    targets = wheel::bench, clock::bench, rate::bench, codec::bench, call::bench
}
criterion_main!(benches);
