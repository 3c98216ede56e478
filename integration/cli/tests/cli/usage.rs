//! Help, wrong usage, and the commands that need no server.

use crate::support::rondo;

#[test]
fn wrong_usage_exits_2_and_says_why() {
    for (args, message) in [
        ("", "Usage"),
        ("bench", "--local"),
        ("bench 127.0.0.1:1 --local udp", "cannot be used with"),
        ("bench --local udp --calls 1 --duration 1s", "cannot be used with"),
        ("bench --local udp --size 4M", "ambiguous"),
        ("bench --local udp --duration 5", "ambiguous"),
        ("bench --local udp --loss 10", "10%"),
        ("bench --local udp --in-flight 0", "at least 1"),
        ("bench --local udp --sockets 0", "at least 1"),
        ("bench --local udp --sockets 8 --sessions 7", "raise --sessions to 8"),
        ("bench --local udp --sockets 8 --sessions 16 --in-flight 8", "raise --in-flight to 16"),
        ("bench --local memif --sockets 2", "for kernel UDP"),
        ("bench 127.0.0.1:1 --transport dpdk --sockets 2", "for kernel UDP"),
        ("bench --local udp --size 65MiB", "limit of 64 MiB"),
        ("bench --local udp --workload incr --size 1", "echo"),
        ("bench --local udp --corrupt 1%", "--crc"),
        ("bench --local udp --rc3-dscp 1,2,3", "four values"),
        ("call localhost echo", "host:port"),
        ("call 127.0.0.1:1 shout", "echo"),
        ("serve --listen 127.0.0.1:0 --max-message 2GiB", "max_message"),
        ("serve --listen 127.0.0.1:0 --ip 10.0.0.1/24", "--transport dpdk"),
        ("serve --listen 127.0.0.1:0 --threads 2 --cores 0", "one core for each"),
    ] {
        assert_eq!(rondo(args).exits(2, message).text(), "", "{args}");
    }
}

#[test]
fn every_command_has_examples_and_completions() {
    let script = rondo("completions bash").ok();
    for command in ["demo", "serve", "call", "kv", "bench", "doctor"] {
        assert!(
            rondo(&format!("{command} --help")).ok().text().contains(&format!("  rondo {command}"))
        );
        assert!(script.text().contains(command));
    }
}

#[test]
fn the_reference_names_every_flag() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/cli.md");
    let reference = std::fs::read_to_string(path).unwrap();
    for command in ["serve", "call", "kv", "bench", "doctor"] {
        let help = rondo(&format!("{command} -h")).ok();
        let flags = help.text().lines().filter_map(|line| line.split_whitespace().next());
        for flag in flags.filter(|word| word.starts_with("--")) {
            assert!(reference.contains(&format!("`{flag}")), "docs/cli.md lacks {flag}");
        }
    }
}

#[test]
fn the_doctor_gives_a_remedy_for_whatever_is_not_well() {
    let report = rondo("doctor --json").ok().json();
    let findings = report["findings"].as_array().unwrap();
    for check in ["clock", "UDP GSO", "receive buffer", "hugepages", "DPDK"] {
        assert!(findings.iter().any(|finding| finding["check"] == check), "{check}");
    }
    for finding in findings {
        assert_eq!(finding["status"] == "ok", finding["remedy"].is_null(), "{finding}");
    }
}

#[test]
fn logs_go_to_standard_error_when_asked_for() {
    let run = "bench --local udp --calls 1 --peer-timeout 60s --json";
    assert_eq!(rondo(&format!("{run} -vv")).exits(0, "connected").json()["calls"], 1);
}
