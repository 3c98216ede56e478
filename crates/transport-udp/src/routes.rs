//! Asking the kernel's routing table about a peer.

use std::io;
use std::net::SocketAddr;

use rondo_transport::{Instant, Nanos, RouteError};
use socket2::{Domain, Socket, Type};

use crate::sys;

/// An answer stands for this long, so that thousands of sessions with one host cost a few lookups.
const FRESH_FOR: Nanos = Nanos::from_millis(10);

/// The route's MTU, if the kernel tells.
type Answer = Result<Option<usize>, RouteError>;

/// Connecting a UDP socket makes the kernel look the route up, and sends nothing.
pub(crate) struct Routes {
    /// Opened with the transport, so that it is in the same network namespace.
    socket: Socket,
    is_ipv6: bool,
    last: Option<(SocketAddr, Instant, Answer)>,
}

impl Routes {
    pub(crate) fn new(mut local: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(local), Type::DGRAM.nonblocking(), None)?;
        if local.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        // Routing rules can depend on the source address.
        if !local.ip().is_unspecified() {
            local.set_port(0);
            socket.bind(&local.into())?;
            sys::disconnect(&socket);
        }
        Ok(Self { socket, is_ipv6: local.is_ipv6(), last: None })
    }

    pub(crate) fn look_up(&mut self, peer: SocketAddr, now: Instant) -> Answer {
        let mut host = peer;
        host.set_port(0);
        match self.last {
            Some((last, at, answer)) if last == host && now - at < FRESH_FOR => answer,
            _ => self.last.insert((host, now, self.ask(peer))).2,
        }
    }

    /// Has the next lookup ask the kernel, because a send has shown that something has changed.
    pub(crate) fn forget(&mut self) {
        self.last = None;
    }

    fn ask(&self, peer: SocketAddr) -> Answer {
        use libc::{EACCES, EHOSTUNREACH, EINVAL, ENETUNREACH};
        let connected = self.socket.connect(&peer.into());
        let mtu = sys::route_mtu(&self.socket, self.is_ipv6);
        sys::disconnect(&self.socket);
        match connected.map_err(|error| error.raw_os_error()) {
            Ok(()) => Ok(mtu),
            // Such an address can be sent to, on the first interface, although not connected to.
            Err(_) if lacks_scope(peer) => Ok(None),
            // No route, or one of the types `unreachable`, `prohibit` and `blackhole`.
            Err(Some(ENETUNREACH | EHOSTUNREACH | EACCES | EINVAL)) => Err(RouteError::NotInTable),
            // Others pass, as when the only source address is still being checked for duplicates.
            Err(_) => Ok(None),
        }
    }
}

/// Whether an address is link-local, and does not say on which link.
pub(crate) fn lacks_scope(peer: SocketAddr) -> bool {
    matches!(peer, SocketAddr::V6(peer) if peer.ip().is_unicast_link_local() && peer.scope_id() == 0)
}
