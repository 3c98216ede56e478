//! Every kind of frame, and the length-prefixed form that the rare ones share.

use super::ack::{Ack, FillAck};
use super::demand::Demand;
use super::fields::{Get, Put};
use super::flight::FlightPart;
use super::handshake::{Hello, Refusal};
use super::message::{CallRef, Fragment, Whole};

/// Kinds from here up are a kind, an argument byte, a 16-bit length and a body. A reader skips
/// the kinds and the trailing bytes that it does not know, so the format can grow.
const FIRST_PREFIXED: u8 = 0x10;
const PING: u8 = 0x10;
const CANCEL: u8 = 0x11;
const CLOSE: u8 = 0x12;
const CONFIRM: u8 = 0x13;
const DEMAND: u8 = 0x14;
const MARKS: u8 = 0x15;
const HOLD: u8 = 0x16;
const RESUME: u8 = 0x17;
const FAVOUR: u8 = 0x18;
const PATH_CHALLENGE: u8 = 0x19;
const PATH_RESPONSE: u8 = 0x1a;
const DEADLINE: u8 = 0x1b;
const CONNECT: u8 = 0x20;
const CHALLENGE: u8 = 0x21;
const REFUSE: u8 = 0x22;
const RESET: u8 = 0x23;
const FLIGHT: u8 = 0x24;
const PROVEN_RESET: u8 = 0x25;

/// Why a side ends a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CloseCode {
    /// It has answered every request that it ran, and runs no more.
    Drained,
    /// It gives up at once. Unknown codes read as this.
    Aborted,
    /// Its datagrams of this many bytes do not arrive, though smaller ones do.
    Mtu(u32),
}

