//! A host as its software sees it: a [`Transport`].

use std::cell::RefCell;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::{Index, IndexMut};
use std::rc::Rc;
use std::task::Waker;

use rand::Rng;
use rand_pcg::Pcg64Mcg;
use rondo_transport::{
    Counters, Datagram, Limits, Priority, Receive, RouteError, SendError, Transmit, Transport,
};

use crate::packet::{Ecn, Head, ip_overhead};
use crate::world::World;
use crate::{Instant, LinkId, Nanos};

/// The most datagrams that one `receive` lends.
const BURST: usize = 64;

/// Names a host. Hosts are numbered from 0 as they are added, and the number indexes a slice or a
/// `Vec` directly. A network panics if it is given one that it does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId(usize);

impl HostId {
    /// The host that had `index` hosts added before it.
    pub const fn from_index(index: usize) -> Self {
        Self(index)
    }

    /// How many hosts were added before this one.
    pub const fn index(self) -> usize {
        self.0
    }
}

macro_rules! index_by_host {
    ($($collection:ty),*) => {$(
        impl<T> Index<HostId> for $collection {
            type Output = T;
            fn index(&self, host: HostId) -> &T {
                &self[host.0]
            }
        }

        impl<T> IndexMut<HostId> for $collection {
            fn index_mut(&mut self, host: HostId) -> &mut T {
                &mut self[host.0]
            }
        }
    )*};
}
index_by_host!([T], Vec<T>);

/// One life of one host.
#[derive(Clone)]
struct Handle {
    world: Rc<RefCell<World>>,
    id: HostId,
    life: u64,
    addr: SocketAddr,
}

impl Handle {
    /// Runs `action`, unless the host has been restarted since.
    fn with<R>(&self, action: impl FnOnce(&mut World) -> R) -> Option<R> {
        let mut world = self.world.borrow_mut();
        (world.machines[self.id].life == self.life).then(|| action(&mut world))
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "host {} at {}", self.id.0, self.addr)
    }
}

/// A simulated host. Dropping it takes the host down, as a crash would.
///
/// Its [`wait`](Transport::wait) returns at once, having told the network when
/// [`next_ready`](crate::Network::next_ready) should name this host again.
#[derive(Debug)]
pub struct Host {
    rx: HostRx,
    tx: HostTx,
    limits: Limits,
    secrets: Pcg64Mcg,
    waker: Waker,
}

/// The receiving half of a [`Host`]. It lends normal packets before any fill.
#[derive(Debug)]
pub struct HostRx(Handle);

/// The transmitting half of a [`Host`].
#[derive(Debug)]
pub struct HostTx {
    handle: Handle,
    max_datagram: usize,
}

/// The way from a [`Host`] to one peer.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    peer: SocketAddr,
    host: Option<HostId>,
    is_ecn_capable: bool,
}

impl Host {
    pub(crate) fn new(shared: &Rc<RefCell<World>>, id: HostId, waker: Waker) -> Self {
        let mut world = shared.borrow_mut();
        let machine = &world.machines[id];
        let handle = Handle { world: shared.clone(), id, life: machine.life, addr: machine.addr };
        let link = world.ports[world.port_index(LinkId::FromHost(id))].link;
        let mut limits = Limits::new(machine.config.receive_ring);
        limits.fill_datagrams = machine.config.fill_ring;
        limits.fill_is_isolated = true;
        limits.spinning_passes_time = false;
        limits.link_bits_per_second =
            machine.config.knows_link_rate.then(|| link.rate.bits_per_second());
        let max_datagram = machine.config.mtu - ip_overhead(machine.addr);
        let (rx, tx) = (HostRx(handle.clone()), HostTx { handle, max_datagram });
        Self { rx, tx, limits, secrets: world.fork_rng(), waker }
    }

    /// Its name in the network.
    pub fn id(&self) -> HostId {
        self.rx.0.id
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.rx.0.with(|world| world.stop(self.id()));
    }
}

impl Transport for Host {
    type Rx = HostRx;
    type Tx = HostTx;

    fn split(&mut self) -> (&mut HostRx, &mut HostTx) {
        (&mut self.rx, &mut self.tx)
    }

