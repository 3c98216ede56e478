//! The handle that builds a network, drives it, breaks it and measures it.

use std::cell::RefCell;
use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use crate::machine::Machine;
use crate::packet::Head;
use crate::world::World;
use crate::{
    Faults, Host, HostConfig, HostError, HostId, Instant, Link, LinkId, LinkStats, Nanos, Packet,
    RoundTrips, Stats, Topology, Verdict,
};

/// A host's waker, which another thread may fire.
struct Alarm {
    fired: AtomicBool,
    /// Shared by the network's alarms, so that it looks at them only when one has fired.
    any_fired: Arc<AtomicBool>,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.fired.store(true, Ordering::Release);
        self.any_fired.store(true, Ordering::Release);
    }
}

/// A simulated network and its clock, which starts at zero.
///
/// Add hosts, then call [`next_ready`](Self::next_ready) in a loop. Between two turns you can
/// change anything.
pub struct Network {
    world: Rc<RefCell<World>>,
    alarms: Vec<Arc<Alarm>>,
    any_fired: Arc<AtomicBool>,
    /// The host whose turn it is.
    running: Option<HostId>,
}

impl fmt::Debug for Network {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Network of {} hosts at {:?}", self.alarms.len(), self.now())
    }
}

/// Building and driving.
impl Network {
    /// A network with no hosts. Every random choice in it follows from `seed`.
    pub fn new(topology: Topology, seed: u64) -> Self {
        let world = Rc::new(RefCell::new(World::new(topology, seed)));
        Self { world, alarms: Vec::new(), any_fired: Arc::default(), running: None }
    }

    /// Adds a host with the default settings. It is ready at once.
    pub fn add_host(&mut self) -> Host {
        self.add_host_with(HostConfig::default()).expect("the default host fits every network")
    }

    /// Adds a host. It is ready at once.
    ///
    /// # Errors
    /// If a setting is out of range, or the address is taken.
    pub fn add_host_with(&mut self, config: HostConfig) -> Result<Host, HostError> {
        let id = self.world.borrow_mut().add_machine(config)?;
        let any_fired = self.any_fired.clone();
        self.alarms.push(Arc::new(Alarm { fired: AtomicBool::new(false), any_fired }));
        Ok(self.open(id))
    }

    fn open(&self, host: HostId) -> Host {
        Host::new(&self.world, host, Waker::from(self.alarms[host].clone()))
    }

    /// The time.
    pub fn now(&self) -> Instant {
        self.world.borrow().now
    }

    /// Advances to the next moment that a host should run, and names it: a packet waits for it, its
    /// `wait` has timed out, its NIC has room again, or it was woken. A host that does not call
    /// `wait` in its turn sleeps without a timeout.
    ///
    /// Gives `None` when the clock has reached `until`. With [`Instant::MAX`], that is when nothing
    /// is left to happen, and the clock stays at the last thing that did.
    pub fn next_ready(&mut self, until: Instant) -> Option<HostId> {
        let mut world = self.world.borrow_mut();
        if let Some(host) = self.running {
            world.reschedule(host);
        }
        if self.any_fired.load(Ordering::Relaxed) && self.any_fired.swap(false, Ordering::Acquire) {
            for (index, alarm) in self.alarms.iter().enumerate() {
                if alarm.fired.swap(false, Ordering::Acquire) {
                    world.wake(HostId::from_index(index));
                }
            }
        }
        self.running = world.next_ready(until);
        if self.running.is_none() && until != Instant::MAX {
            world.now = world.now.max(until);
        }
        self.running
    }

    /// Lets `span` pass. Packets move, and no host runs.
    pub fn advance(&mut self, span: Nanos) {
        let mut world = self.world.borrow_mut();
        let until = world.now + span;
        while world.step(until) {}
        world.now = until;
    }

    /// Makes a host ready. Call it after giving its software work from outside its turn.
    pub fn wake(&mut self, host: HostId) {
        self.world.borrow_mut().wake(host);
    }
}

/// Faults.
impl Network {
    /// Sets the faults of the link out of every host, present and future, so that each packet meets
    /// them once. The default [`Faults`] heal those links.
    pub fn set_faults(&mut self, faults: Faults) {
        let mut world = self.world.borrow_mut();
        world.host_faults = Some(faults);
        for port in &mut world.ports {
            if matches!(port.id, LinkId::FromHost(_)) {
                port.link.faults = faults;
            }
        }
    }

    /// Changes one link. Packets already on it arrive as they would have.
    pub fn update_link(&mut self, link: LinkId, change: impl FnOnce(&mut Link)) {
        let mut world = self.world.borrow_mut();
        let index = world.port_index(link);
        change(&mut world.ports[index].link);
    }

