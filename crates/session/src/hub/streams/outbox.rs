//! The sending half of a stream: its messages on their way into segments, and the credit for them.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use packet_codec::wire::{Segment, SegmentKind};

use super::batch::{Batch, SINGLE_FROM};
use crate::hub::message::{Buffer, Message, joined};

/// How many of a stream's segments may await their answers, so that others get the session's slots.
const MOST_IN_FLIGHT: u8 = 32;

enum Chunk<B> {
    Batch(Batch<B>),
    /// A message of so many bytes. If its buffer is longer, the rest is room for the trailer.
    Single(B, usize),
    /// A segment with no payload.
    Bare(SegmentKind),
}

/// A segment that is ready to be a request of `len` bytes.
pub(in crate::hub) struct Sealed<B> {
    pub(in crate::hub) code: u16,
    pub(in crate::hub) len: usize,
    pub(in crate::hub) offset: u64,
    pub(in crate::hub) buffer: B,
}

/// `queued` is the sum of the spans of `chunks`, and `held` that of the lengths of `chunks` and
/// `refused`.
pub(in crate::hub) struct Outbox<B> {
    chunks: VecDeque<Chunk<B>>,
    /// The segments that the peer has turned away for now, the earliest last.
    refused: Vec<Sealed<B>>,
    /// That of the next segment.
    offset: u64,
    queued: u64,
    held: usize,
    /// Segments may start below this.
    limit: u64,
    in_flight: u8,
    /// How many may be in flight. A refusal makes it one, so that later segments cannot keep the
    /// earliest from what little room the peer has. Each that is taken adds one.
    allowed: u8,
}

impl<B: Buffer> Outbox<B> {
    pub(in crate::hub) fn new() -> Self {
        let (chunks, refused, limit) = (VecDeque::new(), Vec::new(), Segment::FIRST_CREDIT);
        Self {
            chunks,
            refused,
            offset: 0,
            queued: 0,
            held: 0,
            limit,
            in_flight: 0,
            allowed: MOST_IN_FLIGHT,
        }
    }

    /// Whether another message would start within the credit. It may end beyond it, so a window
    /// need not be as large as the largest message.
    #[inline]
    pub(in crate::hub) fn has_credit(&self) -> bool {
        self.offset + self.queued < self.limit
    }

    pub(in crate::hub) fn raise_limit(&mut self, limit: u64) {
        self.limit = self.limit.max(limit);
    }

    /// The bytes that it holds.
    #[inline]
    pub(in crate::hub) fn held(&self) -> usize {
        self.held
    }

    /// Whether the peer has everything that was written.
    pub(in crate::hub) fn is_delivered(&self) -> bool {
        self.chunks.is_empty() && self.refused.is_empty() && self.in_flight == 0
    }

    /// The length of the longest message that waits. A refused segment counts as one message.
    pub(in crate::hub) fn longest_message(&self) -> usize {
        let written = self.chunks.iter().map(|chunk| match chunk {
            Chunk::Batch(batch) => batch.longest_message(),
            Chunk::Single(_, len) => *len,
            Chunk::Bare(_) => 0,
        });
        let overhead = Segment::TRAILER_LEN + Segment::LENGTH_LEN;
        let refused = self.refused.iter().map(|sealed| sealed.len.saturating_sub(overhead));
        written.chain(refused).max().unwrap_or(0)
    }

