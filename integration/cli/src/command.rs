//! The top of the command line, and the dispatch to each command.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::{bench, call, demo, doctor, kv, logging, output, serve, sim, stream};

/// Reliable RPC over UDP for datacenters.
#[derive(Parser)]
#[command(name = "rondo", version)]
#[command(after_help = "Examples:
  rondo demo
  rondo serve --listen 127.0.0.1:7400
  echo hello | rondo call 127.0.0.1:7400 echo
  rondo bench 127.0.0.1:7400 --in-flight 1024

Exit status: 0 done, 1 failed, 2 wrong usage.")]
struct Cli {
    /// Log more to standard error: -v for info, -vv for debug. RONDO_LOG overrides it
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show latency, call rate, bandwidth, loss recovery and the key-value store on this machine
    Demo(demo::Args),
    /// Serve the built-in methods and the key-value store
    Serve(serve::Args),
    /// Send standard input as one request, and print the reply
    Call(call::Args),
    /// Pipe standard input through one two-way stream to standard output
    Stream(stream::Args),
    /// Get, put, delete or increment a key
    Kv(kv::Args),
    /// Put a server under load, and measure it
    Bench(bench::Args),
    /// Run the endpoint on a simulated network
    Sim(sim::Args),
    /// Check this host, and say what to change
    Doctor(doctor::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(rondo completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name, and returns its exit status: 0 done,
/// 1 failed, 2 wrong usage.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    output::exit_status(logging::start(cli.verbose).and_then(|()| run(cli.command)))
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo(args) => demo::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Call(args) => call::run(args),
        Command::Stream(args) => stream::run(args),
        Command::Kv(args) => kv::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Sim(args) => sim::run(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rondo", &mut script);
            output::write(&script)
        }
    }
}

#[test]
fn the_command_line_is_consistent() {
    Cli::command().debug_assert();
}
