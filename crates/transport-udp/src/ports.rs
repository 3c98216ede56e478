//! The sockets that a transport sends on besides its own, when some peer is in trouble.
//!
//! **Fresh ports.** A NAT keeps sending a port's datagrams where it first sent them, for as long
//! as they keep coming. If that host has gone, only another port gets a new entry. But the peer may
//! just have been down, and may know this side by its own port. So a connect leaves on both, and
//! the session stays on the one that is answered first.
//!
//! **Side sockets.** A datagram that waits for ARP stays charged to its socket's send buffer, for
//! three seconds if the neighbour is dead. Enough dead neighbours would block the socket. So when
//! a buffer is filling up, silent peers' datagrams leave through a second socket on the same
//! port, and that one is replaced whenever it is full.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use rondo_transport::{Instant, Nanos};
use socket2::Socket;

use crate::group::{self, Group};
use crate::{UdpConfig, sys};

/// The transport's own port, and four fresh ones.
pub(crate) const PORTS: usize = 5;
/// A side socket is closed after this long without use.
const SIDE_KEPT: Nanos = Nanos::from_secs(1);
/// Linux's connection tracking forgets a UDP flow after three idle minutes at most.
const STALE_FOR: Nanos = Nanos::from_secs(300);
const MOST_STALE_PEERS: usize = 4096;

/// Which socket a datagram is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Way {
    /// Zero is the transport's own.
    pub(crate) port: u8,
    pub(crate) is_peer_silent: bool,
}

/// A route's hold on a fresh port, which stays open while there is one.
#[derive(Debug)]
pub(crate) struct Lease {
    pub(crate) port: u8,
    /// Counts the fresh ports from one up, in the order that they were opened.
    generation: u64,
}

/// The port whose datagrams the receiving half is delivering, and zero at any other time. The
/// transmitting half looks at it, so that an answer leaves from the port that was asked.
#[derive(Clone, Default)]
pub(crate) struct PortBeingRead(Arc<AtomicU8>);

impl PortBeingRead {
    pub(crate) fn set(&self, port: u8) {
        self.0.store(port, Ordering::Relaxed);
    }
}

struct Port {
    group: Arc<Group>,
    socket: Arc<Socket>,
    lease: Arc<Lease>,
    /// And when it was last used.
    side: Option<(Arc<Socket>, Instant)>,
}

/// The first port always exists.
pub(crate) struct Ports {
    ports: [Option<Port>; PORTS],
    config: UdpConfig,
    /// The peers that have left a connect unanswered: on which generation of port, and when.
    stale: HashMap<SocketAddr, (u64, Instant)>,
    generation: u64,
    /// Whether a fresh port or a side socket may be open.
    has_extras: bool,
    pub(crate) being_read: PortBeingRead,
}

impl Ports {
    pub(crate) fn new(group: &Arc<Group>, socket: &Arc<Socket>, config: &UdpConfig) -> Self {
        let mut ports = [const { None }; PORTS];
        let lease = Arc::new(Lease { port: 0, generation: 0 });
        ports[0] = Some(Port { group: group.clone(), socket: socket.clone(), lease, side: None });
        let config = UdpConfig { fill: false, ..config.clone() };
        let (stale, being_read) = Default::default();
        Self { ports, config, stale, generation: 0, has_extras: false, being_read }
    }

    fn port(&self, port: u8) -> &Port {
        self.ports[usize::from(port)].as_ref().expect("a port stays open while it has datagrams")
    }

    #[inline]
    pub(crate) fn socket(&self, port: u8) -> &Socket {
        &self.port(port).socket
    }

    #[inline]
    pub(crate) fn has_extras(&self) -> bool {
        self.has_extras
    }

    /// Every socket but the transport's own, with its port.
    pub(crate) fn extras(&self) -> impl Iterator<Item = (u8, &Arc<Socket>)> + Clone {
        let sides = self.ports.iter().flatten();
        let sides = sides.filter_map(|port| Some((port.lease.port, &port.side.as_ref()?.0)));
        self.ports[1..].iter().flatten().map(|port| (port.lease.port, &port.socket)).chain(sides)
    }

