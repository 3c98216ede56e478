//! The sockets behind one address.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};

use socket2::Socket;

use crate::handoff::Handoff;
use crate::{BindError, UdpConfig, socket, steering, sys};

/// Fill that waits in the host delays whatever follows it into a FIFO device queue, so its send
/// buffer is kept to what a 100 Gbit/s link drains in 20 µs.
const FILL_SEND_BUFFER: usize = 256 << 10;

/// Every socket stays open until the last member leaves, because closing one renumbers the rest.
pub(crate) struct Group {
    pub(crate) address: SocketAddr,
    pub(crate) sockets: Vec<Arc<Socket>>,
    /// Whether the kernel took the steering program.
    pub(crate) is_steered: bool,
    /// Whether the kernel chose the port, so that no peer or firewall can have been set up for it.
    pub(crate) is_ephemeral: bool,
    /// One for each shard.
    pub(crate) handoffs: Vec<Handoff>,
    fill: bool,
    live: Mutex<Vec<bool>>,
}

impl Group {
    pub(crate) fn bind(
        mut address: SocketAddr,
        shards: usize,
        config: &UdpConfig,
    ) -> Result<Self, BindError> {
        let live = vec![true; shards];
        let count = shards * (1 + usize::from(config.fill));
        let mut sockets = Vec::with_capacity(count);
        let (mut is_steered, is_ephemeral) = (false, address.port() == 0);
        for index in 0..count {
            let cannot_open = BindError::os("open a UDP socket for", address);
            let socket = open(address, config).map_err(&cannot_open)?;
            if config.fill && index % 2 == 1 {
                let size = config.send_buffer.min(FILL_SEND_BUFFER);
                socket.set_send_buffer_size(size).map_err(&cannot_open)?;
            }
            socket.set_reuse_port(true).map_err(&cannot_open)?;
            if index == 0 {
                // A socket that already has a program cannot join another group, so its bind fails
                // if the port is taken, in spite of `SO_REUSEPORT`.
                let attached =
                    sys::attach_steering(&socket, &steering::program(&live, config.fill));
                is_steered = attached.is_ok();
                if count == 1 {
                    socket.set_reuse_port(false).map_err(&cannot_open)?;
                } else {
                    attached.map_err(BindError::os("steer between the sockets of", address))?;
                }
            }
            socket.bind(&address.into()).map_err(BindError::os("bind", address))?;
            address = socket::local_addr(&socket).map_err(&cannot_open)?;
            sockets.push(Arc::new(socket));
        }
        let handoffs = socket::receive_capacity(&sockets[0], config.mtu, address.ip())
            .and_then(|limit| (0..shards).map(|_| Handoff::new(limit as usize)).collect())
            .map_err(BindError::os("set up a transport on", address))?;
        let (fill, live) = (config.fill, Mutex::new(live));
        Ok(Self { address, sockets, is_steered, is_ephemeral, handoffs, fill, live })
    }

    /// Binds one more socket to the group's port, beside any `others` that have been. The steering
    /// program gives it no datagram, unless it is connected.
    pub(crate) fn join(&self, socket: &Socket, others: &[&Socket]) -> io::Result<()> {
        if !self.is_steered {
            return Err(io::ErrorKind::Unsupported.into());
        }
        socket.set_reuse_port(true)?;
        if self.sockets.len() > 1 {
            return socket.bind(&self.address.into());
        }
        // A lone socket keeps other programs off its port, but for this moment.
        let members = || others.iter().copied().chain([&*self.sockets[0]]);
        let share = |is_shared| members().try_for_each(|member| member.set_reuse_port(is_shared));
        let bound = share(true).and_then(|()| socket.bind(&self.address.into()));
        share(false).and(bound)
    }

    /// The inbox of the shard that a byte of a datagram names, if that is a live one besides `own`.
    #[inline]
    pub(crate) fn other_shard(&self, named: Option<&u8>, own: usize) -> Option<&Handoff> {
        let shard = named.map(|&shard| usize::from(shard)).filter(|&shard| shard != own)?;
        let handoff = self.handoffs.get(shard)?;
        self.live.lock().unwrap_or_else(PoisonError::into_inner)[shard].then_some(handoff)
    }

    /// The normal socket of a shard, and its fill socket.
    pub(crate) fn sockets_of(&self, shard: usize) -> (&Arc<Socket>, Option<&Arc<Socket>>) {
        let first = shard * (1 + usize::from(self.fill));
        (&self.sockets[first], self.sockets.get(first + 1).filter(|_| self.fill))
    }

    /// Sends a departing shard's traffic to the others, which can tell its peers that it has gone.
    pub(crate) fn leave(&self, shard: usize) {
        let mut live = self.live.lock().unwrap_or_else(PoisonError::into_inner);
        live[shard] = false;
        if live.contains(&true)
            && let Err(error) =
                sys::attach_steering(&self.sockets[0], &steering::program(&live, self.fill))
        {
            tracing::warn!(%error, shard, "datagrams for a closed transport will go unanswered");
        }
    }
}

/// A socket that is not yet bound, with the offloads that the configuration asks for.
pub(crate) fn open(address: SocketAddr, config: &UdpConfig) -> io::Result<Socket> {
    let socket = socket::open(address, config)?;
    socket::set_timestamps(&socket, config.timestamps);
    if config.gro {
        socket::enable_gro(&socket);
    }
    Ok(socket)
}
