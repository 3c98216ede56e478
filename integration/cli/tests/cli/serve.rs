//! `rondo serve`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::{Server, eventually, rondo};

fn with_metrics(flags: &str) -> (Server, String) {
    metrics_of(Server::start(&format!("--metrics 127.0.0.1:0 {flags}")))
}

fn metrics_of(mut server: Server) -> (Server, String) {
    let line = server.lines.next().unwrap().unwrap();
    (server, line.split('/').nth(2).unwrap().into())
}

fn get(address: &str, path: &str) -> String {
    let (mut connection, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    // Less than the time that the server gives a client, so no scrape can have waited one out.
    connection.set_read_timeout(Some(Duration::from_secs(8))).unwrap();
    connection.write_all(format!("GET {path} HTTP/1.1\r\nHost: x\r\n\r\n").as_bytes()).unwrap();
    connection.read_to_string(&mut response).unwrap();
    response
}

/// The sum over all threads.
fn metric(address: &str, name: &str) -> f64 {
    let page = get(address, "/metrics");
    let samples = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
    samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn a_signal_lets_the_open_call_finish_and_exits_0() {
    for signal in [Signal::INT, Signal::TERM] {
        let (mut server, metrics) = with_metrics("--threads 2 --drain-timeout 60s");
        let sleep = 700_000_000_u64.to_le_bytes();
        let mut caller = server.client("call", "2");
        caller.0.stdin.take().unwrap().write_all(&sleep).unwrap();
        eventually(|| metric(&metrics, "rondo_requests_total") == 1.0);
        server.process.signal(signal);
        assert_eq!(caller.finish(&[]).ok().0.stdout, sleep);
        server.process.finish(&[]).ok();
    }
}

#[test]
fn a_drain_that_takes_too_long_is_cut_short() {
    let (mut server, metrics) = with_metrics("--drain-timeout 50ms");
    let mut caller = server.client("bench", "--workload sleep --work 10s --calls 1");
    eventually(|| metric(&metrics, "rondo_requests_deferred") == 1.0);
    server.process.signal(Signal::TERM);
    server.process.finish(&[]).exits(0, "drain timed out");
    caller.finish(&[]).exits(1, "aborted");
}

#[test]
fn metrics_count_what_was_served() {
    let (server, metrics) = with_metrics("--threads 2");
    server.run("bench", "--calls 1000 --sessions 8").ok();
    server.run("kv", "put key value").ok();
    eventually(|| metric(&metrics, "rondo_requests_total") == 1001.0);
    assert_eq!(metric(&metrics, "rondo_kv_keys"), 1.0);
    let page = get(&metrics, "/metrics");
    assert!(page.starts_with("HTTP/1.1 200 OK\r\n"));
    assert!(page.contains("\n# TYPE rondo_requests_total counter\n"));
    assert!(page.contains("\nrondo_drops_total{thread=\"1\",reason=\"crc\"} 0\n"));
    assert!(get(&metrics, "/other").starts_with("HTTP/1.1 404"));
}

#[test]
fn an_address_in_use_and_a_session_too_many_are_named() {
    let server = Server::start("--max-sessions 3");
    rondo(&format!("serve --listen {}", server.address)).exits(1, "in use");
    server.run("bench", "--sessions 4 --calls 10").exits(1, "session");
}

#[test]
fn clients_that_never_finish_their_request_keep_no_scrape_waiting() {
    // With 30 descriptors, the stalled clients use them all up.
    for (limit, stalled) in [("-n 1024", 100), ("-n 30", 30)] {
        let (server, metrics) = metrics_of(Server::limited(limit, "--metrics 127.0.0.1:0"));
        let stall = |_| {
            let mut connection = TcpStream::connect(&metrics).unwrap();
            connection.write_all(b"GET /met").unwrap();
            connection
        };
        let _stalled = Vec::from_iter((0..stalled).map(stall));
        server.run("bench", "--calls 10").ok();
        assert_eq!(metric(&metrics, "rondo_requests_total"), 10.0, "{limit}");
    }
}
