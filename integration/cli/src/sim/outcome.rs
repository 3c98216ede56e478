//! What a run measured.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::plot::{Abscissa, Axis, Chart, Line, Panel};
use crate::units::Size;

/// What a run measured. Figures count from the end of the warm-up unless they say otherwise.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The share of the receivers' links that carried first copies of data, headers included.
    pub utilization: f64,
    /// The same for the busiest link between a rack and the spine, if any flow crosses one.
    pub uplink_utilization: Option<f64>,
    /// First copies of message bytes delivered, in Gbit/s.
    pub goodput_gbps: f64,
    /// The median true network round trip, or zero if there was none.
    pub rtt_p50_us: f64,
    /// Its 99th percentile.
    pub rtt_p99_us: f64,
    /// Jain's index of the goodputs of the senders that sent without pause throughout; 1 if none did.
    pub jain: f64,
    /// The share of the packets at normal priority that were dropped, over the whole run.
    pub drop_fraction: f64,
    /// RC3 fill packets sent, over the whole run.
    pub fill_packets: u64,
    /// How many of them were dropped.
    pub fill_drops: u64,
    /// How long the run lasted. It ends early when no call is left to make or to wait for.
    pub elapsed_us: f64,
    /// The flows, in the scenario's order.
    pub flows: Vec<FlowOutcome>,
    /// The whole run, interval by interval.
    pub timeline: Vec<Interval>,
}

/// What one flow did.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FlowOutcome {
    /// Its name.
    pub name: String,
    /// The goodput of all its senders together.
    pub goodput_gbps: f64,
    /// The goodput of each.
    pub senders_gbps: Vec<f64>,
    /// Calls completed, over the whole run.
    pub calls: u64,
    /// Calls that failed, over the whole run.
    pub errors: u64,
    /// Why the first of them did.
    pub first_error: Option<String>,
    /// Calls still under way when the run ended. They have no completion time.
    pub unfinished: u64,
    /// From the start of its first call, connecting included, until that message had arrived whole.
    pub first_completion_us: Option<f64>,
    /// Message bytes that arrived a second time, over the whole run.
    pub duplicate_bytes: u64,
    /// Message bytes whose first copy came as fill, over the whole run.
    pub fill_bytes: u64,
    /// How often its senders found that fill did harm and backed off, over the whole run.
    pub fill_backoffs: u64,
    /// The completion times of all its messages, if any arrived.
    pub times: Option<Times>,
    /// The same by size, smallest first.
    pub by_size: Vec<SizeTimes>,
}

/// The completion times of the messages of one size.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SizeTimes {
    /// The size.
    pub size: Size,
    /// Their times.
    #[serde(flatten)]
    pub times: Times,
    /// The time of one such message alone on the path, sent at once and at full speed.
    pub unloaded_us: f64,
    /// The median time, as a multiple of that.
    pub slowdown_p50: f64,
    /// The same for the 99th percentile.
    pub slowdown_p99: f64,
}

/// How long some messages took, from the start of the call until they had arrived whole.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Times {
    /// How many there were.
    pub count: u64,
    /// The mean.
    pub mean_us: f64,
    /// The median.
    pub p50_us: f64,
    /// The 99th percentile.
    pub p99_us: f64,
}

/// One interval of a run. Its fields mean what those of the [`Outcome`] do.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Interval {
    /// When it ended.
    pub time_us: f64,
    /// The use of the receivers' links.
    pub utilization: f64,
    /// Each flow's goodput.
    pub flows_gbps: Vec<f64>,
    /// The fairness among the senders.
    pub jain: f64,
    /// The median round trip, if there was one.
    pub rtt_p50_us: Option<f64>,
    /// Its 99th percentile.
    pub rtt_p99_us: Option<f64>,
    /// The longest switch queue on the way to a receiver, at the end of the interval.
    pub queue_bytes: u64,
    /// How much of that queue was fill.
    pub queue_fill_bytes: u64,
}

