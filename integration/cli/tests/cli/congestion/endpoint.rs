//! What the endpoint lets a user set: rate limits, and a controller of their own.

use std::time::Duration;

use rondo::congestion::{Builtin, Controller, Feedback, Path};
use rondo::{
    App, Bytes, CallError, Config, Context, Endpoint, Message, Method, Rate, Request, SessionId,
};
use rondo_netsim::{Host, HostId, Link, Nanos, Network, Topology};

const LINK: Rate = Rate::from_bits_per_second(25_000_000_000);
const CALLS_IN_FLIGHT: usize = 8;

/// Answers every request with nothing, and repeats each of its own calls when it completes.
struct Flood {
    request: Bytes,
    sessions: Vec<SessionId>,
}

impl Flood {
    fn call(&self, cx: &mut Context, session: usize) {
        let sent = cx.call(self.sessions[session], Method(0), self.request.clone(), session as u64);
        assert!(sent.is_ok());
    }
}

impl App for Flood {
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, _: Message<'_>) {
        cx.reply(request, Message::default());
    }

    fn on_completion(&mut self, cx: &mut Context, tag: u64, reply: Result<Message<'_>, CallError>) {
        reply.unwrap();
        self.call(cx, tag as usize);
    }
}

/// A client that sends without pause on several sessions to one server, 10 µs away.
struct Pair<C: Controller> {
    net: Network,
    client_host: HostId,
    client: Endpoint<Host, C>,
    server: Endpoint<Host>,
    flood: Flood,
}

impl<C: Controller> Pair<C> {
    fn new(config: Config, controller: C, sessions: usize) -> Self {
        let mut net = Network::new(Topology::star(Link::new(LINK, Nanos::from_nanos(2_500))), 1);
        let host = net.add_host();
        let client_host = host.id();
        let mut client = Endpoint::with_controller(host, config, controller).unwrap();
        let server = Endpoint::new(net.add_host(), Config::default()).unwrap();
        let flood = Flood {
            request: vec![0; 100_000].into(),
            sessions: (0..sessions).map(|_| client.connect(server.local_addr()).unwrap()).collect(),
        };
        (0..sessions * CALLS_IN_FLIGHT).for_each(|call| flood.call(&mut client, call % sessions));
        Self { net, client_host, client, server, flood }
    }

    /// Runs for `span`, and gives each session's bytes on the wire so far.
    fn run(&mut self, span: Nanos) -> Vec<u64> {
        let end = self.net.now() + span;
        self.net.wake(self.client_host);
        while let Some(host) = self.net.next_ready(end) {
            if host == self.client_host {
                self.client.poll(&mut self.flood);
                self.client.wait(Duration::MAX);
            } else {
                self.server.poll(&mut self.flood);
                self.server.wait(Duration::MAX);
            }
        }
        let sent = |&id| self.client.session_stats(id).unwrap().counters.wire_bytes_sent;
        self.flood.sessions.iter().map(sent).collect()
    }

    /// Each session's bits per second, over the time that 4,000 packets take at `total`.
    fn rates(&mut self, total: u64) -> Vec<f64> {
        let span = Nanos::from_nanos(4_000 * 12_000 * 1_000_000_000 / total);
        let before = self.run(span / 4);
        let sent = self.run(span).into_iter().zip(before).map(|(after, before)| after - before);
        sent.map(|bytes| bytes as f64 * 8.0 / span.as_secs_f64()).collect()
    }
}

#[track_caller]
fn assert_within(share: f64, measured: f64, expected: u64) {
    assert!((measured / expected as f64 - 1.0).abs() <= share, "{measured} bit/s, not {expected}");
}

fn rate(bits: u64) -> Option<Rate> {
    Some(Rate::from_bits_per_second(bits))
}

const LIMITS: [u64; 4] = [2_000_000, 100_000_000, 1_000_000_000, 6_000_000_000];

#[test]
fn a_session_limit_holds_each_session_to_1_percent() {
    for limit in LIMITS {
        let mut config = Config::default();
        config.session_max_rate = rate(limit);
        for measured in Pair::new(config, Builtin::default(), 3).rates(limit) {
            assert_within(0.01, measured, limit);
        }
    }
}

#[test]
fn an_endpoint_limit_holds_their_sum_to_1_percent_and_is_shared() {
    for limit in LIMITS.map(|limit| 4 * limit) {
        let mut config = Config::default();
        config.max_rate = rate(limit);
        let rates = Pair::new(config, Builtin::default(), 4).rates(limit);
        assert_within(0.01, rates.iter().sum(), limit);
        rates.into_iter().for_each(|measured| assert_within(0.1, measured, limit / 4));
    }
}

#[test]
fn a_session_limited_while_running_leaves_the_rest_to_the_other() {
    let mut config = Config::default();
    config.max_rate = rate(4_000_000_000);
    let mut pair = Pair::new(config, Builtin::default(), 2);
    pair.run(Nanos::from_millis(2));
    pair.client.set_max_rate(pair.flood.sessions[0], rate(1_000_000_000));
    let rates = pair.rates(1_000_000_000);
    assert_within(0.01, rates[0], 1_000_000_000);
    assert_within(0.01, rates[1], 3_000_000_000);
}

/// Paces at 1 Gbit/s until it has had `speed_up_at` bytes acknowledged, and then at 3.
#[derive(Clone, Default)]
struct TwoSpeeds {
    speed_up_at: u64,
    acked: u64,
    path_rtt: Nanos,
    last_rtt: Nanos,
}

impl Controller for TwoSpeeds {
    fn on_start(&mut self, path: &Path) {
        self.path_rtt = path.rtt;
    }

    fn on_feedback(&mut self, feedback: &Feedback) {
        self.acked += u64::from(feedback.acked_bytes);
        self.last_rtt = feedback.rtt.map_or(self.last_rtt, |sample| sample.at_most);
    }

    fn window(&self) -> u32 {
        u32::MAX
    }

    fn rate(&self) -> Option<Rate> {
        rate(if self.acked < self.speed_up_at { 1_000_000_000 } else { 3_000_000_000 })
    }
}

#[test]
fn a_users_controller_hears_the_path_and_sets_the_rate() {
    let controller = TwoSpeeds { speed_up_at: 8_000_000, ..TwoSpeeds::default() };
    let mut pair = Pair::new(Config::default(), controller, 1);
    assert_within(0.01, pair.rates(1_000_000_000)[0], 1_000_000_000);
    assert_within(0.01, pair.rates(1_000_000_000)[0], 3_000_000_000);

    let heard = pair.client.controller(pair.flood.sessions[0]).unwrap();
    for rtt in [heard.path_rtt, heard.last_rtt] {
        assert!((10.0..11.0).contains(&rtt.as_micros_f64()), "{rtt:?}");
    }
}
