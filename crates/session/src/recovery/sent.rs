//! The log of packets in flight, and of the frames that each one carried.

use core::ops::Range;

use rtt_clock::Instant;

use crate::calls::SentFrame;
use crate::ring::Ring;
use crate::storage::Store;

/// Only a credit below this can go wholly to pings, as a session gives its peer up long before it
/// has so many out.
const SMALL_CREDIT: u16 = 64;

/// How a packet came to be sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Written {
    #[default]
    First,
    /// Straight after the one before it, so that a device may have sent the two in one batch.
    Following,
    /// As a `PING` that was padded to find out what the path carries.
    InTrial,
    /// In a bypass, and logged only when that ended. Its size is an average. Unless it `is_dated`,
    /// it may have left before its `sent_at`.
    InBypass { is_dated: bool },
}

/// A tracked packet.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SentPacket {
    pub(crate) sent_at: Instant,
    /// Its frames are the `frame_count` that lie before this position of the log.
    pub(crate) frames_end: u64,
    /// Zero for a packet that holds only a `PING`.
    pub(crate) frame_count: u16,
    pub(crate) wire_bytes: u16,
    /// It bore `ACK_NOW`.
    pub(crate) ack_eliciting: bool,
    /// Its calls must be told when it is acknowledged.
    pub(crate) needs_ack_report: bool,
    pub(crate) written: Written,
    /// It is neither acknowledged nor declared lost.
    pub(crate) in_flight: bool,
}

impl SentPacket {
    /// The positions of its frames in the log.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn frames(&self) -> Range<u64> {
        self.frames_end - u64::from(self.frame_count)..self.frames_end
    }
}

/// Every tracked packet from the oldest in flight to the newest, and the peer's limit on them.
///
/// The counts cover exactly the packets whose `in_flight` is set. After a [`trim`](Self::trim),
/// the oldest packet in the log is in flight. During a bypass the log stands still, and only
/// `unlogged` moves.
pub(crate) struct SentLog<S: Store> {
    /// Positions are packet numbers.
    packets: Ring<SentPacket, S>,
    frames: Ring<SentFrame, S>,
    /// These two leave out bare pings, of which a slow path can hold enough to fill a small window.
    bytes_in_flight: u32,
    data_packets_in_flight: u32,
    ack_eliciting_in_flight: u32,
    /// Those of them that are more than a ping.
    ack_eliciting_data_in_flight: u32,
    /// How many packets the peer last allowed.
    credit: u16,
    /// A peer that schedules gives the highest number that a packet of data may have. Any other
    /// gives how many may be in flight. The one that it does not give is at its maximum.
    last_granted: u64,
    most_in_flight: u32,
    largest_acked: u64,
    /// How many packets have been sent since the newest in the log.
    unlogged: u64,
}

impl<S: Store> Default for SentLog<S> {
    fn default() -> Self {
        Self {
            packets: Ring::starting_at(1),
            frames: Ring::default(),
            bytes_in_flight: 0,
            data_packets_in_flight: 0,
            ack_eliciting_in_flight: 0,
            ack_eliciting_data_in_flight: 0,
            credit: 1,
            last_granted: u64::MAX,
            most_in_flight: 1,
            largest_acked: 0,
            unlogged: 0,
        }
    }
}

