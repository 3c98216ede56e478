//! The requests that carry a stream's messages, its half-close and its credit.

use super::CallRef;

/// What a [`Segment`] carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SegmentKind {
    /// Nothing. Its offset is the one below which the other side's segments may start.
    Credit = 0,
    /// Short messages, each after its length in two bytes.
    Batch = 1,
    /// One message.
    Single = 2,
    /// The opener's word that it sends no more.
    HalfClose = 3,
}

/// Where a request of kind [`SEGMENT`](super::RequestKind::SEGMENT) belongs. The request's `code`
/// and its last 16 bytes say so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// What it carries.
    pub kind: SegmentKind,
    /// Whether its sender opened the stream.
    pub is_from_opener: bool,
    /// The number that the opener gave the stream, or [that of its call](Self::stream_of_call).
    pub stream: u64,
    /// The sum of the [spans](Self::span) of its sender's earlier segments, credit aside.
    pub offset: u64,
}

impl Segment {
    /// The size of what follows the payload.
    pub const TRAILER_LEN: usize = 16;
    /// The credit that each direction of a stream starts with.
    pub const FIRST_CREDIT: u64 = 64 << 10;
    /// The size of the length before each message of a batch.
    pub const LENGTH_LEN: usize = 2;
    const FROM_OPENER: u16 = 4;
    const ANSWERS_A_CALL: u64 = 1 << 63;

    /// The number of the stream that answers a call. The caller counts as its opener.
    pub const fn stream_of_call(call: CallRef) -> u64 {
        Self::ANSWERS_A_CALL | (call.slot as u64) << 32 | call.number as u64
    }

    /// The receiver's call that this segment's stream answers, if it is such a stream.
    pub fn answered_call(&self) -> Option<CallRef> {
        let call = CallRef { slot: (self.stream >> 32) as u16, number: self.stream as u32 };
        (!self.is_from_opener && self.stream == Self::stream_of_call(call)).then_some(call)
    }

    /// How much credit a payload takes. The excess stands for the receiver's bookkeeping, so that
    /// credit bounds its memory however short the segments are.
    pub const fn span(payload_len: usize) -> u64 {
        payload_len as u64 + 256
    }

    /// The segment in a request, and its payload.
    pub fn split(code: u16, message: &[u8]) -> Option<(Self, &[u8])> {
        let (rest, offset) = message.split_last_chunk()?;
        let (payload, stream) = rest.split_last_chunk()?;
        let kind = match code & !Self::FROM_OPENER {
            0 => SegmentKind::Credit,
            1 => SegmentKind::Batch,
            2 => SegmentKind::Single,
            3 => SegmentKind::HalfClose,
            _ => return None,
        };
        let (stream, offset) = (u64::from_le_bytes(*stream), u64::from_le_bytes(*offset));
        Some((
            Self { kind, is_from_opener: code & Self::FROM_OPENER != 0, stream, offset },
            payload,
        ))
    }

    /// The request's `code`.
    pub fn code(&self) -> u16 {
        self.kind as u16 | if self.is_from_opener { Self::FROM_OPENER } else { 0 }
    }

    /// What follows the payload.
    pub fn trailer(&self) -> [u8; Self::TRAILER_LEN] {
        (u128::from(self.offset) << 64 | u128::from(self.stream)).to_le_bytes()
    }

    /// The first message of a batch and the rest of it, unless the batch is empty or cut short.
    #[inline]
    pub fn split_batch(batch: &[u8]) -> Option<(&[u8], &[u8])> {
        let (len, rest) = batch.split_first_chunk()?;
        rest.split_at_checked(u16::from_le_bytes(*len).into())
    }
}
