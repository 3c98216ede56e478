//! `rondo sim timely`: a file of RTT samples through Timely's update.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use serde::Serialize;
use timely_cc::{Band, Config, Params, Rate, Sample, State};

use super::Common;
use super::input::{self, RttTrace};
use super::plot::{Abscissa, Axis, Chart, Line};
use crate::output::usage;
use crate::units::{BitRate, Time};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Preset {
    /// Rondo's default, whose thresholds count from the base RTT
    Rondo,
    /// The original algorithm, as published
    Original,
    /// The patched algorithm, as published
    Patched,
    /// The original algorithm with eRPC's parameters
    Erpc,
}

#[derive(clap::Args, Serialize)]
pub(super) struct Args {
    /// A CSV file with a column such as `rtt_us`, and perhaps `time_us`; `-` for standard input
    #[arg(value_name = "FILE.csv")]
    #[serde(skip)]
    file: PathBuf,
    /// The unit of bare numbers whose heading names none
    #[arg(long, value_parser = ["ns", "us", "µs", "ms", "s"])]
    unit: Option<String>,
    /// The algorithm, and the parameters that are not given
    #[arg(long, value_enum, default_value = "rondo")]
    preset: Preset,
    /// The ceiling
    #[arg(long, value_name = "RATE", default_value_t = super::scenario::LINK_RATE)]
    link_rate: BitRate,
    /// The rate before the first sample [default: the link rate]
    #[arg(long, value_name = "RATE")]
    initial_rate: Option<BitRate>,
    /// Subtracted from each sample [default: the least sample for `rondo`, else 0]
    #[arg(long, value_name = "TIME")]
    base_rtt: Option<Time>,
    /// The weight of the newest RTT difference in their average
    #[arg(long)]
    alpha: Option<f64>,
    /// The strength of a decrease
    #[arg(long)]
    beta: Option<f64>,
    /// The additive increase
    #[arg(long, value_name = "RATE")]
    delta: Option<BitRate>,
    /// The low threshold
    #[arg(long, value_name = "TIME")]
    low: Option<Time>,
    /// The high threshold
    #[arg(long, value_name = "TIME")]
    high: Option<Time>,
    /// The delay from which the patched algorithm measures its error
    #[arg(long, value_name = "TIME")]
    reference: Option<Time>,
    /// The averaged RTT difference that counts as a gradient of one
    #[arg(long, value_name = "TIME")]
    min_rtt: Option<Time>,
}

#[derive(Serialize)]
struct Step {
    time_us: Option<f64>,
    rtt_us: f64,
    rtt_diff_us: f64,
    band: &'static str,
    rate_gbps: f64,
}

#[derive(Serialize)]
struct Report {
    final_rate_gbps: f64,
    samples: Vec<Step>,
    settings: Args,
}

fn rate(rate: BitRate) -> Rate {
    Rate::from_bits_per_second(rate.bits_per_second() as f64)
}

fn micros(time: Time) -> f64 {
    time.nanos() as f64 / 1e3
}

impl Args {
    /// The preset with the flags laid over it. The flags not given then show the preset's values.
    fn config(&mut self) -> Config {
        let mut config = match self.preset {
            Preset::Rondo => Config::RONDO,
            Preset::Original => Config::ORIGINAL,
            Preset::Patched => Config::PATCHED,
            Preset::Erpc => Config::ERPC,
        };
        let overlay = |flag: &mut Option<Time>, value: &mut Duration| {
            *value = flag.get_or_insert(Time::from_nanos(value.as_nanos() as u64)).duration();
        };
        overlay(&mut self.low, &mut config.low);
        overlay(&mut self.high, &mut config.high);
        overlay(&mut self.reference, &mut config.reference);
        overlay(&mut self.min_rtt, &mut config.min_rtt);
        config.alpha = *self.alpha.get_or_insert(config.alpha);
        config.beta = *self.beta.get_or_insert(config.beta);
        let delta = BitRate::from_bits_per_second(config.delta.bits_per_second() as u64);
        config.delta = rate(*self.delta.get_or_insert(delta));
        config.max_rate = rate(self.link_rate);
        config
    }

    fn replay(mut self, trace: &RttTrace) -> anyhow::Result<Report> {
        let config = self.config();
        let params = Params::new(&config).map_err(usage)?;
        let relative = self.preset == Preset::Rondo;
        let least = trace.samples().iter().map(|sample| sample.rtt).min().filter(|_| relative);
        let base = self.base_rtt.get_or_insert(least.unwrap_or_default()).duration();
        let mut state = State::new(rate(*self.initial_rate.get_or_insert(self.link_rate)));
        let (mut samples, mut previous) = (Vec::new(), None::<Time>);
        for row in trace.samples() {
            let rtt = row.rtt.duration();
            let delay = rtt.saturating_sub(base);
            let mut sample = Sample::new(delay);
            if let Some((now, before)) = row.time.zip(previous) {
                // The sample scales by its own delay, but an update is due once a whole round trip.
                let share = (now.nanos() - before.nanos()) as f64 / row.rtt.nanos().max(1) as f64;
                sample = sample.with_elapsed(delay.mul_f64(share.min(1.0)));
            }
            if relative {
                sample = sample.with_cycle(rtt);
            }
            (state, previous) = (timely_cc::step(&params, state, sample), row.time);
            samples.push(Step {
                time_us: row.time.map(micros),
                rtt_us: micros(row.rtt),
                rtt_diff_us: state.gradient(&params) * config.min_rtt.as_secs_f64() * 1e6,
                band: match params.band(delay) {
                    Band::Low => "low",
                    Band::Middle => "middle",
                    Band::High => "high",
                },
                rate_gbps: state.rate().bits_per_second() / 1e9,
            });
        }
        let final_rate_gbps = state.rate().bits_per_second() / 1e9;
        Ok(Report { final_rate_gbps, samples, settings: self })
    }
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<()> {
    let name = args.file.display().to_string();
    let bytes = input::read(&args.file).with_context(|| name.clone())?;
    let trace = RttTrace::parse(&bytes, args.unit.as_deref()).context(name)?;
    let report = args.replay(&trace)?;
    common.publish(&report, || report.chart())
}

impl Report {
    fn chart(&self) -> Chart<'static> {
        let line = |name, value: fn(&Step) -> f64| Line::new(name, self.samples.iter().map(value));
        let first = self.samples.first().and_then(|step| step.time_us);
        let x = self.samples.iter().zip(1..).map(|(step, number)| {
            step.time_us.zip(first).map_or(f64::from(number), |(time, first)| time - first)
        });
        let axis = Axis::Linear(if first.is_some() { "time (µs)" } else { "sample" });
        let x = Abscissa { axis, values: x.collect() };
        Chart {
            title: "Timely, replayed".into(),
            panels: vec![
                x.panel("rate (Gbit/s)", vec![line("rate", |s| s.rate_gbps)]),
                x.panel("RTT (µs)", vec![line("sample", |s| s.rtt_us)]),
            ],
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sample     rtt_us  rtt_diff_us  band     rate_gbps")?;
        for (step, number) in self.samples.iter().zip(1..) {
            let Step { rtt_us, rtt_diff_us, band, rate_gbps, .. } = step;
            write!(f, "\n{number:6} {rtt_us:10.2} {rtt_diff_us:12.2}  {band:6} {rate_gbps:11.4}")?;
        }
        Ok(())
    }
}
