//! `rondo sim transfer`: large calls, one after another, on one new session.

use std::fmt;

use anyhow::{Context, bail};
use rondo::congestion::Timely;
use serde::Serialize;

use super::scenario::{Control, Direction, Fault, Flow, Plan};
use super::{Common, NetworkArgs, Settings};
use crate::units::{BitRate, Count, Probability, Size, Time};

/// The run ends with its last call, or else after this long.
const PATIENCE: Time = Time::from_nanos(24 * 3600 * 1_000_000_000);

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

impl Args {
    fn plan(&self) -> Plan {
        let flow = Flow {
            name: "transfer".into(),
            direction: self.direction,
            calls: Some(self.repeat),
            size: Some(self.size),
            in_flight: Some(1),
            cc: self.cc,
            initial_window: Some(self.initial_window),
            max_rate: self.max_rate,
            rc3: self.rc3,
            ..Flow::default()
        };
        let loss =
            Fault { loss: Some(self.loss), fill_loss: Some(self.fill_loss), ..Fault::default() };
        let wire = self.size.bytes() as f64 * 8e9 / self.network.link_rate.bits_per_second() as f64;
        let expected = (wire + 4.0 * self.network.rtt.nanos() as f64) * self.repeat.get() as f64;
        Plan {
            duration: PATIENCE,
            interval: Some(Time::from_nanos(((expected / 150.0) as u64).max(1000)).min(PATIENCE)),
            network: self.network.fabric(),
            flows: vec![flow],
            faults: vec![loss],
            ..Plan::default()
        }
    }
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<()> {
    let (outcome, seed) = common.simulate(args.plan())?;
    let flow = &outcome.flows[0];
    if let Some(error) = &flow.first_error {
        bail!("{} of {} simulated calls failed: {error}", flow.errors, args.repeat);
    }
    let completion_us = flow.first_completion_us.filter(|_| flow.calls == args.repeat.get());
    let title = format!("Transfer of {}: {}", args.size, args.network);
    let report = Report {
        completion_us: completion_us.context("the calls did not end within a simulated day")?,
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
