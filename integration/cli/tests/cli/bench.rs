//! `rondo bench`.

use rustix::process::{Pid, Signal};
use serde_json::Value;

use crate::support::{PATIENT, Process, Server, eventually, rondo};

fn number(report: &Value, field: &str) -> f64 {
    report[field].as_f64().unwrap_or_else(|| panic!("no {field} in {report}"))
}

fn local(link: &str, flags: &str) -> Value {
    rondo(&format!("bench --local {link} {flags} {PATIENT} --wait adaptive --json")).ok().json()
}

fn check_fields(link: &str) {
    let report = local(link, "--size 100KB --reply-size 32 --calls 50 --in-flight 2");
    let field = |name| number(&report, name);
    assert_eq!((field("calls"), field("errors")), (50.0, 0.0));
    assert!((field("calls_per_second") * field("seconds") - 50.0).abs() < 1e-6);
    assert!((field("goodput_gbps") - field("calls_per_second") * 8e-4).abs() < 1e-6);
    assert!(0.0 < field("p50_us") && field("p50_us") <= field("p99_us"));
    assert!(field("p99_us") <= field("p999_us") && field("retransmits") < field("datagrams"));
    assert_eq!(report["settings"]["size"], 100_000);
    assert_eq!(report["settings"]["cc"], "timely");
}

#[test]
fn the_fields_agree_with_one_another() {
    check_fields("udp");
}

#[cfg(feature = "dpdk")]
#[test]
fn they_do_between_two_processes_on_memif() {
    check_fields("memif");
}

#[cfg(not(feature = "dpdk"))]
#[test]
fn without_dpdk_the_feature_is_named() {
    rondo("bench --local memif").exits(1, "--features dpdk");
    rondo("serve --transport dpdk --ip 10.0.0.1/24").exits(1, "--features dpdk");
}

#[test]
fn the_histogram_holds_nothing_from_an_earlier_phase() {
    // A thousand calls load the records, and then one is measured.
    let report = local("udp", "--workload ycsb-c --records 1000 --calls 1");
    assert_eq!(number(&report, "calls"), 1.0);
    assert_eq!(number(&report, "p50_us"), number(&report, "max_us"));
}

#[test]
fn every_workload_makes_the_calls_asked_for() {
    let server = Server::start("--workers 8");
    for flags in [
        "--size 0",
        "--size 0 --reply-size 20KB",
        "--size 2KB --reply-size 0",
        "--sessions 100 --in-flight 7 --idle-sessions 200",
        "--in-flight 5000 --no-pack",
        "--sockets 3 --sessions 7 --idle-sessions 5 --in-flight 10",
        "--sockets 3 --rate 100k --size 4KB",
        "--sockets 3 --sessions 1100 --workload ycsb-a --records 3000",
        "--sockets 3 --workload incr --loss 5% --duplicate 5%",
        "--workload ycsb-a --records 1000",
        "--workload ycsb-b --records 1000",
        "--workload ycsb-c --records 1000",
        "--workload sleep --work 10us",
        "--workload spin --work 1us --rate 100k --sessions 3",
    ] {
        let report = server.run("bench", &format!("{flags} --calls 500 --json")).ok().json();
        assert_eq!(report["calls"], 500, "{flags}");
    }
    let report = server.run("bench", "--calls 500 --slow-calls 2% --json").ok().json();
    assert_eq!((number(&report, "calls"), number(&report, "slow_calls")), (500.0, 10.0));
}

#[test]
fn many_sockets_default_to_one_call_each_and_are_counted_together() {
    let report = local("udp", "--sockets 50 --calls 500");
    for setting in ["sockets", "sessions", "in_flight"] {
        assert_eq!(report["settings"][setting], 50, "{setting}");
    }
    assert_eq!(report["calls"], 500);
    assert!(number(&report, "datagrams") >= 500.0, "no two calls can share a datagram");
}

