//! How one flow's calls ended, and how long they took.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use packet_codec::wire::{Fragment, Header};
use rondo_netsim::Instant;

use super::{instant, micros};
use crate::sim::scenario::{Direction, Flow, Pattern, Plan};
use crate::sim::{FlowOutcome, SizeTimes, Times};
use crate::units::Size;

pub(super) struct Tally {
    outcome: FlowOutcome,
    unloaded: Unloaded,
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
            unloaded: Unloaded::of(plan, flow),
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
        let by_size = self.times.iter().map(|(&size, nanos)| {
            let (times, unloaded_us) = (times(nanos), self.unloaded.micros(size));
            let [slowdown_p50, slowdown_p99] =
                [times.p50_us, times.p99_us].map(|us| us / unloaded_us);
            SizeTimes { size, times, unloaded_us, slowdown_p50, slowdown_p99 }
        });
        FlowOutcome { times: all.as_ref().map(times), by_size: by_size.collect(), ..self.outcome }
    }
}

/// A flow's path with nothing else on it.
struct Unloaded {
    propagation_us: f64,
    /// Each link's time for a byte.
    byte_us: Vec<f64>,
    /// The message bytes in a full packet.
    payload: u64,
}

impl Unloaded {
    /// The Ethernet, IP and UDP headers, Rondo's own, and a fragment's.
    const HEADERS: u64 = 42 + (Header::LEN + Fragment::OVERHEAD) as u64;
    const ETHERNET_HEADER: u64 = 14;

    fn of(plan: &Plan, flow: &Flow) -> Self {
        let (network, (rack, rate)) = (&plan.network, plan.destination_of(flow));
        let mut links = vec![flow.link_rate.unwrap_or(network.link_rate), rate];
        if rack != flow.rack {
            links.extend([network.uplink_rate.unwrap_or(network.link_rate); 2]);
        }
        let is_short_path = network.racks > 1 && rack == flow.rack;
        let far_ends = if flow.pattern == Pattern::AllToAll { 2 } else { 1 };
        let rtt = network.rtt.nanos() / (1 + u64::from(is_short_path))
            + far_ends * flow.extra_rtt.nanos();
        // A reply's time includes the way of its request.
        let share = if flow.direction == Direction::Replies { 1.0 } else { 0.5 };
        Self {
            propagation_us: rtt as f64 / 1e3 * share,
            byte_us: links.iter().map(|rate| 8e6 / rate.bits_per_second() as f64).collect(),
            payload: network.mtu.bytes() + Self::ETHERNET_HEADER - Self::HEADERS,
        }
    }

    /// The slowest link carries the whole message, and each of the others adds one packet's time.
    fn micros(&self, size: Size) -> f64 {
        let all = size.bytes() + size.bytes().div_ceil(self.payload).max(1) * Self::HEADERS;
        let packet = size.bytes().min(self.payload) + Self::HEADERS;
        let slowest = self.byte_us.iter().copied().fold(0.0, f64::max);
        let others = self.byte_us.iter().sum::<f64>() - slowest;
        self.propagation_us + all as f64 * slowest + packet as f64 * others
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
