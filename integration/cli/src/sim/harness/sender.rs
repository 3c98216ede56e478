//! One sender's calls to one destination: when they are due, and which are open.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::Range;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rondo::SessionId;
use rondo_netsim::{HostId, Instant, Nanos};
use rustc_hash::FxHashMap;

use super::node::{Node, Ticket};
use super::tally::Tally;
use super::{instant, nanos};
use crate::sim::scenario::{Direction, Flow, MAX_IN_FLIGHT, Pattern, Plan};
use crate::units::Size;

/// Under a load that the network cannot carry, calls beyond this many waiting ones fail.
const MAX_BACKLOG: usize = 10_000;

struct Call {
    size: Size,
    /// When it was due, which a backlog does not excuse.
    start: Instant,
    delivered: bool,
    session: Option<SessionId>,
}

pub(super) struct Sender {
    index: usize,
    pub(super) flow: usize,
    pub(super) host: HostId,
    pub(super) destination: HostId,
    /// Its own host if it sends requests, and the receiver if it sends replies.
    pub(super) caller: HostId,
    pub(super) callee: HostId,
    /// When it makes new calls.
    pub(super) active: Range<Instant>,
    pub(super) retrying: bool,
    pace: Pace,
    /// Draws sizes and gaps. Nothing else uses it, so that two runs that differ in a setting of the
    /// endpoint meet the same load.
    rng: Pcg64Mcg,
    started: bool,
    finished: bool,
    calls_left: u64,
    session: Option<SessionId>,
    backlog: VecDeque<Call>,
    open: FxHashMap<Ticket, Call>,
    last_ticket: Ticket,
}

#[derive(Clone, Copy)]
enum Pace {
    /// A new call whenever fewer than this many are open.
    Closed(usize),
    /// Calls come at random, this many nanoseconds apart on average.
    Poisson(f64),
}

impl Pace {
    fn of(plan: &Plan, flow: &Flow) -> Self {
        let bytes_per_nano = plan.destination_of(flow).1.bits_per_second() as f64 / 8e9;
        let size = flow.distribution.mean_bytes().max(1.0);
        // As many as send to each destination.
        let senders = (flow.senders - usize::from(flow.pattern == Pattern::AllToAll)) as f64;
        if let Some(load) = flow.load {
            return Self::Poisson(size * senders / (load.fraction() * bytes_per_nano));
        }
        // Enough that one sender could fill the path alone four times over, so that the controller
        // is what holds it back. Beyond 100 senders they share that, to save memory.
        let rtt = (plan.network.rtt.nanos() + flow.extra_rtt.nanos() + 30_000) as f64;
        let ample = 4.0 * rtt * bytes_per_nano / size / (senders / 100.0).max(1.0);
        let default = if flow.calls.is_some() { 1 } else { (ample as usize).saturating_add(2) };
        Self::Closed(flow.in_flight.unwrap_or(default))
    }
}

impl Sender {
    pub(super) fn all(plan: &Plan) -> Vec<Self> {
        let mut seeds = Pcg64Mcg::seed_from_u64(!plan.seed);
        let (mut senders, mut first_host) = (Vec::new(), plan.receivers.len());
        for (flow_index, flow) in plan.flows.iter().enumerate() {
            let hosts = first_host..first_host + flow.senders;
            let destinations = plan.receiver_of(flow).map_or(hosts.clone(), |only| only..only + 1);
            let pairs =
                hosts.clone().flat_map(|from| destinations.clone().map(move |to| (from, to)));
            first_host = hosts.end;
            for (from, to) in pairs.filter(|(from, to)| from != to) {
                let (host, destination) = (HostId::from_index(from), HostId::from_index(to));
                let member = (from - hosts.start) as u64;
                let (caller, callee) = match flow.direction {
                    Direction::Requests => (host, destination),
                    Direction::Replies => (destination, host),
                };
                let start = instant(flow.start) + nanos(flow.stagger) * member;
                senders.push(Self {
                    index: senders.len(),
                    flow: flow_index,
                    host,
                    destination,
                    caller,
                    callee,
                    active: start..flow.stop.map_or(Instant::MAX, instant),
                    retrying: false,
                    pace: Pace::of(plan, flow),
                    rng: Pcg64Mcg::from_rng(&mut seeds),
                    started: false,
                    finished: false,
                    calls_left: flow.calls.unwrap_or(u64::MAX),
                    session: None,
                    backlog: VecDeque::new(),
                    open: FxHashMap::default(),
                    last_ticket: 0,
                });
            }
        }
        senders
    }

