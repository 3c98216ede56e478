//! `rondo demo`: a short tour, in which each step is a run of `rondo bench`.

use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::bench::report::{call_rate, digits, latency};
use crate::link::Address;
use crate::output::{self, Format};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  rondo demo\n  rondo demo --json\n  rondo demo 10.0.0.1:7400")]
pub(crate) struct Args {
    /// Tour the path to this `rondo serve`, and not this host. It leaves a million keys in the store
    #[arg(value_name = "ADDR")]
    server: Option<Address>,
    #[command(flatten)]
    format: Format,
}

/// Gives a figure of a run's report, by its name.
type Fields<'a> = &'a dyn Fn(&str) -> f64;

struct Step {
    name: &'static str,
    flags: &'static str,
    describe: fn(Fields<'_>) -> String,
}

const STEPS: [Step; 6] = [
    Step {
        name: "latency",
        flags: "--in-flight 1 --duration 500ms",
        describe: |field| {
            let [p50, p99] = ["p50_us", "p99_us"].map(|name| latency(Some(field(name))));
            format!("{p50} for a 32 B call (p99 {p99})")
        },
    },
    Step {
        name: "call rate",
        flags: "--in-flight 1024 --duration 500ms",
        describe: |field| format!("{} of 32 B", call_rate(field("calls_per_second"))),
    },
    Step {
        name: "bandwidth",
        flags: "--size 4MiB --reply-size 32 --in-flight 2 --duration 500ms",
        describe: |field| format!("{} Gbit/s of 4 MiB requests", digits(field("goodput_gbps"))),
    },
    Step {
        name: "10% loss",
        flags: "--size 1MiB --calls 16 --in-flight 4 --loss 10% --duplicate 5% --reorder 5%",
        describe: |field| {
            let (calls, retransmits) = (field("calls"), field("retransmits"));
            format!(
                "{calls} echoes of 1 MiB match byte for byte, after {retransmits} retransmissions"
            )
        },
    },
    Step {
        name: "KV counter",
        flags: "--workload incr --calls 10000 --in-flight 256 --loss 10% --duplicate 10%",
        describe: |field| {
            format!(
                "{} incr calls through 10% loss leave it at {}",
                field("calls"),
                field("counter")
            )
        },
    },
    Step {
        name: "KV YCSB-B",
        flags: "--workload ycsb-b --in-flight 1024 --duration 500ms",
        describe: |field| format!("{} on a million keys", call_rate(field("calls_per_second"))),
    },
];

pub(crate) fn run(Args { server, format }: Args) -> anyhow::Result<()> {
    let say = |text: String| if format.json { Ok(()) } else { output::line(text) };
    let local =
        [("udp", "Kernel UDP on loopback"), ("memif", "DPDK on shared memory (memif; no NIC)")];
    let (links, setting) = match &server {
        Some(server) => (&[("udp", "Kernel UDP")][..], format!("A client of {server}.")),
        None => (
            if cfg!(feature = "dpdk") { &local[..] } else { &local[..1] },
            "A server and a client, each a process on a core of its own.".into(),
        ),
    };
    say(format!("{setting} Every reply is checked."))?;
    // A server that has been toured before has counted already.
    let count_on = |server| rondo(&format!("kv {server} incr counter 0"));
    let counted =
        server.as_ref().map(count_on).transpose()?.and_then(|report| report["value"].as_i64());
    let mut runs = Vec::new();
    for (link, title) in links {
        let target = server.as_ref().map_or(format!("--local {link}"), Address::to_string);
        say(format!("\n{title}"))?;
        for Step { name, flags, describe } in STEPS {
            let arguments = format!("bench {target} {flags}");
            let mut report = rondo(&arguments)?;
            let expected = report["calls"].as_i64().map(|calls| calls + counted.unwrap_or(0));
            let exact = report["counter"].is_null() || report["counter"].as_i64() == expected;
            ensure!(exact, "`rondo {arguments}` left the counter at {}", report["counter"]);
            let text = describe(&|field| report[field].as_f64().unwrap_or(f64::NAN));
            say(format!("  {name:11} {text}"))?;
            report["step"] = json!(name);
            runs.push(report);
        }
    }
    if format.json {
        let links: Vec<_> = links.iter().map(|(link, _)| link).collect();
        return output::line(
            json!({ "runs": runs, "settings": { "links": links, "server": server } }),
        );
    }
    if cfg!(debug_assertions) {
        say("\nThis is a debug build: add --release for Rondo's real speed.".into())?;
    }
    say("\nEach line is one run of `rondo bench`: see `rondo bench --help`.".into())
}

fn rondo(arguments: &str) -> anyhow::Result<Value> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments.split(' ')).arg("--json").stdin(Stdio::null()).stderr(Stdio::inherit());
    let output = command.output().with_context(|| format!("cannot run `rondo {arguments}`"))?;
    ensure!(output.status.success(), "`rondo {arguments}` failed ({})", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}
