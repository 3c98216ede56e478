//! A simulated peer whose every datagram the test writes itself.

use packet_codec::wire::{
    self, CallRef, Direction, Flags, Fragment, Frame, Header, Hello, Label, Parameters, Token,
    Whole, Writer,
};
use rondo_netsim::HostId;

use crate::sim::*;

pub(crate) const HELLO: Hello = Hello {
    secret: 0,
    issued: 0,
    parameters: Parameters {
        features: wire::Features::NONE,
        max_message: 1 << 30,
        idle_timeout_millis: 60_000,
        slots: 4096,
        max_datagram: 1472,
        credit: 64,
        fill_credit: 0,
    },
};

pub(crate) fn header(flags: Flags, token: Token, number: u64) -> Header {
    let to_shard = if flags.contains(Flags::CONTROL) { Header::ANY_SHARD } else { 0 };
    Header { version: wire::VERSION, flags, to_shard, from_shard: 0, token, number }
}

pub(crate) fn datagram(header: &Header, frames: &[Frame<'_>]) -> Vec<u8> {
    let mut bytes = vec![0; 1472];
    let mut writer = Writer::new(&mut bytes, header.flags.contains(Flags::CRC));
    assert!(frames.iter().all(|frame| writer.push(frame)));
    let len = writer.finish(header);
    bytes.truncate(len);
    bytes
}

pub(crate) fn connect_header() -> Header {
    header(Flags::CONTROL | Flags::CRC, Token(77), 0)
}

/// A call that is newer than a session's first few hundred.
fn call_in(slot: u16) -> CallRef {
    CallRef { slot, number: 1000 + u32::from(slot) }
}

pub(crate) fn request(slot: u16) -> Frame<'static> {
    let label = Label { code: ECHO.0, ..Label::default() };
    Frame::Whole(Whole { direction: Direction::Request, call: call_in(slot), label, bytes: b"hi" })
}

/// Sixteen bytes of a request.
pub(crate) fn part(slot: u16, total: u32, offset: u32) -> Frame<'static> {
    let (direction, label) = (Direction::Request, Label { code: ECHO.0, ..Label::default() });
    Frame::Fragment(Fragment {
        direction,
        call: call_in(slot),
        label,
        total,
        offset,
        bytes: &[0; 16],
    })
}

/// It talks to [`SERVER`], and acknowledges nothing.
pub(crate) struct Puppet {
    pub(crate) host: HostId,
    pub(crate) token: Token,
    pub(crate) confirm: Hello,
    sent: u64,
}

impl Puppet {
    /// Gets a cookie.
    pub(crate) fn challenged(sim: &mut Sim) -> Self {
        let host = sim.add_bare();
        let answers = exchange(sim, host, &datagram(&connect_header(), &[Frame::Connect(HELLO)]));
        let Some(Frame::Challenge(challenge)) = answers[0].frames().next() else { panic!() };
        let confirm = Hello { secret: connect_header().token.0, issued: challenge.issued, ..HELLO };
        Self { host, token: Token(challenge.secret), confirm, sent: 0 }
    }

    /// Sends its confirmation and these frames, and gives the answers.
    pub(crate) fn send(&mut self, sim: &mut Sim, frames: &[Frame<'_>]) -> Vec<Seen> {
        self.sent += 1;
        let header = header(Flags::TRACKED | Flags::ACK_NOW, self.token, self.sent);
        let frames = [&[Frame::Confirm(self.confirm)], frames].concat();
        exchange(sim, self.host, &datagram(&header, &frames))
    }
}

/// Gives [`SERVER`] a datagram in a host's name, and returns what that host gets in a round trip.
pub(crate) fn exchange(sim: &mut Sim, from: HostId, bytes: &[u8]) -> Vec<Seen> {
    let tap = sim.tap();
    sim.net.inject(sim.addr(from), SERVER, bytes);
    sim.run_for(RTT);
    tap.take().into_iter().filter(|seen| seen.to == from).collect()
}
