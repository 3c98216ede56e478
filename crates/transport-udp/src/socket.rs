//! Opens a socket with the options that a configuration asks for.

use std::io;
use std::net::{IpAddr, SocketAddr};

use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_SOCKET, SOL_UDP};
use socket2::{Domain, Protocol, Socket, Type};

use crate::UdpConfig;
use crate::sys::set_option;
use rondo_transport::Priority;

const PAGE: usize = 4096;

/// A socket for `address`, not yet bound, with GRO and timestamps still off.
pub(crate) fn open(address: SocketAddr, config: &UdpConfig) -> io::Result<Socket> {
    let kind = Type::DGRAM.nonblocking();
    let socket = Socket::new(Domain::for_address(address), kind, Some(Protocol::UDP))?;
    socket.set_recv_buffer_size(config.receive_buffer.min(i32::MAX as usize))?;
    socket.set_send_buffer_size(config.send_buffer.min(i32::MAX as usize))?;
    let tos = config.dscp.tos(Priority::NORMAL).into();
    let is_wildcard = address.ip().is_unspecified().into();
    // An IPv6 socket uses the IPv4 options for its IPv4 peers. `PROBE` forbids fragments and
    // ignores what ICMP, which anybody can forge, says of the path. `RECVERR` passes those errors
    // on with the datagram that they quote, so that they can be checked.
    set_option(&socket, IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_PROBE)?;
    // A sandbox that lacks it costs only the speed of noticing failures.
    let _ = set_option(&socket, IPPROTO_IP, libc::IP_RECVERR, 1);
    set_option(&socket, IPPROTO_IP, libc::IP_TOS, tos)?;
    set_option(&socket, IPPROTO_IP, libc::IP_RECVTOS, 1)?;
    if address.is_ipv4() {
        set_option(&socket, IPPROTO_IP, libc::IP_PKTINFO, is_wildcard)?;
    } else {
        socket.set_only_v6(false)?;
        set_option(&socket, IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_PROBE)?;
        set_option(&socket, IPPROTO_IPV6, libc::IPV6_DONTFRAG, 1)?;
        let _ = set_option(&socket, IPPROTO_IPV6, libc::IPV6_RECVERR, 1);
        set_option(&socket, IPPROTO_IPV6, libc::IPV6_TCLASS, tos)?;
        set_option(&socket, IPPROTO_IPV6, libc::IPV6_RECVTCLASS, 1)?;
        set_option(&socket, IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, is_wildcard)?;
    }
    Ok(socket)
}

/// Says whether the kernel agreed.
pub(crate) fn set_timestamps(socket: &Socket, on: bool) -> bool {
    set_option(socket, SOL_SOCKET, libc::SO_TIMESTAMPNS, on.into()).is_ok()
}

/// Says whether the kernel agreed. GRO must never be turned off again: the kernel would hand over
/// the runs already queued without saying where to cut them.
pub(crate) fn enable_gro(socket: &Socket) -> bool {
    set_option(socket, SOL_UDP, libc::UDP_GRO, 1).is_ok()
}

/// Whether the kernel knows GSO. A device or a route may still refuse it.
pub(crate) fn has_gso(socket: &Socket) -> bool {
    set_option(socket, SOL_UDP, libc::UDP_SEGMENT, 0).is_ok()
}

pub(crate) fn local_addr(socket: &Socket) -> io::Result<SocketAddr> {
    let address = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::Unsupported)?;
    Ok(canonical(address))
}

/// The address as a received datagram would show it.
pub(crate) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    if let SocketAddr::V6(address) = &mut address {
        address.set_flowinfo(0);
    }
    address
}

/// How many full datagrams surely fit in the receive buffer that the kernel granted.
pub(crate) fn receive_capacity(socket: &Socket, mtu: usize, local: IpAddr) -> io::Result<u32> {
    Ok(capacity(socket.recv_buffer_size()?, mtu, local))
}

fn capacity(buffer_bytes: usize, mtu: usize, local: IpAddr) -> u32 {
    // The kernel charges for a packet's whole allocation, which it rounds up to a power of two, and
    // for its descriptor. Some drivers, such as older ones of ENA, give each packet a page.
    let least = if local.is_loopback() { 0 } else { PAGE };
    let charge = (mtu + 512).next_power_of_two().max(least) + 512;
    // Reads are credited late, by up to a quarter of the buffer.
    (buffer_bytes / 4 * 3 / charge).max(1) as u32
}

#[test]
fn the_capacity_fits_a_driver_that_charges_a_page_for_each_datagram() {
    // What a socket gets under Linux's default `rmem_max`.
    const BUFFER: usize = 2 * 212_992;
    for mtu in [576, 1500, 9001] {
        let datagrams = capacity(BUFFER, mtu, [0; 4].into()) as usize;
        assert!(datagrams * (mtu.next_multiple_of(PAGE) + 256) <= BUFFER * 3 / 4, "{mtu}");
    }
}
