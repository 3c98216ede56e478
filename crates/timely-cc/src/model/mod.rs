//! A deterministic model of flows that share one bottleneck, packet by packet.
//!
//! ```
//! use timely_cc::model::Bottleneck;
//! use timely_cc::{Controller, Rate, Span};
//!
//! let mut link = Bottleneck::new(Rate::from_gbps(10.0), 1_000_000, 1);
//! for _ in 0..3 {
//!     link.add_flow(Controller::default(), Span::from_micros(10));
//!     link.run(Span::from_millis(10));
//! }
//! let report = link.run(Span::from_millis(20));
//! assert!(report.utilization > 0.95 && report.fairness > 0.95);
//! ```
//!
//! Each flow always has data, and obeys its controller's window and pacing rate as a Rondo session
//! does. Its packets go straight into one drop-tail queue, and each is acknowledged by itself. A
//! loss is found when a later packet is acknowledged, or else by a probe, which is never dropped.
//! Hosts take no time, and there is no jitter, no flow control and no queue on the way back.

mod flow;

use alloc::collections::BinaryHeap;
use alloc::vec::Vec;
use core::cmp::Reverse;

use flow::Flow;

use crate::{Controller, Path, Rate, Span, Time};

/// The size of every packet on the wire.
pub const PACKET_BYTES: u32 = 1500;
/// A probe leaves this many round trips after a packet that brought no acknowledgement.
const PROBE_TIMEOUT_RTTS: u64 = 3;

/// Picoseconds, since at 100 Gbit/s a whole nanosecond is 1% of a packet. They last for 213 days.
type Picos = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// The acknowledgement of a packet arrives.
    Ack { number: u64, rtt: Picos },
    /// The acknowledgement of the probe that follows a dropped packet arrives.
    ProbeAck { number: u64, rtt: Picos },
    /// The flow may be able to send.
    Wake,
}

/// Names a flow in the [`Bottleneck`] that gave it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FlowId(usize);

/// What happened during one [`Bottleneck::run`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The rate at which each flow's bytes were acknowledged, in the order that flows were added.
    pub rates: Vec<Rate>,
    /// Their sum, as a share of the link's rate.
    pub utilization: f64,
    /// Jain's index over the flows that have not been stopped: 1 for equal rates, and 1/*n* if one of
    /// *n* has everything.
    pub fairness: f64,
    /// The mean queueing delay that a packet met.
    pub mean_queue: Span,
    /// The longest.
    pub max_queue: Span,
    /// The share of packets that were dropped.
    pub loss: f64,
}

#[derive(Clone, Debug, Default)]
struct Counts {
    sent: u64,
    dropped: u64,
    total_queue: u128,
    max_queue: Picos,
}

/// A link with a drop-tail buffer, and the flows that send through it.
#[derive(Clone, Debug)]
pub struct Bottleneck {
    rate: Rate,
    packet_time: Picos,
    /// A packet that would wait longer than this is dropped.
    max_queue: Picos,
    seed: u64,
    now: Picos,
    /// When the link will have sent all that is queued.
    busy_until: Picos,
    flows: Vec<Flow>,
    events: BinaryHeap<Reverse<(Picos, usize, Event)>>,
    counts: Counts,
}

impl Bottleneck {
    /// An idle link, where `buffer_bytes` can wait behind the packet that is being sent. A `rate`
    /// under 1 kbit/s is taken as that. The controllers' random bits follow from `seed`.
    pub fn new(rate: Rate, buffer_bytes: u32, seed: u64) -> Self {
        let rate = Rate::from_bits_per_second(rate.bits_per_second().max(1e3));
        let packet_time = packet_time(rate);
        Self {
            rate,
            packet_time,
            max_queue: packet_time.saturating_mul((buffer_bytes / PACKET_BYTES).into()),
            seed,
            now: 0,
            busy_until: 0,
            flows: Vec::new(),
            events: BinaryHeap::new(),
            counts: Counts::default(),
        }
    }

