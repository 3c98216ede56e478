//! What a plain loopback never does: fill up, queue by priority, or refuse a size. Each test shapes
//! the loopback device of a network namespace of its own, which ends with its thread.

use std::process::Command;
use std::time::Instant;

use nix::sched::{CloneFlags, unshare};
use rondo_transport::{Nanos, Priority, SendError, Transmit, Transport};
use rondo_transport_udp::UdpTransport;
use socket2::{Domain, Protocol, Socket, Type};

use crate::{
    PATIENCE, V4, V6, bind, bind_with, one, payloads, plain, queue, receive, send, waiting,
};

/// Lets about one full datagram through each second.
const STALL: &str = "tc qdisc replace dev lo root handle 1: tbf rate 12kbit burst 1600 limit 10mb";

fn run(command: &str) {
    let mut words = command.split(' ');
    let status = Command::new(words.next().unwrap()).args(words).status();
    assert!(status.expect("iproute2 is installed").success(), "{command}");
}

fn in_namespace(test: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            unshare(CloneFlags::CLONE_NEWNET).expect("these tests need root");
            run("ip link set lo txqueuelen 1000 up");
            test();
        });
    });
}

fn try_send(
    from: &mut UdpTransport,
    to: &UdpTransport,
    level: u8,
    tag: u8,
) -> Result<(), SendError> {
    let (_, tx) = from.split();
    let mut route = tx.route(to.local_addr(), None).unwrap();
    tx.send(&mut route, Priority::from_level(level), |buffer| {
        buffer[..3].copy_from_slice(&[tag, level, 0]);
        buffer.len()
    })
}

#[test]
fn a_full_send_buffer_loses_nothing_and_its_room_ends_a_wait() {
    in_namespace(|| {
        let (mut sender, mut receiver) = (bind_with(V4, |c| c.send_buffer = 16 << 10), bind(V4));
        run(STALL);
        let taken =
            (0..=255).take_while(|&tag| try_send(&mut sender, &receiver, 0, tag).is_ok()).count();
        assert!(taken < 256 && sender.counters().tx_queued > 0);

        run("tc qdisc change dev lo root handle 1: tbf rate 10mbit burst 1600 limit 10mb");
        let start = Instant::now();
        while sender.counters().tx_queued > 0 {
            sender.wait(Nanos::from(PATIENCE));
            sender.split().1.flush();
            assert!(start.elapsed() < PATIENCE);
        }
        let tags = receive(&mut receiver, taken).into_iter().map(|arrival| arrival.payload[0]);
        assert!(tags.map(usize::from).eq(0..taken));
    });
}

#[test]
fn fill_cannot_use_up_the_normal_send_buffer() {
    in_namespace(|| {
        let (mut sender, receiver) = (bind_with(V4, |config| config.fill = true), bind(V4));
        run(STALL);
        assert!((0..2000).any(|_| try_send(&mut sender, &receiver, 1, 0) == Err(SendError::Full)));
        let fill_queued = sender.counters().tx_queued;
        (0..200).for_each(|_| try_send(&mut sender, &receiver, 0, 0).unwrap());
        sender.split().1.flush();
        assert_eq!(sender.counters().tx_queued, fill_queued);
    });
}

#[test]
fn the_default_fill_never_overtakes_normal_traffic_on_its_host() {
    in_namespace(|| {
        let (mut sender, mut receiver) = (bind_with(V4, |config| config.fill = true), bind(V4));
        run(STALL);
        run("tc qdisc add dev lo parent 1: pfifo_fast");
        // The first two use up the bucket and take the head of the queue.
        for level in [0, 0, 0, 1, 2, 3, 4] {
            try_send(&mut sender, &receiver, level, 0).unwrap();
            sender.split().1.flush();
        }
        // DSCP 4 does overtake, which shows that the queue would let fill do so.
        let interactive = plain(V4);
        socket2::SockRef::from(&interactive).set_tos_v4(4 << 2).unwrap();
        interactive.send_to(&[0, 9], receiver.local_addr()).unwrap();
        run("tc qdisc change dev lo root handle 1: tbf rate 10mbit burst 1600 limit 10mb");

        let levels: Vec<_> = receive(&mut receiver, 8).iter().map(|got| got.payload[1]).collect();
        assert!(levels[..4].contains(&9), "{levels:?}");
        assert_eq!(levels[4..], [1, 4, 2, 3], "{levels:?}");
    });
}

#[test]
fn a_datagram_over_the_devices_mtu_is_counted_and_not_fragmented() {
    in_namespace(|| {
        run("ip link set lo mtu 1400");
        for address in [V4, V6] {
            let (mut sender, mut receiver) = (bind(address), bind(address));
            for len in [1452, 1452, 100] {
                queue(&mut sender, receiver.local_addr(), None, &vec![0; len]);
            }
            sender.split().1.flush();
            assert_eq!((one(&mut receiver).payload.len(), sender.counters().tx_failed), (100, 2));
        }
    });
}

#[test]
fn a_wrong_checksum_is_dropped_and_counted() {
    in_namespace(|| {
        let mut receiver = bind("127.0.0.1:7000");
        let address = receiver.local_addr();
        let raw = Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::UDP)).unwrap();
        // A checksum of zero means none, and shows that these datagrams do reach the socket.
        let datagram = |checksum: u16| {
            let header = [address.port(), address.port(), 208, checksum].map(u16::to_be_bytes);
            [header.as_flattened(), &[0; 200]].concat()
        };
        for checksum in [1, 2, 0] {
            raw.send_to(&datagram(checksum), &address.into()).unwrap();
        }
        send(&mut bind(V4), address, None, &[1]);
        std::thread::sleep(std::time::Duration::from_millis(20));
        assert_eq!(payloads(waiting(&mut receiver)), [vec![0; 200], vec![1]]);
        assert_eq!(receiver.counters().rx_overflow, 2);
    });
}
