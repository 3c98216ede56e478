//! The state that a network shares with its hosts, and the order in which things happen.

use std::cmp::Ordering;
use std::collections::{BTreeSet, BinaryHeap};
use std::net::{Ipv4Addr, SocketAddr};

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::faults::Dice;
use crate::machine::Machine;
use crate::packet::{Boxed, Pool};
use crate::port::Port;
use crate::{
    Faults, HostConfig, HostError, HostId, Instant, Link, LinkId, Nanos, Packet, Queueing,
    RoundTrips, Stats, Topology, Verdict,
};

/// What one turn costs a host, so that time passes even if it never sleeps.
const TURN: Nanos = Nanos::from_nanos(20);

pub(crate) type Filter = Box<dyn FnMut(&mut Packet) -> Verdict>;
pub(crate) type Observer = Box<dyn FnMut(Instant, &Packet)>;

/// Something that happens at a port. With a packet: it reaches the far end of the port's link.
/// Without: the link is free for the next.
struct Event {
    at: Instant,
    /// Events of one moment happen in the order that they were scheduled.
    order: u64,
    port: usize,
    packet: Option<Boxed>,
}

impl Ord for Event {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.at, other.order).cmp(&(self.at, self.order))
    }
}

impl PartialOrd for Event {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl Eq for Event {}

pub(crate) struct World {
    pub(crate) now: Instant,
    pub(crate) topology: Topology,
    /// The faults for the link out of each new host, once they have been set for all.
    pub(crate) host_faults: Option<Faults>,
    pub(crate) machines: Vec<Machine>,
    pub(crate) ports: Vec<Port>,
    pub(crate) addresses: FxHashMap<SocketAddr, HostId>,
    pub(crate) blocked: FxHashSet<(HostId, HostId)>,
    pub(crate) pool: Pool,
    pub(crate) filter: Option<Filter>,
    pub(crate) observer: Option<Observer>,
    pub(crate) stats: Stats,
    pub(crate) round_trips: RoundTrips,
    /// The latest transit time in each direction, by the lower and the higher host.
    pub(crate) transits: FxHashMap<(HostId, HostId), [Option<Nanos>; 2]>,
    seeds: Pcg64Mcg,
    events: BinaryHeap<Event>,
    scheduled: u64,
    run_queue: BTreeSet<(Instant, HostId)>,
}

impl World {
    pub(crate) fn new(mut topology: Topology, seed: u64) -> Self {
        topology.racks = topology.racks.max(1);
        let mut world = Self {
            now: Instant::ZERO,
            topology,
            host_faults: None,
            machines: Vec::new(),
            ports: Vec::new(),
            addresses: FxHashMap::default(),
            blocked: FxHashSet::default(),
            pool: Pool::default(),
            filter: None,
            observer: None,
            stats: Stats::default(),
            round_trips: RoundTrips::default(),
            transits: FxHashMap::default(),
            seeds: Pcg64Mcg::seed_from_u64(seed),
            events: BinaryHeap::new(),
            scheduled: 0,
            run_queue: BTreeSet::new(),
        };
        for rack in 0..topology.racks {
            world.add_port(LinkId::FromRack(rack), topology.rack_link, topology.queueing);
            world.add_port(LinkId::ToRack(rack), topology.rack_link, topology.queueing);
        }
        world
    }

    pub(crate) fn fork_rng(&mut self) -> Pcg64Mcg {
        Pcg64Mcg::from_rng(&mut self.seeds)
    }

    fn add_port(&mut self, id: LinkId, link: Link, queueing: Queueing) {
        let dice = Dice(self.fork_rng());
        self.ports.push(Port::new(id, link, queueing, dice));
    }

    pub(crate) fn port_index(&self, link: LinkId) -> usize {
        let racks = self.topology.racks;
        match link {
            LinkId::FromHost(host) => 2 * (racks + host.index()),
            LinkId::ToHost(host) => 2 * (racks + host.index()) + 1,
            LinkId::FromRack(rack) | LinkId::ToRack(rack) => {
                assert!(rack < racks, "there is no rack {rack}");
                2 * rack + usize::from(matches!(link, LinkId::ToRack(_)))
            }
        }
    }

