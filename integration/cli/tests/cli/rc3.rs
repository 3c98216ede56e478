//! RC3's promises, in the simulator.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use packet_codec::wire::{self, Frame};
use rondo::{Config, Endpoint, Levels, Method, Router};
use rondo_cli::sim::{Outcome, Scenario};
use rondo_netsim::{Faults, Host, Instant, Link, Nanos, Network, Rate, Topology, Verdict};

/// A reply starts half a round trip later than a request would, as its request must arrive first.
const DIRECTIONS: [(&str, f64); 2] = [("requests", 0.0), ("replies", 0.5)];
const FAST_PATH: &str = "link_rate = '100Gbit'\nrtt = '50us'";
const MIXED: &str = "sizes = 'sizes.csv'\n";
const SIZES: &[u8] = include_bytes!("../../scenarios/sizes.csv");

fn run(text: &str) -> Outcome {
    let outcome = Scenario::parse(text.as_bytes(), |_| Ok(SIZES.into())).unwrap().run().unwrap();
    assert_eq!(outcome.flows.iter().find_map(|flow| flow.first_error.as_ref()), None);
    outcome
}

/// Runs a scenario with `rc3 = RC3` false, and then true.
fn off_and_on(text: &str) -> [Outcome; 2] {
    ["false", "true"].map(|rc3| run(&text.replace("RC3", rc3)))
}

fn one_call(network: &str, direction: &str, size: u32, rest: &str) -> String {
    format!(
        "duration = '1s'\n[network]\n{network}\n\
         [[flow]]\ncalls = 1\nsize = {size}\ndirection = '{direction}'\nrc3 = RC3\n{rest}"
    )
}

fn completions_us(text: &str) -> [f64; 2] {
    off_and_on(text).map(|outcome| outcome.flows[0].first_completion_us.unwrap())
}

#[test]
fn the_cut_in_completion_time_is_the_one_that_the_paper_derives() {
    let sizes = [4380, 7300, 58_400, 105_120, 200_020, 389_820, 1_733_020, 3_076_220];
    let cuts = [0.0, 39.9, 66.3, 72.2, 76.0, 78.5, 79.0, 77.2];
    for (direction, late) in DIRECTIONS {
        for (size, expected) in sizes.into_iter().zip(cuts) {
            let text = one_call("link_rate = '0.7Gbit'\nrtt = '40ms'", direction, size, "");
            let [off, on] = completions_us(&text).map(|micros| micros - late * 40e3);
            let cut = 100.0 * (1.0 - on / off);
            assert!((cut - expected).abs() < 5.0, "{direction} of {size}: {cut}");
        }
    }
}

#[test]
fn a_new_session_needs_little_more_than_its_handshake_and_the_wire_time() {
    for (direction, late) in DIRECTIONS {
        for size in [100_000, 300_000, 1_000_000, 3_000_000] {
            let [off, on] = completions_us(&one_call(FAST_PATH, direction, size, ""));
            let bound = 1.15 * (1.5 * 50.0 + f64::from(size) * 8.0 / 100e3) + late * 50.0;
            assert!(on < bound && off > bound, "{direction} of {size}: {off}, {on}, {bound}");
        }
    }
}

#[test]
fn losing_all_fill_costs_nothing_and_losing_some_is_repaired() {
    for (direction, _) in DIRECTIONS {
        let losing = |share| {
            let fault = format!("[[fault]]\nfill_loss = '{share}%'");
            completions_us(&one_call(FAST_PATH, direction, 1_000_000, &fault))
        };
        let ([off, all_lost], [_, some_lost]) = (losing(100), losing(10));
        assert!(all_lost < 1.05 * off && some_lost < off, "{off}, {all_lost}, {some_lost}");
    }
}

#[test]
fn fill_keeps_to_a_hard_rate_limit() {
    for (direction, _) in DIRECTIONS {
        let text = one_call("rtt = '2ms'", direction, 2_000_000, "max_rate = '2Gbit'");
        let [_, on] = off_and_on(&text.replace("'1s'", "'1s'\ninterval = '500us'"));
        assert!(on.flows[0].fill_bytes > 1_500_000);
        let peak_gbps = on.timeline.iter().map(|at| at.utilization * 25.0).fold(0.0, f64::max);
        assert!((1.9..2.1).contains(&peak_gbps), "{peak_gbps}");
    }
}

fn poisson(name: &str, percent: u32, direction: &str, rest: &str) -> String {
    format!(
        "[[flow]]\nname = '{name}'\nsenders = 8\nload = '{percent}%'\n\
         direction = '{direction}'\nsession_per_call = true\n{rest}\n"
    )
}

#[test]
fn at_light_load_fill_saves_time_and_levels_favour_short_messages() {
    let mean_us = |rest| {
        let flow = poisson("mixed", 30, "requests", rest) + MIXED;
        let outcome = run(&format!("duration = '15ms'\n[network]\n{FAST_PATH}\n{flow}"));
        let flow = &outcome.flows[0];
        (flow.times.unwrap().mean_us, flow.by_size[2].times.mean_us)
    };
    let [off, one, four] = ["", "rc3 = true\nrc3_levels = []", "rc3 = true"].map(mean_us);
    assert!(four.0 < 0.7 * off.0 && four.1 < one.1, "{off:?}, {one:?}, {four:?}");
}

#[test]
#[ignore = "a long simulation, which .ci/run runs"]
fn at_heavy_load_bystanders_keep_their_tail() {
    for (direction, _) in DIRECTIONS {
        // With messages of megabytes, the tail of so short a run would be mostly chance.
        let flows = poisson("bystanders", 45, direction, "size = '5KB'\nstop = '12ms'")
            + &poisson("fillers", 45, direction, "size = '50KB'\nstop = '12ms'\nrc3 = RC3");
        let [off, on] = off_and_on(&format!("[network]\n{FAST_PATH}\n{flows}"));
        assert!(on.flows[1].fill_bytes > 0);
        let [off, on] = [off, on].map(|outcome| outcome.flows[0].times.unwrap().p99_us);
        assert!(on < 1.05 * off, "{direction}: {off} µs without RC3, {on} µs with");
    }
}

