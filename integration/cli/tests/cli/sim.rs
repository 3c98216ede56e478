//! `rondo sim`, and the figures that it reports.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use rondo_cli::sim::{Outcome, Scenario};
use serde_json::Value;

fn sim(args: &str, input: &str) -> Output {
    let mut child = Command::new(env!("CARGO_BIN_EXE_rondo"))
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .arg("sim")
        .args(args.split(' '))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

fn json(args: &str, input: &str) -> Value {
    let output = sim(&format!("{args} --json"), input);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn run(text: &str) -> Outcome {
    text.parse::<Scenario>().unwrap().run().unwrap()
}

#[track_caller]
fn assert_near(value: f64, expected: f64, share: f64) {
    assert!((value - expected).abs() <= expected.abs() * share, "{value} is not near {expected}");
}

#[test]
fn an_incast_reports_its_figures_and_settings_and_a_seed_decides_them() {
    let incast =
        |seed| json(&format!("incast --senders 8 --duration 4ms --loss 1% --seed {seed}"), "");
    let report = incast(7);
    for field in ["utilization", "rtt_p50_us", "rtt_p99_us", "jain"] {
        assert!(report[field].as_f64().unwrap() > 0.5, "{field} in {report}");
    }
    assert_near(report["drop_fraction"].as_f64().unwrap(), 0.01, 0.3);
    assert_eq!([&report["settings"]["senders"], &report["settings"]["seed"]], [8, 7]);
    assert_eq!(report, incast(7));
    assert_ne!(report["utilization"], incast(8)["utilization"]);
}

#[test]
fn a_transfer_counts_from_the_connect_until_the_server_holds_the_request() {
    let report = json("transfer --size 100 --rtt 1ms --repeat 9", "");
    assert_near(report["completion_us"].as_f64().unwrap(), 1500.0, 0.001);
    // The handshake, and a round trip for each call.
    assert_near(report["goodput_gbps"].as_f64().unwrap(), 9.0 * 800.0 / 10e6, 0.001);
}

#[test]
fn utilization_counts_headers_and_only_first_copies() {
    let limited = "duration = '6ms'\n[[flow]]\nmax_rate = '5Gbit'\nsize = '1MB'\n";
    let clean = run(limited);
    assert_near(clean.utilization, 0.2, 0.01);
    assert_near(clean.goodput_gbps, 5.0 * 1424.0 / 1514.0, 0.01);
    let doubled = run(&format!("{limited}[[fault]]\nduplication = 1"));
    assert_near(doubled.utilization, 0.2, 0.01);
    assert!(doubled.flows[0].duplicate_bytes > 3_000_000);
}

#[test]
fn jain_shows_an_unequal_share() {
    let outcome =
        run("duration = '6ms'\n[[flow]]\nmax_rate = '1Gbit'\n[[flow]]\nmax_rate = '3Gbit'");
    assert_near(outcome.jain, 16.0 / 20.0, 0.01);
}

#[test]
fn poisson_load_comes_at_its_rate_with_its_sizes() {
    let text = "duration = '40ms'\n[[flow]]\nsenders = 3\nload = '10%'\nsizes = 'a'";
    let scenario = Scenario::parse(text.as_bytes(), |_| Ok("size,weight\n1KB,3\n9KB,1".into()));
    let outcome = scenario.unwrap().run().unwrap();
    assert_near(outcome.goodput_gbps, 2.5, 0.08);
    let [small, large] = [0, 1].map(|index| outcome.flows[0].by_size[index].times);
    assert_near(small.count as f64 / large.count as f64, 3.0, 0.15);
    assert!(small.p50_us < large.p50_us);
}

#[test]
fn each_fault_shows_in_the_timeline_and_passes() {
    let outcome = Scenario::load(Path::new("scenarios/faults.toml")).unwrap().run().unwrap();
    let flowing = |millis: f64| {
        let at = outcome.timeline.iter().find(|at| at.time_us >= millis * 1e3).unwrap();
        [at.flows_gbps[0] > 0.0, at.flows_gbps[1] > 0.0]
    };
    let expected = [[true, true], [false, true], [false, false], [true, true]];
    assert_eq!([8.0, 20.0, 35.0, 199.0].map(flowing), expected);
    assert!(outcome.flows[0].first_error.as_ref().unwrap().contains("restarted"));
}

#[test]
fn every_sample_scenario_loads() {
    let paths = std::fs::read_dir("scenarios").unwrap().map(|entry| entry.unwrap().path());
    let scenarios = paths.filter(|path| path.extension().is_some_and(|end| end == "toml"));
    let loaded: Vec<_> = scenarios.map(|path| Scenario::load(&path).unwrap()).collect();
    assert!(loaded.len() >= 5);
}

#[test]
fn a_replay_gives_the_known_averages() {
    let report = json("timely - --preset patched --alpha 0.48", "rtt_us\n351\n50\n352\n83\n86\n");
    for (index, expected) in [0.0, -144.48, 69.83, -92.81, -46.82].into_iter().enumerate() {
        assert_near(report["samples"][index]["rtt_diff_us"].as_f64().unwrap(), expected, 1e-4);
    }
}

#[test]
fn each_command_draws_its_plot() {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sim-plot.svg");
    for (args, label) in [
        ("incast --senders 2 --duration 1ms", "switch queue (KB)"),
        ("transfer --size 0", "RTT (µs)"),
        ("rc3 --sizes 10KB,200KB", "100 KB"),
        ("timely scenarios/rtts.csv", "rate (Gbit/s)"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rondo"));
        let output = command.arg("sim").args(args.split(' ')).arg("--plot").arg(&path).output();
        assert!(output.unwrap().status.success(), "{args}");
        assert!(std::fs::read_to_string(&path).unwrap().contains(label), "{args}");
    }
}

#[test]
fn a_failure_names_its_cause_and_sets_the_status() {
    for (args, input, status, cause) in [
        ("incast --senders 0", "", 2, "--senders must be from 1"),
        ("transfer --repeat 0", "", 2, "--repeat must be from 1"),
        ("transfer --loss 1", "", 1, "1 of 1 simulated calls failed"),
        ("timely scenarios/rtts.csv --beta 2", "", 2, "`beta`"),
        ("run missing.toml", "", 1, "missing.toml: "),
        ("run -", "[[flow]]\nspeed = 1", 1, "line 2: unknown key `speed`"),
    ] {
        let output = sim(args, input);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{args}: {message}");
        assert!(message.contains(cause) && output.stdout.is_empty(), "{args}: {message}");
    }
}
