//! The receiving half of a stream: its segments in order, and the credit that it gives.

use alloc::collections::VecDeque;

use packet_codec::wire::{Segment, SegmentKind};

/// The payload of a segment that has arrived.
pub(in crate::hub) struct Piece<B> {
    pub(in crate::hub) kind: SegmentKind,
    pub(in crate::hub) payload: B,
    /// How many bytes of a batch have been delivered.
    pub(in crate::hub) read: usize,
    start: u64,
    end: u64,
}

/// What a segment would mean for an inbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::hub) enum Arrival {
    /// The inbox would hold so much more. A gap counts from the moment that a segment lands beyond
    /// it, so the segment that fills it needs no room, and a full budget cannot keep it out.
    Adds(usize),
    /// It has no credit, overlaps another, or follows the half-close.
    Invalid,
}

/// `pieces` is sorted, and lies between `consumed` and `highest`.
pub(in crate::hub) struct Inbox<B> {
    pieces: VecDeque<Piece<B>>,
    /// The offset up to which everything has been delivered.
    consumed: u64,
    /// The end of the furthest segment.
    highest: u64,
    /// The peer's segments may start below this.
    limit: u64,
    /// Whether the segment that ends at `highest` is a half-close.
    is_closed: bool,
}

impl<B> Inbox<B> {
    pub(in crate::hub) fn new() -> Self {
        let limit = Segment::FIRST_CREDIT;
        Self { pieces: VecDeque::new(), consumed: 0, highest: 0, limit, is_closed: false }
    }

    pub(in crate::hub) fn judge(&self, segment: &Segment, len: usize) -> Arrival {
        let start = segment.offset;
        if !(self.consumed..self.limit).contains(&start) {
            return Arrival::Invalid;
        }
        let end = start + Segment::span(len);
        if start >= self.highest && !self.is_closed {
            return Arrival::Adds((end - self.highest) as usize);
        }
        let next = self.pieces.get(self.pieces.partition_point(|piece| piece.end <= start));
        match next.is_some_and(|next| end <= next.start) && segment.kind != SegmentKind::HalfClose {
            true => Arrival::Adds(0),
            false => Arrival::Invalid,
        }
    }

    /// Keeps a segment that has been [judged](Self::judge) valid.
    pub(in crate::hub) fn insert(&mut self, segment: &Segment, len: usize, payload: B) {
        let (kind, start) = (segment.kind, segment.offset);
        let end = start + Segment::span(len);
        let place = self.pieces.partition_point(|piece| piece.start < start);
        self.pieces.insert(place, Piece { kind, payload, read: 0, start, end });
        self.highest = self.highest.max(end);
        self.is_closed |= kind == SegmentKind::HalfClose;
    }

    /// Whether the next segment in order has arrived.
    pub(in crate::hub) fn has_next(&self) -> bool {
        self.pieces.front().is_some_and(|piece| piece.start == self.consumed)
    }

    /// Lends the next segment in order. It must be [consumed](Self::consume) or
    /// [put back](Self::put_back) before another arrives.
    pub(in crate::hub) fn take_next(&mut self) -> Option<Piece<B>> {
        self.has_next().then(|| self.pieces.pop_front())?
    }

    pub(in crate::hub) fn put_back(&mut self, piece: Piece<B>) {
        self.pieces.push_front(piece);
    }

    /// A segment has been delivered. Gives the bytes that the inbox now holds less.
    pub(in crate::hub) fn consume(&mut self, piece: &Piece<B>) -> usize {
        (piece.end - core::mem::replace(&mut self.consumed, piece.end)) as usize
    }

    /// The bytes that it counts as holding, gaps included.
    pub(in crate::hub) fn held(&self) -> usize {
        (self.highest - self.consumed) as usize
    }

    /// Raises the credit to `window` beyond what has been delivered, if that is worth a segment.
    /// Says whether it did.
    ///
    /// A stream that carries little, or that nobody reads, never gets more than its first credit.
    pub(in crate::hub) fn raise_limit(&mut self, window: u64) -> bool {
        let is_first = self.limit == Segment::FIRST_CREDIT;
        let low_water = if is_first { Segment::FIRST_CREDIT / 2 } else { window - window / 4 };
        let is_due = self.limit.saturating_sub(self.consumed) <= low_water && !self.is_closed;
        if is_due {
            self.limit = self.consumed + window;
        }
        is_due
    }

    pub(in crate::hub) fn limit(&self) -> u64 {
        self.limit
    }
}
