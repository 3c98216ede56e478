//! The transmitting half.

mod outlets;

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use rondo_transport::{Advice, DscpMap, Instant, Priority, RouteError, SendError, Transmit};
use rtt_clock::Clock;

use self::outlets::Outlets;
use crate::direct::Ends;
use crate::errors::Reports;
use crate::group::Group;
use crate::ports::{Lease, Ports, Way};
use crate::queue::{Envelope, Queue};
use crate::routes::{Routes, lacks_scope};
use crate::{UdpConfig, socket};

/// The ECN field of a packet whose transport reacts to marks (RFC 3168).
const ECT_0: u8 = 0b10;

/// The way to one peer.
#[derive(Clone, Debug)]
pub struct UdpRoute {
    ends: Ends,
    is_ecn_capable: bool,
    may_batch: bool,
    way: Way,
    /// Keeps a fresh port open.
    lease: Option<Arc<Lease>>,
    /// Whether each datagram leaves on that port as well as the transport's own, until one is answered.
    tries_both_ports: bool,
}

impl UdpRoute {
    fn settle_on(&mut self, lease: Option<Arc<Lease>>) {
        self.way.port = lease.as_ref().map_or(0, |lease| lease.port);
        (self.lease, self.tries_both_ports) = (lease, false);
    }
}

/// The transmitting half of a [`UdpTransport`](crate::UdpTransport).
pub struct UdpTx {
    local: IpAddr,
    mtu: usize,
    dscp: DscpMap,
    pub(crate) outlets: Outlets,
    pub(crate) normal: Queue,
    pub(crate) fill: Queue,
    /// The socket whose full send buffer stopped the last flush.
    pub(crate) blocked_on: Option<RawFd>,
}

impl UdpTx {
    pub(crate) fn new(group: &Arc<Group>, shard: usize, config: &UdpConfig) -> io::Result<Self> {
        let (main, fill) = group.sockets_of(shard);
        let gso = config.gso && socket::has_gso(main);
        let outlets = Outlets {
            clock: Clock::new(),
            ports: Ports::new(group, main, config),
            fill: fill.unwrap_or(main).clone(),
            direct: None,
            routes: Routes::new(group.address)?,
            reports: Reports::default(),
            may_have_errors: false,
            last_used: main.as_raw_fd(),
        };
        Ok(Self {
            local: group.address.ip(),
            mtu: config.mtu,
            dscp: config.dscp,
            outlets,
            normal: Queue::new(config.mtu, gso),
            fill: Queue::new(config.mtu, gso),
            blocked_on: None,
        })
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.normal.is_empty() && self.fill.is_empty()
    }

    #[inline]
    fn queue(&mut self, priority: Priority) -> &mut Queue {
        if priority.is_fill() { &mut self.fill } else { &mut self.normal }
    }

    fn flush_queues(&mut self) {
        self.normal.flush(|messages| self.outlets.send(messages, false));
        // While normal traffic cannot leave, fill would only lengthen its wait.
        if self.normal.is_empty() && !self.fill.is_empty() {
            self.fill.flush(|messages| self.outlets.send(messages, true));
        }
        self.blocked_on = (!self.is_empty()).then_some(self.outlets.last_used);
    }

    #[cold]
    fn repeat_on_fresh_port(&mut self, route: &UdpRoute, priority: Priority) {
        route.lease.iter().for_each(|lease| self.queue(priority).repeat_last_on(lease.port));
    }

    /// The local address to name with each datagram. Only a wildcard has a choice.
    fn source_for(&self, peer: SocketAddr, source: Option<IpAddr>) -> Option<IpAddr> {
        // The kernel takes a link-local source only together with an interface.
        let has_choice = self.local.is_unspecified() && !lacks_scope(peer);
        source.map(|source| source.to_canonical()).filter(|_| has_choice)
    }
}

