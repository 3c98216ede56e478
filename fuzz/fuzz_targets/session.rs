//! One session, in fixed or heap storage, between a hostile peer and a host that keeps the rules.
#![no_main]
#![expect(deprecated, reason = "released programs still call these")]

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};

use libfuzzer_sys::fuzz_target;
use packet_codec::wire::{self, Direction, Flags, Frame, Header, Label, Status, Token};
use rondo::{Instant, Nanos};
use rondo_fuzz::{Input, LONGEST, Peer, text};
use rondo_session::congestion::{Builtin, Unlimited};
use rondo_session::{
    Allow, Arrival, Fixed, Gate, Grant, Heap, Payloads, Role, Session, Settings, SlotId, Store,
    Verdict,
};

const GRANT: Grant = Grant { credit: 16, fill_credit: 16 };

fuzz_target!(|bytes: &[u8]| {
    let input = &mut Input::new(bytes);
    if input.any() { run::<Heap>(input) } else { run::<Fixed<8, 8>>(input) }
});

fn run<S: Store>(input: &mut Input<'_>) {
    let Some(mut host) = Host::<S>::open(input) else { return };
    while !input.is_empty() && host.session.closed().is_none() {
        host.step(input);
    }
    // Against a peer that has gone silent, every session ends.
    host.session.close();
    for _ in 0..10_000 {
        let Some(deadline) = host.transmit(Allow::Fill, false) else {
            let cancelled = host.calls.iter().filter_map(|&slot| host.session.cancel(slot));
            assert_eq!(cancelled.count(), host.calls.len(), "the session lost a call");
            return assert_eq!(host.session.gauges().calls_pending, 0);
        };
        host.now = host.now.max(deadline);
        host.session.handle_timeout(host.now, &mut host.controller);
    }
    panic!("the session never ended: {:?}", host.session);
}

struct Text;

impl Payloads for Text {
    fn message(&self, _: SlotId) -> &[u8] {
        text()
    }
}

struct Host<S: Store> {
    session: Session<S>,
    controller: Builtin,
    peer: Peer,
    now: Instant,
    max_datagram: usize,
    calls: BTreeSet<u16>,
    running: BTreeSet<u16>,
    /// Which bytes of each admitted message have been stored, by its role and slot.
    arriving: BTreeMap<(bool, u16), Vec<bool>>,
}

impl<S: Store> Host<S> {
    fn open(input: &mut Input<'_>) -> Option<Self> {
        let mut settings = Settings::default();
        settings.max_message = input.pick(&[LONGEST as u32, 1000, 0]).min(S::MAX_MESSAGE);
        settings.slots = input.pick(&[16, 4, 1]).min(S::ENTRIES.min(32) as u16 / 2);
        (settings.pack, settings.crc) = (!input.rarely(), input.rarely());
        (settings.rc3, settings.max_rate) = (input.levels(), input.rate());
        settings.kept_reply_len = input.pick(&[0, 66]);
        settings.validate::<S>().expect("the settings are in range");
        let mut controller = if input.any() { Unlimited.into() } else { Builtin::default() };
        let (mut peer, max_datagram) = (Peer::new(input), input.pick(&[1472, 512, 9000]));
        let now = Instant::from_nanos(1000);
        let session = if input.any() {
            Session::connect(&settings, Token(1 << 40), now)
        } else {
            let (gate, from) = (Gate::new([7; 16]), SocketAddr::from((Ipv4Addr::LOCALHOST, 1)));
            let (header, hello) = hello_in(&peer.connect());
            let mut buffer = vec![0; max_datagram];
            let len =
                gate.write_challenge(&mut buffer, from, &header, &hello, &settings, GRANT, now);
            let (header, hello) = hello_in(&peer.hear(buffer.get(..len).filter(|_| len > 0)?)?);
            let admitted = gate.admit(from, &header, &hello, now).expect("the cookie is good");
            Session::accept(&settings, &admitted, max_datagram, now, &mut controller)
        };
        let (calls, running, arriving) = Default::default();
        Some(Self { session, controller, peer, now, max_datagram, calls, running, arriving })
    }

