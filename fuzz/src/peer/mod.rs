//! A peer that shakes hands properly and then says anything.
//!
//! It listens to its victim, so that a few bytes of input make a frame that names a real call or a
//! real packet. It also checks all that the victim sends.

mod converse;
mod streams;

use std::collections::HashSet;

use packet_codec::wire::{
    self, Ack, BLOCK, CallRef, CloseCode, Demand, Direction, Features, FillAck, Flags, Fragment,
    Frame, Header, Hello, Label, Parameters, Refusal, Run, Status, Token, Whole, Writer,
};

use self::streams::Streams;
use crate::{Input, text};

const FIRST_CALL: u64 = (1 << 32) - 16;
/// The method of a request whose call has no place in [`Peer::runs`].
const UNTRACKED: u16 = u16::MAX;

/// A stretch of a message that went one way or the other.
#[derive(Clone, Copy, Default)]
struct Stretch {
    direction: Direction,
    call: CallRef,
    label: Label,
    total: u32,
    offset: u32,
    len: u32,
}

pub struct Peer {
    parameters: Parameters,
    token: Token,
    confirm: Option<Hello>,
    sent: u64,
    heard: u64,
    last_sent: Stretch,
    /// What the victim sent, the newest last.
    stretches: Vec<Stretch>,
    /// Set once a call number was far off, after which 32 bits no longer name one call.
    has_jumped: bool,
    /// The session's token and the method of each request that ran or was refused.
    runs: HashSet<(u64, u16)>,
    streams: Streams,
    /// How many requests it has made in [conversation](Self::converse).
    conversed: u64,
}

impl Peer {
    pub fn new(input: &mut Input<'_>) -> Self {
        let extensions = [Features::ECN, Features::MIGRATION, Features::DEADLINES]
            .into_iter()
            .fold(Features::GRANTS, Features::with);
        let parameters = Parameters {
            features: input.pick(&[extensions, extensions, Features::NONE, Features::CRC]),
            max_message: input.or_any(1 << 20),
            idle_timeout_millis: input.or_any(60_000),
            slots: input.or_any(8),
            max_datagram: input.or_any(1472),
            credit: input.or_any(64),
            fill_credit: input.or_any(64),
        };
        Self {
            parameters,
            token: Token(2),
            confirm: None,
            sent: 0,
            heard: 0,
            // Method 0 stands for another call than this made-up one.
            last_sent: Stretch {
                label: Label { status: Status::OK, code: UNTRACKED },
                ..Stretch::default()
            },
            stretches: Vec::new(),
            has_jumped: false,
            runs: HashSet::new(),
            streams: Streams::default(),
            conversed: 0,
        }
    }

    /// Notes that a handler ran, which must happen at most once for each call.
    pub fn note_run(&mut self, method: u16, request: &[u8]) {
        assert!(request == &text()[..request.len()], "a request arrived changed");
        let is_tracked = method != UNTRACKED && !self.has_jumped;
        assert!(
            !is_tracked || self.runs.insert((self.token.0, method)),
            "call {method:#x} ran twice"
        );
    }

    /// Notes that a call was told that it did not run, so that it never may.
    pub fn note_refusal(&mut self, method: u16) {
        self.runs.insert((self.token.0, method));
    }

    pub fn connect(&mut self) -> Vec<u8> {
        self.token = Token(self.token.0.wrapping_add(2));
        let mut header = self.header(Flags::CONTROL | Flags::CRC, 0);
        header.to_shard = Header::ANY_SHARD;
        single(&header, &Frame::Connect(Hello { parameters: self.parameters, ..Hello::default() }))
    }

    /// Reads a datagram of the victim's. If it is a connect or any challenge, gives the answer.
    pub fn hear(&mut self, datagram: &[u8]) -> Option<Vec<u8>> {
        let (header, frames) = wire::parse(datagram).expect("the victim sent a bad header");
        if header.flags.contains(Flags::TRACKED) {
            self.heard = header.number;
        }
        for frame in frames {
            let (direction, call, label, total, offset, bytes) =
                match frame.expect("the victim sent a bad frame") {
                    Frame::Connect(_) => return Some(self.challenge(&header)),
                    Frame::Challenge(hello) => return Some(self.confirm(&header, &hello)),
                    Frame::PathChallenge(value) => {
                        let header = self.header(Flags::CRC, self.sent);
                        return Some(single(&header, &Frame::PathResponse(value)));
                    }
                    Frame::Whole(Whole { direction, call, label, bytes }) => {
                        (direction, call, label, bytes.len() as u32, 0, bytes)
                    }
                    Frame::Fragment(Fragment { direction, call, label, total, offset, bytes }) => {
                        (direction, call, label, total, offset, bytes)
                    }
                    _ => continue,
                };
            let is_checked = !self.parameters.features.contains(Features::STREAMS);
            assert!(
                !is_checked || text()[offset as usize..].starts_with(bytes),
                "the victim sent wrong bytes"
            );
            let len = bytes.len() as u32;
            self.stretches.push(Stretch { direction, call, label, total, offset, len });
        }
        None
    }

