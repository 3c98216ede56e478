//! Two hubs under real TLS, and somebody between them who sees every datagram and can forge any.

use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::LazyLock;

use packet_codec::wire::{CRC_LEN, Flags, Header, Label};
use rondo::{Instant, Nanos};
use rondo_session::Heap;
use rondo_session::hub::{
    Datagram, Event, Failure, Handler, Hub, HubSettings, Message, Request, SendTo, SessionId,
    Sessions, Trouble,
};
use rondo_tls::Tls;
use rondo_tls::throwaway::Authority;

use crate::traitor::{Plot, Traitor};
use crate::{Input, text};

const NAME: &str = "hub.example";
pub const MOST_HANDSHAKES: usize = 2;

static TLS: LazyLock<Tls> = LazyLock::new(|| {
    let member = Authority::new().and_then(|authority| authority.member(&[NAME]));
    member.and_then(|member| member.server_name(NAME).update_keys_after(6).build()).unwrap()
});

fn address(side: usize) -> SocketAddr {
    SocketAddr::from(([10, 0, 0, 1 + side as u8], 7))
}

/// Each call's tag is also its method.
#[derive(Default)]
pub struct App {
    pub ran: BTreeSet<u16>,
    pub completed: BTreeSet<u64>,
    /// Failures, ended sessions, and messages that were changed or ran twice.
    pub troubles: Vec<String>,
}

impl Handler<Heap> for App {
    fn on_request(
        &mut self,
        hub: &mut Sessions<Heap>,
        request: Request<'_>,
        body: Message<'_, Vec<u8>>,
    ) {
        assert!(hub.identity(request.session()).is_some_and(|peer| peer.has_name(NAME)));
        if !(self.ran.insert(request.method()) && text().starts_with(&body)) {
            self.troubles.push(format!("request {} is wrong", request.method()));
        }
        hub.reply(request, Label::default(), body);
    }

    fn on_completion(
        &mut self,
        _: &mut Sessions<Heap>,
        tag: u64,
        result: Result<Message<'_, Vec<u8>>, Failure<'_, Vec<u8>>>,
    ) {
        assert!(self.completed.insert(tag), "a call completed twice");
        if !result.as_ref().is_ok_and(|reply| text().starts_with(reply)) {
            self.troubles.push(format!("{result:?}"));
        }
    }

    fn on_event(&mut self, _: &mut Sessions<Heap>, event: Event) {
        if let Event::Closed(..) = event {
            self.troubles.push(format!("{event:?}"));
        }
    }
}

pub struct Pair {
    pub hubs: [Box<Hub<Heap>>; 2],
    pub app: App,
    pub calls: u64,
    plots: [Plot; 2],
    /// Each datagram with the side that it is for: those on their way, and all that were sent.
    in_flight: VecDeque<(usize, Vec<u8>)>,
    seen: Vec<(usize, Vec<u8>)>,
    now: Instant,
}

impl Pair {
    pub fn new(input: &mut Input<'_>) -> Self {
        let (mut settings, plots) = (HubSettings::for_host::<Heap>(), <[Plot; 2]>::default());
        (settings.session.rc3, settings.fill_datagrams) = (input.levels(), 64);
        (settings.session.max_message, settings.max_handshakes) =
            (crate::LONGEST as u32, MOST_HANDSHAKES);
        let hubs = [0, 1].map(|side| {
            let mut hub =
                Box::new(Hub::new(Heap, &settings, [side as u8; 16], Instant::ZERO).unwrap());
            hub.protect(Traitor(TLS.clone(), plots[side].clone()).into(), address(side));
            hub
        });
        let (app, in_flight, seen) = Default::default();
        Self { hubs, app, calls: 0, plots, in_flight, seen, now: Instant::ZERO }
    }

    pub fn connect(&mut self, side: usize) -> SessionId {
        self.hubs[side].connect(address(1 - side)).unwrap()
    }

    /// Starts a call on one of a side's sessions, if it can.
    pub fn call(&mut self, side: usize, len: usize) {
        let (request, session) = (Message::Borrowed(&text()[..len]), self.hubs[side].ids().last());
        let started = session
            .map(|session| self.hubs[side].call(session, self.calls as u16, request, self.calls));
        self.calls += u64::from(matches!(started, Some(Ok(_))));
        self.turn(side, None);
    }

    /// Has a side change the next thing that it protects.
    pub fn betray(&mut self, input: &mut Input<'_>) {
        *self.plots[usize::from(input.below(2))].lock().unwrap() = input.bytes().into();
    }