    fn step(&mut self, input: &mut Input<'_>) {
        match input.below(16) {
            0..=6 => {
                let datagram = self.peer.forge(input);
                self.receive(&datagram, input);
            }
            7 | 8 => {
                if let Ok(slot) = self.session.call(0, input.message_len()) {
                    assert!(self.calls.insert(slot), "a slot was given to two calls");
                }
            }
            9 | 10 => {
                if let Some(slot) = self.running.pop_first() {
                    self.reply(slot, input);
                }
            }
            11 => self.cancel(input.below(4).into()),
            12 | 13 => {
                self.now += input.span();
                self.session.handle_timeout(self.now, &mut self.controller);
            }
            14 if self.session.should_reconnect(Nanos::MAX) => {
                // Scrambled, so that no token comes round again: the peer tells sessions apart by it.
                let nonce = self.session.receive_token().0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
                self.session.reconnect(Token(nonce), self.now);
                self.controller = Builtin::default();
            }
            14 => {}
            _ if input.rarely() => self.session.abort(self.now),
            _ => self.session.close(),
        }
        let allow = input.pick(&[Allow::Fill, Allow::Fill, Allow::Data, Allow::Signals]);
        self.transmit(allow, true);
        let gauges = self.session.gauges();
        assert_eq!(gauges.calls_pending, self.calls.len() as u64);
        let arriving = self.arriving.keys().filter(|&&(is_request, _)| is_request);
        assert_eq!(gauges.requests_open, (self.running.len() + arriving.count()) as u64);
    }

    /// Gives the next deadline, unless the session is over.
    fn transmit(&mut self, allow: Allow, is_heard: bool) -> Option<Instant> {
        let (mut buffer, mut sent) = (vec![0; self.max_datagram], 0);
        while let Some(next) = self.session.poll_transmit(self.now, allow, &mut self.controller) {
            let len =
                self.session.write(next, &mut buffer, self.now, GRANT, &self.controller, &Text);
            sent += 1;
            assert!(sent < 100_000, "the session never stops sending");
            if let Some(answer) =
                (len > 0 && is_heard).then(|| self.peer.hear(&buffer[..len])).flatten()
            {
                self.receive(&answer, &mut Input::new(&[]));
            }
        }
        let deadline = self.session.poll_deadline(self.now);
        self.session.closed().is_none().then_some(deadline)
    }

    fn receive(&mut self, datagram: &[u8], input: &mut Input<'_>) {
        let (header, frames) = wire::parse(datagram).expect("the peer's headers are good");
        let arrival = Arrival::stamped(self.now, self.now);
        if header.token != self.session.receive_token()
            || self.session.handle_header(&header, &arrival).is_err()
        {
            return;
        }
        for frame in frames {
            let Ok(frame) = frame else { return };
            match self.judge(&header, &frame, input) {
                Verdict::Invalid => return,
                Verdict::Announced { id, len } => {
                    if self.admit(id, len, input) {
                        let verdict = self.judge(&header, &frame, input);
                        assert!(matches!(verdict, Verdict::Store { .. }), "{verdict:?}");
                        self.obey(verdict, input);
                    }
                }
                verdict => self.obey(verdict, input),
            }
        }
        self.session.handle_end(&header, &arrival);
    }

