//! The peer's turns that keep the rules of calls, so that what their messages say reaches the streams.

use packet_codec::wire::{
    Ack, CallRef, Direction, Features, Flags, Fragment, Frame, Label, Whole, Writer,
};

use super::{FIRST_CALL, Peer, streams};
use crate::Input;

/// A whole number of blocks that fits any datagram which the victim takes.
const PART_LEN: usize = 1024;

impl Peer {
    /// A peer that takes headers and streams. It does not check the bytes of the victim's messages.
    pub fn with_streams(input: &mut Input<'_>) -> Self {
        let mut peer = Self::new(input);
        let features = &mut peer.parameters.features;
        *features = features.with(Features::HEADERS).with(Features::STREAMS);
        peer
    }

    /// The datagrams of a new request, of an answer to one of the victim's, or of a cancellation.
    pub fn converse(&mut self, input: &mut Input<'_>) -> Vec<Vec<u8>> {
        let (direction, call, (label, message)) = match input.below(8) {
            0..=4 => {
                let (slot, number) = (input.below(8).into(), FIRST_CALL + self.conversed);
                self.conversed += 1;
                let call = CallRef { slot, number: number as u32 };
                (Direction::Request, call, self.streams.request(input, 0))
            }
            5 => (Direction::Reply, self.stretch(input).call, (Label::default(), Vec::new())),
            6 => (Direction::Reply, self.stretch(input).call, streams::reply(input)),
            _ => {
                let number = (FIRST_CALL + self.conversed - 1 - u64::from(input.below(8))) as u32;
                let call = CallRef { slot: input.below(8).into(), number };
                return vec![self.acknowledging(&Frame::Cancel(call))];
            }
        };
        if message.len() <= PART_LEN {
            let whole = Whole { direction, call, label, bytes: &message };
            return vec![self.acknowledging(&Frame::Whole(whole))];
        }
        let total = message.len() as u32;
        let parts = message.chunks(PART_LEN).zip((0..).step_by(PART_LEN)).map(|(bytes, offset)| {
            Frame::Fragment(Fragment { direction, call, label, total, offset, bytes })
        });
        parts.map(|part| self.acknowledging(&part)).collect()
    }

    /// The next datagram, with `frame` after an acknowledgement of all that has been heard.
    fn acknowledging(&mut self, frame: &Frame<'_>) -> Vec<u8> {
        self.sent = self.sent.saturating_add(1);
        let (largest, run) = (self.heard as u32, self.heard.min(u16::MAX.into()) as u16);
        let ack = Ack { largest, run, bitmap: &[], held_nanos: 0, waited: 0, credit: 64 };
        let mut buffer = vec![0; 2 * PART_LEN];
        let mut writer = Writer::new(&mut buffer, true);
        if run > 0 {
            writer.push(&Frame::Ack(ack));
        }
        writer.push(frame);
        let len = writer.finish(&self.header(Flags::TRACKED | Flags::ACK_NOW, self.sent));
        buffer.truncate(len);
        buffer
    }
}
