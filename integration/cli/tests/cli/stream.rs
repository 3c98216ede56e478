//! `rondo stream`, and the headers and the deadline that a handler sees.

use std::io::{Read, Write};

use rustix::process::Signal;
use serde_json::json;

use crate::support::{BAD_NETWORK, PATIENT, Process, Server, rondo};

#[test]
fn it_pipes_more_than_any_message_or_window_through_a_bad_network() {
    let server = Server::start("--max-message 50KB");
    let mut stream = server.client("stream", &format!("echo {BAD_NETWORK}"));
    let input: Vec<u8> = (0..251).cycle().take(6_000_000).collect();
    let (mut stdin, sent) = (stream.0.stdin.take().unwrap(), input.clone());
    let writer = std::thread::spawn(move || stdin.write_all(&sent).unwrap());
    assert!(stream.finish(&[]).ok().0.stdout == input);
    writer.join().unwrap();
}

#[test]
fn each_line_comes_back_at_once_and_the_servers_end_is_an_error() {
    let server = Server::start("--drain-timeout 50ms");
    let mut stream = Process::start(&format!("stream {} echo {PATIENT}", server.address));
    let mut stdin = stream.0.stdin.take().unwrap();
    for line in [b"one\n", b"two\n"] {
        stdin.write_all(line).unwrap();
        let mut echoed = [0; 4];
        stream.0.stdout.as_mut().unwrap().read_exact(&mut echoed).unwrap();
        assert_eq!(echoed, *line);
    }
    server.process.signal(Signal::TERM);
    stream.finish(&[]).exits(1, "the peer aborted the session");
}

#[test]
fn whoami_shows_what_the_handler_saw() {
    let server = Server::start("");
    for command in ["call", "stream"] {
        let seen = server
            .run(command, "whoami --header a=1 --header b=x=y --header a=2 --timeout 100s")
            .ok()
            .json();
        assert_eq!(
            (&seen["headers"], &seen["identity"]),
            (&json!({"a": "1,2", "b": "x=y"}), &json!([]))
        );
        assert!(seen["peer"].as_str().unwrap().starts_with("127.0.0.1:"));
        assert!((1.0..100.1).contains(&seen["seconds_left"].as_f64().unwrap()));
    }
    let unlimited = rondo(&format!("stream {} whoami {PATIENT}", server.address)).ok().json();
    assert_eq!(unlimited["seconds_left"], json!(null));
}

#[test]
fn bad_headers_and_methods_are_named() {
    rondo("call 127.0.0.1:1 echo --header novalue").exits(2, "write KEY=VALUE");
    rondo("stream 127.0.0.1:1 echo --header =value").exits(2, "1 to 255 bytes");
    rondo(&format!("call 127.0.0.1:1 echo --header k={}", "v".repeat(20_000)))
        .exits(2, "over the limit of 16384");
    Server::start("").run("stream", "99").exits(1, "the peer has no method 99");
}

#[test]
fn bench_counts_every_call_and_message_on_each_api() {
    for api in ["raw", "tokio", "node", "channel"] {
        for load in ["--in-flight 50 --sessions 2", "--workload stream --size 3000 --in-flight 3"] {
            let report = rondo(&format!(
                "bench --local udp --api {api} {load} --calls 3000 --wait sleep --json {PATIENT}"
            ))
            .ok()
            .json();
            assert_eq!(
                (&report["calls"], &report["errors"]),
                (&3000.into(), &0.into()),
                "{api} {load}"
            );
            assert_eq!(report["settings"]["api"], api);
        }
    }
    rondo("bench --local udp --api tokio --sockets 2").exits(2, "--api raw");
}
