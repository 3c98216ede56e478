//! The transmitting half.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use rondo_transport::{DscpMap, Instant, Priority, RouteError, SendError, Transmit};
use rtt_clock::Clock;
use socket2::Socket;

use crate::direct::{Direct, Ends};
use crate::queue::Queue;
use crate::sys::{self, Outgoing};
use crate::{UdpConfig, socket};

/// The ECN field of a packet whose transport reacts to marks (RFC 3168).
const ECT_0: u8 = 0b10;

/// The way to one peer.
#[derive(Clone, Debug)]
pub struct UdpRoute {
    ends: Ends,
    is_ecn_capable: bool,
}

/// The transmitting half of a [`UdpTransport`](crate::UdpTransport).
pub struct UdpTx {
    clock: Clock,
    local: IpAddr,
    mtu: usize,
    dscp: DscpMap,
    main: Arc<Socket>,
    /// The main socket again, if there is no fill lane.
    fill_socket: Arc<Socket>,
    pub(crate) direct: Option<Direct>,
    pub(crate) normal: Queue,
    pub(crate) fill: Queue,
    /// The socket whose full send buffer stopped the last flush.
    pub(crate) blocked_on: Option<RawFd>,
}

impl UdpTx {
    pub(crate) fn new(
        local: IpAddr,
        (main, fill): (&Arc<Socket>, Option<&Arc<Socket>>),
        config: &UdpConfig,
    ) -> Self {
        let gso = config.gso && socket::has_gso(main);
        Self {
            clock: Clock::new(),
            local,
            mtu: config.mtu,
            dscp: config.dscp,
            main: main.clone(),
            fill_socket: fill.unwrap_or(main).clone(),
            direct: None,
            normal: Queue::new(config.mtu, gso),
            fill: Queue::new(config.mtu, gso),
            blocked_on: None,
        }
    }

    #[inline]
    fn queue(&mut self, priority: Priority) -> &mut Queue {
        if priority.is_fill() { &mut self.fill } else { &mut self.normal }
    }

    fn flush_queues(&mut self) {
        let mut last_used = self.main.as_raw_fd();
        self.normal.flush(|messages| {
            send_normal(&self.main, self.direct.as_ref(), messages, &mut last_used)
        });
        // While normal traffic cannot leave, fill would only lengthen its wait.
        if self.normal.is_empty() && !self.fill.is_empty() {
            last_used = self.fill_socket.as_raw_fd();
            self.fill.flush(|messages| sys::send(&self.fill_socket, false, messages));
        }
        self.blocked_on = (!self.normal.is_empty() || !self.fill.is_empty()).then_some(last_used);
    }
}

#[inline]
fn send_normal(
    main: &Socket,
    direct: Option<&Direct>,
    messages: &[Outgoing<'_>],
    last_used: &mut RawFd,
) -> io::Result<usize> {
    // A mixed burst is cheaper in one call on the main socket.
    if let Some(direct) = direct
        && messages.iter().all(|message| direct.serves(message.peer, message.source))
    {
        *last_used = direct.socket.as_raw_fd();
        match sys::send(&direct.socket, true, messages) {
            // On a connected socket the error may be ICMP's word on an earlier datagram.
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => {}
            outcome => return outcome,
        }
    }
    *last_used = main.as_raw_fd();
    sys::send(main, false, messages)
}

impl Transmit for UdpTx {
    type Route = UdpRoute;

    #[inline]
    fn now(&mut self) -> Instant {
        self.clock.now()
    }

    fn route(&mut self, peer: SocketAddr, source: Option<IpAddr>) -> Result<UdpRoute, RouteError> {
        RouteError::check_unicast(peer)?;
        let peer = socket::canonical(peer);
        let source = source.map(|source| source.to_canonical());
        let local = source.filter(|_| self.local.is_unspecified());
        let own = local.unwrap_or(self.local);
        let is_dual_stack = own == Ipv6Addr::UNSPECIFIED;
        if (peer.is_ipv6() && self.local.is_ipv4())
            || (peer.is_ipv4() != own.is_ipv4() && !is_dual_stack)
        {
            return Err(RouteError::AddressFamily);
        }
        Ok(UdpRoute { ends: Ends { peer, local }, is_ecn_capable: false })
    }

    #[inline]
    fn max_datagram(&self, route: &UdpRoute) -> usize {
        self.mtu - if route.ends.peer.is_ipv4() { 20 + 8 } else { 40 + 8 }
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
        self.queue(priority).push(route.ends, tos, room, write);
        Ok(())
    }

    #[inline]
    fn flush(&mut self) {
        if !self.normal.is_empty() || !self.fill.is_empty() {
            self.flush_queues();
        }
    }
}
