//! One figure from one run of a program, and the method that makes such figures comparable.

use std::collections::hash_map::{Entry, HashMap};
use std::process::Command;

use anyhow::{Context, bail};

use crate::tools::Tools;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Program {
    /// `rondo bench --local`.
    Rondo,
    /// This program's `yardstick` command.
    Yardstick,
    MemifFloor,
    Peers,
    Grpc,
}

/// A field of the JSON object that a run prints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    Rate,
    Goodput,
    Median,
    Tail,
    ServerCpu,
    ServerMemory,
    ClientMemory,
}

impl Figure {
    fn field(self) -> &'static str {
        match self {
            Self::Rate => "calls_per_second",
            Self::Goodput => "goodput_gbps",
            Self::Median => "p50_us",
            Self::Tail => "p99_us",
            Self::ServerCpu => "server_cpu",
            Self::ServerMemory => "server_peak_bytes",
            Self::ClientMemory => "client_peak_bytes",
        }
    }

    pub fn show(self, value: f64) -> String {
        match self {
            Self::Rate if value >= 1e6 => format!("{} M/s", digits(value / 1e6)),
            Self::Rate => format!("{} k/s", digits(value / 1e3)),
            Self::Goodput => format!("{} Gbit/s", digits(value)),
            Self::Median | Self::Tail => format!("{} µs", digits(value)),
            Self::ServerCpu => format!("{}% of a core", digits(value * 100.0)),
            Self::ServerMemory | Self::ClientMemory => {
                format!("{} MiB", digits(value / f64::from(1 << 20)))
            }
        }
    }

    /// The machine's noise only ever makes a run worse, and the very best may be a fluke.
    fn second_best(self, mut runs: Vec<f64>) -> f64 {
        runs.sort_by(f64::total_cmp);
        if matches!(self, Self::Rate | Self::Goodput) {
            runs.reverse();
        }
        runs[1.min(runs.len() - 1)]
    }
}

/// `value` to three significant digits, or all of its whole ones.
pub fn digits(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

#[derive(Clone, Debug)]
pub struct Probe {
    pub program: Program,
    pub args: String,
    pub figure: Figure,
    /// Whether the server is meant to refuse some calls. A wrong reply still fails the run.
    pub overloads: bool,
}

impl Probe {
    pub fn new(program: Program, args: impl Into<String>, figure: Figure) -> Self {
        Self { program, args: args.into(), figure, overloads: false }
    }

    pub fn rondo(args: impl Into<String>, figure: Figure) -> Self {
        Self::new(Program::Rondo, args, figure)
    }

    pub fn needs_dpdk(&self) -> bool {
        self.program == Program::MemifFloor || self.args.starts_with("memif")
    }
}

pub struct Runner {
    pub tools: Tools,
    pub rounds: u32,
    pub seconds: f64,
    pub verbose: bool,
}

impl Runner {
    /// Runs the probes in turn, round after round, so that a change in the machine meets them all
    /// alike. Gives the second best of each.
    pub fn compare(&self, probes: &[&Probe]) -> anyhow::Result<Vec<f64>> {
        let mut runs = vec![Vec::new(); probes.len()];
        for _ in 0..self.rounds {
            // Figures of the same command, such as its p50 and p99, come from the same run.
            let mut reports = HashMap::new();
            for (probe, runs) in probes.iter().zip(&mut runs) {
                let report = match reports.entry((probe.program, &probe.args)) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(self.run(probe)?),
                };
                let field = probe.figure.field();
                let value =
                    report[field].as_f64().with_context(|| format!("no {field} in {report}"))?;
                if self.verbose {
                    eprintln!("{:?} {}: {}", probe.program, probe.args, probe.figure.show(value));
                }
                runs.push(value);
            }
        }
        Ok(probes.iter().zip(runs).map(|(probe, runs)| probe.figure.second_best(runs)).collect())
    }

    fn run(&self, probe: &Probe) -> anyhow::Result<serde_json::Value> {
        let mut command = self.command(probe)?;
        let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let only_refusals = probe.overloads && report["errors"] == report["overloaded"];
        if !report.is_object() || !(output.status.success() || only_refusals) {
            let messages = String::from_utf8_lossy(&output.stderr);
            bail!("{command:?} failed ({}): {}", output.status, messages.trim());
        }
        Ok(report)
    }

    fn command(&self, probe: &Probe) -> anyhow::Result<Command> {
        let (args, seconds) = (&probe.args, self.seconds);
        let bounded = args.contains("--calls") || args.contains("--duration");
        let (program, args) = match probe.program {
            Program::Rondo if bounded => {
                (&self.tools.rondo, format!("bench --json --local {args}"))
            }
            Program::Rondo => {
                (&self.tools.rondo, format!("bench --json --local {args} --duration {seconds}s"))
            }
            Program::Yardstick => {
                (&std::env::current_exe()?, format!("yardstick {args} --seconds {seconds}"))
            }
            Program::MemifFloor => {
                let [server, client] = rondo_compare::pair::cores()?;
                (&self.tools.memif_floor, format!("{args} {seconds} {server} {client}"))
            }
            Program::Peers => (&self.tools.peers, format!("{args} --seconds {seconds}")),
            Program::Grpc => (&self.tools.grpc, format!("{args} --seconds {seconds}")),
        };
        let mut command = Command::new(program);
        command.args(args.split_whitespace());
        Ok(command)
    }
}

#[test]
fn the_second_best_depends_on_which_way_is_better() {
    let runs = vec![3.0, 9.0, 1.0, 7.0, 5.0];
    assert_eq!(Figure::Rate.second_best(runs.clone()), 7.0);
    assert_eq!(Figure::Median.second_best(runs), 3.0);
    assert_eq!(Figure::Rate.second_best(vec![4.0]), 4.0);
}
