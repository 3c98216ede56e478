//! How one flow's calls ended, and how long they took.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use rondo_netsim::Instant;

use super::{instant, micros};
use crate::sim::scenario::{Flow, Plan};
use crate::sim::{FlowOutcome, SizeTimes, Times};
use crate::units::Size;

pub(super) struct Tally {
    outcome: FlowOutcome,
    warm_at: Instant,
    /// When the call that gave `first_completion_us` started.
    first_start: Instant,
    /// In nanoseconds.
    times: BTreeMap<Size, Histogram<u64>>,
}

impl Tally {
    pub(super) fn new(plan: &Plan, flow: &Flow) -> Self {
        Self {
            outcome: FlowOutcome { name: flow.name.clone(), ..FlowOutcome::default() },
            warm_at: instant(plan.warmup.unwrap_or_default()),
            first_start: Instant::MAX,
            times: BTreeMap::new(),
        }
    }

    /// The message of a call that began at `start` has arrived whole.
    pub(super) fn delivered(&mut self, size: Size, start: Instant, now: Instant) {
        if start < self.first_start {
            self.first_start = start;
            self.outcome.first_completion_us = Some(micros(now - start));
        }
        if start >= self.warm_at {
            let empty = || Histogram::new(3).expect("three figures are within the limit of five");
            *self.times.entry(size).or_insert_with(empty) += (now - start).as_nanos();
        }
    }

    pub(super) fn ended(&mut self, error: Option<String>) {
        match error {
            None => self.outcome.calls += 1,
            Some(error) => {
                self.outcome.errors += 1;
                self.outcome.first_error.get_or_insert(error);
            }
        }
    }

    /// How many calls have ended, one way or the other.
    pub(super) fn calls(&self) -> u64 {
        self.outcome.calls + self.outcome.errors
    }

    pub(super) fn finish(self) -> FlowOutcome {
        let all = self.times.values().cloned().reduce(|all, one| all + &one);
        let by_size =
            self.times.iter().map(|(&size, nanos)| SizeTimes { size, times: times(nanos) });
        FlowOutcome { times: all.as_ref().map(times), by_size: by_size.collect(), ..self.outcome }
    }
}

fn times(nanos: &Histogram<u64>) -> Times {
    Times {
        count: nanos.len(),
        mean_us: nanos.mean() / 1e3,
        p50_us: nanos.value_at_quantile(0.5) as f64 / 1e3,
        p99_us: nanos.value_at_quantile(0.99) as f64 / 1e3,
    }
}
