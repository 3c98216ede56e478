//! An endpoint with headers and streams, between a hostile peer and an app that does anything.
#![no_main]

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use rondo::transport::Receive;
use rondo::{
    App, AppError, CallError, CallInfo, CallOptions, Config, Context, Endpoint, Headers, Message,
    Method, Nanos, Request, StreamEvent, StreamId, Transport,
};
use rondo_fuzz::{Input, LONGEST, Peer, text};
use rondo_netsim::{Host, HostId, Network, Topology};

const VICTIM: HostId = HostId::from_index(1);
const WINDOW: usize = 64 << 10;

fuzz_target!(|bytes: &[u8]| {
    let mut rig = Rig::new(Input::new(bytes));
    while !rig.app.input.is_empty() {
        rig.step();
    }
    // Once the peer goes silent and the app reads on, every stream ends and everything comes back.
    rig.is_silent = true;
    for (&stream, reader) in &mut rig.app.streams {
        reader.is_paused = false;
        rig.endpoint.resume_stream(stream);
    }
    rig.endpoint.shut_down();
    rig.run_for(Nanos::from_secs(100));
    let stats = rig.endpoint.stats();
    let held = stats.request_bytes + stats.reply_bytes + stats.unread_bytes;
    let open = stats.sessions + stats.streams + stats.deferred + stats.served_slots;
    assert_eq!((held, open, rig.app.pending.len()), (0, 0, 0), "{stats:?}");
});

struct Rig<'a> {
    net: Network,
    host: Host,
    peer: (SocketAddr, Peer),
    endpoint: Endpoint<Host>,
    config: Config,
    app: Service<'a>,
    is_silent: bool,
}

#[derive(Default)]
struct Reader {
    is_paused: bool,
    saw_half_close: bool,
}

struct Service<'a> {
    input: Input<'a>,
    streams: BTreeMap<StreamId, Reader>,
    /// Those and the streams that have ended, the newest last.
    known: Vec<StreamId>,
    calls: u64,
    pending: BTreeSet<u64>,
}

impl<'a> Rig<'a> {
    fn new(mut input: Input<'a>) -> Self {
        let mut config = Config::default();
        config.max_message = input.pick(&[LONGEST, 3000, 100]);
        (config.slots, config.stream_window) = (input.pick(&[16, 4, 1]), WINDOW);
        if input.any() {
            let budget = Some(2 * config.max_message);
            (config.request_budget, config.reply_budget) = (budget, budget);
            (config.max_deferred, config.max_served_slots) = (8, 2 * usize::from(config.slots));
        }
        let mut net = Network::new(Topology::default(), 0);
        let host = net.add_host();
        let endpoint = Endpoint::new(net.add_host(), config.clone());
        let mut endpoint = endpoint.expect("the settings are in range");
        let (from, mut peer) = (host.local_addr(), Peer::with_streams(&mut input));
        if input.any() {
            endpoint.connect(from).expect("it has no session yet");
        } else {
            net.inject(from, VICTIM, &peer.connect());
        }
        let (streams, known, calls, pending) = Default::default();
        let app = Service { input, streams, known, calls, pending };
        Self { net, host, peer: (from, peer), endpoint, config, app, is_silent: false }
    }

    fn step(&mut self) {
        let (input, (from, peer)) = (&mut self.app.input, &mut self.peer);
        match input.below(16) {
            0..=6 => {
                for datagram in peer.converse(input) {
                    self.net.inject(*from, VICTIM, &datagram);
                }
            }
            7 => self.net.inject(*from, VICTIM, &peer.forge(input)),
            8 => {
                let span = input.span();
                self.run_for(span);
            }
            _ => self.app.act(&mut self.endpoint),
        }
        self.run_for(Nanos::from_micros(12));
        let stats = self.endpoint.stats();
        assert_eq!(stats.streams, self.app.streams.len());
        let by_credit = stats.streams * (WINDOW + self.config.max_message + 256);
        let by_budget = self.config.request_budget.map_or(usize::MAX, |budget| budget + 512);
        assert!(stats.unread_bytes <= by_credit.min(by_budget), "{stats:?}");
    }

    fn run_for(&mut self, span: Nanos) {
        self.net.wake(VICTIM);
        let (until, mut polls) = (self.net.now() + span, 0);
        while let Some(host) = self.net.next_ready(until) {
            if host == VICTIM {
                self.endpoint.poll(&mut self.app);
                self.endpoint.wait(Duration::MAX);
                polls += 1;
                assert!(polls < 200_000, "the endpoint spins: {:?}", self.endpoint.stats());
                continue;
            }
            let ((from, peer), mut answers) = (&mut self.peer, Vec::new());
            self.host.split().0.receive(|got| answers.extend(peer.hear(got.payload)));
            for answer in answers.iter().filter(|_| !self.is_silent) {
                self.net.inject(*from, VICTIM, answer);
            }
        }
    }
}

