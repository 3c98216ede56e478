//! ICMP's errors, which loopback gives for a closed port.

use std::net::SocketAddr;
use std::time::Instant;

use rondo_transport::{Nanos, Report, Transport, Trouble};
use rondo_transport_udp::UdpTransport;

use crate::{PATIENCE, V4, bind, bind_with, loopbacks, one, plain, receive, send, waiting};

/// An address on which nothing is received. The socket keeps the port from other tests.
fn closed_port(address: &str) -> (SocketAddr, std::net::UdpSocket) {
    let socket = plain(address);
    socket.connect(socket.local_addr().unwrap()).unwrap();
    (socket.local_addr().unwrap(), socket)
}

/// The report that ends a wait, if one does within a fifth of the tests' patience.
fn next_report(transport: &mut UdpTransport) -> Option<Report> {
    let (start, limit) = (Instant::now(), PATIENCE / 5);
    loop {
        transport.wait(Nanos::from(limit));
        let report = transport.take_report();
        if start.elapsed() >= limit {
            return None;
        } else if report.is_some() {
            return report;
        }
    }
}

#[test]
fn a_closed_port_is_reported_with_the_start_of_the_datagram() {
    for address in loopbacks() {
        let (mut sender, (closed, _kept)) = (bind(address), closed_port(address));
        // The kernel does not promise to send an ICMP error. A session asks again with each probe.
        let report = (0..5).find_map(|_| {
            // Too short to show whose it was.
            send(&mut sender, closed, None, &[0; 19]);
            send(&mut sender, closed, None, &[8; 1000]);
            next_report(&mut sender)
        });
        let report = report.expect("no report ended a wait");
        assert_eq!(
            (report.peer, report.trouble, report.quoted()),
            (closed, Trouble::PortClosed, &[8; 20][..])
        );
        assert_eq!((sender.take_report(), sender.counters().tx_failed), (None, 0));
    }
}

#[test]
fn an_owner_that_never_asks_for_reports_loses_no_datagram_and_still_sleeps() {
    let (mut sender, mut live) =
        (bind_with(V4, |config| config.receive_buffer = 16 << 10), bind(V4));
    let (closed, _kept) = closed_port(V4);
    for _ in 0..2000 {
        send(&mut sender, closed, None, &[0; 100]);
        send(&mut sender, live.local_addr(), None, &[0]);
        receive(&mut live, 1);
    }
    send(&mut live, sender.local_addr(), None, &[8]);
    assert_eq!(one(&mut sender).payload, [8]);
    waiting(&mut sender);
    let start = Instant::now();
    (0..5).for_each(|_| sender.wait(Nanos::from_millis(10)));
    assert!(start.elapsed().as_millis() >= 10, "every wait returned at once");
}