    fn challenge(&mut self, connect: &Header) -> Vec<u8> {
        let cookie = Token(connect.token.0.rotate_left(8));
        (self.token, self.confirm, self.sent) = (cookie.reversed(), None, 0);
        let hello = Hello { secret: cookie.0, issued: 0, parameters: self.parameters };
        single(&connect.answer(0), &Frame::Challenge(hello))
    }

    fn confirm(&mut self, header: &Header, challenge: &Hello) -> Vec<u8> {
        let secret = header.token.reversed().0;
        let hello = Hello { secret, issued: challenge.issued, parameters: self.parameters };
        (self.token, self.confirm, self.sent) = (Token(challenge.secret), Some(hello), 1);
        single(&self.header(Flags::TRACKED | Flags::CRC, 1), &Frame::Confirm(hello))
    }

    fn header(&self, flags: Flags, number: u64) -> Header {
        let (version, token) = (wire::VERSION, self.token);
        Header { version, flags, to_shard: 0, from_shard: 0, token, number }
    }

    /// Makes up a datagram that bears the session's token.
    pub fn forge(&mut self, input: &mut Input<'_>) -> Vec<u8> {
        let flags = input.pick(&[
            Flags::TRACKED | Flags::ACK_NOW,
            Flags::TRACKED | Flags::ACK_NOW,
            Flags::TRACKED,
            Flags::NONE,
            Flags::at_level(1),
            Flags::at_level(7) | Flags::TRACKED,
            Flags::CONTROL,
        ]);
        let step = input.pick(&[1, 1, 1, 1, 0, 2, -1, -3, 70, -70, 1100, (1 << 20) - 1]);
        self.sent = self.sent.saturating_add_signed(step);
        let header = self.header(flags, input.or_any(self.sent));
        let mut buffer = vec![0; 4096];
        let mut writer = Writer::new(&mut buffer, !input.rarely());
        for _ in 0..=input.below(4) {
            writer.push(&self.frame(input));
        }
        let len = writer.finish(&header);
        buffer.truncate(len);
        buffer
    }

