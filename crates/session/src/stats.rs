//! What a session counts and holds.

use core::ops::AddAssign;

/// Running totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Calls started.
    pub calls: u64,
    /// Requests that arrived whole.
    pub requests: u64,
    /// Datagrams sent, of every kind.
    pub datagrams_sent: u64,
    /// Datagrams taken, of every kind.
    pub datagrams_received: u64,
    /// Bytes sent, with the Ethernet, IP and UDP headers.
    pub wire_bytes_sent: u64,
    /// Bytes of fragments that arrived for the first time.
    pub fragment_bytes_received: u64,
    /// Lost packets whose contents were queued again.
    pub retransmits: u64,
    /// Packets that were declared lost and then acknowledged. One is watched at a time, so this is
    /// a lower bound.
    pub false_losses: u64,
    /// Messages and fragments that arrived again, or after their call had ended.
    pub duplicates: u64,
    /// Pings sent because an answer was late.
    pub probes: u64,
    /// RC3 fill packets sent.
    pub fill_sent: u64,
    /// Times that fill was suspended because it seemed to harm normal traffic.
    pub fill_back_offs: u64,
}

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.requests += other.requests;
        self.datagrams_sent += other.datagrams_sent;
        self.datagrams_received += other.datagrams_received;
        self.wire_bytes_sent += other.wire_bytes_sent;
        self.fragment_bytes_received += other.fragment_bytes_received;
        self.retransmits += other.retransmits;
        self.false_losses += other.false_losses;
        self.duplicates += other.duplicates;
        self.probes += other.probes;
        self.fill_sent += other.fill_sent;
        self.fill_back_offs += other.fill_back_offs;
    }
}

/// Present amounts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gauges {
    /// This side's calls that await a reply.
    pub calls_pending: u64,
    /// The peer's calls that are arriving or running.
    pub requests_open: u64,
    /// Messages that wait to be sent.
    pub messages_queued: u64,
    /// Bytes sent, and neither acknowledged nor declared lost.
    pub bytes_in_flight: u64,
    /// Packets that the peer allows in flight.
    pub credit: u64,
}

impl AddAssign for Gauges {
    fn add_assign(&mut self, other: Self) {
        self.calls_pending += other.calls_pending;
        self.requests_open += other.requests_open;
        self.messages_queued += other.messages_queued;
        self.bytes_in_flight += other.bytes_in_flight;
        self.credit += other.credit;
    }
}
