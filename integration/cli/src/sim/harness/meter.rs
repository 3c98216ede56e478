//! Counts, from the packets themselves, what reached a receiver for the first time.
//!
//! It trusts no counter of the endpoint, which is the thing being measured.

use std::ops::{Range, Sub};

use packet_codec::wire::{self, CallRef, Direction, Frame, Token};
use rondo_netsim::{HostId, Packet};
use rustc_hash::FxHashMap;

/// What has arrived from one sender.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Delivered {
    /// First copies of message bytes.
    pub(super) bytes: u64,
    /// The same, with their share of their packets' headers and padding.
    pub(super) wire_bytes: u64,
    pub(super) fill_bytes: u64,
    pub(super) duplicate_bytes: u64,
}

impl Sub for Delivered {
    type Output = Self;
    fn sub(self, earlier: Self) -> Self {
        Self {
            bytes: self.bytes - earlier.bytes,
            wire_bytes: self.wire_bytes - earlier.wire_bytes,
            fill_bytes: self.fill_bytes - earlier.fill_bytes,
            duplicate_bytes: self.duplicate_bytes - earlier.duplicate_bytes,
        }
    }
}

/// The latest message in one slot of one session.
struct Message {
    number: u32,
    /// What has arrived: sorted, and with a gap between any two.
    ranges: Vec<Range<u32>>,
}

impl Message {
    /// Adds a range, and gives how many of its bytes are new.
    fn cover(&mut self, range: Range<u32>) -> usize {
        let first = self.ranges.partition_point(|other| other.end < range.start);
        let end = self.ranges.partition_point(|other| other.start <= range.end);
        let touched = &self.ranges[first..end];
        let before: usize = touched.iter().map(Range::len).sum();
        let merged =
            touched.iter().fold(range, |all, one| all.start.min(one.start)..all.end.max(one.end));
        let new = merged.len() - before;
        self.ranges.splice(first..end, [merged]);
        new
    }
}

pub(super) struct Meter {
    /// Each sender's index and what it sends, by its host and its destination.
    senders: FxHashMap<(HostId, HostId), (usize, Direction)>,
    pub(super) delivered: Vec<Delivered>,
    messages: FxHashMap<(Token, u16), Message>,
}

impl Meter {
    pub(super) fn new(senders: impl IntoIterator<Item = ((HostId, HostId), Direction)>) -> Self {
        let numbered = senders.into_iter().enumerate();
        let senders: FxHashMap<_, _> =
            numbered.map(|(index, (ends, direction))| (ends, (index, direction))).collect();
        let delivered = vec![Delivered::default(); senders.len()];
        Self { senders, delivered, messages: FxHashMap::default() }
    }

    pub(super) fn observe(&mut self, packet: &Packet) {
        let sender =
            packet.source().and_then(|host| self.senders.get(&(host, packet.destination())));
        let Some(&(sender, direction)) = sender else { return };
        let Ok((header, frames)) = wire::parse(packet.payload()) else { return };
        let (mut all, mut new) = (0, 0);
        for frame in frames.flatten() {
            let (call, offset, len) = match frame {
                Frame::Whole(whole) if whole.direction == direction => {
                    (whole.call, 0, whole.bytes.len() as u32)
                }
                Frame::Fragment(part) if part.direction == direction => {
                    (part.call, part.offset, part.bytes.len() as u32)
                }
                _ => continue,
            };
            all += u64::from(len);
            new += self.cover(header.token, call, offset..offset + len) as u64;
        }
        let delivered = &mut self.delivered[sender];
        delivered.bytes += new;
        delivered.duplicate_bytes += all - new;
        delivered.wire_bytes += (packet.wire_bytes() * new).checked_div(all).unwrap_or(0);
        if packet.priority().is_fill() {
            delivered.fill_bytes += new;
        }
    }

    fn cover(&mut self, token: Token, call: CallRef, range: Range<u32>) -> usize {
        let fresh = || Message { number: call.number, ranges: Vec::new() };
        let message = self.messages.entry((token, call.slot)).or_insert_with(fresh);
        match call.number.wrapping_sub(message.number) as i32 {
            // The slot has moved on, so the whole of this call had arrived.
            ..0 => return 0,
            0 => {}
            1.. => {
                message.number = call.number;
                message.ranges.clear();
            }
        }
        message.cover(range)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_of_each_call_counts_once() {
        let mut meter = Meter::new([]);
        let mut cover = |number, range| meter.cover(Token(1), CallRef { slot: 0, number }, range);
        let first = [64..96, 0..16, 64..96, 32..48, 0..112].map(|range| cover(u32::MAX, range));
        assert_eq!(first, [32, 16, 0, 16, 48]);
        assert_eq!([cover(0, 0..16), cover(u32::MAX, 112..128)], [16, 0]);
    }
}