    pub(crate) fn add_machine(&mut self, config: HostConfig) -> Result<HostId, HostError> {
        config.validate(self.topology.racks)?;
        let id = HostId::from_index(self.machines.len());
        let addr = config.addr.unwrap_or_else(|| self.free_address());
        if self.addresses.contains_key(&addr) {
            return Err(HostError::AddressInUse(addr));
        }
        self.addresses.insert(addr, id);
        self.machines.push(Machine::new(config, addr, 0));
        let link = config.link.unwrap_or(self.topology.host_link);
        let faults = self.host_faults.unwrap_or(link.faults);
        self.add_port(LinkId::FromHost(id), Link { faults, ..link }, Queueing::Priority);
        self.add_port(LinkId::ToHost(id), link, self.topology.queueing);
        self.reschedule(id);
        Ok(id)
    }

    fn free_address(&self) -> SocketAddr {
        let mut ip = Ipv4Addr::new(10, 0, 0, 1).to_bits() + self.machines.len() as u32;
        loop {
            let addr = SocketAddr::from((Ipv4Addr::from_bits(ip), 7000));
            if !self.addresses.contains_key(&addr) {
                return addr;
            }
            ip += 1;
        }
    }

    /// Takes a host down, with whatever waits in its rings. What its NIC has taken still leaves.
    pub(crate) fn stop(&mut self, host: HostId) {
        let machine = &mut self.machines[host];
        machine.up = false;
        for packet in machine.ring.drain(..).chain(machine.fill_ring.drain(..)) {
            self.pool.give(packet);
        }
        self.flush(host);
        self.reschedule(host);
    }

    pub(crate) fn flush(&mut self, host: HostId) {
        if std::mem::take(&mut self.machines[host].unflushed) > 0 {
            self.serve(self.port_index(LinkId::FromHost(host)));
        }
    }

    pub(crate) fn wake(&mut self, host: HostId) {
        self.machines[host].woken = true;
        self.reschedule(host);
    }

    /// Moves a host to its right place in the run queue, after any change to its state.
    pub(crate) fn reschedule(&mut self, host: HostId) {
        let machine = &mut self.machines[host];
        let due = machine.due(self.now);
        let before = std::mem::replace(&mut machine.runs_at, due);
        if due != before {
            if before != Instant::MAX {
                self.run_queue.remove(&(before, host));
            }
            if due != Instant::MAX {
                self.run_queue.insert((due, host));
            }
        }
    }

    pub(crate) fn schedule(&mut self, at: Instant, port: usize, packet: Option<Boxed>) {
        self.scheduled += 1;
        self.events.push(Event { at, order: self.scheduled, port, packet });
    }

    /// Carries out the next event, if it comes by `limit`.
    pub(crate) fn step(&mut self, limit: Instant) -> bool {
        if self.events.peek().is_none_or(|event| event.at > limit) {
            return false;
        }
        let Some(Event { at, port, packet, .. }) = self.events.pop() else { return false };
        self.now = at;
        match packet {
            Some(packet) => self.arrive(port, packet),
            None => {
                self.ports[port].scheduled = false;
                self.serve(port);
            }
        }
        true
    }

    /// Packets move before hosts run, so that a host sees all that arrived in the same moment.
    pub(crate) fn next_ready(&mut self, until: Instant) -> Option<HostId> {
        loop {
            let next = self.run_queue.first().copied().filter(|&(at, _)| at <= until);
            if self.step(next.map_or(until, |(at, _)| at)) {
                continue;
            }
            let (at, host) = next?;
            self.run_queue.pop_first();
            self.now = self.now.max(at);
            let machine = &mut self.machines[host];
            (machine.runs_at, machine.deadline) = (Instant::MAX, Instant::MAX);
            machine.woken = false;
            machine.charge(self.now, TURN);
            return Some(host);
        }
    }
}