impl Outcome {
    pub(super) fn chart(&self, title: String) -> Chart<'static> {
        let series = |name: &str, value: &dyn Fn(&Interval) -> Option<f64>| {
            Line::new(name, self.timeline.iter().map(value))
        };
        let flows = self.flows.iter().enumerate();
        let mut rates: Vec<_> = flows
            .map(|(index, flow)| series(&flow.name, &|at| Some(at.flows_gbps[index])))
            .collect();
        if rates.len() > 1 {
            rates.insert(0, series("total", &|at| Some(at.flows_gbps.iter().sum())));
        }
        let rtts = vec![series("median", &|at| at.rtt_p50_us), series("p99", &|at| at.rtt_p99_us)];
        let normal = |at: &Interval| Some((at.queue_bytes - at.queue_fill_bytes) as f64 / 1e3);
        let mut queues = vec![series("normal", &normal)];
        if self.fill_packets > 0 {
            queues.push(series("fill", &|at| Some(at.queue_fill_bytes as f64 / 1e3)));
        }
        let time = Abscissa {
            axis: Axis::Linear("time (ms)"),
            values: self.timeline.iter().map(|at| at.time_us / 1e3).collect(),
        };
        let mut panels = vec![
            time.panel("goodput (Gbit/s)", rates),
            time.panel("RTT (µs)", rtts),
            time.panel("switch queue (KB)", queues),
        ];
        panels.extend(self.slowdown_panel());
        Chart { title: format!("{title} (simulated)"), panels }
    }

    /// Slowdown against message size, if there are several sizes.
    fn slowdown_panel(&self) -> Option<Panel<'static>> {
        let rows = self.flows.iter().flat_map(|flow| &flow.by_size);
        let sizes: BTreeSet<_> = rows.map(|row| row.size).collect();
        let mut lines = Vec::new();
        for flow in self.flows.iter().filter(|flow| !flow.by_size.is_empty()) {
            let rows =
                || sizes.iter().map(|&size| flow.by_size.iter().find(|row| row.size == size));
            let name = |what| {
                if self.flows.len() > 1 {
                    format!("{} {what}", flow.name)
                } else {
                    String::from(what)
                }
            };
            lines.push(Line::new(&name("p50"), rows().map(|row| Some(row?.slowdown_p50))));
            lines.push(Line::new(&name("p99"), rows().map(|row| Some(row?.slowdown_p99))));
        }
        let values = sizes.iter().map(|size| size.bytes() as f64).collect();
        (sizes.len() > 1).then(|| Abscissa { axis: Axis::Sizes, values }.panel("slowdown", lines))
    }

    /// The figures for the whole network, a line each.
    pub(super) fn summary(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "utilization  {:.3} ({:.2} Gbit/s of goodput)",
            self.utilization, self.goodput_gbps
        )?;
        if let Some(utilization) = self.uplink_utilization {
            writeln!(f, "uplink       {utilization:.3} (the busiest)")?;
        }
        writeln!(f, "RTT          p50 {:.1} µs, p99 {:.1} µs", self.rtt_p50_us, self.rtt_p99_us)?;
        writeln!(f, "Jain index   {:.3}", self.jain)?;
        write!(f, "dropped      {:.3}% of packets", self.drop_fraction * 100.0)?;
        if self.fill_packets > 0 {
            write!(f, "\nfill         {} packets, {} dropped", self.fill_packets, self.fill_drops)?;
        }
        Ok(())
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.summary(f)?;
        self.flows.iter().try_for_each(|flow| write!(f, "\n\n{flow}"))
    }
}

impl fmt::Display for FlowOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, goodput_gbps, calls, errors, unfinished, .. } = self;
        write!(f, "{name}: {goodput_gbps:.3} Gbit/s, {calls} calls, {unfinished} unfinished")?;
        if self.fill_backoffs > 0 {
            write!(f, ", fill backed off {} times", self.fill_backoffs)?;
        }
        if let Some(error) = &self.first_error {
            write!(f, ", {errors} failed (the first: {error})")?;
        }
        let Some(all) = self.times else { return Ok(()) };
        write!(
            f,
            "\n        size    calls      mean µs       p50 µs       p99 µs  slowdown p50     p99"
        )?;
        for row in &self.by_size {
            write!(f, "\n{:>12} {}", row.size.to_string(), Columns(row.times))?;
            write!(f, " {:13.1} {:7.1}", row.slowdown_p50, row.slowdown_p99)?;
        }
        if self.by_size.len() > 1 {
            write!(f, "\n{:>12} {}", "all", Columns(all))?;
        }
        Ok(())
    }
}

struct Columns(Times);

impl fmt::Display for Columns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Times { count, mean_us, p50_us, p99_us } = self.0;
        write!(f, "{count:8} {mean_us:12.1} {p50_us:12.1} {p99_us:12.1}")
    }
}
