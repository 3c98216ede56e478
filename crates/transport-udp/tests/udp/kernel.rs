//! What the transport asks of the kernel, and what it makes of the answers.

use std::io::IoSliceMut;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use rondo_transport::{DscpMap, Faults, Faulty, Nanos, Priority, Transmit, Transport};
use rondo_transport_udp::probe;

use crate::{
    V4, V6, bind, bind_with, config, has_ipv6, loopbacks, one, payloads, plain, queue, receive,
    send, waiting,
};

/// The TOS byte of the next datagram, as the kernel saw it in the IP header.
fn next_tos(socket: &UdpSocket) -> u8 {
    let (mut payload, mut control) = ([0; 8], [0; 64]);
    let mut vectors = [IoSliceMut::new(&mut payload)];
    let message =
        recvmsg::<()>(socket.as_raw_fd(), &mut vectors, Some(&mut control), MsgFlags::empty());
    match message.unwrap().cmsgs().unwrap().next() {
        Some(ControlMessageOwned::Ipv4Tos(tos)) => tos,
        Some(ControlMessageOwned::Ipv6TClass(class)) => class as u8,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_route_is_ecn_capable_on_request_and_its_fill_never_is() {
    for local in loopbacks() {
        let dscp = DscpMap::new(46, [8, 3, 2, 0]).unwrap();
        // A wrapper must pass the request on, also for the datagrams that it holds back.
        let mut faults = Faults::default();
        faults.delay = Nanos::from_micros(1);
        let mut sender = Faulty::new(bind_with(local, |c| c.dscp = dscp), faults).unwrap();
        let peer = plain(local);
        let to = peer.local_addr().unwrap();
        match to {
            SocketAddr::V4(_) => setsockopt(&peer, sockopt::IpRecvTos, &true).unwrap(),
            SocketAddr::V6(_) => setsockopt(&peer, sockopt::Ipv6RecvTClass, &true).unwrap(),
        }
        let mut route = sender.split().1.route(to, None).unwrap();
        for (is_capable, level, tos) in
            [(true, 0, 46 << 2 | 2), (true, 1, 8 << 2), (false, 0, 46 << 2)]
        {
            let tx = sender.split().1;
            tx.set_ecn(&mut route, is_capable);
            tx.send(&mut route, Priority::from_level(level), |_| 1).unwrap();
            tx.flush();
            sender.wait(Nanos::from_millis(1));
            sender.split().1.flush();
            assert_eq!(next_tos(&peer), tos, "{local}");
        }
    }
}

#[test]
fn only_congestion_experienced_is_reported_as_a_mark() {
    let mut cases = vec![(V4, V4)];
    cases.extend(has_ipv6().then_some([(V6, V6), ("[::]:0", V4)]).into_iter().flatten());
    for (local, peer) in cases {
        let (mut receiver, peer) = (bind(local), plain(peer));
        let to = SocketAddr::new(peer.local_addr().unwrap().ip(), receiver.local_addr().port());
        for field in [0, 3, 1, 2, 3] {
            let (socket, class) = (socket2::SockRef::from(&peer), 46 << 2 | field);
            if to.is_ipv4() { socket.set_tos_v4(class) } else { socket.set_tclass_v6(class) }
                .unwrap();
            peer.send_to(&[0; 4], to).unwrap();
            assert_eq!(one(&mut receiver).is_marked, field == 3, "{field} to {local}");
        }
    }
}

#[test]
fn each_level_carries_its_dscp_two_bits_up() {
    let mut cases = vec![(V4, V4, true), (V4, V4, false)];
    if has_ipv6() {
        cases.extend([(V6, V6, true), ("[::]:0", V4, true)]);
    }
    for (local, peer, fill) in cases {
        let dscp = DscpMap::new(46, [8, 3, 2, 0]).unwrap();
        let (mut sender, peer) =
            (bind_with(local, |c| (c.dscp, c.fill) = (dscp, fill)), plain(peer));
        let to = peer.local_addr().unwrap();
        match to {
            SocketAddr::V4(_) => setsockopt(&peer, sockopt::IpRecvTos, &true).unwrap(),
            SocketAddr::V6(_) => setsockopt(&peer, sockopt::Ipv6RecvTClass, &true).unwrap(),
        }
        for level in [1, 1, 2, 0, 3, 4] {
            queue(&mut sender, to, Some(to.ip()), &[0, level, 0]);
        }
        sender.split().1.flush();
        assert_eq!([(); 6].map(|()| next_tos(&peer)), [46, 8, 8, 3, 2, 0].map(|dscp| dscp << 2));
    }
}

#[test]
fn credits_follow_the_granted_buffer_and_drops_are_reported() {
    let greedy = config(|config| config.receive_buffer = usize::MAX);
    let granted = probe(&greedy).unwrap();
    let promised = bind_with("0.0.0.0:0", |config| *config = greedy).limits().receive_datagrams;
    assert_eq!(promised, granted.receive_datagrams);
    assert!(promised as usize * 1472 <= granted.receive_buffer);

    let (mut receiver, sender) =
        (bind_with(V4, |config| config.receive_buffer = 32 << 10), plain(V4));
    for _ in 0..100 {
        sender.send_to(&[0; 1472], receiver.local_addr()).unwrap();
    }
    std::thread::sleep(Duration::from_millis(20));
    let arrived = waiting(&mut receiver).len() as u64;
    assert!((receiver.limits().receive_datagrams.into()..100).contains(&arrived));
    assert_eq!(arrived + receiver.counters().rx_overflow, 100);
}

#[test]
fn the_largest_batch_and_the_largest_datagram_arrive_whole() {
    let (mut sender, mut receiver) = (bind_with(V4, |config| config.mtu = 65_535), bind(V4));
    let sent = [vec![0; 65_507], vec![8; 30_000], vec![8; 30_000], vec![8; 5_400]];
    for bytes in &sent {
        queue(&mut sender, receiver.local_addr(), None, bytes);
    }
    sender.split().1.flush();
    assert!(payloads(receive(&mut receiver, 4)) == sent);
}

#[test]
fn a_timestamp_tells_the_arrival_from_the_read() {
    let (mut sender, mut receiver) = (bind(V4), bind(V4));
    let pause = Duration::from_millis(20);
    // The kernel turns stamping on in the background, and until then stamps at the read.
    let stamped_early = (0..100).any(|_| {
        let sent = receiver.split().1.now();
        send(&mut sender, receiver.local_addr(), None, &[0]);
        std::thread::sleep(pause);
        let timestamp = one(&mut receiver).timestamp;
        let early =
            sent - Nanos::from_micros(500)..receiver.split().1.now() - Nanos::from(pause / 2);
        timestamp.is_some_and(|at| early.contains(&at))
    });
    assert!(stamped_early);

    let mut unstamped = bind_with(V4, |config| config.timestamps = false);
    send(&mut sender, unstamped.local_addr(), None, &[0]);
    assert_eq!(one(&mut unstamped).timestamp, None);
}

#[test]
fn an_idle_wait_sleeps_even_after_a_wake() {
    let mut transport = bind(V4);
    let waker = transport.waker();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(Duration::from_millis(10));
            waker.wake();
        });
        transport.wait(Nanos::from_secs(10));
    });
    let start = std::time::Instant::now();
    transport.wait(Nanos::from_millis(20));
    assert!(start.elapsed() >= Duration::from_millis(20));
}

#[test]
fn injected_loss_keeps_a_batch_whole() {
    let mut faults = Faults::default();
    faults.loss = 0.2;
    let (mut sender, peer) = (Faulty::new(bind(V4), faults).unwrap(), plain(V4));
    setsockopt(&peer, sockopt::UdpGroSegment, &true).unwrap();
    let (_, tx) = sender.split();
    let mut route = tx.route(peer.local_addr().unwrap(), None).unwrap();
    for _ in 0..40 {
        tx.send(&mut route, Priority::NORMAL, |buffer| buffer.len()).unwrap();
    }
    tx.flush();
    let survivors = 40 - sender.injected().lost as usize;
    assert!(survivors < 40);
    assert_eq!(peer.recv(&mut vec![0; 1 << 16]).unwrap(), survivors * 1472);
}
