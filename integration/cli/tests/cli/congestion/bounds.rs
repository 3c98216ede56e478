//! The controller's own floor and ceiling, through an endpoint.

use std::time::Duration;

use rondo::congestion::Timely;
use rondo::{App, Bytes, CallError, Config, Context, Endpoint, Message, Method, Rate, Request};
use rondo_netsim::{Link, Nanos, Network, Topology};
use timely_cc::{Params, Settings};

/// Answers every request with nothing, and notes that its own call has completed.
#[derive(Clone, Default)]
struct OneCall {
    completed: bool,
}

impl App for OneCall {
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, _: Message<'_>) {
        cx.reply(request, Message::default());
    }

    fn on_completion(&mut self, _: &mut Context, _: u64, reply: Result<Message<'_>, CallError>) {
        reply.unwrap();
        self.completed = true;
    }
}

/// The Mbit/s on the wire of one 10 MB call under `timely`, on 25 Gbit/s. Each of `rivals` other
/// hosts makes the same call to the same server, with the default controller. The server gives no
/// grants, so the controllers alone divide its link.
fn call_mbps(timely: Timely, rivals: usize) -> f64 {
    let link = Link::new(Rate::from_bits_per_second(25_000_000_000), Nanos::from_nanos(2_500));
    let mut net = Network::new(Topology::star(link), 1);
    let mut controllers = vec![Timely::default(); rivals + 2];
    controllers[0] = timely;
    let mut apps = vec![OneCall::default(); controllers.len()];
    let (mut hosts, mut endpoints) = (Vec::new(), Vec::new());
    for controller in controllers {
        let host = net.add_host();
        hosts.push(host.id());
        let mut config = Config::default();
        config.grants = rivals == 0;
        endpoints.push(Endpoint::with_controller(host, config, controller).unwrap());
    }

    let (server, clients) = endpoints.split_last_mut().unwrap();
    let (request, mut sessions) = (Bytes::from(vec![0; 10_000_000]), Vec::new());
    for (client, &host) in clients.iter_mut().zip(&hosts) {
        let session = client.connect(server.local_addr()).unwrap();
        assert!(client.call(session, Method(0), request.clone(), 0).is_ok());
        sessions.push(session);
        net.wake(host);
    }

    let start = net.now();
    while !apps[0].completed {
        let ready = net.next_ready(start + Nanos::from_secs(2)).expect("the call is too slow");
        let index = hosts.iter().position(|&host| host == ready).unwrap();
        endpoints[index].poll(&mut apps[index]);
        endpoints[index].wait(Duration::MAX);
    }
    let wire_bytes = endpoints[0].session_stats(sessions[0]).unwrap().counters.wire_bytes_sent;
    wire_bytes as f64 * 8.0 / (net.now() - start).as_micros_f64()
}

/// The same rate update, by way of `Params` and by way of `Settings`.
fn both_ways(config: timely_cc::Config) -> [Timely; 2] {
    let mut settings = Settings::default();
    settings.timely = config;
    [Timely::new(Params::new(&config).unwrap()), Timely::with_settings(&settings).unwrap()]
}

#[test]
fn one_large_call_goes_at_the_controllers_max_rate() {
    for mut config in [timely_cc::Config::RONDO, timely_cc::Config::PATCHED] {
        config.max_rate = timely_cc::Rate::from_mbps(100.0);
        for timely in both_ways(config) {
            let mbps = call_mbps(timely, 0);
            // The margin above is for the handshake and the last packet, whose gap is not waited out.
            assert!((99.0..=100.05).contains(&mbps), "{mbps} Mbit/s");
        }
    }
}

#[test]
fn one_large_call_in_a_crowd_keeps_the_controllers_min_rate() {
    const RIVALS: usize = 9;
    let share = call_mbps(Timely::default(), RIVALS);
    assert!(share < 3_000.0, "{share} Mbit/s with no floor");
    for floor in [5_000.0, 15_000.0] {
        let mut config = timely_cc::Config::RONDO;
        config.min_rate = timely_cc::Rate::from_mbps(floor);
        for timely in both_ways(config) {
            let mbps = call_mbps(timely, RIVALS);
            assert!(mbps >= 0.97 * floor, "{mbps} Mbit/s, not {floor}");
        }
    }
}
