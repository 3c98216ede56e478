//! A seeded simulation of whole clusters, which checks the contract under faults.
//!
//! A seed draws the network, each endpoint's settings, the workload and the faults. A hostile phase
//! checks that nothing wrong happens. A healed phase then demands that everything finishes, that
//! fresh calls succeed, and that every resource comes back.
//!
//! `CHAOS_SEEDS` picks other seeds than the usual ones. A lone seed also prints its story:
//!
//! ```sh
//! CHAOS_SEEDS=0..100000 cargo test --profile quick -p rondo-rpc --test chaos seeds -- --nocapture
//! CHAOS_SEEDS=1234 cargo test -p rondo-rpc --test chaos tls_seeds -- --nocapture
//! ```

mod cluster;
mod dice;
mod healed;
mod hostile;
mod ledger;
mod mix;
mod plan;
mod service;
mod streams;
mod tally;
mod tls;

use std::ops::Range;
use std::thread;

use cluster::Cluster;
use plan::Sessions;
use tally::Tally;

const USUAL_SEEDS: Range<u64> = 0..1000;
/// Fewer, as handshakes make them slower.
const USUAL_TLS_SEEDS: Range<u64> = 1000..1400;
/// These seeds make only plain calls, as headers or streams would lead them elsewhere.
const RARE_STATES: [(u64, Sessions, &str); 5] = [
    (32_995, Sessions::Plain, "a callee's clock jumps past a deadline"),
    (55_264, Sessions::Plain, "a callee refuses a call as expired while its caller still waits"),
    (38_010, Sessions::Plain, "a black hole meets a short timeout and the lowest rate"),
    (62_956, Sessions::Plain, "an unused grant takes up the whole receive queue"),
    (88_642, Sessions::Protected, "a demand comes after its withdrawal"),
];

/// Gives `None` if a check failed, which the panic's message has then explained.
fn run(seed: u64, sessions: Sessions, tells_story: bool) -> Option<Tally> {
    let simulate = move || {
        let mut cluster = Cluster::new(seed, sessions, tells_story);
        hostile::run(&mut cluster);
        healed::run(&mut cluster);
        cluster.finish()
    };
    // Endpoints keep a buffer cache for each thread, which must not carry over between seeds.
    thread::Builder::new().name(format!("seed {seed}")).spawn(simulate).unwrap().join().ok()
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("CHAOS_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("CHAOS_SEEDS must be N or FROM..TO");
    Some(match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&text)..number(&text) + 1,
    })
}

#[test]
fn plain_seeds_keep_the_contract() {
    run_seeds(USUAL_SEEDS, Sessions::Plain);
}

#[test]
fn tls_seeds_keep_the_contract() {
    run_seeds(USUAL_TLS_SEEDS, Sessions::Protected);
}

fn run_seeds(usual: Range<u64>, sessions: Sessions) {
    let seeds = chosen_seeds().unwrap_or(usual.clone());
    let (mut tally, mut failed) = (Tally::default(), Vec::new());
    for seed in seeds.clone() {
        match run(seed, sessions, seeds.end - seeds.start == 1) {
            Some(one) => tally.merge(&one),
            None => failed.push(seed),
        }
        if failed.len() == 10 {
            break;
        }
    }
    println!("{tally}");
    assert!(failed.is_empty(), "seeds {failed:?} failed: replay one with CHAOS_SEEDS=N");
    if seeds.end - seeds.start >= usual.end - usual.start {
        tally.assert_hard_paths_were_reached(sessions);
    }
}

#[test]
fn a_replay_gives_the_same_result() {
    for (seed, sessions) in
        (0..10).flat_map(|seed| [(seed, Sessions::Plain), (seed, Sessions::Protected)])
    {
        let result = || run(seed, sessions, false).unwrap();
        assert_eq!(result(), result(), "seed {seed}, {sessions:?}");
    }
}

#[test]
fn seeds_that_reach_rare_states_keep_the_contract() {
    for (seed, sessions, state) in RARE_STATES {
        assert!(run(seed, sessions, false).is_some(), "{state}");
    }
}
