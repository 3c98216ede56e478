//! A latency histogram that costs a comparison for most calls.

use hdrhistogram::Histogram;
use rondo::transport::Nanos;

const LONGEST: Nanos = Nanos::from_secs(3600);

/// Calls that were sent in one poll and completed in one poll have the same latency, so a run of
/// them is recorded at once.
#[derive(Clone)]
pub(super) struct Latencies {
    histogram: Histogram<u64>,
    run_value: Nanos,
    run_length: u64,
}

impl Latencies {
    pub(super) fn new() -> Self {
        let histogram =
            Histogram::new_with_max(LONGEST.as_nanos(), 3).expect("the bounds are valid");
        Self { histogram, run_value: Nanos::ZERO, run_length: 0 }
    }

    #[inline]
    pub(super) fn record(&mut self, latency: Nanos) {
        if latency != self.run_value {
            self.end_run();
            self.run_value = latency;
        }
        self.run_length += 1;
    }

    fn end_run(&mut self) {
        if self.run_length > 0 {
            let count = std::mem::take(&mut self.run_length);
            self.histogram.saturating_record_n(self.run_value.as_nanos(), count);
        }
    }

    /// The latency at `quantile`, in microseconds, if any was recorded.
    pub(super) fn micros_at(&mut self, quantile: f64) -> Option<f64> {
        self.end_run();
        (!self.histogram.is_empty())
            .then(|| self.histogram.value_at_quantile(quantile) as f64 / 1e3)
    }

    /// Moves every record into `total`.
    pub(super) fn drain_into(&mut self, total: &mut Self) {
        self.end_run();
        total.histogram.add(&self.histogram).expect("the bounds are the same");
        self.histogram.reset();
    }
}

#[test]
fn a_run_counts_once_for_each_call() {
    let (mut recent, mut total) = (Latencies::new(), Latencies::new());
    assert_eq!(recent.micros_at(0.5), None);
    for (nanos, calls) in [(1000, 40), (500, 20), (1000, 38), (2000, 2)] {
        (0..calls).for_each(|_| recent.record(Nanos::from_nanos(nanos)));
    }
    recent.drain_into(&mut total);
    assert_eq!([0.2, 0.98, 0.99].map(|q| total.micros_at(q).unwrap()), [0.5, 1.0, 2.0]);
    assert_eq!(recent.micros_at(0.5), None);
}
