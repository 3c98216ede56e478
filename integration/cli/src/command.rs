//! The top of the command line, and the dispatch to each command.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::{logging, output, sim};

/// Reliable RPC over UDP for datacenters.
#[derive(Parser)]
#[command(name = "rondo", version)]
struct Cli {
    /// Log more to standard error: -v for info, -vv for debug. RONDO_LOG overrides it
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the endpoint on a simulated network
    Sim(sim::Args),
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
