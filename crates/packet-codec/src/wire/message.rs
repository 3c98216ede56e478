//! The frames that carry requests and replies.

use super::fields::{Get, Put};

/// Fragments start, and all but a message's last end, on a multiple of this many bytes.
pub const BLOCK: u32 = 16;

/// Which of a call's two messages is meant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// From the caller to the callee.
    #[default]
    Request = 0,
    /// From the callee to the caller.
    Reply = 1,
}

impl Direction {
    #[inline]
    pub(super) fn from_low_bit(byte: u8) -> Self {
        if byte & 1 == 0 { Self::Request } else { Self::Reply }
    }
}

/// Names a call within a session and a calling side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallRef {
    /// The slot that the caller chose. It holds one call at a time.
    pub slot: u16,
    /// The low 32 bits of the call's number, which rises by one with each call of the session.
    pub number: u32,
}

/// How a call ended, as its reply says. Values without a name here mean "failed, and may have run".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status(pub u8);

impl Status {
    /// The handler answered.
    pub const OK: Self = Self(0);
    /// The handler answered with an error of the application's own.
    pub const APPLICATION: Self = Self(1);
    /// The handler ended, or panicked, without an answer.
    pub const UNANSWERED: Self = Self(2);
    /// The handler's answer was over the caller's or the callee's size limit.
    pub const REPLY_TOO_LARGE: Self = Self(3);
    /// The handler's answer could not be encoded. The bytes say why, in UTF-8.
    pub const BAD_REPLY: Self = Self(4);
    /// The callee has cancelled the stream that the call opened.
    pub const STREAM_CANCELLED: Self = Self(5);
    /// The callee has ended that stream, because it is shutting down.
    pub const STREAM_SHUT_DOWN: Self = Self(6);
    /// Not run: the callee serves no such method.
    pub const NO_SUCH_METHOD: Self = Self(0x80);
    /// Not run: a queue or budget of the callee is full.
    pub const OVERLOADED: Self = Self(0x81);
    /// Not run: the request is over the callee's size limit.
    pub const REQUEST_TOO_LARGE: Self = Self(0x82);
    /// Not run: the callee is closing the session.
    pub const CLOSING: Self = Self(0x83);
    /// Not run: the request could not be decoded. The bytes say why, in UTF-8.
    pub const BAD_REQUEST: Self = Self(0x84);
    /// Not run: the deadline that came with the request passed before its handler could start.
    pub const EXPIRED: Self = Self(0x85);
    /// Not stored: the segment's stream has ended, or has yet to open.
    pub const NO_SUCH_STREAM: Self = Self(0x86);

    /// Whether the handler surely did not run. That holds for every value from `0x80` up.
    #[inline]
    pub const fn is_refusal(self) -> bool {
        self.0 >= 0x80
    }
}

/// What a request is. It stands where a reply has its status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestKind(pub u8);

impl RequestKind {
    /// The message is the handler's.
    pub const PLAIN: Self = Self(0);
    /// It ends with [`Headers`](super::Headers).
    pub const HEADERS: Self = Self(1);
    /// It asks only for an answer, and no handler runs.
    pub const CHECK: Self = Self(2);
    /// It opens a stream: the stream's number in eight bytes, and then headers.
    pub const STREAM: Self = Self(3);
    /// It is a [`Segment`](super::Segment) of a stream.
    pub const SEGMENT: Self = Self(4);

    /// That of a request with this label.
    #[inline]
    pub const fn of(label: Label) -> Self {
        Self(label.status.0)
    }

    /// The label of such a request.
    #[inline]
    pub const fn label(self, code: u16) -> Label {
        Label { status: Status(self.0), code }
    }
}

/// What a message says about itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label {
    /// A reply's status, or a request's [`RequestKind`].
    pub status: Status,
    /// A request's method, or the code of an application error.
    pub code: u16,
}

impl Label {
    /// The handler has answered with a stream, which the callee could not begin. A caller that takes no
    /// streams reads this as any other `BAD_REPLY`.
    pub const NO_REPLY_STREAM: Self = Self { status: Status::BAD_REPLY, code: 1 };
}

/// A message that fits in one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Whole<'a> {
    /// Request or reply.
    pub direction: Direction,
    /// The call.
    pub call: CallRef,
    /// The method or status.
    pub label: Label,
    /// The message.
    pub bytes: &'a [u8],
}

impl<'a> Whole<'a> {
    /// The size on the wire, without the message.
    pub const OVERHEAD: usize = 12;
    pub(super) const REQUEST: u8 = 0x02;
    pub(super) const REPLY: u8 = 0x03;