    pub(super) fn first_arrival(&mut self) -> Instant {
        self.arrival_after(self.active.start)
    }

    fn arrival_after(&mut self, time: Instant) -> Instant {
        let Pace::Poisson(mean) = self.pace else { return time };
        // `libm` gives the same logarithm on every platform.
        let gap = -libm::log(1.0 - self.rng.random::<f64>()) * mean;
        (time + Nanos::from_nanos((gap as u64).max(1))).min(self.active.end)
    }

    /// Starts the sender, or adds a call under Poisson load. Gives the time of the next.
    pub(super) fn arrive(
        &mut self,
        now: Instant,
        flow: &Flow,
        tally: &mut Tally,
    ) -> Option<Instant> {
        self.started = true;
        if matches!(self.pace, Pace::Closed(_)) || !self.wants_more(now) {
            return None;
        }
        self.queue_call(now, flow);
        if self.backlog.len() > MAX_BACKLOG {
            self.backlog.pop_back();
            tally.ended(Some(format!("{MAX_BACKLOG} calls were waiting: the load is too high")));
        }
        Some(self.arrival_after(now))
    }

    fn wants_more(&self, now: Instant) -> bool {
        self.calls_left > 0 && now < self.active.end
    }

    fn queue_call(&mut self, now: Instant, flow: &Flow) {
        self.calls_left -= 1;
        let size = flow.distribution.at(self.rng.random());
        self.backlog.push_back(Call { size, start: now, delivered: false, session: None });
    }

    /// Makes the calls that are due. Says whether the endpoint took them all.
    pub(super) fn call(
        &mut self,
        now: Instant,
        flow: &Flow,
        node: &mut Node,
        peer: SocketAddr,
    ) -> bool {
        if let Pace::Closed(in_flight) = self.pace {
            while self.started
                && self.wants_more(now)
                && self.open_calls() < in_flight.min(MAX_IN_FLIGHT)
            {
                self.queue_call(now, flow);
            }
        }
        while self.open.len() < MAX_IN_FLIGHT
            && let Some(mut call) = self.backlog.pop_front()
        {
            let mut ticket = self.last_ticket.wrapping_add(1);
            while self.open.contains_key(&ticket) {
                ticket = ticket.wrapping_add(1);
            }
            if !node.call(&mut self.session, peer, (self.index, ticket), flow.direction, call.size)
            {
                self.backlog.push_front(call);
                return false;
            }
            call.session = self.session.take_if(|_| flow.session_per_call);
            self.open.insert(ticket, call);
            self.last_ticket = ticket;
        }
        true
    }

    /// A call's large message has arrived whole. Only the first word of it counts.
    pub(super) fn delivered(&mut self, ticket: Ticket, now: Instant, tally: &mut Tally) {
        if let Some(call) = self.open.get_mut(&ticket)
            && !std::mem::replace(&mut call.delivered, true)
        {
            tally.delivered(call.size, call.start, now);
        }
    }

    pub(super) fn completed(&mut self, ticket: Ticket, node: &mut Node) {
        if let Some(Call { session: Some(session), .. }) = self.open.remove(&ticket) {
            node.close(session);
        }
    }

    /// The calling host has restarted.
    pub(super) fn forget_calls(&mut self, tally: &mut Tally) {
        self.session = None;
        self.open.drain().for_each(|_| tally.ended(Some("the caller restarted".into())));
    }

    pub(super) fn open_calls(&self) -> usize {
        self.open.len() + self.backlog.len()
    }

    /// True once, when it has no call left to make or to wait for.
    pub(super) fn has_just_finished(&mut self, now: Instant) -> bool {
        !self.wants_more(now)
            && self.open_calls() == 0
            && !std::mem::replace(&mut self.finished, true)
    }
}
