//! The receiver's half of RC3: reporting the ranges that arrived as fill, each at its own level.

use arrayvec::ArrayVec;
use packet_codec::wire::{FillAck, Fragment, Frame, Writer};

use crate::storage::Store;

type Ranges = ArrayVec<(u8, FillAck), 6>;

/// The ranges that arrived as fill and are yet to be acknowledged, with their levels.
pub(crate) struct FillAcks<S: Store> {
    /// The level of the datagram that is being read; 0 is normal priority.
    arriving_level: u8,
    ranges: Option<S::Boxed<Ranges>>,
}

impl<S: Store> Default for FillAcks<S> {
    fn default() -> Self {
        Self { arriving_level: 0, ranges: None }
    }
}

impl<S: Store> FillAcks<S> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn begin_packet(&mut self, level: u8) {
        self.arriving_level = level;
    }

    /// Whether the datagram that is being read is fill.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_reading_fill(&self) -> bool {
        self.arriving_level > 0
    }

    /// Notes a fragment of that datagram.
    #[inline(never)]
    pub(crate) fn record(&mut self, fragment: Fragment<'_>) {
        let Fragment { direction, call, offset, .. } = fragment;
        let (ranges, len) = (self.ranges.get_or_insert_default(), fragment.bytes.len() as u32);
        if let Some((level, last)) = ranges.last_mut()
            && (*level, last.direction, last.call) == (self.arriving_level, direction, call)
            && offset + len == last.offset
        {
            (last.offset, last.len) = (offset, last.len + len);
            return;
        }
        // With no room the range goes unreported, and the peer sends it at normal priority.
        let ack = FillAck { direction, call, offset, len, credit: 0 };
        let _ = ranges.try_push((self.arriving_level, ack));
    }

    /// Whether fill has come since the session last rested.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn exists(&self) -> bool {
        self.ranges.is_some()
    }

    /// The level at which the next acknowledgement is to go.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn next_level(&self) -> Option<u8> {
        self.ranges.as_deref()?.first().map(|&(level, _)| level)
    }

    /// Whether another range would go unreported.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_backlogged(&self) -> bool {
        self.ranges.as_deref().is_some_and(Ranges::is_full)
    }

    /// Writes the ranges of one level.
    pub(crate) fn write(&mut self, writer: &mut Writer<'_>, level: u8, credit: u16) {
        if let Some(ranges) = self.ranges.as_deref_mut() {
            ranges.retain(|(its_level, ack)| {
                *its_level != level || !writer.push(&Frame::FillAck(FillAck { credit, ..*ack }))
            });
        }
    }

    /// Frees the list if it is empty.
    pub(crate) fn shrink(&mut self) {
        self.ranges.take_if(|ranges| ranges.is_empty());
    }
}
