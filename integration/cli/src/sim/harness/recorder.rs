//! Turns the network's counters into a timeline and an outcome.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use packet_codec::wire;
use rondo_netsim::{HostId, Instant, LinkId, Network, RoundTrips};

use super::meter::{Delivered, Meter};
use super::sender::Sender;
use super::{instant, micros};
use crate::sim::scenario::{Direction, Pattern, Plan};
use crate::sim::{FlowOutcome, Interval, Outcome};

/// What had arrived from each sender at one moment.
#[derive(Clone)]
struct Mark {
    at: Instant,
    delivered: Vec<Delivered>,
}

/// What arrived from each sender between two moments.
struct Span {
    during: Range<Instant>,
    delivered: Vec<Delivered>,
}

impl Span {
    fn between(from: &Mark, to: &Mark) -> Self {
        let both = to.delivered.iter().zip(&from.delivered);
        Self { during: from.at..to.at, delivered: both.map(|(&to, &from)| to - from).collect() }
    }

    fn gbps(&self, bytes: u64) -> f64 {
        bytes as f64 * 8.0 / (self.during.end - self.during.start).as_nanos().max(1) as f64
    }

    fn utilization(&self, plan: &Plan) -> f64 {
        let rates = plan.flows.iter().enumerate().map(|(index, flow)| {
            let links = match flow.pattern {
                Pattern::AllToAll => flow.senders as u64,
                _ => u64::from(plan.flows[..index].iter().all(|earlier| earlier.to != flow.to)),
            };
            links * plan.destination_of(flow).1.bits_per_second()
        });
        self.gbps(self.delivered.iter().map(|d| d.wire_bytes).sum()) * 1e9
            / rates.sum::<u64>() as f64
    }

    /// That of the busiest link between a rack and the spine, if any flow crosses one.
    fn uplink_utilization(&self, plan: &Plan, senders: &[Sender]) -> Option<f64> {
        let mut bytes = vec![[None; 2]; plan.network.racks];
        for (sender, delivered) in senders.iter().zip(&self.delivered) {
            let flow = &plan.flows[sender.flow];
            let racks = [flow.rack, plan.destination_of(flow).0];
            for way in (0..2).filter(|_| racks[0] != racks[1]) {
                *bytes[racks[way]][way].get_or_insert(0) += delivered.wire_bytes;
            }
        }
        let rate = plan.network.uplink_rate.unwrap_or(plan.network.link_rate).bits_per_second();
        Some(self.gbps(bytes.into_iter().flatten().max()??) * 1e9 / rate as f64)
    }

    fn flows_gbps(&self, plan: &Plan, senders: &[Sender]) -> Vec<f64> {
        let mut bytes = vec![0; plan.flows.len()];
        for (sender, delivered) in senders.iter().zip(&self.delivered) {
            bytes[sender.flow] += delivered.bytes;
        }
        bytes.into_iter().map(|bytes| self.gbps(bytes)).collect()
    }

    fn jain(&self, plan: &Plan, senders: &[Sender]) -> f64 {
        let (mut count, mut sum, mut squares) = (0.0, 0.0, 0.0);
        for (sender, delivered) in senders.iter().zip(&self.delivered) {
            let Range { start, end } = sender.active;
            if plan.flows[sender.flow].is_continuous()
                && start <= self.during.start
                && self.during.end <= end
            {
                let bytes = delivered.bytes as f64;
                (count, sum, squares) = (count + 1.0, sum + bytes, squares + bytes * bytes);
            }
        }
        if squares > 0.0 { sum * sum / (count * squares) } else { 1.0 }
    }
}

pub(super) struct Recorder<'a> {
    plan: &'a Plan,
    destinations: Vec<HostId>,
    meter: Rc<RefCell<Meter>>,
    /// The end of the warm-up, once it has come, and until then the start.
    warm: Mark,
    latest: Mark,
    round_trips: RoundTrips,
    timeline: Vec<Interval>,
}

impl<'a> Recorder<'a> {
    pub(super) fn new(plan: &'a Plan, net: &mut Network, senders: &[Sender]) -> Self {
        let meter = Meter::new(senders.iter().map(|sender| {
            let direction = match plan.flows[sender.flow].direction {
                Direction::Requests => wire::Direction::Request,
                Direction::Replies => wire::Direction::Reply,
            };
            ((sender.host, sender.destination), direction)
        }));
        let meter = Rc::new(RefCell::new(meter));
        let mut destinations: Vec<_> = senders.iter().map(|sender| sender.destination).collect();
        destinations.sort();
        destinations.dedup();
        let observer = meter.clone();
        net.set_observer(move |_, packet| observer.borrow_mut().observe(packet));
        let start =
            Mark { at: Instant::ZERO, delivered: vec![Delivered::default(); senders.len()] };
        let (round_trips, timeline) = Default::default();
        Self {
            plan,
            destinations,
            meter,
            warm: start.clone(),
            latest: start,
            round_trips,
            timeline,
        }
    }