    fn local_addr(&self) -> SocketAddr {
        self.rx.0.addr
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn counters(&self) -> Counters {
        let mut counters = Counters::default();
        self.rx.0.with(|world| {
            counters.rx_overflow = world.machines[self.id()].overflows;
            counters.tx_queued = world.machines[self.id()].unflushed;
        });
        counters
    }

    fn wait(&mut self, timeout: Nanos) {
        self.rx.0.with(|world| {
            world.machines[self.id()].deadline = world.now + timeout;
            world.reschedule(self.id());
        });
    }

    fn waker(&self) -> Waker {
        self.waker.clone()
    }

    fn entropy(&mut self) -> std::io::Result<[u8; 16]> {
        Ok(self.secrets.random::<u128>().to_le_bytes())
    }
}

impl Receive for HostRx {
    fn receive(&mut self, mut deliver: impl FnMut(&Datagram<'_>)) -> bool {
        let host = self.0.id;
        for _ in 0..BURST {
            // The world is released around `deliver`, which may send.
            let next = self.0.with(|world| {
                let machine = &mut world.machines[host];
                let packet = machine.ring.pop_front().or_else(|| machine.fill_ring.pop_front())?;
                machine.charge(world.now, machine.config.packet_cost);
                let arrived_at = packet.head.arrived_at + machine.config.clock_offset;
                Some((packet, machine.config.timestamps.then_some(arrived_at)))
            });
            let Some((packet, timestamp)) = next.flatten() else { return true };
            let mut datagram = Datagram::new(packet.payload(), packet.from());
            (datagram.timestamp, datagram.is_marked) = (timestamp, packet.is_marked());
            deliver(&datagram);
            self.0.world.borrow_mut().pool.give(packet);
        }
        self.0.with(|world| world.machines[host].has_packets()) != Some(true)
    }
}

impl Transmit for HostTx {
    type Route = Route;

    fn now(&mut self) -> Instant {
        let world = self.handle.world.borrow();
        world.now + world.machines[self.handle.id].config.clock_offset
    }

    fn route(&mut self, peer: SocketAddr, _source: Option<IpAddr>) -> Result<Route, RouteError> {
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        if peer.ip().is_unspecified() || peer.ip().is_multicast() || peer.port() == 0 {
            Err(RouteError::NotUnicast)
        } else if peer.is_ipv4() != self.handle.addr.is_ipv4() {
            Err(RouteError::AddressFamily)
        } else {
            Ok(Route { peer, host: None, is_ecn_capable: false })
        }
    }

    fn max_datagram(&self, _route: &Route) -> usize {
        self.max_datagram
    }

    fn set_ecn(&mut self, route: &mut Route, is_capable: bool) {
        route.is_ecn_capable = is_capable;
    }

    fn send(
        &mut self,
        route: &mut Route,
        priority: Priority,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), SendError> {
        let id = self.handle.id;
        let taken = self.handle.with(|world| {
            let nic = world.port_index(LinkId::FromHost(id));
            let machine = &mut world.machines[id];
            if world.ports[nic].packets_at(priority) < machine.queue_limit(priority) {
                return Some((nic, world.pool.take(self.max_datagram)));
            }
            machine.refused[usize::from(priority.level())] = true;
            None
        });
        let (nic, mut packet) = taken.flatten().ok_or(SendError::Full)?;
        let len = write(&mut packet.buffer[..self.max_datagram]).min(self.max_datagram);

        let world = &mut *self.handle.world.borrow_mut();
        if len == 0 {
            world.pool.give(packet);
            return Ok(());
        }
        let known = route.host.filter(|&host| world.machines[host].addr == route.peer);
        route.host = known.or_else(|| world.addresses.get(&route.peer).copied());
        let head = Head::new(world.machines[id].addr, route.host.unwrap_or(id), len, world.now);
        let is_capable = route.is_ecn_capable && !priority.is_fill();
        let ecn = if is_capable { Ecn::Capable } else { Ecn::NotCapable };
        packet.head = Head { source: Some(id), priority, dscp: priority, ecn, ..head };
        world.stats.of(&packet).sent += 1;
        let machine = &mut world.machines[id];
        machine.charge(world.now, machine.config.packet_cost);
        if route.host.is_some() {
            machine.unflushed += 1;
            world.ports[nic].push(packet);
        } else {
            world.discard(packet, |traffic| &mut traffic.unreachable_drops);
        }
        Ok(())
    }

    fn flush(&mut self) {
        self.handle.with(|world| world.flush(self.handle.id));
    }
}
