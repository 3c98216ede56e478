//! The log of packets in flight, and of what each one carried.

use carousel_wheel::Rate;
use rtt_clock::{Instant, Nanos, RttEstimator};

use crate::ring::Ring;
use crate::slot::SlotId;
use crate::storage::Store;

/// Ethernet, IPv4 and UDP headers. IPv6 adds 20 bytes, which the accounting leaves out.
pub(crate) const WIRE_OVERHEAD: u32 = 42;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Carried {
    #[default]
    Whole,
    Part,
    Cancel,
}

/// One frame of a sent packet.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Piece {
    pub(crate) id: SlotId,
    pub(crate) number: u32,
    pub(crate) offset: u32,
    pub(crate) len: u16,
    pub(crate) kind: Carried,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Packet {
    pub(crate) sent_at: Instant,
    /// Its pieces are those of the log before this position.
    pub(crate) pieces_end: u64,
    pub(crate) piece_count: u16,
    pub(crate) wire_bytes: u16,
    /// It bore `ACK_NOW`.
    pub(crate) asked: bool,
    /// Its acknowledgement changes something. That of whole requests and kept replies does not.
    pub(crate) matters: bool,
    pub(crate) settled: bool,
}

pub(crate) struct SentLog<S: Store> {
    /// Positions are packet numbers.
    pub(crate) packets: Ring<Packet, S>,
    pub(crate) pieces: Ring<Piece, S>,
    /// These two leave out bare pings, of which a slow path can hold enough to fill a small window.
    pub(crate) bytes_in_flight: u32,
    pub(crate) packets_in_flight: u32,
    /// Those that bore `ACK_NOW`.
    pub(crate) asked_in_flight: u32,
    /// Those that bore `ACK_NOW` and more than a ping.
    pub(crate) asked_data_in_flight: u32,
    pub(crate) credit: u32,
    pub(crate) largest_acked: u64,
    pub(crate) rtt: RttEstimator,
    /// Stands in for `rtt` until it has a sample.
    pub(crate) handshake_rtt: Nanos,
    /// The local link's time for a byte, in 65,536ths of a nanosecond.
    byte_time: u64,
}

impl<S: Store> SentLog<S> {
    pub(crate) fn new(link_rate: Option<Rate>) -> Self {
        Self {
            packets: Ring::starting_at(1),
            pieces: Ring::default(),
            bytes_in_flight: 0,
            packets_in_flight: 0,
            asked_in_flight: 0,
            asked_data_in_flight: 0,
            credit: 1,
            largest_acked: 0,
            rtt: RttEstimator::new(),
            handshake_rtt: Nanos::ZERO,
            byte_time: link_rate.map_or(0, |rate| (8_000_000_000 << 16) / rate.bits_per_second()),
        }
    }

    #[inline(always)]
    pub(crate) fn next_number(&self) -> u64 {
        self.packets.tail()
    }

    /// Whether the log can take another packet of data, and still the pings that may follow.
    #[inline(always)]
    pub(crate) fn has_room(&self) -> bool {
        self.packets.len() < S::ENTRIES / 2 && !self.pieces.is_full()
    }

    #[inline]
    pub(crate) fn smoothed_rtt(&self) -> Nanos {
        if self.rtt.has_sample() { self.rtt.smoothed() } else { self.handshake_rtt }
    }

    #[inline]
    pub(crate) fn serialisation(&self, wire_bytes: u16) -> Nanos {
        Nanos::from_nanos(self.byte_time.saturating_mul(wire_bytes.into()) >> 16)
    }

    #[inline(always)]
    pub(crate) fn record(&mut self, packet: Packet) {
        self.asked_in_flight += u32::from(packet.asked);
        if packet.piece_count > 0 {
            self.bytes_in_flight += u32::from(packet.wire_bytes);
            self.packets_in_flight += 1;
            self.asked_data_in_flight += u32::from(packet.asked);
        }
        self.packets.push_back(packet);
    }

    /// Takes a packet out of flight, as acknowledged or as lost.
    #[inline(always)]
    pub(crate) fn settle(&mut self, number: u64) -> Packet {
        let entry = self.packets.at(number);
        let packet = *entry;
        entry.settled = true;
        self.asked_in_flight -= u32::from(packet.asked);
        if packet.piece_count > 0 {
            self.bytes_in_flight -= u32::from(packet.wire_bytes);
            self.packets_in_flight -= 1;
            self.asked_data_in_flight -= u32::from(packet.asked);
        }
        packet
    }

    /// Drops the settled packets at the front.
    #[inline]
    pub(crate) fn trim(&mut self) {
        while let Some(packet) = self.packets.front().filter(|packet| packet.settled) {
            self.pieces.advance_to(packet.pieces_end);
            self.packets.pop();
        }
    }
}

impl Packet {
    #[inline(always)]
    pub(crate) fn pieces(&self) -> core::ops::Range<u64> {
        self.pieces_end - u64::from(self.piece_count)..self.pieces_end
    }
}
