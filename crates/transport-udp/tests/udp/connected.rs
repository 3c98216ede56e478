//! The socket that a transport connects to a busy peer must change nothing but the speed.

use std::io::ErrorKind;
use std::net::UdpSocket;
use std::time::Instant;

use rondo_transport::{Nanos, Priority, Receive, Transmit, Transport, conformance};
use rondo_transport_udp::UdpTransport;

use crate::{PATIENCE, V4, bind, bind_with, loopbacks, one, plain, send, waiting};

fn exchange(server: &mut UdpTransport, client: &UdpSocket) {
    client.send_to(&[7], server.local_addr()).unwrap();
    let question = one(server);
    assert_eq!((question.from, &question.payload[..]), (client.local_addr().unwrap(), &[7][..]));
    waiting(server);
    send(server, question.from, question.to, &[8]);
    assert_eq!(client.recv_from(&mut [0; 8]).unwrap(), (1, server.local_addr()));
}

pub(crate) fn exchange_until_connected(server: &mut UdpTransport, client: &UdpSocket) {
    let start = Instant::now();
    while server.connected_peer() != client.local_addr().ok() {
        assert!(start.elapsed() < PATIENCE, "never connected");
        exchange(server, client);
    }
}

#[test]
fn other_peers_are_still_served_and_one_can_take_over() {
    for address in loopbacks() {
        let (mut server, first, second) = (bind(address), plain(address), plain(address));
        exchange_until_connected(&mut server, &first);
        for client in [&second, &first, &second] {
            exchange(&mut server, client);
        }
        exchange_until_connected(&mut server, &second);
        exchange(&mut server, &first);
        exchange(&mut server, &second);
        assert_eq!(
            UdpTransport::bind(server.local_addr()).unwrap_err().kind(),
            ErrorKind::AddrInUse
        );
    }
}

#[test]
fn a_peer_that_restarts_loses_no_later_datagram() {
    let (mut server, client) = (bind(V4), plain(V4));
    exchange_until_connected(&mut server, &client);
    // Connected elsewhere, the client's port answers with ICMP as a closed one does.
    let (address, elsewhere) = (client.local_addr().unwrap(), plain(V4));
    for is_read_first in [false, true] {
        client.connect(elsewhere.local_addr().unwrap()).unwrap();
        send(&mut server, address, None, &[1]);
        client.connect(server.local_addr()).unwrap();
        if is_read_first {
            exchange(&mut server, &client);
        }
        send(&mut server, address, None, &[2, 0]);
        while client.recv(&mut [0; 8]).unwrap() != 2 {}
    }
    assert_eq!(server.counters().tx_failed, 0);
}

#[test]
fn it_is_never_used_where_it_would_bypass_the_steering() {
    let (mut server, client) = (bind_with(V4, |config| config.fill = true), plain(V4));
    (0..300).for_each(|_| exchange(&mut server, &client));
    assert_eq!(server.connected_peer(), None);
}

#[test]
fn a_peer_that_pauses_between_messages_is_not_worth_a_second_socket() {
    let (mut server, client) = (bind(V4), plain(V4));
    for _ in 0..300 {
        exchange(&mut server, &client);
        std::thread::sleep(std::time::Duration::from_micros(500));
    }
    assert_eq!(server.connected_peer(), None);
    exchange_until_connected(&mut server, &client);
}

/// Spins, so that the cheapest reads are used.
fn ping(from: &mut UdpTransport, to: &mut UdpTransport) {
    let (_, tx) = from.split();
    let mut route = tx.route(to.local_addr(), None).unwrap();
    tx.send(&mut route, Priority::NORMAL, |_| 48).unwrap();
    for _ in 0..2 {
        to.split().0.receive(|_| panic!("it has not been flushed"));
    }
    tx.flush();
    let (mut seen, start) = (None, Instant::now());
    while seen.is_none() && start.elapsed() < PATIENCE {
        to.split().0.receive(|datagram| seen = Some((datagram.from, datagram.payload.len())));
    }
    assert_eq!(seen, Some((from.local_addr(), 48)));
}

#[test]
fn a_connected_pair_allocates_nothing_and_conforms() {
    let [mut a, mut b] =
        [(); 2].map(|()| bind_with(V4, |config| config.receive_buffer = 512 << 10));
    let mut rounds = |count| {
        for _ in 0..count {
            ping(&mut a, &mut b);
            ping(&mut b, &mut a);
        }
    };
    rounds(1000);
    assert_eq!(allocation_counter::measure(|| rounds(100)).count_total, 0);
    assert_eq!(
        (a.connected_peer(), b.connected_peer()),
        (Some(b.local_addr()), Some(a.local_addr()))
    );
    let stamped_after_a_pause = (0..100).any(|_| {
        send(&mut a, b.local_addr(), None, &[0]);
        std::thread::sleep(std::time::Duration::from_millis(2));
        one(&mut b).timestamp.is_some_and(|at| b.split().1.now() - at > Nanos::from_millis(1))
    });
    assert!(stamped_after_a_pause);
    conformance::run(&mut a, &mut b, conformance::sleep);
}
