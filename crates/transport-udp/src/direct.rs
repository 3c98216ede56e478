//! A connected socket to the one peer that keeps a transport busy.
//!
//! The kernel looks up a route for every datagram on an unconnected socket, which is an eighth of a
//! round trip on loopback. A second socket on the same port, connected to the peer, keeps its route,
//! and the kernel gives it that peer's datagrams. Everybody else still reaches the main socket.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use socket2::Socket;

use crate::group::Group;
use crate::{UdpConfig, socket};

/// A peer, and the local address that it dialled if there are several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ends {
    pub(crate) peer: SocketAddr,
    pub(crate) local: Option<IpAddr>,
}

#[derive(Clone)]
pub(crate) struct Direct {
    pub(crate) socket: Arc<Socket>,
    pub(crate) ends: Ends,
}

impl Direct {
    /// Connects from the address of a group of one. With a wildcard the kernel picks the local
    /// address, as it does for a route that names none.
    pub(crate) fn connect(group: &Group, peer: SocketAddr, config: &UdpConfig) -> io::Result<Self> {
        let address = group.address;
        let socket = socket::open(address, config)?;
        // Until the new socket is connected, the steering program sends everything to the main one.
        group.join(&socket, &[])?;
        socket.connect(&peer.into())?;
        socket.set_reuse_port(false)?;
        let source = socket::local_addr(&socket)?.ip();
        let local = address.ip().is_unspecified().then_some(source);
        Ok(Self { socket: Arc::new(socket), ends: Ends { peer, local } })
    }

    /// Whether a datagram for these ends would leave the main socket with the same addresses.
    #[inline]
    pub(crate) fn serves(&self, peer: SocketAddr, source: Option<IpAddr>) -> bool {
        peer == self.ends.peer && (source.is_none() || source == self.ends.local)
    }
}

/// Watches the main socket for a long run of messages from one peer.
#[derive(Default)]
pub(crate) struct Streak {
    ends: Option<Ends>,
    count: u32,
}

impl Streak {
    /// Enough to repay the dozen system calls of connecting.
    const LONG: u32 = 128;

    /// A message counts only if it `is_prompt`: close behind the one before. After a pause both
    /// sockets would have to be read, and that costs more than the route lookup that is spared.
    #[inline]
    pub(crate) fn note(&mut self, ends: Ends, is_prompt: bool) {
        if self.ends != Some(ends) {
            *self = Self { ends: Some(ends), count: 0 };
        }
        self.count = self.count.saturating_add(is_prompt.into());
    }

    #[inline]
    pub(crate) fn is_long(&self) -> bool {
        self.count >= Self::LONG
    }

    /// Whose streak it is. It then starts again.
    pub(crate) fn take(&mut self) -> Option<Ends> {
        std::mem::take(self).ends
    }
}
