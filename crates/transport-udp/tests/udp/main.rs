//! The transport on real loopback sockets.

mod addresses;
mod conformance;
mod connected;
mod descriptor;
mod groups;
mod kernel;
#[cfg(feature = "netns-tests")]
mod namespace;
mod ports;
mod reports;

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::Duration;

use rondo_transport::{Instant, Nanos, Priority, Receive, Transmit, Transport};
use rondo_transport_udp::{UdpConfig, UdpTransport};

const V4: &str = "127.0.0.1:0";
const V6: &str = "[::1]:0";
const PATIENCE: Duration = Duration::from_secs(10);

/// Whether this host has IPv6, which many containers lack.
fn has_ipv6() -> bool {
    UdpSocket::bind(V6).is_ok()
}

/// The loopback address of each family that this host has.
fn loopbacks() -> impl Iterator<Item = &'static str> {
    [V4].into_iter().chain(has_ipv6().then_some(V6))
}

fn config(set: impl FnOnce(&mut UdpConfig)) -> UdpConfig {
    let mut config = UdpConfig::default();
    set(&mut config);
    config
}

fn bind_with(address: &str, set: impl FnOnce(&mut UdpConfig)) -> UdpTransport {
    UdpTransport::bind_with(address.parse().unwrap(), &config(set)).unwrap()
}

fn bind(address: &str) -> UdpTransport {
    bind_with(address, |_| {})
}

fn plain(address: &str) -> UdpSocket {
    let socket = UdpSocket::bind(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn queue(from: &mut UdpTransport, to: SocketAddr, source: Option<IpAddr>, bytes: &[u8]) {
    let (_, tx) = from.split();
    let mut route = tx.route(to, source).unwrap();
    let priority: Priority = rondo_transport::steering::priority(bytes);
    let write = |buffer: &mut [u8]| {
        buffer[..bytes.len()].copy_from_slice(bytes);
        bytes.len()
    };
    tx.send(&mut route, priority, write).unwrap();
}

fn send(from: &mut UdpTransport, to: SocketAddr, source: Option<IpAddr>, bytes: &[u8]) {
    queue(from, to, source, bytes);
    from.split().1.flush();
}

#[derive(Debug)]
struct Arrival {
    payload: Vec<u8>,
    from: SocketAddr,
    to: Option<IpAddr>,
    timestamp: Option<Instant>,
    is_marked: bool,
}

fn waiting(at: &mut UdpTransport) -> Vec<Arrival> {
    let mut all = Vec::new();
    at.wait(Nanos::ZERO);
    while !at.split().0.receive(|datagram| {
        let (from, to, timestamp) = (datagram.from, datagram.to, datagram.timestamp);
        let (payload, is_marked) = (datagram.payload.to_vec(), datagram.is_marked);
        all.push(Arrival { payload, from, to, timestamp, is_marked });
    }) {}
    all
}

/// Waits for exactly `count` datagrams.
fn receive(at: &mut UdpTransport, count: usize) -> Vec<Arrival> {
    let (mut all, start) = (waiting(at), std::time::Instant::now());
    while all.len() < count && start.elapsed() < PATIENCE {
        at.wait(Nanos::from_millis(100));
        all.extend(waiting(at));
    }
    assert_eq!(all.len(), count);
    all
}

fn one(at: &mut UdpTransport) -> Arrival {
    receive(at, 1).remove(0)
}

fn payloads(arrivals: Vec<Arrival>) -> Vec<Vec<u8>> {
    arrivals.into_iter().map(|arrival| arrival.payload).collect()
}
