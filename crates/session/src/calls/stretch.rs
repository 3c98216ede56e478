//! The middle of a long message, where each fragment fills a datagram and follows on from the last.

use packet_codec::wire::{Fragment, Writer};

use super::Calls;
use super::backlog::Entry;
use super::delivery::SentFrame;
use super::numbers::CallNumbers;
use super::pack::{Source, needs_deadline, write_fragment};
use super::slot::Slot;
use crate::storage::Store;

/// The message that the next datagrams lead with.
pub(crate) struct Stretch<'a, S: Store, D> {
    entry: &'a mut Entry,
    slot: &'a mut Slot<S, D>,
    numbers: &'a mut CallNumbers,
}

impl<'a, S: Store, D> Stretch<'a, S, D> {
    /// Gives `None` for a request whose next fragment must bring its deadline.
    #[inline(always)]
    pub(super) fn of(
        entry: &'a mut Entry,
        slot: &'a mut Slot<S, D>,
        numbers: &'a mut CallNumbers,
    ) -> Option<Self> {
        (!needs_deadline(slot)).then_some(Self { entry, slot, numbers })
    }

    /// Fills a datagram with the next fragment, unless that would skip bytes or end the message.
    #[inline(always)]
    pub(crate) fn write_next(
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
}

impl<S: Store, D: Default> Calls<S, D> {
    /// Whether the message that goes next has so many bytes left to send.
    #[inline(always)]
    pub(crate) fn leads_with(&self, bytes: u32) -> bool {
        self.outbox
            .backlog()
            .and_then(|backlog| backlog.front())
            .is_some_and(|front| front.left >= bytes)
    }

    /// The shortest message, and how many datagrams it leads before another has its turn.
    #[inline(always)]
    pub(crate) fn stretch(&mut self) -> Option<(Stretch<'_, S, D>, usize)> {
        let (entry, lead) = self.outbox.shortest_lead()?;
        let slot = &mut self.sides.slots_mut(entry.id.role)[entry.id.index];
        Some((Stretch::of(entry, slot, &mut self.numbers)?, lead))
    }

    /// So many datagrams were written from it.
    #[inline(always)]
    pub(crate) fn end_stretch(&mut self, datagrams: usize) {
        self.outbox.count_datagrams(datagrams);
    }
}
