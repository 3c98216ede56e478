//! Fresh ports, for a peer that has left a connect unanswered.

use std::net::{SocketAddr, UdpSocket};

use rondo_transport::{Advice, Nanos, Priority, Receive, Transmit, Transport};
use rondo_transport_udp::UdpTransport;

use crate::{PATIENCE, V4, bind, plain};

fn say<Tx: Transmit>(tx: &mut Tx, route: &mut Tx::Route) {
    let write = |buffer: &mut [u8]| {
        buffer[..4].fill(0);
        4
    };
    tx.send(route, Priority::NORMAL, write).unwrap();
    tx.flush();
}

fn sender_heard_by(peer: &UdpSocket) -> SocketAddr {
    peer.recv_from(&mut [0; 8]).unwrap().1
}

/// Waits for a datagram, and calls `react` while it is being delivered.
fn on_arrival(
    transport: &mut UdpTransport,
    mut react: impl FnMut(&mut <UdpTransport as Transport>::Tx),
) {
    let (start, mut has_come) = (std::time::Instant::now(), false);
    while !has_come {
        assert!(start.elapsed() < PATIENCE);
        transport.wait(Nanos::from_millis(100));
        let (rx, tx) = transport.split();
        rx.receive(|_| {
            has_come = true;
            react(tx);
        });
    }
}

#[test]
fn a_session_keeps_the_port_that_is_answered_and_that_port_answers_strangers() {
    for answered in [0, 1] {
        let (mut transport, peer) = (bind(V4), plain(V4));
        let (address, tx) = (peer.local_addr().unwrap(), transport.split().1);
        let mut route = tx.route(address, None).unwrap();
        tx.advise(&mut route, Advice::Unanswered);
        tx.advise(&mut route, Advice::Connecting);
        say(tx, &mut route);
        let ports = [(); 2].map(|()| sender_heard_by(&peer));
        assert!(ports[0] == transport.local_addr() && ports[1] != ports[0]);

        peer.send_to(&[0; 4], ports[answered]).unwrap();
        on_arrival(&mut transport, |tx| tx.advise(&mut route, Advice::Source(None)));
        for _ in 0..2 {
            say(transport.split().1, &mut route);
            assert_eq!(sender_heard_by(&peer), ports[answered]);
        }

        for asked in [ports[answered], ports[0]] {
            peer.send_to(&[0; 4], asked).unwrap();
            on_arrival(&mut transport, |tx| {
                let mut back = tx.route(address, None).unwrap();
                say(tx, &mut back);
            });
            assert_eq!(sender_heard_by(&peer), asked);
        }
    }
}
