//! Commands that are given several servers.

use rustix::process::Signal;

use crate::support::{PATIENT, Process, Server, eventually, rondo};

fn counter(server: &Server) -> u64 {
    server.run("kv", "incr counter 0").ok().text().trim().parse().unwrap()
}

#[test]
fn call_and_kv_pass_over_a_server_that_is_not_there() {
    let (server, silent) = (Server::start(""), std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
    let both = format!("{},{}", silent.local_addr().unwrap(), server.address);
    assert_eq!(
        Process::start(&format!("call {both} echo {PATIENT}")).finish(b"hello").ok().text(),
        "hello"
    );
    let report = rondo(&format!("kv {both} incr counter --json {PATIENT}")).ok().json();
    assert_eq!((&report["settings"]["server"], counter(&server)), (&both.into(), 1));

    let none = format!("{0},{0}", silent.local_addr().unwrap());
    rondo(&format!("call {none} echo --peer-timeout 100ms")).exits(1, "no server is available");
    rondo("call 127.0.0.1:1, echo").exits(2, "write host:port");
}

#[test]
fn bench_spreads_its_calls_and_loses_none_to_a_server_that_drains() {
    let [staying, mut leaving] = [(); 2].map(|()| Server::start(""));
    let both = format!("{},{}", staying.address, leaving.address);
    let mut bench = Process::start(&format!(
        "bench {both} --workload incr --rate 2000 --duration 5min --json {PATIENT}"
    ));
    eventually(|| counter(&staying) > 100 && counter(&leaving) > 100);
    leaving.process.signal(Signal::TERM);
    leaving.process.finish(&[]).ok();
    let before = counter(&staying);
    eventually(|| counter(&staying) > before + 200);
    bench.signal(Signal::INT);
    assert_eq!(bench.finish(&[]).exits(1, "interrupted").json()["errors"], 0);
}
