//! Short messages of a stream, gathered in the buffer that will be their segment.

use core::ops::Range;

use packet_codec::wire::Segment;

use crate::hub::message::{Buffer, joined};

/// A message from this length up goes in a segment of its own, and is not copied if it is owned.
pub(super) const SINGLE_FROM: usize = 8 << 10;
/// A batch takes no more once it is this long. The receiver delivers none of it until all has come.
const FULL: usize = 48 << 10;
const LEAST_ROOM: usize = 256;
const MOST_ROOM: usize = FULL + Segment::LENGTH_LEN + SINGLE_FROM + Segment::TRAILER_LEN;

/// The buffer has room for a trailer after `unsent`.
pub(super) struct Batch<B> {
    buffer: B,
    /// The messages, each after its length.
    unsent: Range<usize>,
}

impl<B: Buffer> Batch<B> {
    /// A batch of one message, unless there is no memory for it. One that `follows` a full batch will
    /// most likely fill too, and so starts at the full size.
    pub(super) fn of(message: &[u8], follows: Option<&Self>) -> Option<Self> {
        let need = Segment::LENGTH_LEN + message.len() + Segment::TRAILER_LEN;
        let room = if follows.is_some_and(Self::is_full) { MOST_ROOM } else { LEAST_ROOM };
        let buffer = B::with_len(room.max(need)).or_else(|| B::with_len(need))?;
        let mut batch = Self { buffer, unsent: 0..0 };
        batch.add(message).then_some(batch)
    }

    fn is_full(&self) -> bool {
        self.unsent.end >= FULL
    }

    /// Says whether it has taken the message.
    #[inline]
    pub(super) fn add(&mut self, message: &[u8]) -> bool {
        let start = self.unsent.end + Segment::LENGTH_LEN;
        let need = start + message.len() + Segment::TRAILER_LEN;
        if self.is_full() || need > self.buffer.as_ref().len() && !self.grow(need) {
            return false;
        }
        self.buffer.write(self.unsent.end, &(message.len() as u16).to_le_bytes());
        self.buffer.write(start, message);
        self.unsent.end = start + message.len();
        true
    }

    /// Says whether there was the memory.
    #[cold]
    fn grow(&mut self, need: usize) -> bool {
        let Some(mut larger) = B::with_len((2 * need).min(MOST_ROOM)) else { return false };
        larger.write(self.unsent.start, self.bytes());
        self.buffer = larger;
        true
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unsent.is_empty()
    }

    fn bytes(&self) -> &[u8] {
        &self.buffer.as_ref()[self.unsent.clone()]
    }

    /// The length of each message, and of the batch up to the end of it.
    fn lengths(&self) -> impl Iterator<Item = (usize, usize)> {
        let first = Segment::split_batch(self.bytes());
        core::iter::successors(first, |(_, rest)| Segment::split_batch(rest))
            .map(|(message, rest)| (message.len(), self.unsent.len() - rest.len()))
    }

    pub(super) fn longest_message(&self) -> usize {
        self.lengths().map(|(len, _)| len).max().unwrap_or(0)
    }

    /// The length of as many of its messages as fit in `room`, and of one at least.
    pub(super) fn fitting_len(&self, room: usize) -> usize {
        if self.unsent.len() <= room {
            return self.unsent.len();
        }
        let mut ends = self.lengths().map(|(_, end)| end);
        let first = ends.next().unwrap_or(0);
        ends.take_while(|&end| end <= room).last().unwrap_or(first)
    }

    /// Takes its first `len` bytes with `trailer` after them, unless there is no memory for that.
    pub(super) fn take(&mut self, len: usize, trailer: &[u8]) -> Option<B> {
        let segment = if self.unsent == (0..len) {
            self.buffer.write(len, trailer);
            self.buffer.truncate(len + trailer.len()).then(|| core::mem::take(&mut self.buffer))?
        } else {
            joined(&[&self.bytes()[..len], trailer])?
        };
        self.unsent.start += len;
        Some(segment)
    }
}
