//! Starts a cluster, and kills its leader or measures it.

use std::time::Duration;

use anyhow::ensure;
use clap::{Parser, ValueEnum};
use rondo_raft::cluster::Cluster;
use rondo_raft::node::{self, ELECTION_TIMEOUT};
use rondo_raft::transport::Transport;
use rondo_raft::{failover, load};

/// A replicated key-value store of three processes, whose log is in memory.
///
/// With no command it starts the cluster, writes, kills the leader, and checks every acknowledged write.
#[derive(Parser)]
struct Args {
    /// What carries the gRPC calls [default: rondo, and both for bench]
    #[arg(long, global = true)]
    transport: Option<Transport>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Measure writes a second and their latency
    Bench {
        /// Rounds of one second for each row. The second best counts
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
        rounds: u8,
    },
    /// Run one empty node on a free port, which it prints, until standard input ends
    #[command(hide = true)]
    Node { id: u64 },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Args { transport, command } = Args::parse();
    let chosen = transport.unwrap_or(Transport::Rondo);
    match command {
        None => demonstrate(chosen).await,
        Some(Command::Bench { rounds }) => {
            bench(
                transport.as_ref().map_or(Transport::value_variants(), std::slice::from_ref),
                rounds,
            )
            .await
        }
        Some(Command::Node { id }) => {
            std::thread::spawn(|| {
                _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
                std::process::exit(0);
            });
            node::run(id, chosen, ([127, 0, 0, 1], 0).into(), |address| println!("{address}")).await
        }
    }
}

async fn demonstrate(transport: Transport) -> anyhow::Result<()> {
    let mut cluster = Cluster::start(&std::env::current_exe()?, transport).await?;
    println!("Three nodes are up, over {}. Their logs are in memory.", transport.flag());

    let failover = failover::run(&mut cluster, 5000).await?;
    let count = failover.acknowledged.len();
    println!(
        "Killed the leader, node {}, after {} acknowledged writes.",
        failover.killed, failover.before
    );
    println!(
        "Every writer had resumed after {} ms. The election timeout is {ELECTION_TIMEOUT:?}.",
        failover.outage.as_millis()
    );

    let missing = failover.missing_from(&cluster.client().scan().await?);
    println!(
        "Node {} leads, and has {} of the {count} acknowledged writes.",
        cluster.leader().await?.id,
        count - missing
    );
    ensure!(missing == 0, "{missing} acknowledged writes are lost");

    let id = cluster.add_empty_follower().await?;
    let (missing, node) =
        (failover.missing_from(&cluster.copy_at(id).await?), cluster.describe(id).await?);
    println!(
        "Node {id} joined empty, took a snapshot in {} messages, and has {} of them.",
        node.snapshot_parts,
        count - missing
    );
    ensure!(missing == 0, "the new node lacks {missing} acknowledged writes");
    Ok(())
}

async fn bench(transports: &[Transport], rounds: u8) -> anyhow::Result<()> {
    println!(
        "Three nodes and the writers share this machine. The log is in memory, and a value has 100 bytes.\n"
    );
    println!("| Writers | Transport | Writes a second | Median | p99 |\n|---|---|---|---|---|");
    for writers in [1, 16, 256] {
        // The transports take turns, so that a change in the machine meets both.
        let mut runs = vec![Vec::new(); transports.len()];
        for _ in 0..rounds {
            for (&transport, runs) in transports.iter().zip(&mut runs) {
                let cluster = Cluster::start(&std::env::current_exe()?, transport).await?;
                runs.push(load::measure(&cluster, writers, Duration::from_secs(1)).await?);
            }
        }
        for (transport, mut runs) in transports.iter().zip(runs) {
            runs.sort_by(|a, b| b.writes_per_second.total_cmp(&a.writes_per_second));
            let run = runs[1.min(runs.len() - 1)];
            let (rate, [median, p99]) =
                (run.writes_per_second, [run.median, run.p99].map(|time| time.as_micros()));
            println!("| {writers} | {} | {rate:.0} | {median} µs | {p99} µs |", transport.flag());
        }
    }
    Ok(())
}
