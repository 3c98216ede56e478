//! The simulator, checked through its public interface against figures worked out by hand.

mod faults;
mod hosts;
mod switches;

use std::net::SocketAddr;

use rondo_netsim::{Host, HostConfig, Instant, Link, Nanos, Network, Rate, Topology};
use rondo_transport::{Priority, Receive, SendError, Transmit, Transport, conformance};

/// With its headers, a packet of this payload takes 1 µs on a [`link`].
const PAYLOAD: usize = 83;
const WIRE_BYTES: u64 = 125;
const NORMAL: Priority = Priority::NORMAL;

fn us(micros: u64) -> Nanos {
    Nanos::from_micros(micros)
}

fn at(micros: u64) -> Instant {
    Instant::ZERO + us(micros)
}

fn link() -> Link {
    Link::new(Rate::from_bits_per_second(1_000_000_000), us(5))
}

fn star<const N: usize>(seed: u64) -> (Network, [Host; N]) {
    let mut net = Network::new(Topology::star(link()), seed);
    let hosts = std::array::from_fn(|_| net.add_host());
    (net, hosts)
}

fn host_with(net: &mut Network, change: impl FnOnce(&mut HostConfig)) -> Host {
    let mut config = HostConfig::default();
    change(&mut config);
    net.add_host_with(config).unwrap()
}

/// Sends one packet for each tag, up to the first that is refused.
fn try_send(
    from: &mut Host,
    to: SocketAddr,
    priority: Priority,
    tags: impl IntoIterator<Item = u8>,
) -> Result<(), SendError> {
    let (_, tx) = from.split();
    let mut route = tx.route(to, None).unwrap();
    let result = tags.into_iter().try_for_each(|tag| {
        tx.send(&mut route, priority, |buffer| {
            buffer[..PAYLOAD].fill(tag);
            PAYLOAD
        })
    });
    tx.flush();
    result
}

fn send(from: &mut Host, to: &Host, priority: Priority, tags: impl IntoIterator<Item = u8>) {
    try_send(from, to.local_addr(), priority, tags).unwrap();
}

/// Empties the network, and gives the tag and the time of each packet that reached `host`.
fn arrivals(net: &mut Network, host: &mut Host) -> Vec<(u8, Instant)> {
    net.advance(Nanos::from_secs(2));
    let mut seen = Vec::new();
    let (rx, _) = host.split();
    while !rx.receive(|datagram| seen.push((datagram.payload[0], datagram.timestamp.unwrap()))) {}
    seen
}

fn tags(net: &mut Network, host: &mut Host) -> Vec<u8> {
    arrivals(net, host).into_iter().map(|(tag, _)| tag).collect()
}

#[test]
fn hosts_conform_in_both_address_families() {
    for addrs in [["10.1.0.1:1", "10.1.0.2:2"], ["[fd00::1]:1", "[fd00::2]:2"]] {
        let mut net = Network::new(Topology::default(), 1);
        let [mut a, mut b] = addrs.map(|addr| {
            host_with(&mut net, |host| {
                (host.addr, host.receive_ring, host.fill_ring) = (addr.parse().ok(), 512, 128);
            })
        });
        conformance::run(&mut a, &mut b, |span| net.advance(span));
    }
}
