//! `rondo call`.

use std::net::UdpSocket;

use crate::support::{BAD_NETWORK, Server, rondo};

const LIMIT: usize = 64 << 20;

/// The first `len` bytes of a real file, the binary itself, repeated if need be.
fn file(len: usize) -> Vec<u8> {
    let binary = std::fs::read(env!("CARGO_BIN_EXE_rondo")).unwrap();
    let mut bytes = binary.repeat(len.div_ceil(binary.len()));
    bytes.truncate(len);
    bytes
}

#[track_caller]
fn echo(server: &Server, flags: &str, request: &[u8]) {
    let reply = server.client("call", &format!("echo {flags}")).finish(request).ok().0.stdout;
    assert!(reply == request, "{} bytes came back as {} others", request.len(), reply.len());
}

#[test]
fn files_from_empty_to_the_limit_come_back_unchanged() {
    let (server, file) = (Server::start(""), file(LIMIT));
    for len in [0, 1, 1400, 1472, 1473, 65_536, 1_000_003, LIMIT] {
        echo(&server, "", &file[..len]);
    }
}

#[test]
fn they_do_through_loss_duplication_and_reordering() {
    let (server, file) = (Server::start(""), file(LIMIT));
    for len in [0, 1, 1473, 100_000, LIMIT] {
        echo(&server, &format!("{BAD_NETWORK} --fault-seed {len}"), &file[..len]);
    }
}

#[test]
fn they_do_with_each_endpoint_flag() {
    let (server, file) = (Server::start("--rc3 --mtu 9000"), file(300_000));
    for flags in [
        "--corrupt 10% --crc",
        "--rc3 --rc3-dscp 10,10,2,1 --delay 1ms",
        "--mtu 576 --no-pack --cc none",
        "--no-gso",
        "--mtu 9000 --max-rate 1Gbit --wait sleep",
    ] {
        echo(&server, flags, &file);
    }
}

#[test]
fn one_byte_over_either_limit_is_refused_by_name() {
    let server = Server::start("--max-message 1MiB");
    let call = |len| server.client("call", "echo").finish(&vec![7; len]);
    assert_eq!(call(LIMIT + 1).exits(1, "limit of 64 MiB").text(), "");
    assert_eq!(call((1 << 20) + 1).exits(1, "limit of 1 MiB").text(), "");
    echo(&server, "", &file(1 << 20));
}

#[test]
fn a_server_that_never_answers_is_called_unreachable() {
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    rondo(&format!("call {address} echo --timeout 200ms")).exits(1, "unreachable");
    rondo(&format!("call {address} echo --peer-timeout 200ms")).exits(1, "unreachable");
    rondo(&format!("kv {address} get key --timeout 200ms")).exits(1, "unreachable");
    rondo(&format!("bench {address} --peer-timeout 200ms")).exits(1, "unreachable");
}

#[test]
fn a_missing_method_and_a_late_reply_are_told_apart() {
    let server = Server::start("");
    server.run("call", "999").exits(1, "no method 999");
    let ten_seconds = 10_000_000_000_u64.to_le_bytes();
    server.client("call", "2 --timeout 300ms").finish(&ten_seconds).exits(1, "timeout of 300 ms");
}

#[test]
fn a_name_resolves_and_a_capture_holds_the_call() {
    let mut server = Server::start("");
    server.address = server.address.replace("127.0.0.1", "localhost");
    let path = format!("{}/call-{}.pcap", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_rondo"));
    command.args([
        "kv",
        &server.address,
        "incr",
        "a needle",
        "--peer-timeout=60s",
        "--pcap",
        &path,
    ]);
    assert_eq!(command.output().unwrap().stdout, b"1\n");
    assert!(std::fs::read(&path).unwrap().windows(8).any(|bytes| bytes == b"a needle"));
    std::fs::remove_file(path).unwrap();
}