    /// Drops what `from` sends to `to`, and leaves the other direction alone.
    pub fn block(&mut self, from: HostId, to: HostId) {
        self.world.borrow_mut().blocked.insert((from, to));
    }

    /// Drops what either host sends to the other.
    pub fn partition(&mut self, a: HostId, b: HostId) {
        self.block(a, b);
        self.block(b, a);
    }

    /// Lets `from` reach `to` again.
    pub fn unblock(&mut self, from: HostId, to: HostId) {
        self.world.borrow_mut().blocked.remove(&(from, to));
    }

    /// Ends every partition and pause, and clears the faults of every link. The filter stays.
    pub fn heal(&mut self) {
        self.set_faults(Faults::default());
        for index in 0..self.alarms.len() {
            self.pause(HostId::from_index(index), Nanos::ZERO);
        }
        let mut world = self.world.borrow_mut();
        world.blocked.clear();
        for port in &mut world.ports {
            port.link.faults = Faults::default();
        }
    }

    /// Keeps a host from running for `span` from now, in place of any earlier pause. Its clock runs
    /// on, its NIC drains, and its rings fill.
    pub fn pause(&mut self, host: HostId, span: Nanos) {
        let mut world = self.world.borrow_mut();
        world.machines[host].paused_until = world.now + span;
        world.reschedule(host);
    }

    /// The address at which other hosts reach a host, and from which they see its packets come.
    pub fn address(&self, host: HostId) -> SocketAddr {
        self.world.borrow().machines[host].addr
    }

    /// Changes that address, as a NAT does that has lost its table. The host is not told, and what
    /// is sent to the old one from now on is dropped.
    ///
    /// # Errors
    /// If the address is taken.
    pub fn set_address(&mut self, host: HostId, addr: SocketAddr) -> Result<(), HostError> {
        let world = &mut *self.world.borrow_mut();
        if world.addresses.get(&addr).is_some_and(|&owner| owner != host) {
            return Err(HostError::AddressInUse(addr));
        }
        world.addresses.remove(&std::mem::replace(&mut world.machines[host].addr, addr));
        world.addresses.insert(addr, host);
        Ok(())
    }

    /// Starts a host afresh on the same address, with empty rings and new entropy. Packets on their
    /// way to the old [`Host`] reach the new one. The old one can no longer send or receive.
    pub fn restart(&mut self, host: HostId) -> Host {
        let mut world = self.world.borrow_mut();
        world.stop(host);
        let old = &world.machines[host];
        world.machines[host] = Machine::new(old.config, old.addr, old.life + 1);
        world.reschedule(host);
        drop(world);
        self.open(host)
    }

    /// Moves a host's clock ahead, and wakes it. A transport's clock never goes back.
    pub fn step_clock(&mut self, host: HostId, step: Nanos) {
        let mut world = self.world.borrow_mut();
        let config = &mut world.machines[host].config;
        config.clock_offset = config.clock_offset + step;
        world.wake(host);
    }

    /// Shows `filter` each packet as it leaves a host, to record, alter, drop, delay or duplicate.
    /// It replaces any earlier filter, and must not use the network or a host.
    pub fn set_filter(&mut self, filter: impl FnMut(&mut Packet) -> Verdict + 'static) {
        self.world.borrow_mut().filter = Some(Box::new(filter));
    }

    /// Puts a datagram in a host's normal ring now, as if `from` had sent it.
    pub fn inject(&mut self, from: SocketAddr, to: HostId, payload: &[u8]) {
        let mut world = self.world.borrow_mut();
        let head = Head::new(from, to, payload.len(), world.now);
        let packet = world.pool.build(head, payload);
        world.stats.normal.sent += 1;
        world.deliver(packet);
    }
}

/// Measurements.
impl Network {
    /// Shows `observer` the time and each packet as it enters a receive ring. It replaces any
    /// earlier observer, and must not use the network or a host.
    pub fn set_observer(&mut self, observer: impl FnMut(Instant, &Packet) + 'static) {
        self.world.borrow_mut().observer = Some(Box::new(observer));
    }

    /// What became of the packets so far.
    pub fn stats(&self) -> Stats {
        self.world.borrow().stats
    }

    /// The queue and the totals of one link.
    pub fn link_stats(&self, link: LinkId) -> LinkStats {
        let world = self.world.borrow();
        world.ports[world.port_index(link)].stats
    }

    /// The round trips since the last call.
    pub fn take_round_trips(&mut self) -> RoundTrips {
        std::mem::take(&mut self.world.borrow_mut().round_trips)
    }
}