#[test]
fn each_socket_has_a_port_of_its_own() {
    let server = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    server.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
    let address = server.local_addr().unwrap();
    let _bench = Process::start(&format!("bench {address} --sockets 5 --sessions 10 {PATIENT}"));
    // Nobody answers, so each session repeats its connect for as long as this reads.
    let senders = (0..40).map(|_| server.recv_from(&mut [0; 2048]).unwrap().1);
    assert_eq!(senders.collect::<std::collections::HashSet<_>>().len(), 5);
}

#[test]
fn latency_holds_the_delay_and_an_open_loop_holds_the_wait_too() {
    let flags = "--delay 2ms --in-flight 1 --calls 40";
    assert!(number(&local("udp", flags), "p50_us") >= 4000.0);
    // All are due within 40 µs, so the twentieth waits for nineteen round trips.
    assert!(number(&local("udp", &format!("{flags} --rate 1M")), "p50_us") >= 76_000.0);
}

#[test]
fn an_open_loop_offers_its_rate_and_no_more() {
    let report = local("udp", "--rate 1000 --duration 200ms");
    assert_eq!((number(&report, "calls"), number(&report, "unsent")), (200.0, 0.0));
}

#[test]
fn the_local_server_gets_the_endpoint_flags() {
    let report = local("udp", "--size 32 --reply-size 250KB --calls 4 --max-rate 100Mbit");
    assert!(number(&report, "goodput_gbps") < 0.11);
}

#[test]
fn a_reply_budget_that_is_given_is_not_raised_to_fit_the_load() {
    let load = "--size 1MiB --in-flight 100 --calls 1";
    rondo(&format!("bench --local udp {load} --reply-budget 1KB")).exits(2, "reply_budget");
}

#[test]
fn refused_calls_are_counted_and_fail_the_run() {
    let server = Server::start("--workers 1 --worker-queue 1");
    let run = server.run("bench", "--workload sleep --work 200ms --calls 20 --json");
    let report = run.exits(1, "overloaded").json();
    assert_eq!(number(&report, "calls") + number(&report, "errors"), 20.0);
    assert_eq!(report["errors"], report["overloaded"]);
}

#[test]
fn it_stops_when_a_remote_server_dies() {
    let server = Server::start("");
    let flags = "--duration 1h --in-flight 4 --delay 1ms --progress --json";
    let mut bench = Process::start(&format!("bench {} {flags}", server.address));
    assert!(bench.await_message("measuring: ").contains("retransmits"));
    drop(server);
    assert_eq!(bench.finish(&[]).exits(1, "lost the server").json()["errors"], 4);
}

/// A run with no end, and its server.
fn endless() -> (Process, Pid) {
    let flags = "--duration 1h --delay 1ms --wait sleep --progress --json";
    let mut bench = Process::start(&format!("bench --local udp {flags} {PATIENT}"));
    bench.await_message("measuring: ");
    let parent = bench.0.id().to_string();
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let server = processes
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
        .find(|&process| state_and_parent(process).is_some_and(|(_, its)| its == parent));
    (bench, server.expect("no server process"))
}

fn state_and_parent(process: Pid) -> Option<(String, String)> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.as_raw_nonzero())).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ').map(String::from);
    fields.next().zip(fields.next())
}

#[test]
fn it_stops_when_its_own_server_dies() {
    let (mut bench, server) = endless();
    rustix::process::kill_process(server, Signal::KILL).unwrap();
    assert_eq!(bench.finish(&[]).exits(1, "the server died").json()["errors"], 32);
}

#[test]
fn its_own_server_never_outlives_it() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let (mut bench, server) = endless();
        bench.signal(signal);
        eventually(|| state_and_parent(server).is_none_or(|(state, _)| state == "Z"));
        if signal != Signal::KILL {
            assert_eq!(bench.finish(&[]).exits(1, "interrupted").json()["errors"], 0);
        }
    }
}
