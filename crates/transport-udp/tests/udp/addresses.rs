use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};

use rondo_transport::{RouteError, Transmit, Transport};
use rondo_transport_udp::{BindError, UdpTransport};

use crate::{V4, V6, bind, config, has_ipv6, one, payloads, plain, queue, receive, send};

#[test]
fn a_wildcard_bind_answers_from_the_address_that_was_dialled() {
    let mut cases = vec![("0.0.0.0:0", V4, "127.0.0.7")];
    if has_ipv6() {
        cases.extend([("[::]:0", V4, "127.0.0.7"), ("[::]:0", V6, "::1")]);
    }
    for (wildcard, client, dialled) in cases {
        let (mut server, client) = (bind(wildcard), plain(client));
        let dialled = SocketAddr::new(dialled.parse().unwrap(), server.local_addr().port());
        // Long enough for the server to connect a socket to the client.
        for _ in 0..300 {
            client.send_to(&[0], dialled).unwrap();
            let question = one(&mut server);
            assert_eq!(
                (question.from, question.to),
                (client.local_addr().unwrap(), Some(dialled.ip()))
            );
            send(&mut server, question.from, question.to, &[0]);
            assert_eq!(client.recv_from(&mut [0; 8]).unwrap(), (1, dialled));
        }
    }
}

#[test]
fn the_family_decides_the_route_and_the_datagram_size() {
    let size = |local, peer: &str| {
        let mut transport = bind(local);
        let (_, tx) = transport.split();
        tx.route(peer.parse().unwrap(), None).map(|route| tx.max_datagram(&route))
    };
    assert_eq!(size(V4, "127.0.0.1:9"), Ok(1472));
    assert_eq!(size(V4, "[::ffff:127.0.0.1]:9"), Ok(1472));
    assert_eq!(size("0.0.0.0:0", "[::1]:9"), Err(RouteError::AddressFamily));
    if has_ipv6() {
        assert_eq!(size(V6, "127.0.0.1:9"), Err(RouteError::AddressFamily));
        assert_eq!(
            (size("[::]:0", "127.0.0.1:9"), size("[::]:0", "[::1]:9")),
            (Ok(1472), Ok(1452))
        );
    }
}

#[test]
fn a_port_that_is_served_cannot_be_bound_again() {
    let shapes = [(1, false), (1, true), (3, false)];
    let open = |address, (count, fill)| {
        UdpTransport::bind_group(address, count, &config(|c| c.fill = fill))
    };
    for first in shapes {
        let served = open(V4.parse().unwrap(), first).unwrap();
        let address = served[0].local_addr();
        for second in shapes {
            for address in [address, ([0; 4], address.port()).into()] {
                let error = open(address, second).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::AddrInUse, "{first:?}, then {second:?}");
                assert!(error.to_string().starts_with(&format!("cannot bind {address}: ")));
            }
        }
    }
}

#[test]
fn bad_settings_are_named() {
    let open =
        |count, mtu| UdpTransport::bind_group(V4.parse().unwrap(), count, &config(|c| c.mtu = mtu));
    assert!(matches!(open(1, 575), Err(BindError::Mtu(575))));
    assert!(matches!(open(1, 65_536), Err(BindError::Mtu(65_536))));
    assert!(matches!(open(0, 1500), Err(BindError::GroupSize(0))));
    assert!(matches!(open(256, 1500), Err(BindError::GroupSize(256))));
}

#[test]
fn a_send_that_the_kernel_refuses_costs_the_others_nothing() {
    let (mut sender, mut receiver) = (bind("0.0.0.0:0"), bind(V4));
    let not_ours = Some(IpAddr::from([192, 0, 2, 1]));
    for (tag, source) in [(1, None), (2, not_ours), (3, not_ours), (4, None)] {
        queue(&mut sender, receiver.local_addr(), source, &[tag]);
    }
    sender.split().1.flush();
    assert_eq!(payloads(receive(&mut receiver, 2)), [[1], [4]]);
    assert_eq!((sender.counters().tx_failed, sender.counters().tx_queued), (2, 0));
}