    /// The fresh port on which the datagram that is being delivered has come, if it is one.
    pub(crate) fn of_arrival(&self) -> Option<Arc<Lease>> {
        let port = self.being_read.0.load(Ordering::Relaxed);
        Some(self.ports[usize::from(port)].as_ref().filter(|_| port > 0)?.lease.clone())
    }

    /// Closes those that are no longer used. No datagram may be queued.
    pub(crate) fn close_unused(&mut self, now: Instant) {
        for port in &mut self.ports[1..] {
            port.take_if(|port| Arc::strong_count(&port.lease) == 1);
        }
        for port in self.ports.iter_mut().flatten() {
            port.side.take_if(|(_, used_at)| now - *used_at > SIDE_KEPT);
        }
        let has_extras = self.extras().next().is_some();
        self.has_extras = has_extras;
    }

    /// Whether silent peers' datagrams should keep off a port's own socket.
    pub(crate) fn is_filling_up(&self, port: u8) -> bool {
        let (used, size) = sys::send_buffer_use(self.socket(port));
        used > size / 4
    }

    /// A port's side socket, which is a new one if the last `is_full`. `direct` is the connected
    /// socket on the transport's own port.
    pub(crate) fn side_socket(
        &mut self,
        port: u8,
        is_full: bool,
        direct: Option<&Socket>,
        now: Instant,
    ) -> io::Result<Arc<Socket>> {
        let Some(Port { group, side, .. }) = &mut self.ports[usize::from(port)] else {
            return Err(io::ErrorKind::NotFound.into());
        };
        let socket = match side.take().filter(|_| !is_full) {
            Some((socket, _)) => socket,
            None => {
                let socket = group::open(group.address, &self.config)?;
                group.join(&socket, direct.filter(|_| port == 0).as_slice())?;
                Arc::new(socket)
            }
        };
        self.has_extras = true;
        Ok(side.insert((socket, now)).0.clone())
    }

    /// A connect to `peer` has gone unanswered, on the transport's own port and on any fresh one.
    pub(crate) fn note_unanswered(
        &mut self,
        peer: SocketAddr,
        lease: Option<&Lease>,
        now: Instant,
    ) {
        // A port that its user chose may be the one that peers and firewalls expect.
        if !self.port(0).group.is_ephemeral {
            return;
        }
        if self.stale.len() >= MOST_STALE_PEERS {
            self.stale.retain(|_, (_, at)| now - *at < STALE_FOR);
        }
        if self.stale.len() < MOST_STALE_PEERS || self.stale.contains_key(&peer) {
            self.stale.insert(peer, (lease.map_or(0, |lease| lease.generation), now));
        }
    }

    /// The fresh port to try for `peer` as well, unless the transport's own will do.
    pub(crate) fn choose(&mut self, peer: SocketAddr, now: Instant) -> Option<Arc<Lease>> {
        let &(failed, _) = self.stale.get(&peer).filter(|(_, at)| now - *at < STALE_FOR)?;
        let leases = || self.ports[1..].iter().flatten().map(|port| &port.lease);
        if let Some(newer) = leases().find(|lease| lease.generation > failed) {
            return Some(newer.clone());
        }
        let other = leases().find(|lease| lease.generation != failed).cloned();
        self.open_fresh().or(other)
    }

    fn open_fresh(&mut self) -> Option<Arc<Lease>> {
        let index = self.ports.iter().position(Option::is_none)?;
        let mut address = self.port(0).group.address;
        address.set_port(0);
        let group = Group::bind(address, 1, &self.config)
            .inspect_err(|error| tracing::debug!(%error, "cannot open a fresh port"))
            .ok()?;
        (self.generation, self.has_extras) = (self.generation + 1, true);
        let lease = Arc::new(Lease { port: index as u8, generation: self.generation });
        let (socket, group) = (group.sockets[0].clone(), Arc::new(group));
        self.ports[index] = Some(Port { group, socket, lease: lease.clone(), side: None });
        Some(lease)
    }
}
