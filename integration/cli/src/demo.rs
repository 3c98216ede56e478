//! `rondo demo`: a short tour, in which each step is a run of `rondo bench --local`.

use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::bench::report::{call_rate, digits, latency};
use crate::output::{self, Format};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  rondo demo\n  rondo demo --json")]
pub(crate) struct Args {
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

pub(crate) fn run(Args { format }: Args) -> anyhow::Result<()> {
    let say = |text: String| if format.json { Ok(()) } else { output::line(text) };
    let links =
        [("udp", "Kernel UDP on loopback"), ("memif", "DPDK on shared memory (memif; no NIC)")];
    let links = if cfg!(feature = "dpdk") { &links[..] } else { &links[..1] };
    say("A server and a client, each a process on a core of its own. Every reply is checked."
        .into())?;
    let mut runs = Vec::new();
    for (link, title) in links {
        say(format!("\n{title}"))?;
        for Step { name, flags, describe } in STEPS {
            let arguments = format!("bench --local {link} {flags}");
            let mut report = bench(&arguments).with_context(|| format!("`rondo {arguments}`"))?;
            let exact = report["counter"].is_null() || report["counter"] == report["calls"];
            ensure!(exact, "`rondo {arguments}` left the counter at {}", report["counter"]);
            let text = describe(&|field| report[field].as_f64().unwrap_or(f64::NAN));
            say(format!("  {name:11} {text}"))?;
            report["step"] = json!(name);
            runs.push(report);
        }
    }
    if format.json {
        let links: Vec<_> = links.iter().map(|(link, _)| link).collect();
        return output::line(json!({ "runs": runs, "settings": { "links": links } }));
    }
    if cfg!(debug_assertions) {
        say("\nThis is a debug build: add --release for Rondo's real speed.".into())?;
    }
    say("\nEach line is one run of `rondo bench --local`: see `rondo bench --help`.".into())
}

fn bench(arguments: &str) -> anyhow::Result<Value> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments.split(' ')).arg("--json").stdin(Stdio::null()).stderr(Stdio::inherit());
    let output = command.output()?;
    ensure!(output.status.success(), "it failed ({})", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}