impl Service<'_> {
    fn act(&mut self, cx: &mut Context) {
        let input = &mut self.input;
        let (choice, message) = (input.below(16), &text()[..input.message_len()]);
        let value = &text()[..input.pick(&[0, 30, 3000])];
        let headers = Headers::new().with("k", value).expect("it fits");
        let stream = self.known.iter().rev().nth(input.below(4).into()).or(self.known.last());
        let Some(&stream) = stream.filter(|_| choice > 2) else {
            let mut options = CallOptions::new().with_headers(headers);
            options.timeout = input.rarely().then(|| input.span().into());
            return self.start(cx, (choice == 0).then_some(message), &options);
        };
        match choice {
            3..=5 => drop(cx.send(stream, message)),
            6 => drop(cx.send(stream, message.to_vec())),
            7 => cx.half_close(stream),
            8 => cx.finish_stream(stream, message, &headers),
            9 => cx.finish_stream(stream, AppError::new(1, message), &headers),
            10 | 11 => {
                self.streams.entry(stream).and_modify(|reader| reader.is_paused = true);
                cx.pause_stream(stream);
            }
            12 | 13 => {
                self.streams.entry(stream).and_modify(|reader| reader.is_paused = false);
                cx.resume_stream(stream);
            }
            14 => cx.cancel_stream(stream),
            _ => match input.below(3) {
                0 => cx.end_streams(),
                1 => cx.close(stream.session()),
                _ => cx.abort(stream.session()),
            },
        }
    }

    /// Starts a call with `request`, or else a stream.
    fn start(&mut self, cx: &mut Context, request: Option<&[u8]>, options: &CallOptions) {
        let Some(session) = cx.sessions().next() else { return };
        if let Some(request) = request {
            self.calls += 1;
            if cx.call_with(session, Method(0), request, self.calls, options).is_ok() {
                self.pending.insert(self.calls);
            }
        } else if let Ok(stream) = cx.open_stream(session, Method(0), options) {
            self.begin(stream);
        }
    }

    fn begin(&mut self, stream: StreamId) {
        assert!(!self.known.contains(&stream), "a stream began twice");
        self.streams.insert(stream, Reader::default());
        self.known.push(stream);
    }

    fn maybe_act(&mut self, cx: &mut Context) {
        if self.input.rarely() {
            self.act(cx);
        }
    }
}

impl App for Service<'_> {
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        check(cx.call_info(&request).headers());
        self.maybe_act(cx);
        if self.input.any() {
            return cx.reply(request, body);
        }
        let responder = cx.defer(request);
        match cx.respond_with_stream(responder) {
            Ok(stream) => self.begin(stream),
            Err(responder) => cx.respond(responder, body),
        }
    }

    fn on_reply_stream(&mut self, cx: &mut Context, tag: u64, stream: StreamId) -> bool {
        assert!(self.pending.contains(&tag), "a call was answered twice");
        let is_taken = !self.input.rarely();
        if is_taken {
            self.pending.remove(&tag);
            self.begin(stream);
        }
        self.maybe_act(cx);
        is_taken
    }

    fn on_completion(&mut self, cx: &mut Context, tag: u64, _: Result<Message<'_>, CallError>) {
        assert!(self.pending.remove(&tag), "a call completed twice");
        self.maybe_act(cx);
    }

    fn on_stream_open(&mut self, cx: &mut Context, stream: StreamId, call: CallInfo) {
        check(call.headers());
        self.begin(stream);
        self.maybe_act(cx);
    }

    fn on_stream_event(&mut self, cx: &mut Context, stream: StreamId, event: StreamEvent<'_>) {
        let reader = self.streams.get_mut(&stream).expect("an event came after the end");
        match event {
            StreamEvent::Message(_) | StreamEvent::HalfClosed => {
                assert!(!reader.is_paused && !reader.saw_half_close, "{event:?} came out of turn");
                reader.saw_half_close = matches!(event, StreamEvent::HalfClosed);
            }
            StreamEvent::Ended(end) => {
                check(&end.trailers);
                self.streams.remove(&stream);
            }
            _ => {}
        }
        self.maybe_act(cx);
    }
}

/// Whatever an app is shown, it could have made itself.
fn check(headers: &Headers) {
    let copy = headers.iter().try_fold(Headers::new(), |copy, (key, value)| copy.with(key, value));
    assert_eq!(copy.as_ref(), Ok(headers));
}
