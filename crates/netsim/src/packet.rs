//! A datagram on its way, and the pool that it is drawn from.

use std::net::{Ipv4Addr, SocketAddr};

use rondo_transport::Priority;

use crate::{HostId, Instant, Nanos};

const ETHERNET_HEADER: usize = 14;

/// The size of the IP and UDP headers.
pub(crate) fn ip_overhead(addr: SocketAddr) -> usize {
    if addr.is_ipv4() { 20 + 8 } else { 40 + 8 }
}

/// A datagram on its way, as a [filter](crate::Network::set_filter) or an
/// [observer](crate::Network::set_observer) sees it.
#[derive(Debug)]
pub struct Packet {
    pub(crate) head: Head,
    /// At least `head.len` bytes. It keeps its length in the pool, so it is never cleared again.
    pub(crate) buffer: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Head {
    pub(crate) from: SocketAddr,
    pub(crate) source: Option<HostId>,
    pub(crate) destination: HostId,
    pub(crate) len: usize,
    /// What the sender named. The receiver steers by it, as real ones do by a byte of the payload.
    pub(crate) priority: Priority,
    /// What switches see, which a link may wipe.
    pub(crate) dscp: Priority,
    pub(crate) ecn: Ecn,
    pub(crate) sent_at: Instant,
    pub(crate) arrived_at: Instant,
}

/// The ECN field of the IP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ecn {
    NotCapable,
    Capable,
    Marked,
}

impl Head {
    pub(crate) fn new(from: SocketAddr, destination: HostId, len: usize, now: Instant) -> Self {
        Self {
            from,
            source: None,
            destination,
            len,
            priority: Priority::NORMAL,
            dscp: Priority::NORMAL,
            ecn: Ecn::NotCapable,
            sent_at: now,
            arrived_at: now,
        }
    }
}

impl Packet {
    /// The sender's address.
    pub fn from(&self) -> SocketAddr {
        self.head.from
    }

    /// The host that sent it, unless it was [injected](crate::Network::inject).
    pub fn source(&self) -> Option<HostId> {
        self.head.source
    }

    /// The host that it is for.
    pub fn destination(&self) -> HostId {
        self.head.destination
    }

    /// The priority that the sender named.
    pub fn priority(&self) -> Priority {
        self.head.priority
    }

    /// Whether a switch has marked it with ECN's "congestion experienced".
    pub fn is_marked(&self) -> bool {
        self.head.ecn == Ecn::Marked
    }

    /// When the sender queued it, on the network's clock.
    pub fn sent_at(&self) -> Instant {
        self.head.sent_at
    }

    /// The UDP payload.
    pub fn payload(&self) -> &[u8] {
        &self.buffer[..self.head.len]
    }

    /// The UDP payload, to tamper with.
    pub fn payload_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.head.len]
    }

    /// Its size with the Ethernet, IP and UDP headers.
    pub fn wire_bytes(&self) -> u64 {
        (ETHERNET_HEADER + self.ip_bytes()) as u64
    }

    pub(crate) fn ip_bytes(&self) -> usize {
        ip_overhead(self.head.from) + self.head.len
    }
}

/// What a [filter](crate::Network::set_filter) does with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Let it through.
    Pass,
    /// Lose it.
    Drop,
    /// Hold it this long, while others pass.
    Delay(Nanos),
    /// Let it through, and send a copy this much later.
    Duplicate(Nanos),
}

/// A packet that is cheap to move between queues.
pub(crate) type Boxed = Box<Packet>;

/// Spent packets. It never holds more than were once in the network together.
#[derive(Debug, Default)]
pub(crate) struct Pool(Vec<Boxed>);

impl Pool {
    /// A packet with room for `bytes`, whose head the caller must set.
    pub(crate) fn take(&mut self, bytes: usize) -> Boxed {
        let mut packet = self.0.pop().unwrap_or_else(|| {
            let nowhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
            let head = Head::new(nowhere, HostId::from_index(0), 0, Instant::ZERO);
            Box::new(Packet { head, buffer: Vec::new() })
        });
        if packet.buffer.len() < bytes {
            packet.buffer.resize(bytes, 0);
        }
        packet
    }

    pub(crate) fn build(&mut self, head: Head, payload: &[u8]) -> Boxed {
        let mut packet = self.take(payload.len());
        packet.head = head;
        packet.payload_mut().copy_from_slice(payload);
        packet
    }

    pub(crate) fn give(&mut self, packet: Boxed) {
        self.0.push(packet);
    }
}
