//! Curves over size, sessions and load, in which a cliff would show.

use std::path::Path;

use crate::plot::{self, Axis, Curve};
use crate::probe::{Figure, Probe, Runner};
use crate::tables::print_head;

pub struct Sweep {
    pub name: &'static str,
    title: &'static str,
    x: Axis,
    y: Axis,
    steps: Vec<f64>,
    /// Each curve's label, and its probe at each step.
    curves: Vec<(String, Vec<Probe>)>,
}

impl Sweep {
    fn curve(&mut self, label: String, figure: Figure, args: impl Fn(f64) -> String) {
        let probes = self.steps.iter().map(|&step| Probe::rondo(args(step), figure)).collect();
        self.curves.push((label, probes));
    }

    pub fn probes(&self) -> impl Iterator<Item = &Probe> {
        self.curves.iter().flat_map(|(_, probes)| probes)
    }

    /// Prints the table, and writes the plot into `directory`.
    pub fn run(&self, runner: &Runner, directory: &Path) -> anyhow::Result<()> {
        let figures = runner.compare(&self.probes().collect::<Vec<_>>())?;
        let columns: Vec<&[f64]> = figures.chunks(self.steps.len()).collect();
        let labels = self.curves.iter().map(|(label, _)| &**label);
        println!("\n{}", self.title);
        print_head(&[self.x.title].into_iter().chain(labels.clone()).collect::<Vec<_>>());
        for (index, &step) in self.steps.iter().enumerate() {
            let cells: Vec<String> = (self.curves.iter().zip(&columns))
                .map(|((_, probes), column)| probes[index].figure.show(column[index]))
                .collect();
            println!("| {} | {} |", (self.x.label)(step), cells.join(" | "));
        }
        let curves: Vec<Curve> = (labels.zip(columns))
            .map(|(label, column)| Curve {
                label,
                points: self.steps.iter().copied().zip(column.iter().copied()).collect(),
            })
            .collect();
        std::fs::create_dir_all(directory)?;
        let path = directory.join(self.name.replace('/', "-")).with_extension("svg");
        plot::draw(&path, self.title, &self.x, &self.y, &curves)?;
        eprintln!("Wrote {}", path.display());
        Ok(())
    }
}

fn bytes(size: f64) -> String {
    match size as u64 {
        size @ ..1024 => format!("{size} B"),
        size @ ..0x10_0000 => format!("{} KiB", size >> 10),
        size => format!("{} MiB", size >> 20),
    }
}

fn time(micros: f64) -> String {
    if micros < 1e3 {
        format!("{} µs", plain(micros))
    } else {
        format!("{} ms", plain(micros / 1e3))
    }
}

fn plain(value: f64) -> String {
    match value {
        1e6.. => format!("{} M", value / 1e6),
        1e4.. => format!("{} k", value / 1e3),
        _ => format!("{}", (value * 1e3).round() / 1e3),
    }
}

pub fn all(dpdk: bool) -> Vec<Sweep> {
    let sweep = |name, title, x, y, steps| Sweep { name, title, x, y, steps, curves: Vec::new() };
    let linear = |title| Axis { title, log_base: None, label: plain };
    let log = |title| Axis { title, log_base: Some(10.0), label: plain };
    let mut sizes = sweep(
        "sweep/sizes",
        "Bandwidth against message size",
        Axis { title: "Message size", log_base: Some(2.0), label: bytes },
        linear("Goodput, Gbit/s"),
        [5, 7, 9, 10, 11, 12, 14, 16, 18, 20, 22, 24, 26].map(|power| f64::from(1 << power)).into(),
    );
    let mut sessions = sweep(
        "sweep/sessions",
        "Call rate against sessions, 32 B, 1024 in flight over all",
        log("Sessions"),
        log("Calls per second"),
        vec![1.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0, 20_000.0],
    );
    let mut load = sweep(
        "sweep/load",
        "Latency against offered load, 32 B, open loop",
        log("Offered calls per second"),
        Axis { title: "Latency from the intended send", log_base: Some(10.0), label: time },
        vec![1e4, 1e5, 3e5, 1e6, 2e6, 5e6, 10e6, 15e6, 20e6, 30e6],
    );
    for link in if dpdk { &["udp", "memif"][..] } else { &["udp"] } {
        // About 8 MiB in flight, in 2 to 1024 calls.
        let depth = |size: f64| (f64::from(8 << 20) / size).clamp(2.0, 1024.0);
        sizes.curve(format!("{link} requests"), Figure::Goodput, |size| {
            format!("{link} --size {size} --reply-size 32 --in-flight {}", depth(size))
        });
        sizes.curve(format!("{link} replies"), Figure::Goodput, |size| {
            format!("{link} --size 32 --reply-size {size} --in-flight {}", depth(size))
        });
        sessions.curve(link.to_string(), Figure::Rate, |count| {
            format!("{link} --size 32 --in-flight 1024 --sessions {count}")
        });
        for (name, figure) in [("p50", Figure::Median), ("p99", Figure::Tail)] {
            load.curve(format!("{link} {name}"), figure, |rate| format!("{link} --rate {rate}"));
        }
    }
    vec![sizes, sessions, load]
}