    fn turn(&mut self, side: usize, arrived: Option<(&[u8], SocketAddr)>) {
        let Self { hubs, app, in_flight, seen, now, .. } = self;
        let (hub, mut buffer) = (&mut hubs[side], [0; 1472]);
        let mut device = SendTo::new(&mut buffer, |bytes: &[u8], to| {
            seen.push((1 - side, bytes.into()));
            in_flight.extend((to == address(1 - side)).then(|| (1 - side, bytes.into())));
        });
        if let Some((bytes, from)) = arrived {
            let _ = hub.handle_datagram(&Datagram::new(bytes, &from, *now), &mut device, app);
        }
        hub.handle_timeout(*now, app);
        hub.poll_transmit(&mut device, app);
        assert!(hub.usage().handshakes <= MOST_HANDSHAKES + hub.len());
    }

    /// Delivers the next datagram, or else lets time pass to the next deadline before `until`.
    pub fn step(&mut self, until: Instant) -> bool {
        if let Some((side, bytes)) = self.in_flight.pop_front() {
            self.now += Nanos::from_micros(1);
            self.turn(side, Some((&bytes, address(1 - side))));
            return true;
        }
        let (deadline, side) =
            [0, 1].map(|side| (self.hubs[side].poll_deadline(), side)).into_iter().min().unwrap();
        self.now = self.now.max(deadline.min(until));
        if deadline <= until {
            self.turn(side, None);
        }
        deadline <= until
    }

    /// Says whether `done` came to hold within `span`.
    pub fn run(&mut self, span: Nanos, done: impl Fn(&Self) -> bool) -> bool {
        let until = self.now + span;
        for _ in 0..200_000 {
            if done(self) || !self.step(until) {
                return done(self);
            }
        }
        panic!("the hubs never come to rest");
    }

    /// Runs for a few steps, in which little time passes.
    pub fn run_a_little(&mut self, input: &mut Input<'_>) {
        (0..=input.below(12)).for_each(|_| _ = self.step(self.now + Nanos::from_millis(1)));
    }

    /// Loses or delays the next datagram.
    pub fn disturb(&mut self, input: &mut Input<'_>) {
        let next = self.in_flight.pop_front();
        self.in_flight.extend(next.filter(|_| input.any()));
    }

    /// Sends a datagram that has been seen again, perhaps changed, or an error report about it.
    pub fn forge(&mut self, input: &mut Input<'_>) {
        let back = usize::from(input.any::<u8>()) % self.seen.len().max(1);
        let Some((mut side, mut bytes)) = self.seen.iter().nth_back(back).cloned() else { return };
        let mut from = address(1 - side);
        for _ in 0..input.below(4) {
            match input.below(8) {
                0 => bytes.truncate(input.any::<u8>().into()),
                1 => {
                    bytes = [&bytes[..bytes.len().min(Header::LEN)], input.bytes(), &[0; CRC_LEN]]
                        .concat()
                }
                2 => from.set_port(8),
                3 => (side, from) = (1 - side, address(side)),
                4 => bytes
                    .iter_mut()
                    .skip(1)
                    .take(1)
                    .for_each(|flags| *flags = (Flags::CONTROL | Flags::CRC).bits()),
                _ => input.spoil(&mut bytes),
            }
        }
        if input.rarely() {
            let trouble =
                [Trouble::PortClosed, Trouble::NoRoute, Trouble::TooBig(input.any::<u16>().into())];
            let (mut buffer, report) = ([0; 1472], (address(side), &bytes[..]));
            self.hubs[1 - side].handle_trouble(
                report,
                input.pick(&trouble),
                &mut SendTo::new(&mut buffer, |_: &[u8], _| {}),
            );
            return self.turn(1 - side, None);
        }
        // A CRC is no obstacle to a forger.
        if Header::peek(&bytes).is_some_and(|header| header.flags.contains(Flags::CRC))
            && let Some((covered, crc)) = bytes.split_last_chunk_mut()
        {
            *crc = crc32c::crc32c(covered).to_le_bytes();
        }
        self.turn(side, Some((&bytes, from)));
    }

    /// Whatever has happened, everything must end once both sides give their sessions up.
    pub fn wind_up(&mut self) {
        self.plots.iter().for_each(|plot| plot.lock().unwrap().clear());
        for hub in &mut self.hubs {
            hub.shut_down();
            Vec::from_iter(hub.ids()).into_iter().for_each(|session| hub.abort(session));
        }
        let is_empty =
            |pair: &Self| pair.hubs.iter().all(|hub| hub.len() + hub.usage().handshakes == 0);
        assert!(self.run(Nanos::from_secs(200), is_empty), "a session or a handshake never ended");
        assert_eq!(self.app.completed.len() as u64, self.calls);
    }
}
