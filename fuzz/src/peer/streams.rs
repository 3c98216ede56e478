//! What a hostile peer says with headers and on streams: mostly what could be right, and rarely not.

use packet_codec::wire::{CallRef, Headers, Label, RequestKind, Segment, SegmentKind, Status};

use super::FIRST_CALL;
use crate::{Input, text};

/// How many streams of each side the peer keeps track of.
const STREAMS: u8 = 4;

/// The peer's end of its streams.
#[derive(Default)]
pub(crate) struct Streams {
    /// Where its next segment would start, by whether it opened the stream and by the stream's number.
    offsets: [[u64; STREAMS as usize]; 2],
}

impl Streams {
    /// A request of any kind but the plain one.
    pub(crate) fn request(&mut self, input: &mut Input<'_>, method: u16) -> (Label, Vec<u8>) {
        let (kind, mut message) = match input.below(12) {
            0 => (RequestKind::HEADERS, with_headers(body(input), input)),
            1 => (RequestKind(input.or_any(RequestKind::CHECK.0)), Vec::new()),
            2..=4 => {
                let number = input.below(STREAMS);
                self.offsets[1][usize::from(number)] = 0;
                (RequestKind::STREAM, with_headers(&u64::from(number).to_le_bytes(), input))
            }
            _ => return self.segment(input),
        };
        if input.rarely() {
            input.spoil(&mut message);
        }
        (kind.label(method), message)
    }

    fn segment(&mut self, input: &mut Input<'_>) -> (Label, Vec<u8>) {
        use SegmentKind::{Batch, Credit, HalfClose, Single};
        let kind = input.pick(&[Batch, Batch, Single, Single, Credit, HalfClose]);
        let (is_from_opener, number) = (!input.any::<bool>(), input.below(STREAMS));
        let mut message = Vec::new();
        match kind {
            Batch => {
                for _ in 0..input.below(4) {
                    let len: u16 = input.pick(&[1, 0, 100, 1000]);
                    message.extend(input.or_any(len).to_le_bytes());
                    message.extend(&text()[..len.into()]);
                }
            }
            Single => message.extend(body(input)),
            _ => {}
        }
        let next = &mut self.offsets[usize::from(is_from_opener)][usize::from(number)];
        let (start, span) = (*next, Segment::span(message.len()));
        // Besides the next place: one beyond a gap, one that overlaps, and the last that has credit.
        let honest = match input.below(8) {
            _ if kind == Credit => input.pick(&[1 << 17, 1 << 20, 0, u64::MAX]),
            5 => start + span,
            6 => start.saturating_sub(1),
            7 => Segment::FIRST_CREDIT - 1,
            _ => std::mem::replace(next, start + span),
        };
        // Or else the stream that would answer one of the first calls, whichever side made it.
        let call =
            CallRef { slot: input.below(2).into(), number: FIRST_CALL as u32 + u32::from(number) };
        let stream = input.pick(&[number.into(), number.into(), Segment::stream_of_call(call)]);
        let segment = Segment { kind, is_from_opener, stream, offset: input.or_any(honest) };
        message.extend(segment.trailer());
        (RequestKind::SEGMENT.label(input.or_any(segment.code())), message)
    }
}

/// An answer that suits an opening or a segment.
pub(crate) fn reply(input: &mut Input<'_>) -> (Label, Vec<u8>) {
    let status = input.pick(&[
        Status::OK,
        Status::APPLICATION,
        Status::OVERLOADED,
        Status::NO_SUCH_STREAM,
        Status::STREAM_CANCELLED,
        Status::STREAM_SHUT_DOWN,
        Status::CLOSING,
        Status::EXPIRED,
    ]);
    (Label { status, code: 0 }, with_headers(body(input), input))
}

fn body(input: &mut Input<'_>) -> &'static [u8] {
    &text()[..input.pick(&[0, 1, 66, 1000, 2900, 8192])]
}

fn with_headers(body: &[u8], input: &mut Input<'_>) -> Vec<u8> {
    let mut block = Vec::new();
    for _ in 0..input.below(3) {
        let value = &text()[..input.pick(&[0, 10, 1000, 8188, 8189])];
        block.extend(Headers::entry("k", value).expect("it fits in a block"));
    }
    if input.rarely() {
        input.spoil(&mut block);
    }
    [body, &block, &(block.len() as u16).to_le_bytes()].concat()
}