/// The longest UDP payload in an IP packet of `mtu` bytes.
#[inline]
fn payload_within(mtu: usize, peer: SocketAddr) -> usize {
    mtu.saturating_sub(if peer.is_ipv4() { 20 + 8 } else { 40 + 8 })
}

impl Transmit for UdpTx {
    type Route = UdpRoute;

    #[inline]
    fn now(&mut self) -> Instant {
        self.outlets.clock.now()
    }

    fn route(&mut self, peer: SocketAddr, source: Option<IpAddr>) -> Result<UdpRoute, RouteError> {
        RouteError::check_unicast(peer)?;
        let peer = socket::canonical(peer);
        let local = self.source_for(peer, source);
        let own = local.unwrap_or(self.local);
        let is_dual_stack = own == Ipv6Addr::UNSPECIFIED;
        if (peer.is_ipv6() && self.local.is_ipv4())
            || (peer.is_ipv4() != own.is_ipv4() && !is_dual_stack)
        {
            return Err(RouteError::AddressFamily);
        }
        let mut route = UdpRoute {
            ends: Ends { peer, local },
            is_ecn_capable: false,
            may_batch: true,
            way: Way::default(),
            lease: None,
            tries_both_ports: false,
        };
        route.settle_on(self.outlets.ports.of_arrival());
        Ok(route)
    }

    #[inline]
    fn max_datagram(&self, route: &UdpRoute) -> usize {
        payload_within(self.mtu, route.ends.peer)
    }

    fn look_up(&mut self, route: &mut UdpRoute) -> Result<usize, RouteError> {
        let (Ends { peer, local }, now) = (route.ends, self.now());
        let mtu = match self.outlets.routes.look_up(peer, now) {
            // A rule for that source address may have a route, which this lookup does not see.
            Err(_) if local.is_some() => None,
            answer => answer?,
        };
        Ok(payload_within(mtu.map_or(self.mtu, |mtu| mtu.min(self.mtu)), peer))
    }

    #[inline]
    fn advise(&mut self, route: &mut UdpRoute, advice: Advice) {
        let peer = route.ends.peer;
        match advice {
            Advice::Source(source) => {
                route.ends.local = self.source_for(peer, source);
                if route.tries_both_ports {
                    route.settle_on(self.outlets.ports.of_arrival());
                }
            }
            Advice::Batching(may_batch) => route.may_batch = may_batch,
            Advice::PeerIsSilent(is_silent) => route.way.is_peer_silent = is_silent,
            Advice::Connecting => {
                route.lease = self.outlets.ports.choose(peer, self.outlets.clock.now());
                (route.way.port, route.tries_both_ports) = (0, route.lease.is_some());
            }
            Advice::Unanswered => {
                let now = self.now();
                self.outlets.ports.note_unanswered(peer, route.lease.as_deref(), now);
            }
            _ => {}
        }
    }

    #[inline]
    fn set_ecn(&mut self, route: &mut UdpRoute, is_capable: bool) {
        route.is_ecn_capable = is_capable;
    }

    #[inline]
    fn send(
        &mut self,
        route: &mut UdpRoute,
        priority: Priority,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), SendError> {
        let room = self.max_datagram(route);
        if self.queue(priority).wants_flush(room) {
            self.flush_queues();
            if !self.queue(priority).has_room(room) {
                return Err(SendError::Full);
            }
        }
        let tos = match priority.is_fill() {
            true => Some(self.dscp.tos(priority)),
            false => route.is_ecn_capable.then(|| self.dscp.tos(priority) | ECT_0),
        };
        let UdpRoute { ends, way, may_batch, .. } = *route;
        self.queue(priority).push(Envelope { ends, tos, way, may_batch }, room, write);
        if route.tries_both_ports {
            self.repeat_on_fresh_port(route, priority);
        }
        Ok(())
    }

    #[inline]
    fn flush(&mut self) {
        if !self.is_empty() {
            self.flush_queues();
        }
    }
}
