//! The messages that go in fragments, in the order of their bytes left, and what they demand.

use packet_codec::wire::Run;

use super::slot::SlotId;
use crate::ring::Ring;
use crate::storage::Store;

/// How soon a message is served. The lowest goes first.
///
/// It is coarse on purpose. Ranked by exact bytes, a session whose next message had one fragment
/// out would outrank its equals for ever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank(u8);

impl Rank {
    pub(crate) const COUNT: usize = 64;
    /// Whole messages, and frames such as `CANCEL`.
    pub(crate) const WHOLE: Self = Self(0);
    pub(crate) const LAST: Self = Self(Self::COUNT as u8 - 1);

    /// Two ranks to each doubling of the bytes. Progress counts once half of the message has gone,
    /// or more than any sender has ahead of its turn.
    fn of(len: u32, left: u32) -> Self {
        let bytes = if left > len - (len / 2).min(48 << 10) { len } else { left }.max(256);
        let doublings = bytes.ilog2();
        Self((2 * (doublings - 8) + (bytes >> (doublings - 1) & 1) + 1) as u8)
    }

    pub(crate) fn from_wire(rank: u8) -> Self {
        Self(rank).min(Self::LAST)
    }

    pub(crate) fn get(self) -> u8 {
        self.0
    }
}

/// A message of `len` bytes, of which about `left` are still to be sent.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Entry {
    pub(super) id: SlotId,
    pub(super) len: u32,
    pub(super) left: u32,
}

impl Entry {
    /// Some of the message has been sent.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn shorten(&mut self, bytes: u32) {
        self.left = self.left.saturating_sub(bytes);
    }

    pub(super) fn rank(self) -> Rank {
        Rank::of(self.len, self.left)
    }
}

/// Sorted by `left`, and among equals by arrival.
pub(super) struct Backlog<S: Store>(Ring<Entry, S>);

impl<S: Store> Default for Backlog<S> {
    fn default() -> Self {
        Self(Ring::default())
    }
}

impl<S: Store> Backlog<S> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn front(&self) -> Option<Entry> {
        self.0.front()
    }

    /// Says whether the message went to the front.
    pub(super) fn insert(&mut self, entry: Entry) -> bool {
        let place = self.0.partition_point(|other| other.left <= entry.left);
        self.0.insert(place, entry);
        place == 0
    }

    /// The first message, which must exist. It stays first if it is [shortened](Entry::shorten).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn front_mut(&mut self) -> &mut Entry {
        self.0.nth_mut(0)
    }

    pub(super) fn remove(&mut self, id: SlotId) {
        if self.front().is_some_and(|front| front.id == id) {
            self.0.drop_front();
        } else {
            self.retain(|other| other != id);
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(SlotId) -> bool) {
        self.0.retain(|entry| keep(entry.id));
    }

    pub(super) fn shrink(&mut self) {
        self.0.shrink();
    }

    /// The messages as runs, for packets that carry `payload` bytes of them. The first message is a
    /// run of its own, and so are the neighbours of each rank after it.
    pub(super) fn runs(&self, payload: u32) -> impl Iterator<Item = Run> {
        let mut place = 0;
        core::iter::from_fn(move || {
            let first = (place < self.len()).then(|| self.0.nth(place))?;
            let rank = Rank::of(first.left, first.left);
            let is_alike = |other: Entry| Rank::of(other.left, other.left) <= rank;
            let end = if place == 0 { 1 } else { self.0.partition_point(is_alike).max(place + 1) };
            let messages = u16::try_from(end - place).unwrap_or(u16::MAX);
            place = end;
            Some(Run {
                rank: first.rank().0,
                messages,
                packets: first.left.div_ceil(payload).max(1),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;
    use crate::storage::Fixed;

    #[test]
    fn the_fewest_bytes_left_go_first_and_equals_keep_their_order() {
        let mut backlog = Backlog::<Fixed<16, 1>>::default();
        for (index, len) in (0..).zip([9000, 2000, 9000, 70_000, 2000, 9100, 1500, 9000]) {
            backlog.insert(Entry { id: SlotId::caller(index), len, left: len });
        }
        let runs: Vec<_> = backlog.runs(1000).map(|run| (run.messages, run.packets)).collect();
        assert_eq!(runs, [(1, 2), (2, 2), (4, 9), (1, 70)]);
        let order = core::iter::from_fn(|| {
            let id = backlog.front()?.id;
            backlog.remove(id);
            Some(id.index)
        });
        assert_eq!(order.collect::<Vec<_>>(), [6, 1, 4, 0, 2, 7, 5, 3]);
    }

    #[test]
    fn a_message_gains_rank_only_once_half_of_it_has_gone() {
        assert_eq!(Rank::of(65_536, 32_769), Rank::of(65_536, 65_536));
        assert!(Rank::of(65_536, 32_768) < Rank::of(65_536, 65_536));
        assert!(Rank::WHOLE < Rank::of(1, 0) && Rank::of(u32::MAX, u32::MAX) < Rank::LAST);
    }
}
