//! `rondo sim incast`: many senders through one bottleneck.

use std::fmt;

use serde::Serialize;

use super::scenario::{Control, Direction, Fault, Flow, Plan};
use super::{Common, NetworkArgs, Outcome, Settings};
use crate::units::{Count, Probability, Size, Time};

#[derive(clap::Args, Serialize)]
pub(super) struct Args {
    /// How many hosts send
    #[arg(long, value_name = "COUNT", default_value = "100")]
    senders: Count,
    #[command(flatten)]
    #[serde(flatten)]
    network: NetworkArgs,
    /// What the senders send
    #[arg(long, value_enum, default_value = "requests")]
    direction: Direction,
    /// The congestion control
    #[arg(long, value_enum, default_value = "timely")]
    cc: Control,
    /// How long to simulate; the figures cover the last two thirds
    #[arg(long, value_name = "TIME", default_value = "300ms")]
    duration: Time,
    /// The size of each message
    #[arg(long, default_value = "64KiB")]
    size: Size,
    /// Delay each sender's packets by up to this much
    #[arg(long, value_name = "TIME", default_value = "0")]
    jitter: Time,
    /// Lose this share of the packets, in both directions
    #[arg(long, value_name = "P", default_value = "0")]
    loss: Probability,
    /// Fill spare bandwidth at low priority
    #[arg(long)]
    rc3: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    utilization: f64,
    goodput_gbps: f64,
    rtt_p50_us: f64,
    rtt_p99_us: f64,
    jain: f64,
    drop_fraction: f64,
    errors: u64,
    settings: Settings<Args>,
    #[serde(skip)]
    outcome: &'a Outcome,
}

impl Args {
    fn plan(&self) -> Plan {
        let flow = Flow {
            name: "all senders".into(),
            senders: self.senders.get().try_into().unwrap_or(usize::MAX),
            direction: self.direction,
            size: Some(self.size),
            cc: self.cc,
            rc3: self.rc3,
            ..Flow::default()
        };
        let jitter =
            Fault { hosts: Some(flow.name.clone()), jitter: Some(self.jitter), ..Fault::default() };
        Plan {
            duration: self.duration,
            network: self.network.fabric(),
            flows: vec![flow],
            faults: vec![jitter, Fault { loss: Some(self.loss), ..Fault::default() }],
            ..Plan::default()
        }
    }
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<()> {
    let (outcome, seed) = common.simulate(args.plan())?;
    let title = format!("Incast of {}: {}", args.senders, args.network);
    let report = Report {
        utilization: outcome.utilization,
        goodput_gbps: outcome.goodput_gbps,
        rtt_p50_us: outcome.rtt_p50_us,
        rtt_p99_us: outcome.rtt_p99_us,
        jain: outcome.jain,
        drop_fraction: outcome.drop_fraction,
        errors: outcome.flows[0].errors,
        settings: Settings { args, seed },
        outcome: &outcome,
    };
    common.publish(&report, || outcome.chart(title))
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { args: Args { senders, network, duration, .. }, seed } = &self.settings;
        writeln!(f, "simulated incast of {senders} for {duration}: {network}, seed {seed}")?;
        self.outcome.summary(f)?;
        match &self.outcome.flows[0].first_error {
            Some(error) => write!(f, "\nfailed       {} calls (the first: {error})", self.errors),
            None => Ok(()),
        }
    }
}