    /// When the current interval ends. Intervals grow once there are 500, which bounds the
    /// timeline, and one ends exactly with the warm-up.
    pub(super) fn next_sample(&self) -> Instant {
        let (last, plan) = (self.latest.at, self.plan);
        let interval = plan.interval.unwrap_or_default().nanos().max(last.as_nanos() / 500).max(1);
        let next = last.as_nanos() + interval;
        let warmup = instant(plan.warmup.unwrap_or_default());
        let boundary = if last < warmup { warmup } else { instant(plan.duration) };
        // A sliver of an interval would be mostly noise.
        if next + interval / 2 < boundary.as_nanos() { Instant::from_nanos(next) } else { boundary }
    }

    pub(super) fn sample(&mut self, net: &mut Network, senders: &[Sender]) {
        let plan = self.plan;
        let mark = Mark { at: net.now(), delivered: self.meter.borrow().delivered.clone() };
        let span = Span::between(&self.latest, &mark);
        let round_trips = net.take_round_trips();
        let hosts = self.destinations.iter().map(|&host| LinkId::ToHost(host));
        let racks = (0..plan.network.racks).flat_map(|n| [LinkId::FromRack(n), LinkId::ToRack(n)]);
        let queues = hosts.chain(racks).map(|link| net.link_stats(link));
        let queue = queues.max_by_key(|link| link.queued_bytes).unwrap_or_default();
        self.timeline.push(Interval {
            time_us: micros(mark.at - Instant::ZERO),
            utilization: span.utilization(plan),
            flows_gbps: span.flows_gbps(plan, senders),
            jain: span.jain(plan, senders),
            rtt_p50_us: round_trips.quantile(0.5).map(micros),
            rtt_p99_us: round_trips.quantile(0.99).map(micros),
            queue_bytes: queue.queued_bytes,
            queue_fill_bytes: queue.queued_fill_bytes,
        });
        self.round_trips.merge(&round_trips);
        if mark.at == instant(plan.warmup.unwrap_or_default()) {
            (self.warm, self.round_trips) = (mark.clone(), RoundTrips::default());
        }
        self.latest = mark;
    }

    /// Ends the run. `flows` come with what their calls did, and get what the wire carried.
    pub(super) fn finish(
        mut self,
        net: &mut Network,
        senders: &[Sender],
        mut flows: Vec<FlowOutcome>,
    ) -> Outcome {
        if net.now() > self.latest.at {
            self.sample(net, senders);
        }
        let span = Span::between(&self.warm, &self.latest);
        for (index, sender) in senders.iter().enumerate() {
            let (flow, gbps) = (&mut flows[sender.flow], span.gbps(span.delivered[index].bytes));
            flow.goodput_gbps += gbps;
            if index == 0 || senders[index - 1].host != sender.host {
                flow.senders_gbps.push(0.0);
            }
            flow.senders_gbps.last_mut().into_iter().for_each(|total| *total += gbps);
            flow.fill_bytes += self.latest.delivered[index].fill_bytes;
            flow.duplicate_bytes += self.latest.delivered[index].duplicate_bytes;
        }
        let stats = net.stats();
        let rtt = |quantile| self.round_trips.quantile(quantile).map_or(0.0, micros);
        let packets = stats.normal.sent + stats.normal.duplicated;
        Outcome {
            utilization: span.utilization(self.plan),
            uplink_utilization: span.uplink_utilization(self.plan, senders),
            goodput_gbps: flows.iter().map(|flow| flow.goodput_gbps).sum(),
            rtt_p50_us: rtt(0.5),
            rtt_p99_us: rtt(0.99),
            jain: span.jain(self.plan, senders),
            drop_fraction: stats.normal.dropped() as f64 / packets.max(1) as f64,
            fill_packets: stats.fill.sent,
            fill_drops: stats.fill.dropped(),
            elapsed_us: micros(net.now() - Instant::ZERO),
            flows,
            timeline: self.timeline,
        }
    }
}
