//! What the network measures.

use hdrhistogram::Histogram;

use crate::{Nanos, Packet};

/// Running totals for the whole network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Packets sent at normal priority.
    pub normal: Traffic,
    /// Packets sent as RC3 fill.
    pub fill: Traffic,
}

impl Stats {
    pub(crate) fn of(&mut self, packet: &Packet) -> &mut Traffic {
        if packet.priority().is_fill() { &mut self.fill } else { &mut self.normal }
    }
}

/// What became of the packets of one class. Once the network is empty, `sent` and `duplicated` add
/// up to `delivered` and [`dropped`](Self::dropped).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Sent by a host, or injected.
    pub sent: u64,
    /// Copied by a link or the filter.
    pub duplicated: u64,
    /// Altered by a link.
    pub corrupted: u64,
    /// Put in a host's receive ring.
    pub delivered: u64,
    /// Refused by a full switch buffer, or pushed out of it.
    pub buffer_drops: u64,
    /// Refused by a full receive ring.
    pub ring_drops: u64,
    /// Lost to a link's faults or to the filter.
    pub fault_drops: u64,
    /// Lost to a partition, a host that was down, or an address that no host has.
    pub unreachable_drops: u64,
}

impl Traffic {
    /// The drops of every kind.
    pub fn dropped(&self) -> u64 {
        self.buffer_drops + self.ring_drops + self.fault_drops + self.unreachable_drops
    }
}

/// One link and its queue. Bytes include the Ethernet, IP and UDP headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkStats {
    /// Bytes waiting now, without the packet on the wire.
    pub queued_bytes: u64,
    /// How many of them are RC3 fill.
    pub queued_fill_bytes: u64,
    /// Bytes put on the wire.
    pub sent_bytes: u64,
    /// Packets that the buffer refused or pushed out.
    pub drops: u64,
}

impl LinkStats {
    pub(crate) fn enqueue(&mut self, packet: &Packet) {
        self.queued_bytes += packet.wire_bytes();
        if packet.priority().is_fill() {
            self.queued_fill_bytes += packet.wire_bytes();
        }
    }

    pub(crate) fn dequeue(&mut self, packet: &Packet) {
        self.queued_bytes -= packet.wire_bytes();
        if packet.priority().is_fill() {
            self.queued_fill_bytes -= packet.wire_bytes();
        }
    }
}

/// A histogram of true network round trips, accurate to 0.1%.
///
/// Each normal packet delivered gives one sample: its time from `send` to the receive ring, plus
/// that of the latest normal packet in the other direction between the same two hosts. So a sample
/// counts every queue, the sender's NIC included, and no time that a host held a packet.
#[derive(Clone, Debug, PartialEq)]
pub struct RoundTrips(Histogram<u64>);

impl Default for RoundTrips {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three significant figures are within the limit of five"))
    }
}

impl RoundTrips {
    /// How many samples there are.
    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// The round trip that the fraction `quantile` of the samples did not exceed, if there are any.
    pub fn quantile(&self, quantile: f64) -> Option<Nanos> {
        (!self.0.is_empty()).then(|| Nanos::from_nanos(self.0.value_at_quantile(quantile)))
    }

    /// Adds the samples of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.0.add(&other.0).expect("the histogram grows to fit");
    }

    pub(crate) fn record(&mut self, round_trip: Nanos) {
        if self.0.record(round_trip.as_nanos()).is_err() {
            self.0.saturating_record(round_trip.as_nanos());
        }
    }
}