/// One frame of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Frame<'a> {
    /// A request or reply, whole.
    Whole(Whole<'a>),
    /// A part of a request or reply.
    Fragment(Fragment<'a>),
    /// Which packets arrived.
    Ack(Ack<'a>),
    /// Which fill arrived.
    FillAck(FillAck),
    /// Something to acknowledge.
    Ping {
        /// Every call of the sender with a number below this has ended.
        settled: u64,
    },
    /// The caller no longer wants this call's reply.
    Cancel(CallRef),
    /// The end of the session.
    Close(CloseCode),
    /// The cookie's echo, which opens the session at the acceptor.
    Confirm(Hello),
    /// Asks for a cookie.
    Connect(Hello),
    /// Gives a cookie.
    Challenge(Hello),
    /// Declines a session.
    Refuse(Refusal),
    /// The sender knows no session by the token that it was sent.
    Reset,
    /// A length-prefixed frame of a kind that this version does not know.
    Unknown(u8),
    /// What the sender has waiting.
    Demand(Demand),
    /// How many of the peer's packets have arrived with an ECN mark, modulo 2³².
    Marks(u32),
    /// The caller has no room for this call's reply yet.
    Hold(CallRef),
    /// It has now.
    Resume(CallRef),
    /// So many packets of the credit that comes with this are for the peer's oldest message.
    Favour(u8),
    /// Asks the peer to prove that it receives at a new address, by sending this value back.
    PathChallenge(u64),
    /// The value of a `PathChallenge`.
    PathResponse(u64),
    /// The caller of the request in the next frame waits for so many more microseconds.
    Deadline(u32),
    /// A step of a TLS handshake.
    Flight(FlightPart<'a>),
    /// A [`Reset`](Self::Reset) of a protected session, with the proof that its handshake told of.
    ProvenReset([u8; 16]),
}

impl<'a> Frame<'a> {
    /// The size on the wire of a [`PathChallenge`](Self::PathChallenge), and of its response.
    pub const PATH_CHALLENGE_LEN: usize = 12;
    /// The size on the wire of a [`Deadline`](Self::Deadline).
    pub const DEADLINE_LEN: usize = 8;

    #[inline(always)]
    pub(super) fn read(kind: u8, input: &'a [u8]) -> Option<(Self, &'a [u8])> {
        match kind {
            Whole::REQUEST | Whole::REPLY => {
                Whole::read(input).map(|(whole, rest)| (Self::Whole(whole), rest))
            }
            Fragment::REQUEST | Fragment::REPLY => {
                Fragment::read(input).map(|(part, rest)| (Self::Fragment(part), rest))
            }
            Ack::KIND => Ack::read(input).map(|(ack, rest)| (Self::Ack(ack), rest)),
            FillAck::KIND => FillAck::read(input).map(|(ack, rest)| (Self::FillAck(ack), rest)),
            FIRST_PREFIXED.. => Self::read_prefixed(input),
            _ => None,
        }
    }

    #[inline(always)]
    fn read_prefixed(input: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&[kind, argument, low, high], rest) = input.split_first_chunk()?;
        let (body, rest) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        let detail = || body.first_chunk().copied().map(u32::from_le_bytes);
        let word = || body.first_chunk().copied().map(u64::from_le_bytes);
        let call = || {
            let mut get = Get::new(body.first_chunk::<8>()?);
            Some(CallRef { number: get.u32(), slot: get.u16() })
        };
        let frame = match kind {
            PING => Self::Ping { settled: word()? },
            CANCEL => Self::Cancel(call()?),
            HOLD => Self::Hold(call()?),
            RESUME => Self::Resume(call()?),
            DEMAND => Self::Demand(Demand::read(argument, body)?),
            MARKS => Self::Marks(detail()?),
            FAVOUR => Self::Favour(argument),
            PATH_CHALLENGE => Self::PathChallenge(word()?),
            PATH_RESPONSE => Self::PathResponse(word()?),
            DEADLINE => Self::Deadline(detail()?),
            CLOSE => Self::Close(match (argument, detail()?) {
                (0, _) => CloseCode::Drained,
                (2, size) => CloseCode::Mtu(size),
                _ => CloseCode::Aborted,
            }),
            CONFIRM => Self::Confirm(Hello::from_bytes(body.first_chunk()?)),
            CONNECT => Self::Connect(Hello::from_bytes(body.first_chunk()?)),
            CHALLENGE => Self::Challenge(Hello::from_bytes(body.first_chunk()?)),
            REFUSE => Self::Refuse(Refusal::from_wire(argument, detail()?)),
            RESET => Self::Reset,
            FLIGHT => Self::Flight(FlightPart::read(argument, body)?),
            PROVEN_RESET => Self::ProvenReset(*body.first_chunk()?),
            other => Self::Unknown(other),
        };
        Some((frame, rest))
    }

    #[inline(always)]
    pub(super) fn write(&self, output: &mut [u8]) -> Option<usize> {
        match self {
            Self::Whole(whole) => whole.write(output),
            Self::Fragment(fragment) => fragment.write(output),
            Self::Ack(ack) => ack.write(output),
            Self::FillAck(ack) => ack.write(output),
            Self::Ping { settled } => prefixed(output, PING, 0, &settled.to_le_bytes()),
            Self::Cancel(call) => about_call(output, CANCEL, *call),
            Self::Hold(call) => about_call(output, HOLD, *call),
            Self::Resume(call) => about_call(output, RESUME, *call),
            Self::Demand(demand) => {
                let (body, len) = demand.to_bytes();
                prefixed(output, DEMAND, demand.sees_queue.into(), &body[..len])
            }
            Self::Marks(count) => prefixed(output, MARKS, 0, &count.to_le_bytes()),
            Self::Favour(packets) => prefixed(output, FAVOUR, *packets, &[]),
            Self::PathChallenge(value) => prefixed(output, PATH_CHALLENGE, 0, &value.to_le_bytes()),
            Self::PathResponse(value) => prefixed(output, PATH_RESPONSE, 0, &value.to_le_bytes()),
            Self::Deadline(micros) => prefixed(output, DEADLINE, 0, &micros.to_le_bytes()),
            Self::Close(code) => {
                let (argument, detail) = match *code {
                    CloseCode::Drained => (0, 0),
                    CloseCode::Aborted => (1, 0),
                    CloseCode::Mtu(size) => (2, size),
                };
                prefixed(output, CLOSE, argument, &u32::to_le_bytes(detail))
            }
            Self::Confirm(hello) => prefixed(output, CONFIRM, 0, &hello.to_bytes()),
            Self::Connect(hello) => prefixed(output, CONNECT, 0, &hello.to_bytes()),
            Self::Challenge(hello) => prefixed(output, CHALLENGE, 0, &hello.to_bytes()),
            Self::Refuse(refusal) => {
                let (argument, detail) = refusal.to_wire();
                prefixed(output, REFUSE, argument, &detail.to_le_bytes())
            }
            Self::Reset => prefixed(output, RESET, 0, &[]),
            Self::Flight(part) => part.write(FLIGHT, output),
            Self::ProvenReset(proof) => prefixed(output, PROVEN_RESET, 0, proof),
            Self::Unknown(kind) => prefixed(output, *kind, 0, &[]),
        }
    }
}

fn about_call(output: &mut [u8], kind: u8, call: CallRef) -> Option<usize> {
    let mut body = [0; 8];
    Put::new(&mut body).u32(call.number).u16(call.slot);
    prefixed(output, kind, 0, &body)
}

fn prefixed(output: &mut [u8], kind: u8, argument: u8, body: &[u8]) -> Option<usize> {
    let (block, rest) = output.split_first_chunk_mut::<4>()?;
    rest.get_mut(..body.len())?.copy_from_slice(body);
    Put::new(block).bytes([kind, argument]).u16(body.len() as u16);
    Some(4 + body.len())
}
