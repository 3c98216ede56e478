//! The in-memory pair and the wrappers, through their public interface.

mod capture;
mod faulty;
mod memory;

use std::net::SocketAddr;

use rondo_transport::{Instant, Priority, Receive, SendError, Transmit, Transport};

/// Eight bytes that name their level, as a real datagram does, and end in `number`.
fn numbered(number: u32, priority: Priority) -> [u8; 8] {
    (u64::from(number) << 32 | u64::from(priority.level()) << 8).to_le_bytes()
}

fn try_send(
    from: &mut impl Transport,
    to: SocketAddr,
    number: u32,
    priority: Priority,
) -> Result<(), SendError> {
    let (_, tx) = from.split();
    let mut route = tx.route(to, None).unwrap();
    tx.send(&mut route, priority, |buffer| {
        buffer[..8].copy_from_slice(&numbered(number, priority));
        8
    })
}

fn send(from: &mut impl Transport, to: SocketAddr, numbers: std::ops::Range<u32>) {
    for number in numbers {
        try_send(from, to, number, Priority::NORMAL).unwrap();
    }
    from.split().1.flush();
}

fn arrivals(at: &mut impl Transport) -> Vec<(u64, Option<Instant>)> {
    let mut all = Vec::new();
    while !at.split().0.receive(|datagram| {
        all.push((u64::from_le_bytes(datagram.payload.try_into().unwrap()), datagram.timestamp));
    }) {}
    all
}

fn numbers(at: &mut impl Transport) -> Vec<u32> {
    arrivals(at).into_iter().map(|(bits, _)| (bits >> 32) as u32).collect()
}
