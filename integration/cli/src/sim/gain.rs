//! `rondo sim rc3`: what RC3 saves on an idle path, by message size.

use std::fmt;

use rondo::congestion::Timely;
use serde::Serialize;

use super::plot::{Abscissa, Axis, Chart, Line};
use super::scenario::{Direction, Flow};
use super::{Common, NetworkArgs, transfer};
use crate::units::Size;

#[derive(clap::Args, Serialize)]
pub(super) struct Args {
    /// The message sizes to try
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "1KB,5KB,10KB,20KB,50KB,100KB,200KB,500KB,1MB,2MB,5MB,10MB,20MB,50MB"
    )]
    sizes: Vec<Size>,
    #[command(flatten)]
    #[serde(flatten)]
    network: NetworkArgs,
    /// How many packets a new session may send before it hears back
    #[arg(long, value_name = "PACKETS", default_value_t = Timely::INITIAL_WINDOW.get())]
    initial_window: u16,
    /// Which of a call's messages is the large one
    #[arg(long, value_enum, default_value = "requests")]
    direction: Direction,
}

#[derive(Serialize)]
struct Row {
    size: Size,
    without_us: f64,
    with_us: f64,
    cut_percent: f64,
}

#[derive(Serialize)]
struct Report {
    sizes: Vec<Row>,
    settings: Args,
}

impl Args {
    fn completion_us(&self, size: Size, rc3: bool, common: &Common) -> anyhow::Result<f64> {
        let flow = Flow {
            direction: self.direction,
            initial_window: Some(self.initial_window),
            rc3,
            ..Flow::default()
        };
        let (outcome, _) = common.simulate(transfer::plan(&self.network, size, 1, flow))?;
        transfer::completion_us(&outcome, 1)
    }
}

pub(super) fn run(mut args: Args, common: &Common) -> anyhow::Result<()> {
    args.sizes.sort();
    let mut sizes = Vec::new();
    for &size in &args.sizes {
        let without_us = args.completion_us(size, false, common)?;
        let with_us = args.completion_us(size, true, common)?;
        sizes.push(Row {
            size,
            without_us,
            with_us,
            cut_percent: 100.0 * (1.0 - with_us / without_us),
        });
    }
    let report = Report { sizes, settings: args };
    common.publish(&report, || report.chart())
}

impl Report {
    fn chart(&self) -> Chart<'static> {
        let line = |name, value: fn(&Row) -> f64| Line::new(name, self.sizes.iter().map(value));
        let saved = line("time saved", |row| row.without_us - row.with_us);
        let values = self.sizes.iter().map(|row| row.size.bytes() as f64).collect();
        let sizes = Abscissa { axis: Axis::Sizes, values };
        Chart {
            title: format!("RC3 on a new session: {} (simulated)", self.settings.network),
            panels: vec![
                sizes.panel("cut in time (%)", vec![line("cut", |row| row.cut_percent)]),
                sizes.panel("time saved (µs)", vec![saved]),
            ],
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "simulated first calls on new sessions: {}", self.settings.network)?;
        write!(f, "        size   without µs  with RC3 µs      cut")?;
        for Row { size, without_us, with_us, cut_percent } in &self.sizes {
            write!(f, "\n{size:>12} {without_us:12.1} {with_us:12.1} {cut_percent:7.1}%")?;
        }
        Ok(())
    }
}
