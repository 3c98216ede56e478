//! `rondo sim transfer`: large calls, one after another, on one new session.

use std::fmt;

use anyhow::{Context, bail};
use rondo::congestion::Timely;
use serde::Serialize;

use super::scenario::{Control, Direction, Fault, Flow, MAX_DURATION, MIN_TIME, Plan};
use super::{Common, NetworkArgs, Outcome, Settings};
use crate::units::{BitRate, Count, Probability, Size, Time};

#[derive(clap::Args, Serialize)]
pub(super) struct Args {
    /// The size of each message
    #[arg(long, default_value = "8MB")]
    size: Size,
    #[command(flatten)]
    #[serde(flatten)]
    network: NetworkArgs,
    /// Lose this share of the packets, in both directions
    #[arg(long, value_name = "P", default_value = "0")]
    loss: Probability,
    /// Lose this share of the RC3 fill besides
    #[arg(long, value_name = "P", default_value = "0")]
    fill_loss: Probability,
    /// How many packets a new session may send before it hears back
    #[arg(long, value_name = "PACKETS", default_value_t = Timely::INITIAL_WINDOW.get())]
    initial_window: u16,
    /// Fill spare bandwidth at low priority
    #[arg(long)]
    rc3: bool,
    /// How many calls to make
    #[arg(long, value_name = "COUNT", default_value = "1")]
    repeat: Count,
    /// Which of a call's messages is the large one
    #[arg(long, value_enum, default_value = "requests")]
    direction: Direction,
    /// The congestion control
    #[arg(long, value_enum, default_value = "timely")]
    cc: Control,
    /// A hard limit on the sender's rate
    #[arg(long, value_name = "RATE")]
    max_rate: Option<BitRate>,
}

#[derive(Serialize)]
struct Report {
    completion_us: f64,
    goodput_gbps: f64,
    elapsed_us: f64,
    drop_fraction: f64,
    fill_packets: u64,
    fill_bytes: u64,
    duplicate_bytes: u64,
    settings: Settings<Args>,
}

/// A plan for `calls` calls of `size`, one after another. `flow` gives the sender's settings.
pub(super) fn plan(network: &NetworkArgs, size: Size, calls: u64, flow: Flow) -> Plan {
    let wire = size.bytes() as f64 * 8e9 / network.link_rate.bits_per_second() as f64;
    let expected = (wire + 4.0 * network.rtt.nanos() as f64) * calls as f64;
    let name = "transfer".into();
    Plan {
        duration: MAX_DURATION,
        interval: Some(Time::from_nanos((expected / 100.0) as u64).clamp(MIN_TIME, MAX_DURATION)),
        network: network.fabric(),
        flows: vec![Flow {
            name,
            size: Some(size),
            calls: Some(calls),
            in_flight: Some(1),
            ..flow
        }],
        ..Plan::default()
    }
}

/// The time of the first call of such a plan, provided that all of them completed.
pub(super) fn completion_us(outcome: &Outcome, calls: u64) -> anyhow::Result<f64> {
    let flow = &outcome.flows[0];
    if let Some(error) = &flow.first_error {
        bail!("{} of {calls} simulated calls failed: {error}", flow.errors);
    }
    let first = flow.first_completion_us.filter(|_| flow.calls == calls);
    first.context("the calls did not end within a simulated day")
}

impl Args {
    fn plan(&self) -> Plan {
        let flow = Flow {
            direction: self.direction,
            cc: self.cc,
            initial_window: Some(self.initial_window),
            max_rate: self.max_rate,
            rc3: self.rc3,
            ..Flow::default()
        };
        let loss =
            Fault { loss: Some(self.loss), fill_loss: Some(self.fill_loss), ..Fault::default() };
        Plan { faults: vec![loss], ..plan(&self.network, self.size, self.repeat.get(), flow) }
    }
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<()> {
    let (outcome, seed) = common.simulate(args.plan())?;
    let flow = &outcome.flows[0];
    let title = format!("Transfer of {}: {}", args.size, args.network);
    let report = Report {
        completion_us: completion_us(&outcome, args.repeat.get())?,
        goodput_gbps: outcome.goodput_gbps,
        elapsed_us: outcome.elapsed_us,
        drop_fraction: outcome.drop_fraction,
        fill_packets: outcome.fill_packets,
        fill_bytes: flow.fill_bytes,
        duplicate_bytes: flow.duplicate_bytes,
        settings: Settings { args, seed },
    };
    common.publish(&report, || outcome.chart(title))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { args: Args { size, network, repeat, rc3, .. }, seed } = &self.settings;
        writeln!(f, "simulated transfer of {repeat} × {size}: {network}, seed {seed}")?;
        writeln!(f, "completion   {:.1} µs for the first, with the handshake", self.completion_us)?;
        writeln!(f, "goodput      {:.3} Gbit/s", self.goodput_gbps)?;
        write!(f, "dropped      {:.3}% of packets", self.drop_fraction * 100.0)?;
        if *rc3 {
            let Self { fill_packets, fill_bytes, .. } = self;
            write!(
                f,
                "\nfill         {fill_packets} packets, which brought {fill_bytes} new bytes"
            )?;
        }
        Ok(())
    }
}
