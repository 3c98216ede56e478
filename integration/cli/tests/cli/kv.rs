//! `rondo kv`.

use serde_json::json;

use crate::support::Server;

#[test]
fn each_operation_prints_its_result() {
    let server = Server::start("");
    let kv = |args| server.run("kv", args);
    assert_eq!(kv("get colour").exits(1, "not found").text(), "");
    assert_eq!(kv("put colour green").ok().text(), "");
    assert_eq!(kv("get colour").ok().text(), "green");
    assert_eq!(kv("incr n").ok().text(), "1\n");
    assert_eq!(kv("incr n -5").ok().text(), "-4\n");
    assert_eq!(kv("mget n missing colour").ok().text(), "-4\n\ngreen\n");
    assert_eq!(kv("mget n missing --json").ok().json()["values"], json!(["-4", null]));
    kv("incr colour").exits(1, "not a counter");
    kv("incr n many").exits(2, "not a 64-bit integer");
    kv("get one two").exits(2, "unexpected argument");
    assert_eq!(kv("del colour --json").ok().json()["deleted"], true);
    assert_eq!(kv("del colour --json").ok().json()["deleted"], false);
}

#[test]
fn binary_values_survive_and_a_full_store_refuses() {
    let server = Server::start("--kv-memory 1MiB");
    let value: Vec<u8> = (0..=255).cycle().take(600_000).collect();
    server.client("kv", "put first").finish(&value).ok();
    server.client("kv", "put second").finish(&value).exits(1, "the store is full");
    assert!(server.run("kv", "get first").ok().0.stdout == value);
}

#[test]
fn increments_through_loss_and_duplication_each_count_once() {
    let server = Server::start("--threads 2");
    let load = "--workload incr --calls 100,000 --in-flight 256 --sessions 4 --json";
    let report = server.run("bench", &format!("{load} --loss 10% --duplicate 10%")).ok().json();
    assert_eq!((&report["calls"], &report["errors"]), (&json!(100_000), &json!(0)));
    assert!(report["retransmits"].as_u64().unwrap() > 0);
    assert_eq!(server.run("kv", "get counter").ok().text(), "100000");
}

#[test]
fn a_timed_run_of_increments_reports_every_one() {
    let server = Server::start("");
    let report = server.run("bench", "--workload incr --duration 100ms --json").ok().json();
    assert_eq!(server.run("kv", "get counter").ok().text(), report["calls"].to_string());
}
