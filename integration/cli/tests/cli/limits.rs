//! Too little memory, and more calls than the workers can take.

use crate::support::{PATIENT, Process, Server, rondo};

#[test]
fn requests_that_do_not_fit_in_memory_are_refused_and_the_server_lives_on() {
    // Each thread's heap takes 64 MiB of the address space.
    let server = Server::limited("-v 400000", "--workers 0");
    for sizes in ["--size 64MiB", "--size 8 --reply-size 64MiB"] {
        let report = server
            .run("bench", &format!("{sizes} --sessions 8 --in-flight 8 --calls 8 --json"))
            .json();
        assert!(report["calls"].as_u64() > Some(0), "{report}");
        assert_eq!(report["errors"], report["overloaded"], "{report}");
    }
    let report = server
        .run("bench", "--size 64MiB --reply-size 8 --sessions 8 --in-flight 8 --calls 8 --json")
        .json();
    assert!(report["overloaded"].as_u64() > Some(0), "{report}");
    server.run("bench", "--size 1MiB --calls 10").ok();
}

#[test]
fn a_store_that_outgrows_the_process_is_full() {
    let (server, value) = (Server::limited("-v 400000", "--workers 0"), vec![7; 30_000_000]);
    let put = |key| server.client("kv", &format!("put {key}")).finish(&value);
    let refusal = (0..20).map(put).find(|put| !put.0.status.success()).expect("600 MB were stored");
    let message = String::from_utf8_lossy(&refusal.0.stderr);
    assert!(message.contains("is full") || message.contains("overloaded"), "{message}");
    server.run("kv", "del 0").ok();
}

#[test]
fn a_command_whose_messages_do_not_fit_in_memory_says_so() {
    for command in ["sim transfer --size 1GiB", "bench --local udp --size 1GiB --max-message 1GiB"]
    {
        Process::limited("-v 2000000", command).finish(&[]).exits(1, "not enough memory");
    }
}

#[test]
fn a_binary_value_is_shown_as_json_in_a_few_times_its_size() {
    let (server, value) = (Server::start(""), vec![200; 10_000_000]);
    server.client("kv", "put key").finish(&value).ok();
    let get = format!("kv {} get key --json --timeout 2min {PATIENT}", server.address);
    let shown = Process::limited("-d 60000", &get).finish(&[]).ok();
    assert!(
        shown.text().ends_with(&format!("\"value\":[{}200]}}\n", "200,".repeat(value.len() - 1)))
    );
}

#[test]
fn calls_that_pass_their_timeout_are_counted() {
    let run = |timeout| {
        rondo(&format!(
            "bench --local udp --workload sleep --work 200ms --calls 4 --call-timeout {timeout} --json {PATIENT}"
        ))
    };
    let report = run("20ms").exits(1, "deadline").json();
    assert_eq!([&report["calls"], &report["errors"], &report["timed_out"]], [0, 4, 4]);
    let report = run("1min").ok().json();
    assert_eq!([&report["calls"], &report["timed_out"]], [4, 0]);
    run("0").exits(2, "above zero");
}
