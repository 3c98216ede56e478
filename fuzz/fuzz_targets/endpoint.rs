//! A whole endpoint on a simulated network, with two hostile peers and an app that does anything.
#![no_main]

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use rondo::transport::Receive;
use rondo::{
    App, CallError, CallId, Config, Context, Endpoint, Event, Message, Method, Nanos, Request,
    Responder, Transport,
};
use rondo_fuzz::{Input, LONGEST, Peer, text};
use rondo_netsim::{Host, HostConfig, HostId, Network, Topology};

const VICTIM: HostId = HostId::from_index(2);

fuzz_target!(|bytes: &[u8]| {
    let mut rig = Rig::new(Input::new(bytes));
    while !rig.app.input.is_empty() {
        rig.step();
    }
    // Once the peers go silent, every call completes and everything comes back.
    rig.is_silent = true;
    rig.app.responders.clear();
    rig.endpoint.shut_down();
    rig.run_for(Nanos::from_secs(100));
    let stats = rig.endpoint.stats();
    let held = stats.request_bytes + stats.reply_bytes + stats.deferred + stats.served_slots;
    assert_eq!((stats.sessions, held, rig.app.pending.len()), (0, 0, 0), "{stats:?}");
});

struct Rig<'a> {
    net: Network,
    hosts: [Host; 2],
    endpoint: Endpoint<Host>,
    app: Service<'a>,
    is_silent: bool,
}

struct Service<'a> {
    input: Input<'a>,
    peers: [(SocketAddr, Peer); 2],
    calls: Vec<CallId>,
    pending: BTreeSet<u64>,
    responders: Vec<Responder>,
}

impl<'a> Rig<'a> {
    fn new(mut input: Input<'a>) -> Self {
        let mut config = Config::default();
        config.max_message = input.pick(&[LONGEST, 3000]);
        config.slots = input.pick(&[16, 4, 1]);
        if input.any() {
            let budget = Some(2 * config.max_message);
            (config.request_budget, config.reply_budget) = (budget, budget);
            (config.max_sessions, config.max_deferred) = (3, 4);
            config.max_served_slots = 2 * usize::from(config.slots);
        }
        (config.pack, config.crc, config.rc3) = (!input.rarely(), input.rarely(), input.levels());
        (config.max_rate, config.session_max_rate) = (input.rate(), input.rate());
        let mut host = HostConfig::default();
        (host.send_queue, host.timestamps) = (input.pick(&[1024, 1]), input.any());

        let mut net = Network::new(Topology::default(), 0);
        let hosts = [net.add_host(), net.add_host()];
        let host = net.add_host_with(host).expect("the settings are in range");
        let endpoint = Endpoint::new(host, config).expect("the settings are in range");
        let peers = [0, 1].map(|index| (hosts[index].local_addr(), Peer::new(&mut input)));
        let (calls, pending, responders) = Default::default();
        let app = Service { input, peers, calls, pending, responders };
        Self { net, hosts, endpoint, app, is_silent: false }
    }

    fn step(&mut self) {
        let input = &mut self.app.input;
        let (from, peer) = &mut self.app.peers[usize::from(input.any::<bool>())];
        match input.below(17) {
            0..=7 => self.net.inject(*from, VICTIM, &peer.forge(input)),
            8 => self.net.inject(*from, VICTIM, &peer.connect()),
            9 => drop(self.endpoint.connect(*from)),
            10 => self.net.inject(*from, VICTIM, input.bytes()),
            11 => {
                let span = input.span();
                if input.any() {
                    self.net.pause(VICTIM, span);
                }
                self.run_for(span);
            }
            // Each peer moves to the other's address.
            12 => {
                let [(_, one), (_, other)] = &mut self.app.peers;
                std::mem::swap(one, other);
            }
            _ => self.app.act(&mut self.endpoint),
        }
        self.run_for(Nanos::from_micros(12));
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
            let ((from, peer), mut answers) = (&mut self.app.peers[host], Vec::new());
            self.hosts[host].split().0.receive(|got| answers.extend(peer.hear(got.payload)));
            for answer in answers.iter().filter(|_| !self.is_silent) {
                self.net.inject(*from, VICTIM, answer);
            }
        }
    }
}

impl Service<'_> {
    fn act(&mut self, cx: &mut Context) {
        let input = &mut self.input;
        let Some(session) = cx.sessions().take(usize::from(input.below(4)) + 1).last() else {
            return;
        };
        let (message, tag) = (&text()[..input.message_len()], self.calls.len() as u64);
        let started = match input.below(16) {
            0..=4 => cx.call(session, Method(0), message, tag),
            5..=7 => cx.call_with_timeout(session, Method(0), message, tag, input.span().into()),
            8 | 9 => return self.responders.pop().map_or((), |one| cx.respond(one, message)),
            10 | 11 => return self.responders.pop().map_or((), |one| one.reply(message)),
            12 | 13 if !self.calls.is_empty() => return cx.cancel(input.pick(&self.calls)),
            14 => return cx.close(session),
            15 => return cx.abort(session),
            _ => return,
        };
        if let Ok(call) = started {
            self.calls.push(call);
            self.pending.insert(tag);
        }
    }

    fn maybe_act(&mut self, cx: &mut Context) {
        if self.input.rarely() {
            self.act(cx);
        }
    }
}

impl App for Service<'_> {
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        assert!(*body == text()[..body.len()], "a request arrived changed");
        self.maybe_act(cx);
        match self.input.below(4) {
            0 => cx.reply(request, body),
            1 => cx.reply(request, &text()[..self.input.message_len()]),
            2 => self.responders.push(cx.defer(request)),
            _ => {}
        }
    }

    fn on_completion(
        &mut self,
        cx: &mut Context,
        tag: u64,
        result: Result<Message<'_>, CallError>,
    ) {
        assert!(self.pending.remove(&tag), "a call completed twice");
        assert!(result.is_err() || result.is_ok_and(|reply| text().starts_with(&reply)));
        self.maybe_act(cx);
    }

    fn on_event(&mut self, cx: &mut Context, _: Event) {
        self.maybe_act(cx);
    }

    fn accepts(&mut self, _: SocketAddr) -> bool {
        !self.input.rarely()
    }
}
