//! Cases that need a socket or a buffer set up wrongly on purpose.

use std::net::SocketAddr;

use rondo_transport::{Priority, Transmit};

use super::*;
use crate::tx::UdpTx;
use crate::{UdpConfig, sys};

/// Both halves on one socket, and its address.
fn open() -> (UdpRx, UdpTx, SocketAddr) {
    let config = UdpConfig::default();
    let group = Arc::new(Group::bind(([127, 0, 0, 1], 0).into(), 1, &config).unwrap());
    (
        UdpRx::new(&group, 0, Default::default()),
        UdpTx::new(&group, 0, &config).unwrap(),
        group.address,
    )
}

fn send(tx: &mut UdpTx, to: SocketAddr, lengths: &[usize]) {
    let mut route = tx.route(to, None).unwrap();
    for &len in lengths {
        tx.send(&mut route, Priority::NORMAL, |_| len).unwrap();
    }
    tx.flush();
}

fn lengths(rx: &mut UdpRx, count: usize) -> Vec<usize> {
    let (mut lengths, start) = (Vec::new(), std::time::Instant::now());
    while lengths.len() < count && start.elapsed().as_secs() < 10 {
        rx.receive(|datagram| lengths.push(datagram.payload.len()));
    }
    lengths
}

#[test]
fn truncation_is_counted_and_delivers_only_whole_datagrams() {
    let (mut rx, mut tx, address) = open();
    rx.reader.inbox = Inbox::new(BURST_MESSAGES, 1000);
    for batch in [&[1001][..], &[400; 3], &[1000]] {
        send(&mut tx, address, batch);
    }
    assert_eq!((lengths(&mut rx, 3), rx.malformed()), (vec![400, 400, 1000], 2));
}

#[test]
fn a_kernel_that_passes_the_gso_probe_and_then_refuses_loses_nothing() {
    let (mut rx, mut tx, address) = open();
    // GSO needs checksums, so this makes every batch fail with `EINVAL`.
    sys::set_option(&rx.main.socket, libc::SOL_SOCKET, libc::SO_NO_CHECK, 1).unwrap();
    let sent = [vec![1472; 40], vec![9]].concat();
    send(&mut tx, address, &sent);
    assert_eq!((tx.normal.len(), tx.normal.failed), (0, 0));
    assert_eq!(lengths(&mut rx, sent.len()), sent);
}

#[test]
fn datagrams_of_different_routes_to_one_address_share_a_batch() {
    let (mut rx, mut tx, address) = open();
    for session in 0..50 {
        let mut route = tx.route(address, None).unwrap();
        let write = |buffer: &mut [u8]| {
            buffer[..4].fill(0);
            buffer[4..80].fill(session);
            80
        };
        tx.send(&mut route, Priority::NORMAL, write).unwrap();
    }
    tx.flush();
    while rx.reader.inbox.read(&rx.main.socket, 1).is_err() {}
    let message = rx.reader.inbox.message(0).unwrap();
    assert_eq!((message.bytes.len(), message.notes.segment), (50 * 80, Some(80)));
}

#[test]
fn a_full_batch_travels_as_one_message() {
    let (mut rx, mut tx, address) = open();
    send(&mut tx, address, &[vec![1472; 43], vec![1000]].concat());
    while rx.reader.inbox.read(&rx.main.socket, 1).is_err() {}
    let message = rx.reader.inbox.message(0).unwrap();
    assert_eq!((message.bytes.len(), message.notes.segment), (43 * 1472 + 1000, Some(1472)));
}