    /// Starts a flow now, on a path whose round trip with no queue is `base_rtt`. Its controller
    /// learns the link's rate, and a handshake's RTT, which includes the queue of the moment.
    pub fn add_flow(&mut self, mut controller: Controller, base_rtt: Span) -> FlowId {
        let (index, base_rtt) = (self.flows.len(), picos(base_rtt).max(1));
        let rtt = span(base_rtt.saturating_add(self.queue()));
        let mut path = Path::new(time(self.now), rtt, PACKET_BYTES);
        path.link_rate = Some(self.rate);
        path.seed = self.seed.wrapping_add(index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        controller.on_start(&path);
        self.flows.push(Flow::new(controller, base_rtt));
        self.events.push(Reverse((self.now, index, Event::Wake)));
        FlowId(index)
    }

    /// Stops a flow for good. Its packets in flight still arrive.
    ///
    /// # Panics
    /// May panic if `flow` is another bottleneck's.
    pub fn stop_flow(&mut self, flow: FlowId) {
        self.flows[flow.0].stop();
    }

    /// A flow's controller.
    ///
    /// # Panics
    /// May panic if `flow` is another bottleneck's.
    pub fn controller(&self, flow: FlowId) -> &Controller {
        self.flows[flow.0].controller()
    }

    /// Lets `duration` pass. The work is in proportion to the packets sent.
    pub fn run(&mut self, duration: Span) -> Report {
        let end = self.now.saturating_add(picos(duration));
        while let Some(&Reverse((at, index, event))) = self.events.peek()
            && at < end
        {
            self.events.pop();
            self.now = at;
            let flow = &mut self.flows[index];
            match event {
                Event::Ack { number, rtt } => flow.acknowledge(at, number, rtt, PACKET_BYTES),
                Event::ProbeAck { number, rtt } => flow.acknowledge(at, number, rtt, 0),
                Event::Wake => {}
            }
            while let Some(number) = self.flows[index].send(at) {
                self.enqueue(index, number);
            }
            if let Some(wake_at) = self.flows[index].take_wake_up() {
                self.events.push(Reverse((wake_at, index, Event::Wake)));
            }
        }
        self.now = end;
        self.report(duration)
    }

    fn queue(&self) -> Picos {
        self.busy_until.saturating_sub(self.now)
    }

    fn enqueue(&mut self, index: usize, number: u64) {
        let queue = self.queue();
        self.counts.sent += 1;
        self.counts.total_queue += u128::from(queue);
        self.counts.max_queue = self.counts.max_queue.max(queue);

        // A sample leaves out the packet's own serialisation.
        let rtt = self.flows[index].base_rtt().saturating_add(queue);
        let round_trip = rtt.saturating_add(self.packet_time);
        let (delay, event) = if queue > self.max_queue {
            self.counts.dropped += 1;
            (round_trip.saturating_mul(PROBE_TIMEOUT_RTTS + 1), Event::ProbeAck { number, rtt })
        } else {
            self.busy_until = self.busy_until.max(self.now).saturating_add(self.packet_time);
            (round_trip, Event::Ack { number, rtt })
        };
        self.events.push(Reverse((self.now.saturating_add(delay), index, event)));
    }

    fn report(&mut self, duration: Span) -> Report {
        let seconds = duration.as_nanos().max(1) as f64 / 1e9;
        let rate = |flow: &mut Flow| flow.take_acked_bytes() as f64 * 8.0 / seconds;
        let rates: Vec<f64> = self.flows.iter_mut().map(rate).collect();

        let (mut flows, mut sum, mut squares) = (0.0, 0.0, 0.0);
        for (_, rate) in self.flows.iter().zip(&rates).filter(|(flow, _)| !flow.is_stopped()) {
            (flows, sum, squares) = (flows + 1.0, sum + rate, squares + rate * rate);
        }
        let counts = core::mem::take(&mut self.counts);
        let sent = counts.sent.max(1);
        Report {
            utilization: rates.iter().sum::<f64>() / self.rate.bits_per_second(),
            fairness: if sum > 0.0 { sum * sum / (flows * squares) } else { 1.0 },
            rates: rates.into_iter().map(Rate::from_bits_per_second).collect(),
            mean_queue: span((counts.total_queue / u128::from(sent)) as u64),
            max_queue: span(counts.max_queue),
            loss: counts.dropped as f64 / sent as f64,
        }
    }
}

/// Rounded up, so that nothing is faster than its rate and nothing takes no time.
fn packet_time(rate: Rate) -> Picos {
    libm::ceil(f64::from(PACKET_BYTES) * 8e12 / rate.bits_per_second()) as Picos
}

fn picos(span: Span) -> Picos {
    span.as_nanos().saturating_mul(1000)
}

fn span(picos: Picos) -> Span {
    Span::from_nanos(picos / 1000)
}

fn time(picos: Picos) -> Time {
    Time::ZERO + span(picos)
}