    fn frame<'a>(&mut self, input: &mut Input<'a>) -> Frame<'a> {
        match input.below(21) {
            0..=4 => {
                let (call, code) = self.own_call(input);
                let label = Label { status: Status::OK, code };
                self.message(input, Direction::Request, call, label)
            }
            5 | 6 => {
                let call = self.stretch(input).call;
                let label = Label { status: Status(input.or_any(0)), code: 0 };
                self.message(input, Direction::Reply, call, label)
            }
            7 | 8 => {
                let Stretch { direction, call, label, total, offset, len } = self.last_sent;
                let offset = input.pick(&[offset.saturating_add(len), offset.saturating_sub(len)]);
                self.fragment(input, Stretch { direction, call, label, total, offset, len })
            }
            9..=11 => {
                let largest = self.heard.wrapping_sub(input.pick(&[0, 0, 1, 5, u64::MAX]));
                Frame::Ack(Ack {
                    largest: input.or_any(largest as u32),
                    run: input.pick(&[u16::MAX, 1, 2, 0]),
                    bitmap: if input.rarely() { input.bytes().as_chunks().0 } else { &[] },
                    held_nanos: input.or_any(0),
                    waited: input.or_any(0),
                    credit: input.or_any(64),
                })
            }
            12 => {
                let Stretch { direction, call, offset, len, .. } = self.stretch(input);
                let len = input.pick(&[len, len.wrapping_mul(9), 0]);
                let (offset, len) = (input.or_any(offset), input.or_any(len));
                Frame::FillAck(FillAck { direction, call, offset, len, credit: input.or_any(64) })
            }
            13 => Frame::Cancel(self.own_call(input).0),
            14 => {
                let near = FIRST_CALL - 1 + u64::from(input.below(64));
                let settled = input.or_any(near);
                self.has_jumped |= settled != near;
                Frame::Ping { settled }
            }
            15 | 16 => Frame::Demand(demand(input)),
            17 => {
                let call = self.stretch(input).call;
                input.pick(&[Frame::Hold(call), Frame::Resume(call)])
            }
            18 => {
                let (count, packets) = (input.or_any(self.heard as u32), input.any());
                input.pick(&[Frame::Marks(count), Frame::Favour(packets)])
            }
            19 => Frame::Deadline(input.or_any(100)),
            _ => self.rare_frame(input),
        }
    }

    fn rare_frame<'a>(&self, input: &mut Input<'a>) -> Frame<'a> {
        let made_up = Hello { secret: input.any(), issued: 0, parameters: self.parameters };
        input.pick(&[
            Frame::Confirm(self.confirm.unwrap_or(made_up)),
            Frame::Connect(made_up),
            Frame::Challenge(made_up),
            Frame::Close(CloseCode::Drained),
            Frame::Close(CloseCode::Aborted),
            Frame::Close(CloseCode::Mtu(0)),
            Frame::Refuse(Refusal::Denied),
            Frame::Refuse(Refusal::Version(2)),
            Frame::Reset,
            Frame::PathChallenge(made_up.secret),
            Frame::PathResponse(made_up.secret),
            Frame::Unknown(0x7f),
        ])
    }

    /// A call of the peer's own, and the method that stands for it.
    fn own_call(&mut self, input: &mut Input<'_>) -> (CallRef, u16) {
        let (slot, step) = (u16::from(input.below(18)), input.below(64));
        let near = CallRef { slot, number: (FIRST_CALL + u64::from(step)) as u32 };
        if !input.rarely() {
            return (near, slot << 8 | u16::from(step));
        }
        self.has_jumped = true;
        let number = near.number.wrapping_add(input.pick(&[0, 1 << 30, (1 << 31) - 64, 1 << 31]));
        (CallRef { slot: input.or_any(slot), number: input.or_any(number) }, UNTRACKED)
    }

    fn stretch(&self, input: &mut Input<'_>) -> Stretch {
        self.stretches.iter().rev().nth(input.below(64).into()).copied().unwrap_or_else(|| {
            let call = CallRef { slot: 0, number: FIRST_CALL as u32 };
            Stretch { call, ..Stretch::default() }
        })
    }

    fn message<'a>(
        &mut self,
        input: &mut Input<'_>,
        direction: Direction,
        call: CallRef,
        label: Label,
    ) -> Frame<'a> {
        let len = input.message_len();
        if len <= 1400 && !input.any::<bool>() {
            return Frame::Whole(Whole { direction, call, label, bytes: &text()[..len] });
        }
        let (total, offset) = (input.or_any(len as u32), u32::from(input.below(8)) * BLOCK);
        self.fragment(input, Stretch { direction, call, label, total, offset, len: 0 })
    }

    fn fragment<'a>(&mut self, input: &mut Input<'_>, mut part: Stretch) -> Frame<'a> {
        let rest = text().get(part.offset as usize..).unwrap_or_default();
        let most = input.pick(&[BLOCK, 2 * BLOCK, 1024, 3008]).min(rest.len() as u32);
        part.len = most.min(part.total.saturating_sub(part.offset));
        self.last_sent = part;
        let Stretch { direction, call, label, total, offset, len } = part;
        let bytes = &rest[..len as usize];
        Frame::Fragment(Fragment { direction, call, label, total, offset, bytes })
    }
}

fn single(header: &Header, frame: &Frame<'_>) -> Vec<u8> {
    let mut buffer = [0; 128];
    let len = Writer::single(&mut buffer, header, frame);
    buffer[..len].to_vec()
}

fn demand(input: &mut Input<'_>) -> Demand {
    let mut demand = Demand::default();
    (demand.window, demand.oldest) = (input.or_any(8), input.or_any(0));
    demand.sees_queue = input.rarely();
    for run in &mut demand.runs[..usize::from(input.below(4))] {
        let (messages, packets) = (input.or_any(1), input.or_any(20));
        *run = Run { rank: input.or_any(9), messages, packets };
    }
    demand
}
