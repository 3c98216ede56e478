//! What this host's kernel offers.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use crate::{UdpConfig, socket, steering, sys};

/// What the kernel offers to a transport with a given configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostSupport {
    /// Whether it accepts GSO batches. A device may still refuse them.
    pub gso: bool,
    /// Whether it can hand over GRO batches.
    pub gro: bool,
    /// Whether it can say when a datagram arrived.
    pub timestamps: bool,
    /// Whether it can steer between sockets, as groups and the fill lane need.
    pub steering: bool,
    /// Whether the IPv6 loopback address can be bound.
    pub ipv6: bool,
    /// The bytes granted of [`UdpConfig::receive_buffer`]. Raise `net.core.rmem_max` for more.
    pub receive_buffer: usize,
    /// The bytes granted of [`UdpConfig::send_buffer`]. Raise `net.core.wmem_max` for more.
    pub send_buffer: usize,
    /// How many full datagrams that receive buffer surely holds.
    pub receive_datagrams: u32,
}

/// Asks the kernel what it offers. It sends nothing.
///
/// # Errors
/// If no UDP socket can be opened.
pub fn probe(config: &UdpConfig) -> io::Result<HostSupport> {
    let socket = socket::open((Ipv4Addr::LOCALHOST, 0).into(), config)?;
    let program = steering::program(&[true], true);
    Ok(HostSupport {
        gso: socket::has_gso(&socket),
        gro: socket::enable_gro(&socket),
        timestamps: socket::set_timestamps(&socket, true),
        steering: socket
            .set_reuse_port(true)
            .and_then(|()| sys::attach_steering(&socket, &program))
            .is_ok(),
        ipv6: UdpSocket::bind(SocketAddr::from((Ipv6Addr::LOCALHOST, 0))).is_ok(),
        // The kernel doubles what it grants, to cover its own overhead.
        receive_buffer: socket.recv_buffer_size()? / 2,
        send_buffer: socket.send_buffer_size()? / 2,
        receive_datagrams: socket::receive_capacity(
            &socket,
            config.mtu.min(65_535),
            Ipv4Addr::UNSPECIFIED.into(),
        )?,
    })
}