#[test]
#[ignore = "a long simulation, which .ci/run runs"]
fn fill_backs_off_exactly_where_priorities_are_ignored() {
    let networks = [
        ("[network]\nqueueing = 'fifo'", true),
        ("[[fault]]\nwipe_dscp = true", true),
        ("", false),
    ];
    for (direction, _) in DIRECTIONS {
        for (network, harms) in networks {
            let fillers = poisson("fillers", 30, direction, "rc3 = RC3") + MIXED;
            let [off, on] = off_and_on(&format!(
                "duration = '25ms'\nwarmup = '0'\n[[flow]]\nsenders = 4\n{fillers}{network}"
            ));
            let kept = on.flows[0].goodput_gbps / off.flows[0].goodput_gbps;
            let back_offs = on.flows[1].fill_backoffs;
            assert!(kept > 0.9 && on.fill_packets > 0, "{direction}, {network}: {kept}");
            assert_eq!(back_offs > 0, harms, "{direction}, {network}: {back_offs}");
        }
    }
}

/// What a tap saw of one large request.
#[derive(Default)]
struct Seen {
    /// The level and the offset of each packet of fill, in the order sent.
    fill: Vec<(u8, u32)>,
    ack_levels: HashSet<u8>,
    normal_packets: usize,
}

struct Pair {
    net: Network,
    endpoints: [Endpoint<Host>; 2],
    server: Router,
    seen: Rc<RefCell<Seen>>,
}

impl Pair {
    /// 10 Gbit/s and 10 ms, so that the cautious loop is slow to meet the fill.
    fn new(fill_loss: f64) -> Self {
        let link = Link::new(Rate::from_bits_per_second(10_000_000_000), Nanos::from_micros(2500));
        let mut net = Network::new(Topology::star(link), 1);
        let mut faults = Faults::default();
        faults.fill_loss = fill_loss;
        net.set_faults(faults);
        let mut config = Config::default();
        config.rc3 = Some(Levels::default());
        let endpoints = [(); 2].map(|()| Endpoint::new(net.add_host(), config.clone()).unwrap());
        let seen = Rc::<RefCell<Seen>>::default();
        let tap = seen.clone();
        net.set_filter(move |packet| {
            let (mut seen, level) = (tap.borrow_mut(), packet.priority().level());
            for frame in wire::parse(packet.payload()).unwrap().1 {
                match frame.unwrap() {
                    Frame::Fragment(part) if level > 0 => seen.fill.push((level, part.offset)),
                    Frame::Fragment(_) => seen.normal_packets += 1,
                    Frame::FillAck(_) => drop(seen.ack_levels.insert(level)),
                    _ => {}
                }
            }
            Verdict::Pass
        });
        Self { net, endpoints, server: Router::new(), seen }
    }

    fn call(&mut self, size: usize) -> rondo::CallId {
        let [client, server] = &mut self.endpoints;
        let session = client.connect(server.local_addr()).unwrap();
        client.call(session, Method(1), vec![7; size], 0).unwrap()
    }

    fn run_until(&mut self, micros: u64) {
        self.net.wake(self.endpoints[0].transport().id());
        while let Some(host) = self.net.next_ready(Instant::ZERO + Nanos::from_micros(micros)) {
            self.endpoints[host].poll(&mut self.server);
            self.endpoints[host].wait(Duration::MAX);
        }
    }

    fn requests(&self) -> u64 {
        self.endpoints[1].stats().counters.requests
    }
}

#[test]
fn each_packet_goes_once_as_fill_from_the_tail_at_its_level() {
    let mut pair = Pair::new(0.2);
    pair.call(7_000_000);
    pair.run_until(500_000);
    let seen = pair.seen.borrow();
    assert_eq!(pair.requests(), 1);
    assert!(seen.fill.is_sorted_by(|earlier, later| earlier.1 > later.1));
    let count = |level| seen.fill.iter().filter(|fill| fill.0 == level).count();
    assert_eq!([count(1), count(2), count(3), count(4).min(1)], [40, 400, 4000, 1]);
    assert_eq!(seen.ack_levels, HashSet::from([1, 2, 3, 4]));
}

#[test]
fn acknowledged_fill_opens_no_window() {
    let mut pair = Pair::new(0.0);
    pair.call(40_000_000);
    // The handshake and three round trips: 4, 8 and 16 packets.
    pair.run_until(39_000);
    let seen = pair.seen.borrow();
    assert!(seen.fill.len() > 10_000);
    assert!((24..=32).contains(&seen.normal_packets), "{}", seen.normal_packets);
}

#[test]
fn unsent_fill_is_discarded_when_its_call_ends() {
    // With all fill lost, the peer's credit holds the rest back until the cautious loop finishes.
    let mut pair = Pair::new(1.0);
    pair.call(14_000_000);
    pair.run_until(1_000_000);
    assert_eq!((pair.requests(), pair.seen.borrow().fill.len()), (1, 8192));

    let mut pair = Pair::new(0.0);
    let call = pair.call(7_000_000);
    pair.run_until(11_000);
    let before = pair.seen.borrow().fill.len();
    pair.endpoints[0].cancel(call);
    pair.run_until(100_000);
    // Only what the NIC already held may still leave.
    let after = pair.seen.borrow().fill.len();
    assert!(before > 500 && after - before <= 16, "{before}, then {after}");
}