    #[inline(always)]
    pub(super) fn read(input: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (block, rest) = input.split_first_chunk::<12>()?;
        let mut get = Get::new(block);
        let (direction, call, label) = read_common(&mut get);
        let (bytes, rest) = rest.split_at_checked(get.u16().into())?;
        Some((Self { direction, call, label, bytes }, rest))
    }

    #[inline(always)]
    pub(super) fn write(&self, output: &mut [u8]) -> Option<usize> {
        let len = u16::try_from(self.bytes.len()).ok()?;
        let frame = output.get_mut(..Self::OVERHEAD + self.bytes.len())?;
        let (block, rest) = frame.split_first_chunk_mut::<12>()?;
        copy(rest, self.bytes);
        self.write_head(block, len);
        Some(Self::OVERHEAD + self.bytes.len())
    }

    #[inline(always)]
    pub(super) fn write_head(&self, block: &mut [u8; 12], len: u16) {
        write_common(Put::new(block), Self::REQUEST | self.direction as u8, self.call, self.label)
            .u16(len);
    }
}

/// A part of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment<'a> {
    /// Request or reply.
    pub direction: Direction,
    /// The call.
    pub call: CallRef,
    /// The method or status; the same in every fragment.
    pub label: Label,
    /// The length of the whole message.
    pub total: u32,
    /// Where `bytes` start in the message.
    pub offset: u32,
    /// The part.
    pub bytes: &'a [u8],
}

impl<'a> Fragment<'a> {
    /// The size on the wire, without the part.
    pub const OVERHEAD: usize = 20;
    pub(super) const REQUEST: u8 = 0x04;
    pub(super) const REPLY: u8 = 0x05;

    /// Whether the part is not empty, lies inside the message and keeps to [`BLOCK`] boundaries.
    /// Parsing yields no other.
    #[inline]
    pub fn is_valid(&self) -> bool {
        let end = u64::from(self.offset) + self.bytes.len() as u64;
        let total = u64::from(self.total);
        !self.bytes.is_empty()
            && self.offset.is_multiple_of(BLOCK)
            && (end == total || (end < total && end.is_multiple_of(BLOCK.into())))
    }

    #[inline(always)]
    pub(super) fn read(input: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (block, rest) = input.split_first_chunk::<20>()?;
        let mut get = Get::new(block);
        let (direction, call, label) = read_common(&mut get);
        let (bytes, rest) = rest.split_at_checked(get.u16().into())?;
        let fragment = Self { direction, call, label, total: get.u32(), offset: get.u32(), bytes };
        fragment.is_valid().then_some((fragment, rest))
    }

    #[inline(always)]
    pub(super) fn write(&self, output: &mut [u8]) -> Option<usize> {
        let len = u16::try_from(self.bytes.len()).ok()?;
        let (block, rest) = output.split_first_chunk_mut::<20>()?;
        rest.get_mut(..self.bytes.len())?.copy_from_slice(self.bytes);
        write_common(Put::new(block), Self::REQUEST | self.direction as u8, self.call, self.label)
            .u16(len)
            .u32(self.total)
            .u32(self.offset);
        Some(Self::OVERHEAD + self.bytes.len())
    }
}

#[inline(always)]
fn read_common(get: &mut Get<'_>) -> (Direction, CallRef, Label) {
    let direction = Direction::from_low_bit(get.u8());
    let status = Status(get.u8());
    let call = CallRef { slot: get.u16(), number: get.u32() };
    (direction, call, Label { status, code: get.u16() })
}

#[inline(always)]
fn write_common(put: Put<'_>, kind: u8, call: CallRef, label: Label) -> Put<'_> {
    put.u8(kind).u8(label.status.0).u16(call.slot).u32(call.number).u16(label.code)
}

/// Copies between slices of one length. Two overlapping moves beat a call of `memcpy` for the
/// sizes that small calls have.
#[inline(always)]
fn copy(to: &mut [u8], from: &[u8]) {
    let len = from.len();
    if (16..=32).contains(&len) {
        to[..16].copy_from_slice(&from[..16]);
        to[len - 16..].copy_from_slice(&from[len - 16..]);
    } else if (33..=64).contains(&len) {
        to[..32].copy_from_slice(&from[..32]);
        to[len - 32..].copy_from_slice(&from[len - 32..]);
    } else {
        to.copy_from_slice(from);
    }
}
