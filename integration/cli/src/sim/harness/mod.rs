//! Runs a scenario: production endpoints, on a simulated network, under the scenario's load.
//!
//! Receivers take the first hosts, and senders the rest in the order of their flows.

mod faults;
mod meter;
mod node;
mod recorder;
mod sender;
mod tally;
mod topology;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::SocketAddr;

use rondo_netsim::{HostId, Instant, Nanos, Network};
use rustc_hash::FxHashMap;

use self::node::{Event, Node};
use self::recorder::Recorder;
use self::sender::Sender;
use self::tally::Tally;
use super::Outcome;
use super::scenario::Plan;
use crate::units::Time;

/// How soon a sender whose call was refused tries again.
const RETRY: Nanos = Nanos::from_micros(100);

fn nanos(time: Time) -> Nanos {
    Nanos::from_nanos(time.nanos())
}

fn instant(time: Time) -> Instant {
    Instant::from_nanos(time.nanos())
}

fn micros(span: Nanos) -> f64 {
    span.as_micros_f64()
}

/// What the scenario does at a set time. Within one moment, they come in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    Sample,
    /// A fault starts or stops.
    Faults,
    Restart {
        fault: usize,
    },
    /// A sender starts, or its next call under Poisson load is due.
    Arrival {
        sender: usize,
    },
    Retry {
        sender: usize,
    },
}

struct Run<'a> {
    plan: &'a Plan,
    net: Network,
    nodes: Vec<Node>,
    senders: Vec<Sender>,
    /// Each sender, by its host's address and its destination.
    by_address: FxHashMap<(SocketAddr, HostId), usize>,
    /// How many senders have calls left to make or to wait for.
    working: usize,
    tallies: Vec<Tally>,
    recorder: Recorder<'a>,
    agenda: BinaryHeap<Reverse<(Instant, Action)>>,
}

/// Runs a plan that has been checked. `progress` hears now and then what fraction is done.
pub(super) fn run(plan: &Plan, progress: &mut dyn FnMut(f64)) -> anyhow::Result<Outcome> {
    let mut run = Run::new(plan)?;
    let end = instant(plan.duration);
    let mut events = Vec::new();
    while run.working > 0 && run.net.now() < end {
        let due = run.agenda.peek().map_or(end, |&Reverse((at, _))| at.min(end));
        if let Some(host) = run.net.next_ready(due) {
            run.nodes[host].turn(&mut events);
            events.drain(..).for_each(|event| run.hear(host, event));
        } else if let Some(Reverse((_, action))) = run.agenda.pop() {
            run.act(action)?;
            if action == Action::Sample {
                progress(run.fraction_done());
            }
        }
    }
    Ok(run.finish())
}

impl<'a> Run<'a> {
    fn new(plan: &'a Plan) -> anyhow::Result<Self> {
        let (mut net, nodes) = topology::build(plan)?;
        let senders = Sender::all(plan);
        let addresses =
            senders.iter().map(|sender| (nodes[sender.host].addr(), sender.destination));
        let mut run = Self {
            plan,
            by_address: addresses.zip(0..).collect(),
            working: senders.len(),
            tallies: plan.flows.iter().map(|flow| Tally::new(plan, flow)).collect(),
            recorder: Recorder::new(plan, &mut net, &senders),
            agenda: BinaryHeap::new(),
            net,
            nodes,
            senders,
        };
        run.schedule(run.recorder.next_sample(), Action::Sample);
        for (index, fault) in plan.faults.iter().enumerate() {
            for time in [fault.start].into_iter().chain(fault.stop) {
                run.schedule(instant(time), Action::Faults);
            }
            if fault.restart {
                run.schedule(instant(fault.start), Action::Restart { fault: index });
            }
        }
        for sender in 0..run.senders.len() {
            let first = run.senders[sender].first_arrival();
            run.schedule(first, Action::Arrival { sender });
        }
        Ok(run)
    }

