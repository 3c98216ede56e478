//! The middle of a long message, where each fragment fills a datagram and follows on from the last.

use core::ops::Range;

use packet_codec::wire::{CallRef, Fragment, Writer};

use super::Calls;
use super::backlog::Entry;
use super::delivery::SentFrame;
use super::numbers::CallNumbers;
use super::pack::{Source, needs_deadline, write_fragment};
use super::slot::{AtPeer, Role, Slot};
use crate::storage::Store;

/// The message that the next datagrams lead with.
pub(crate) struct Stretch<'a, S: Store, D> {
    entry: &'a mut Entry,
    slot: &'a mut Slot<S, D>,
    numbers: &'a mut CallNumbers,
}

impl<'a, S: Store, D> Stretch<'a, S, D> {
    /// Gives `None` for a request whose next fragment must bring its deadline.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn of(
        entry: &'a mut Entry,
        slot: &'a mut Slot<S, D>,
        numbers: &'a mut CallNumbers,
    ) -> Option<Self> {
        (!needs_deadline(slot)).then_some(Self { entry, slot, numbers })
    }

    /// Fills a datagram with the next fragment, unless that would skip bytes or end the message.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn write_next(
        &mut self,
        writer: &mut Writer<'_>,
        source: &impl Source<D>,
    ) -> Option<SentFrame> {
        let transfer = self.slot.outgoing()?;
        let range =
            transfer.take_consecutive(writer.room().saturating_sub(Fragment::OVERHEAD) as u32)?;
        let frame = SentFrame::fragment(self.entry.id, transfer.serial(), range.clone());
        self.entry.shorten(range.end - range.start);
        write_fragment(writer, self.entry.id, self.slot, range, self.numbers, source);
        Some(frame)
    }

    /// The next fragment of `len` bytes, still without them, and how many such could go in a row.
    /// Some of the message must have been sent.
    pub(crate) fn plan(&mut self, len: u32) -> Option<(Fragment<'static>, u32)> {
        let (id, bytes) = (self.entry.id, self.slot.outgoing()?.consecutive());
        (id.role == Role::Callee || self.slot.at_peer() == AtPeer::PresentCall).then_some(())?;
        let fragment = Fragment {
            direction: id.role.sends(),
            call: CallRef { slot: id.index, number: self.slot.number() as u32 },
            label: self.slot.label(),
            total: self.slot.len(),
            offset: bytes.start,
            bytes: &[],
        };
        Some((fragment, (bytes.end - bytes.start) / len))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn bytes<'s>(&'s self, range: Range<u32>, source: &'s impl Source<D>) -> &'s [u8] {
        source.range(self.entry.id, self.slot.data(), range.start as usize..range.end as usize)
    }

    /// So many fragments of a plan have been written, from `offset` on. Gives the first one's record.
    pub(crate) fn advance(self, offset: u32, len: u32, count: u32) -> Option<SentFrame> {
        let transfer = self.slot.outgoing()?;
        transfer.take_run(len * count, count);
        self.entry.shorten(len * count);
        Some(SentFrame::fragment(self.entry.id, transfer.serial(), offset..offset + len))
    }
}

impl<S: Store, D: Default> Calls<S, D> {
    /// Whether the message that goes next has so many bytes left to send.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn leads_with(&self, bytes: u32) -> bool {
        self.outbox
            .backlog()
            .and_then(|backlog| backlog.front())
            .is_some_and(|front| front.left >= bytes)
    }

    /// The shortest message, and how many datagrams it leads before another has its turn.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn stretch(&mut self) -> Option<(Stretch<'_, S, D>, usize)> {
        let (entry, lead) = self.outbox.shortest_lead()?;
        let slot = &mut self.sides.slots_mut(entry.id.role)[entry.id.index];
        Some((Stretch::of(entry, slot, &mut self.numbers)?, lead))
    }

    /// So many datagrams were written from it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn end_stretch(&mut self, datagrams: usize) {
        self.outbox.count_datagrams(datagrams);
    }
}