    fn judge<'a>(
        &mut self,
        header: &Header,
        frame: &Frame<'a>,
        input: &mut Input<'_>,
    ) -> Verdict<'a> {
        if let Frame::Whole(whole) = frame
            && !header.flags.contains(Flags::CONTROL)
        {
            let (slot, label, bytes) = (whole.call.slot, whole.label, whole.bytes);
            match whole.direction {
                Direction::Request if self.session.needs_new_slot(whole.call) && input.rarely() => {
                    self.session.forbid(whole.call);
                    self.peer.note_refusal(label.code);
                    return Verdict::Invalid;
                }
                Direction::Request if self.session.try_request(whole) => {
                    return Verdict::Request { slot, method: label.code, bytes };
                }
                Direction::Reply if self.session.try_reply(whole) => {
                    return Verdict::Reply { slot, label, bytes };
                }
                _ => {}
            }
        }
        let (arrival, running) = (Arrival::stamped(self.now, self.now), &self.running);
        self.session.handle_frame(header, frame, &arrival, &mut self.controller, |slot| {
            assert!(!running.contains(&slot), "a slot was released before its reply");
        })
    }

    fn obey(&mut self, verdict: Verdict<'_>, input: &mut Input<'_>) {
        match verdict {
            Verdict::Request { slot, method, bytes } => self.serve(slot, method, bytes, input),
            Verdict::Reply { slot, .. } => self.complete(slot),
            Verdict::Store { id, offset, bytes, completes } => {
                let stored = self.arriving.get_mut(&key(id)).expect("the message was admitted");
                stored[offset as usize..][..bytes.len()].fill(true);
                assert_eq!(completes.is_some(), !stored.contains(&false));
                let message = &text()[..stored.len()];
                match (completes, id.role) {
                    (Some(label), Role::Callee) => self.serve(id.index, label.code, message, input),
                    (Some(_), Role::Caller) => self.complete(id.index),
                    (None, _) => {}
                }
            }
            Verdict::Abandoned { slot } => self.vacate(slot),
            Verdict::Settled => (0..16).for_each(|slot| self.vacate(slot)),
            Verdict::Challenged => {
                (self.session.slot_limit()..16).for_each(|slot| self.cancel(slot))
            }
            _ => {}
        }
    }

    fn admit(&mut self, id: SlotId, len: u32, input: &mut Input<'_>) -> bool {
        if id.role == Role::Callee {
            self.vacate(id.index);
        }
        let is_admitted = !input.rarely() && self.session.admit(id);
        match id.role {
            _ if is_admitted => drop(self.arriving.insert(key(id), vec![false; len as usize])),
            Role::Caller => self.cancel(id.index),
            Role::Callee => {
                let label = Label { status: Status::OVERLOADED, code: 0 };
                assert!(self.session.reply(id.index, label, 0));
            }
        }
        is_admitted
    }

    fn serve(&mut self, slot: u16, method: u16, request: &[u8], input: &mut Input<'_>) {
        self.vacate(slot);
        self.peer.note_run(method, request);
        if input.any() {
            self.running.insert(slot);
        } else {
            self.reply(slot, input);
        }
    }

    fn reply(&mut self, slot: u16, input: &mut Input<'_>) {
        let len = input.message_len().min(self.session.max_outgoing() as usize);
        assert!(self.session.reply(slot, Label::default(), len), "a due reply was not taken");
    }

    fn vacate(&mut self, slot: u16) {
        self.running.remove(&slot);
        self.arriving.remove(&(true, slot));
    }

    fn complete(&mut self, slot: u16) {
        assert!(self.calls.remove(&slot), "a call completed twice");
        self.arriving.remove(&(false, slot));
    }

    fn cancel(&mut self, slot: u16) {
        if self.session.cancel(slot).is_some() {
            self.complete(slot);
        }
    }
}

fn key(id: SlotId) -> (bool, u16) {
    (id.role == Role::Callee, id.index)
}

fn hello_in(datagram: &[u8]) -> (Header, wire::Hello) {
    let (header, mut frames) = wire::parse(datagram).expect("the peer's handshake is good");
    match frames.next() {
        Some(Ok(Frame::Connect(hello) | Frame::Confirm(hello))) => (header, hello),
        other => panic!("{other:?} is no handshake"),
    }
}
