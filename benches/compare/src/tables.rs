//! The table of targets and the table of peers, as Markdown.

use crate::probe::{Figure, Probe, Program, Runner, digits};
use crate::rows::{Against, DEEP, ONE, REQUESTS, Row, Target};

pub fn print_head(cells: &[&str]) {
    println!("\n| {} |\n|{}", cells.join(" | "), "---|".repeat(cells.len()));
}

/// Prints each row as it is measured, and says whether all met their targets.
pub fn print_targets(rows: &[Row], runner: &Runner) -> bool {
    if !rows.is_empty() {
        print_head(&["Row", "Arguments", "Rondo", "Against", "Result", "Target", ""]);
    }
    let mut all_met = true;
    for row in rows {
        let (cells, met) = match runner.compare(&row.probes()) {
            Ok(figures) => judge(row, &figures),
            Err(error) => {
                eprintln!("{}: {error:#}", row.name);
                ("| | | | FAILED".into(), false)
            }
        };
        println!("| {} | `{}` | {cells} |", row.name, row.subject.args);
        all_met &= met;
    }
    all_met
}

fn judge(row: &Row, figures: &[f64]) -> (String, bool) {
    let show = |index: usize| row.subject.figure.show(figures[index]);
    let (mut against, result, unit) = match &row.against {
        Against::Ratio(name, _) => (format!("{name}: {}", show(1)), figures[0] / figures[1], " ×"),
        Against::Excess(name, _, divisor, unit) => {
            (format!("{name}: {}", show(1)), (figures[0] - figures[1]) / divisor, *unit)
        }
        Against::Nothing => (String::new(), figures[0], ""),
    };
    for (index, (name, _)) in (figures.len() - row.beside.len()..).zip(&row.beside) {
        against += &format!("; {name}: {}", show(index));
    }
    let (target, met) = match row.target {
        Target::AtLeast(bound) => (format!("≥ {bound}"), result >= bound),
        Target::AtMost(bound) => (format!("≤ {bound}"), result <= bound),
        Target::None => {
            return (format!("{} | {against} | {}{unit} | | ", show(0), digits(result)), true);
        }
    };
    let verdict = if met { "met" } else { "MISSED" };
    (format!("{} | {against} | {}{unit} | {target} | {verdict}", show(0), digits(result)), met)
}

/// A line of the peers' table.
pub struct Peer {
    pub name: &'static str,
    title: &'static str,
    /// Latency, rate and bulk.
    pub probes: [Probe; 3],
}

pub fn peers() -> Vec<Peer> {
    let peer = |name, title, program, which: &str| {
        let loads = match program {
            Program::Rondo => [ONE, DEEP, REQUESTS],
            _ => ["latency", "rate", "bulk"],
        };
        let figures = [Figure::Median, Figure::Rate, Figure::Goodput];
        let probe = |i: usize| Probe::new(program, format!("{which} {}", loads[i]), figures[i]);
        Peer { name, title, probes: std::array::from_fn(probe) }
    };
    vec![
        peer("peers/rondo-memif", "Rondo, DPDK memif", Program::Rondo, "memif"),
        peer("peers/rondo-udp", "Rondo, kernel UDP", Program::Rondo, "udp"),
        peer("peers/tcp", "Plain pipelined TCP", Program::Yardstick, "tcp"),
        peer("peers/tarpc", "tarpc", Program::Peers, "tarpc"),
        peer("peers/tonic", "tonic", Program::Peers, "tonic"),
        peer("peers/quinn", "quinn (encrypted)", Program::Peers, "quinn"),
    ]
}

pub fn print_peers(peers: &[Peer], runner: &Runner) -> anyhow::Result<()> {
    if peers.is_empty() {
        return Ok(());
    }
    let probes: Vec<&Probe> = peers.iter().flat_map(|peer| &peer.probes).collect();
    let figures = runner.compare(&probes)?;
    print_head(&["", "32 B, one in flight, p50", "32 B, 1024 in flight", "4 MiB requests"]);
    for (peer, figures) in peers.iter().zip(figures.chunks(3)) {
        let cells = peer.probes.iter().zip(figures).map(|(probe, &value)| probe.figure.show(value));
        println!("| {} | {} |", peer.title, cells.collect::<Vec<_>>().join(" | "));
    }
    Ok(())
}

#[test]
fn a_row_is_judged_on_the_right_side_of_its_target() {
    let rows = crate::rows::all();
    let met =
        |name, figures: &[f64]| judge(rows.iter().find(|r| r.name == name).unwrap(), figures).1;
    assert!(met("speed/udp/rate-1024", &[101.0, 1.0]) && !met("speed/udp/rate-1024", &[99.0, 1.0]));
    assert!(met("speed/udp/latency", &[1.1, 1.0]) && !met("speed/udp/latency", &[1.2, 1.0]));
    assert!(met("service/udp/session-memory-server", &[50e6, 10e6]));
    assert!(!met("service/udp/session-memory-server", &[52e6, 10e6]));
}

#[test]
fn those_beside_a_row_are_shown_and_not_judged() {
    let rows = crate::rows::all();
    let row = rows.iter().find(|row| row.name == "everyday/udp/sockets").unwrap();
    let args: Vec<&str> = row.probes().iter().map(|probe| &*probe.args).collect();
    assert_eq!(args[1..], ["tarpc sockets", "tcp sockets", "udp sockets"]);
    let cells =
        "300 k/s | tarpc: 100 k/s; plain TCP: 400 k/s; bare echo: 500 k/s | 3.00 × | ≥ 3 | met";
    assert_eq!(judge(row, &[3e5, 1e5, 4e5, 5e5]), (cells.into(), true));
}