impl<S: Store> SentLog<S> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn next_number(&self) -> u64 {
        self.packets.tail() + self.unlogged
    }

    /// Whether a bypass could take over the packets in flight: at most so many, with no gap before
    /// or among them, and only messages whose arrival nothing waits for.
    pub(crate) fn is_routine(&mut self, most: usize) -> bool {
        let count = self.packets.len();
        count <= most
            && count == self.data_packets_in_flight as usize
            && self.frames.len() <= S::ENTRIES - most
            && self.oldest_number() == self.largest_acked + 1
            && (0..count).all(|place| !self.packets.nth(place).needs_ack_report)
    }

    /// How many packets may follow the largest that is acknowledged.
    pub(crate) fn credit_after_acked(&self) -> u16 {
        let granted = self.last_granted.saturating_sub(self.largest_acked);
        u16::try_from(granted.min(self.most_in_flight.into())).unwrap_or(u16::MAX)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn add_unlogged(&mut self, count: u16) {
        self.unlogged += u64::from(count);
    }

    /// Ends a bypass in which every packet up to `acked` has arrived, and the peer last gave
    /// `credit`. The unlogged packets after that one must then be [recorded](Self::record).
    pub(crate) fn resume_logging(&mut self, acked: u64, credit: u16) {
        self.unlogged = 0;
        if acked == self.largest_acked {
            return;
        }
        for number in self.oldest_number()..self.packets.tail().min(acked + 1) {
            self.remove(number);
        }
        self.trim();
        if self.packets.is_empty() {
            self.packets.restart_at(acked + 1);
        }
        self.set_credit(acked, credit);
        self.largest_acked = acked;
    }

    /// The number of the oldest packet in the log, or the next number if it is empty.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn oldest_number(&self) -> u64 {
        self.packets.head()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn oldest(&self) -> Option<SentPacket> {
        self.packets.front()
    }

    /// The latest packet sent whose number has these low 32 bits.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn extend(&self, low_bits: u32) -> Option<u64> {
        let newest = self.next_number() - 1;
        newest.checked_sub((newest as u32).wrapping_sub(low_bits).into())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn largest_acked(&self) -> u64 {
        self.largest_acked
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn note_acked(&mut self, number: u64) {
        self.largest_acked = self.largest_acked.max(number);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn bytes_in_flight(&self) -> u32 {
        self.bytes_in_flight
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn data_packets_in_flight(&self) -> u32 {
        self.data_packets_in_flight
    }

    /// Whether an ack-eliciting packet is in flight.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn awaits_ack(&self) -> bool {
        self.ack_eliciting_in_flight > 0
    }

    /// Whether one is that holds more than a ping.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn awaits_ack_of_data(&self) -> bool {
        self.ack_eliciting_data_in_flight > 0
    }

    /// Whether data is in flight, all of it in packets without `ACK_NOW`. No timer of this side
    /// then notices a loss: only the peer's probe timer does.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn relies_on_peer_timer(&self) -> bool {
        self.data_packets_in_flight > 0 && !self.awaits_ack()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn credit(&self) -> u32 {
        self.credit.into()
    }

    /// Takes the credit of the peer's hello. Nothing has been sent.
    pub(crate) fn start(&mut self, credit: u16, is_scheduled: bool) {
        if is_scheduled {
            (self.last_granted, self.most_in_flight) = (0, u32::MAX);
        }
        self.set_credit(0, credit);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_scheduled(&self) -> bool {
        self.most_in_flight == u32::MAX
    }

    /// Takes the credit of an acknowledgement whose newest packet is `largest`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn set_credit(&mut self, largest: u64, credit: u16) {
        if largest < self.largest_acked {
            return;
        }
        if self.is_scheduled() {
            // Two that report the same packet may have changed places, and only grants tell them apart.
            let before = if largest == self.largest_acked { self.last_granted } else { 0 };
            let mut last = largest + u64::from(credit);
            if (1..SMALL_CREDIT).contains(&credit) {
                last += self.signals_after(largest);
            }
            (self.last_granted, self.credit) = (before.max(last), credit);
        } else {
            self.credit = credit.max(1);
            self.most_in_flight = self.credit.into();
        }
    }

    /// How many packets without data have been sent after this one. They take none of the credit,
    /// or on a slow path the pings that cross each `ACK` would use a small credit up for ever.
    #[inline(never)]
    fn signals_after(&mut self, number: u64) -> u64 {
        if self.ack_eliciting_in_flight == self.ack_eliciting_data_in_flight {
            return 0;
        }
        let later = (number + 1).max(self.oldest_number())..self.next_number();
        later
            .take(SMALL_CREDIT.into())
            .filter(|&later| self.packets.at(later).frame_count == 0)
            .count() as u64
    }

    /// How many more packets a peer that schedules has granted. For any other, it is vast.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn granted(&self) -> u64 {
        self.last_granted.saturating_sub(self.next_number() - 1)
    }

    /// Whether another packet of data may be in flight, and the log can take that and still the
    /// pings that may follow. It may yet need a [grant](Self::granted).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn has_room(&self) -> bool {
        self.data_packets_in_flight < self.most_in_flight
            && self.packets.len() < S::ENTRIES / 2
            && !self.frames.is_full()
    }

    /// For how many more packets, of one frame each, there is both that room and a grant.
    pub(crate) fn room(&self) -> usize {
        let in_log =
            (S::ENTRIES / 2).saturating_sub(self.packets.len()).min(S::ENTRIES - self.frames.len());
        let in_credit = self.most_in_flight.saturating_sub(self.data_packets_in_flight);
        in_log.min(self.granted().min(in_credit.into()) as usize)
    }

    /// How many more packets the log can take, and still a ping.
    pub(crate) fn free_places(&self) -> usize {
        (S::ENTRIES - self.packets.len()).saturating_sub(1)
    }

    /// Whether the log cannot take even a ping.
    pub(crate) fn is_full(&self) -> bool {
        self.packets.is_full()
    }

    /// Where the frames of the next packet are appended, before it is [recorded](Self::record).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn frames(&mut self) -> &mut Ring<SentFrame, S> {
        &mut self.frames
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn record(&mut self, packet: SentPacket) {
        debug_assert_eq!(self.unlogged, 0, "a bypass must end before the log is used");
        self.ack_eliciting_in_flight += u32::from(packet.ack_eliciting);
        if packet.frame_count > 0 {
            self.bytes_in_flight += u32::from(packet.wire_bytes);
            self.data_packets_in_flight += 1;
            self.ack_eliciting_data_in_flight += u32::from(packet.ack_eliciting);
        }
        self.packets.push_back(packet);
    }

    /// Logs `count` packets like this one, each with the next of a run of fragments.
    pub(crate) fn record_run(&mut self, packet: SentPacket, first: SentFrame, count: u8) {
        let ends = (self.frames.tail() + 1..).take(count.into());
        self.frames.push_all(count.into(), first.run_of(count));
        self.packets
            .push_all(count.into(), ends.map(|frames_end| SentPacket { frames_end, ..packet }));
        self.bytes_in_flight += u32::from(count) * u32::from(packet.wire_bytes);
        self.data_packets_in_flight += u32::from(count);
        self.ack_eliciting_in_flight += u32::from(count);
        self.ack_eliciting_data_in_flight += u32::from(count);
    }

    /// Drops the oldest packet, which has been removed, and as many that followed it in a run: those
    /// are in flight, and have arrived.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn drop_run(&mut self, first: &SentPacket, followers: u8) {
        self.bytes_in_flight -= u32::from(followers) * u32::from(first.wire_bytes);
        self.data_packets_in_flight -= u32::from(followers);
        self.ack_eliciting_in_flight -= u32::from(followers);
        self.ack_eliciting_data_in_flight -= u32::from(followers);
        self.frames.advance_to(first.frames_end + u64::from(followers));
        self.packets.advance_to(self.packets.head() + 1 + u64::from(followers));
    }

    /// Takes a packet of the log out of flight, as acknowledged or as lost, unless it is already.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn remove(&mut self, number: u64) -> Option<SentPacket> {
        debug_assert_eq!(self.unlogged, 0, "a bypass must end before the log is used");
        let entry = self.packets.at(number);
        let packet = Some(*entry).filter(|packet| packet.in_flight)?;
        entry.in_flight = false;
        self.ack_eliciting_in_flight -= u32::from(packet.ack_eliciting);
        if packet.frame_count > 0 {
            self.bytes_in_flight -= u32::from(packet.wire_bytes);
            self.data_packets_in_flight -= 1;
            self.ack_eliciting_data_in_flight -= u32::from(packet.ack_eliciting);
        }
        Some(packet)
    }

    /// Drops the oldest packets, and their frames, up to the first that is in flight.
    #[inline]
    pub(crate) fn trim(&mut self) {
        while let Some(packet) = self.packets.front().filter(|packet| !packet.in_flight) {
            self.frames.advance_to(packet.frames_end);
            self.packets.drop_front();
        }
    }

    /// Frees whatever is empty, and says whether no frame is left.
    pub(crate) fn shrink(&mut self) -> bool {
        self.packets.shrink();
        self.frames.shrink();
        self.frames.is_empty()
    }

    /// Goes on as if `count` more packets had been sent and acknowledged. The log must be empty.
    #[cfg(test)]
    pub(crate) fn skip(&mut self, count: u64) {
        assert!(self.packets.is_empty());
        self.packets = Ring::starting_at(self.next_number() + count);
        self.largest_acked = self.next_number() - 1;
        self.last_granted = self.last_granted.saturating_add(count);
    }
}