    fn schedule(&mut self, at: Instant, action: Action) {
        self.agenda.push(Reverse((at, action)));
    }

    fn act(&mut self, action: Action) -> anyhow::Result<()> {
        match action {
            Action::Sample => {
                self.recorder.sample(&mut self.net, &self.senders);
                self.schedule(self.recorder.next_sample(), Action::Sample);
            }
            Action::Faults => faults::apply(self.plan, &mut self.net, &self.senders),
            Action::Restart { fault } => {
                for host in faults::hosts(self.plan, &self.plan.faults[fault], &self.senders) {
                    self.restart(host)?;
                }
                faults::apply(self.plan, &mut self.net, &self.senders);
            }
            Action::Arrival { sender } => {
                let flow = self.senders[sender].flow;
                let (now, tally) = (self.net.now(), &mut self.tallies[flow]);
                if let Some(next) = self.senders[sender].arrive(now, &self.plan.flows[flow], tally)
                {
                    self.schedule(next, action);
                }
                self.pump(sender);
            }
            Action::Retry { sender } => {
                self.senders[sender].retrying = false;
                self.pump(sender);
            }
        }
        Ok(())
    }

    fn restart(&mut self, host: HostId) -> anyhow::Result<()> {
        self.nodes[host].restart(self.net.restart(host))?;
        for index in 0..self.senders.len() {
            let sender = &mut self.senders[index];
            if sender.caller == host {
                sender.forget_calls(&mut self.tallies[sender.flow]);
                self.pump(index);
            }
        }
        Ok(())
    }

    fn hear(&mut self, host: HostId, event: Event) {
        let now = self.net.now();
        match event {
            Event::Request { from, ticket } => {
                if let Some(&index) = self.by_address.get(&(from, host)) {
                    let sender = &mut self.senders[index];
                    sender.delivered(ticket, now, &mut self.tallies[sender.flow]);
                }
            }
            Event::Completion { sender: index, ticket, error } => {
                let sender = &mut self.senders[index];
                let tally = &mut self.tallies[sender.flow];
                if error.is_none() {
                    // A request was timed when it reached the server; a reply is timed here.
                    sender.delivered(ticket, now, tally);
                }
                tally.ended(error);
                sender.completed(ticket, &mut self.nodes[host]);
                self.pump(index);
            }
        }
    }

    /// Lets a sender make the calls that it has room for.
    fn pump(&mut self, index: usize) {
        let (now, sender) = (self.net.now(), &mut self.senders[index]);
        let (flow, peer) = (&self.plan.flows[sender.flow], self.nodes[sender.callee].addr());
        let refused = !sender.call(now, flow, &mut self.nodes[sender.caller], peer);
        self.net.wake(sender.caller);
        if sender.has_just_finished(now) {
            self.working -= 1;
        }
        if refused && !std::mem::replace(&mut sender.retrying, true) {
            self.schedule(now + RETRY, Action::Retry { sender: index });
        }
    }

    fn fraction_done(&self) -> f64 {
        let time = self.net.now().as_nanos() as f64 / self.plan.duration.nanos() as f64;
        let calls = self.plan.flows.iter().zip(&self.tallies).map(|(flow, tally)| {
            let planned = flow.calls.map(|calls| calls * flow.pairs() as u64);
            planned.map_or(0.0, |planned| tally.calls() as f64 / planned as f64)
        });
        calls.fold(1.0, f64::min).max(time)
    }

    fn finish(mut self) -> Outcome {
        let mut flows: Vec<_> = self.tallies.into_iter().map(Tally::finish).collect();
        for sender in &self.senders {
            flows[sender.flow].unfinished += sender.open_calls() as u64;
        }
        for sender in self.senders.chunk_by(|one, next| one.host == next.host).map(|all| &all[0]) {
            flows[sender.flow].fill_backoffs += self.nodes[sender.host].fill_backoffs();
        }
        self.recorder.finish(&mut self.net, &self.senders, flows)
    }
}
