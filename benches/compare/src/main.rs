//! Measures Rondo beside its floors and peers. See the README beside the manifest.

mod plot;
mod probe;
mod rows;
mod sweeps;
mod tables;
mod tools;
mod yardstick;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use probe::{Probe, Runner};

/// Measures Rondo beside bare echoes and beside what one would otherwise pick.
///
/// It builds what it needs, runs the things compared in turn for several rounds, takes the second
/// best of each, and prints Markdown tables. It exits 1 if a target is missed.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Args {
    /// What to run: a group (speed, everyday, tls, async, stream, grpc, service, peers, sweep, all), or any start of a name in --list
    #[arg(default_values = ["speed", "everyday", "peers"])]
    select: Vec<String>,
    /// Print the names of the selected rows, and run nothing
    #[arg(long)]
    list: bool,
    /// Build what the selected rows need, and run nothing
    #[arg(long)]
    build_only: bool,
    /// Rounds of each measurement [default: 9, and 3 for sweeps]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Seconds that each run measures for
    #[arg(long, default_value_t = 0.5, value_parser = seconds)]
    seconds: f64,
    /// The rondo binary to measure [default: a release build of this checkout]
    #[arg(long, value_name = "PATH")]
    rondo: Option<PathBuf>,
    /// Where the sweeps write their SVG plots
    #[arg(long, value_name = "DIR", default_value = "target/plots")]
    plots: PathBuf,
    /// Leave out whatever needs DPDK, as happens by itself where DPDK is not installed
    #[arg(long)]
    no_dpdk: bool,
    /// Show every run's command and figure on standard error
    #[arg(short, long)]
    verbose: bool,
    #[command(subcommand)]
    alone: Option<Alone>,
}

#[derive(clap::Subcommand)]
enum Alone {
    /// Run one yardstick once
    Yardstick(yardstick::Args),
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|n| (0.01..=60.0).contains(n)).ok_or("give 0.01 to 60 seconds")
}

impl Args {
    fn selects(&self, name: &str) -> bool {
        self.select.iter().any(|start| start == "all" || name.starts_with(start))
    }
}

fn main() -> anyhow::Result<ExitCode> {
    let mut args = Args::parse();
    if let Some(Alone::Yardstick(yardstick)) = args.alone.take() {
        return yardstick::run(yardstick).map(|()| ExitCode::SUCCESS);
    }
    let dpdk = !args.no_dpdk && tools::has_dpdk();
    if !dpdk {
        eprintln!("Leaving out the memif rows, which need DPDK (Debian: libdpdk-dev).");
    }
    let (mut rows, mut peers, mut sweeps) = (rows::all(), tables::peers(), sweeps::all(dpdk));
    rows.retain(|row| args.selects(&row.name) && (dpdk || !row.subject.needs_dpdk()));
    peers.retain(|peer| args.selects(peer.name) && (dpdk || !peer.probes[0].needs_dpdk()));
    sweeps.retain(|sweep| args.selects(sweep.name));
    let names: Vec<&str> = (rows.iter().map(|row| &*row.name))
        .chain(peers.iter().map(|peer| peer.name))
        .chain(sweeps.iter().map(|sweep| sweep.name))
        .collect();
    for start in args.select.iter().filter(|start| *start != "all") {
        let known = names.iter().any(|name| name.starts_with(start));
        anyhow::ensure!(known, "no row starts with `{start}`: see `--list all`");
    }
    if args.list {
        println!("{}", names.join("\n"));
        return Ok(ExitCode::SUCCESS);
    }

    let probes: Vec<&Probe> = (rows.iter().flat_map(rows::Row::probes))
        .chain(peers.iter().flat_map(|peer| &peer.probes))
        .chain(sweeps.iter().flat_map(sweeps::Sweep::probes))
        .collect();
    let tools = tools::Tools::build(&probes, args.rondo, dpdk)?;
    if args.build_only {
        return Ok(ExitCode::SUCCESS);
    }
    let rounds = args.rounds.unwrap_or(9);
    let mut runner = Runner { tools, rounds, seconds: args.seconds, verbose: args.verbose };
    println!("{}; {rounds} rounds of {} s, second best.", tools::machine(), args.seconds);
    let all_met = tables::print_targets(&rows, &runner);
    tables::print_peers(&peers, &runner)?;
    runner.rounds = args.rounds.unwrap_or(3);
    for sweep in &sweeps {
        sweep.run(&runner, &args.plots)?;
    }
    Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