    /// Queues a message, or gives it back if there is no memory for it.
    #[inline]
    pub(in crate::hub) fn write<'a>(
        &mut self,
        message: Message<'a, B>,
    ) -> Result<(), Message<'a, B>> {
        let len = message.len();
        if len >= SINGLE_FROM {
            let buffer = match message {
                Message::Owned(buffer) => buffer,
                Message::Borrowed(bytes) => {
                    joined(&[bytes, &[0; Segment::TRAILER_LEN]]).ok_or(message)?
                }
            };
            self.push(Chunk::Single(buffer, len), len);
            return Ok(());
        }
        let mut last = match self.chunks.back_mut() {
            Some(Chunk::Batch(batch)) => Some(batch),
            _ => None,
        };
        if !last.as_mut().is_some_and(|batch| batch.add(&message)) {
            let batch = Batch::of(&message, last.as_deref()).ok_or(message)?;
            self.push(Chunk::Batch(batch), 0);
        }
        self.queued += (Segment::LENGTH_LEN + len) as u64;
        self.held += Segment::LENGTH_LEN + len;
        Ok(())
    }

    pub(in crate::hub) fn half_close(&mut self) {
        self.push(Chunk::Bare(SegmentKind::HalfClose), 0);
    }

    /// Queues a batch of no messages, which tells the peer only that the stream exists.
    pub(in crate::hub) fn announce(&mut self) {
        self.push(Chunk::Bare(SegmentKind::Batch), 0);
    }

    fn push(&mut self, chunk: Chunk<B>, len: usize) {
        self.chunks.push_back(chunk);
        self.queued += Segment::span(len);
        self.held += len;
    }

    /// Whether [`next_segment`](Self::next_segment) has something to give.
    pub(in crate::hub) fn has_segment(&self) -> bool {
        let has_new = !self.chunks.is_empty() && self.offset < self.limit;
        (has_new || !self.refused.is_empty()) && self.in_flight < self.allowed
    }

    /// The next segment, which then counts as in flight, or `None` if there is no memory for it.
    /// `pattern` names the stream. A batch is cut to fit `max_len`, as far as its first message allows:
    /// it may have been written before the handshake told of the peer's limit.
    pub(in crate::hub) fn next_segment(
        &mut self,
        pattern: Segment,
        max_len: usize,
    ) -> Option<Sealed<B>> {
        let sealed = match self.refused.pop() {
            Some(sealed) => {
                self.held -= sealed.len;
                sealed
            }
            None => self.seal_chunk(pattern, max_len.saturating_sub(Segment::TRAILER_LEN))?,
        };
        self.in_flight += 1;
        Some(sealed)
    }

    fn seal_chunk(&mut self, pattern: Segment, room: usize) -> Option<Sealed<B>> {
        let chunk = self.chunks.front_mut()?;
        let (kind, len) = match chunk {
            Chunk::Batch(batch) => (SegmentKind::Batch, batch.fitting_len(room)),
            Chunk::Single(_, len) => (SegmentKind::Single, *len),
            Chunk::Bare(kind) => (*kind, 0),
        };
        let segment = Segment { kind, offset: self.offset, ..pattern };
        let trailer = segment.trailer();
        let buffer = match chunk {
            Chunk::Batch(batch) => batch.take(len, &trailer)?,
            Chunk::Bare(_) => joined(&[&trailer])?,
            Chunk::Single(buffer, _) if buffer.as_ref().len() > len => {
                buffer.write(len, &trailer);
                core::mem::take(buffer)
            }
            Chunk::Single(buffer, _) => buffer.append(&trailer).then(|| core::mem::take(buffer))?,
        };
        match chunk {
            Chunk::Batch(batch) if !batch.is_empty() => self.queued += Segment::span(0),
            _ => _ = self.chunks.pop_front(),
        }
        self.offset += Segment::span(len);
        self.queued -= Segment::span(len);
        self.held -= len;
        let (code, offset) = (segment.code(), segment.offset);
        Some(Sealed { code, len: len + Segment::TRAILER_LEN, offset, buffer })
    }

    /// A segment's call has ended. One that the peer has `refused` is kept to be sent again.
    pub(in crate::hub) fn handle_answer(&mut self, refused: Option<Sealed<B>>) {
        self.in_flight -= 1;
        let Some(sealed) = refused else {
            self.allowed = (self.allowed + 1).min(MOST_IN_FLIGHT);
            return;
        };
        (self.held, self.allowed) = (self.held + sealed.len, 1);
        let place = self.refused.partition_point(|other| other.offset > sealed.offset);
        self.refused.insert(place, sealed);
    }

    /// Drops what has not left, and gives the bytes that it held.
    pub(in crate::hub) fn discard(&mut self) -> usize {
        (self.chunks, self.refused, self.queued) = Default::default();
        core::mem::take(&mut self.held)
    }
}
