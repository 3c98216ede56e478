//! The settings of a transport, and why one may fail to open.

use std::io;
use std::net::SocketAddr;

use rondo_transport::DscpMap;

/// The settings of a [`UdpTransport`](crate::UdpTransport). An offload that the kernel lacks is
/// left off.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UdpConfig {
    /// The largest IP packet to send, from 576 to 65,535. Packets are never fragmented, and a
    /// session sends smaller ones where its route or path takes less. Default: 1500, on loopback too.
    pub mtu: usize,
    /// The receive buffer to ask for, in bytes. The kernel grants at most `net.core.rmem_max`, and
    /// uses memory only for what is waiting. Default: 4 MiB.
    pub receive_buffer: usize,
    /// The send buffer to ask for, in bytes, up to `net.core.wmem_max`. Default: 1 MiB.
    pub send_buffer: usize,
    /// The DSCP of each priority.
    pub dscp: DscpMap,
    /// Whether to hand the kernel runs of datagrams as one (`UDP_SEGMENT`). Default: on.
    pub gso: bool,
    /// Whether to take runs of datagrams from the kernel as one (`UDP_GRO`). Default: on.
    pub gro: bool,
    /// Whether to report when the kernel received each datagram, so that time spent waiting in this
    /// host is not taken for congestion. One that is read within 10 µs of a look at the empty socket
    /// has no timestamp. Default: on.
    pub timestamps: bool,
    /// Whether to accept RC3 fill, on a second socket with buffers of its own. Default: off.
    pub fill: bool,
    /// Whether to open a connected socket, on the same port, to a peer that is alone in keeping the
    /// transport busy. It spares each datagram a route lookup. It is never used with `fill` or in a
    /// group, where it would bypass the steering. Default: on.
    pub connect_busy_peer: bool,
}

impl Default for UdpConfig {
    fn default() -> Self {
        Self {
            mtu: 1500,
            receive_buffer: 4 << 20,
            send_buffer: 1 << 20,
            dscp: DscpMap::default(),
            gso: true,
            gro: true,
            timestamps: true,
            fill: false,
            connect_busy_peer: true,
        }
    }
}

/// Why a transport could not be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BindError {
    /// The MTU is out of range.
    #[error("an MTU of {0} is out of range: use 576 to 65535")]
    Mtu(usize),
    /// The size of the group is out of range.
    #[error("{0} transports cannot share an address: use 1 to 255")]
    GroupSize(usize),
    /// The kernel refused.
    #[error("cannot {action} {address}: {error}")]
    #[non_exhaustive]
    Os {
        /// What was tried.
        action: &'static str,
        /// The address to be bound.
        address: SocketAddr,
        /// The kernel's answer.
        error: io::Error,
    },
}

impl BindError {
    /// The kind of failure, such as [`io::ErrorKind::AddrInUse`].
    pub fn kind(&self) -> io::ErrorKind {
        match self {
            Self::Os { error, .. } => error.kind(),
            Self::Mtu(_) | Self::GroupSize(_) => io::ErrorKind::InvalidInput,
        }
    }

    pub(crate) fn os(action: &'static str, address: SocketAddr) -> impl Fn(io::Error) -> Self {
        move |error| Self::Os { action, address, error }
    }
}

impl From<BindError> for io::Error {
    fn from(error: BindError) -> Self {
        Self::new(error.kind(), error)
    }
}
