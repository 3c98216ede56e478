//! `rondo sim`: the endpoint on a simulated network, and the readers of its files.
//!
//! Every simulation is a [`Scenario`], and gives an [`Outcome`]. `docs/simulator.md` describes the
//! file formats.

mod gain;
mod harness;
mod incast;
mod input;
mod outcome;
mod plot;
mod progress;
mod replay;
mod scenario;
mod transfer;

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::Serialize;

pub use self::input::{InputError, RttTrace, SizeDistribution, TraceSample};
pub use self::outcome::{FlowOutcome, Interval, Outcome, SizeTimes, Times};
use self::plot::Chart;
use self::progress::Progress;
pub use self::scenario::Scenario;
use self::scenario::{Fabric, Plan, Queueing};
use crate::output::{Format, usage};
use crate::units::{BitRate, Size, Time};

const EXAMPLES: &str = "Examples:
  rondo sim incast --senders 100 --plot incast.svg
  rondo sim transfer --size 1MB --link-rate 100Gbit --rtt 50us --rc3
  rondo sim run scenario.toml --json
  rondo sim timely rtts.csv --preset patched";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    simulation: Simulation,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum Simulation {
    /// Many senders start together, and send without pause through one bottleneck
    Incast(incast::Args),
    /// Large calls, one after another, on one new session
    Transfer(transfer::Args),
    /// What RC3 saves on an idle path, by message size
    Rc3(gain::Args),
    /// Run a scenario file: a topology, flows and faults
    Run {
        /// The scenario; `-` for standard input
        #[arg(value_name = "FILE.toml")]
        file: PathBuf,
    },
    /// Replay a file of RTT samples through Timely
    Timely(replay::Args),
}

#[derive(clap::Args)]
struct Common {
    /// Decides every random choice [default: the scenario's, or 1]
    #[arg(long, global = true)]
    seed: Option<u64>,
    /// Draw the result: for a run, its rate, RTT and queue over time, and slowdown by size
    #[arg(long, global = true, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Print the result, and the settings used, as one JSON object
    #[arg(long, global = true)]
    json: bool,
}

/// The flags that describe the network.
#[derive(clap::Args, Serialize)]
struct NetworkArgs {
    /// The speed of every link
    #[arg(long, value_name = "RATE", default_value_t = scenario::LINK_RATE)]
    link_rate: BitRate,
    /// The base round trip, without serialisation
    #[arg(long, value_name = "TIME", default_value_t = scenario::RTT)]
    rtt: Time,
    /// The buffer of each switch port
    #[arg(long, value_name = "SIZE", default_value_t = scenario::BUFFER)]
    buffer: Size,
    /// How the switch serves its queues
    #[arg(long, value_enum, default_value = "priority")]
    queueing: Queueing,
    /// Switches mark packets when a queue is over this [default: they never do]
    #[arg(long, value_name = "SIZE")]
    ecn: Option<Size>,
}

impl NetworkArgs {
    fn fabric(&self) -> Fabric {
        let Self { link_rate, rtt, buffer, queueing, ecn } = *self;
        Fabric { link_rate, rtt, buffer, queueing, ecn, ..Fabric::default() }
    }
}

impl Display for NetworkArgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} RTT, {} buffer", self.link_rate, self.rtt, self.buffer)?;
        self.ecn.map_or(Ok(()), |ecn| write!(f, ", ECN from {ecn}"))
    }
}

/// A command's flags, with the seed that it used.
#[derive(Serialize)]
struct Settings<A> {
    #[serde(flatten)]
    args: A,
    seed: u64,
}

impl Common {
    /// Runs a plan that was built from flags, and gives its seed too.
    fn simulate(&self, mut plan: Plan) -> anyhow::Result<(Outcome, u64)> {
        plan.seed = self.seed.unwrap_or(plan.seed);
        let scenario = plan.check(input::read).map_err(|flaw| usage(flaw.as_flag()))?;
        Ok((run_with_progress(&scenario)?, scenario.0.seed))
    }

    /// Prints first, so that a plot that cannot be written does not cost the result.
    fn publish(
        &self,
        report: &(impl Serialize + Display),
        chart: impl FnOnce() -> Chart<'static>,
    ) -> anyhow::Result<()> {
        Format { json: self.json }.print(report)?;
        self.plot.as_ref().map_or(Ok(()), |path| chart().save(path))
    }
}

fn run_with_progress(scenario: &Scenario) -> anyhow::Result<Outcome> {
    let mut progress = Progress::new();
    harness::run(&scenario.0, &mut |done| progress.update(done))
}

impl Scenario {
    /// Simulates it. The same scenario always gives the same outcome.
    ///
    /// # Errors
    /// If an endpoint refuses the settings that the scenario asks of it.
    pub fn run(&self) -> anyhow::Result<Outcome> {
        harness::run(&self.0, &mut |_| {})
    }
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    outcome: &'a Outcome,
    settings: &'a Scenario,
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let elapsed = Time::from_nanos((self.outcome.elapsed_us * 1e3) as u64);
        write!(f, "simulated {elapsed}, seed {}\n{}", self.settings.0.seed, self.outcome)
    }
}

fn run_file(path: &Path, common: &Common) -> anyhow::Result<()> {
    let mut scenario = Scenario::load(path).with_context(|| path.display().to_string())?;
    if let Some(seed) = common.seed {
        scenario = scenario.with_seed(seed);
    }
    let outcome = run_with_progress(&scenario)?;
    let title = path.file_stem().unwrap_or_default().display().to_string();
    common.publish(&Report { outcome: &outcome, settings: &scenario }, || outcome.chart(title))
}

pub(crate) fn run(Args { simulation, common }: Args) -> anyhow::Result<()> {
    match simulation {
        Simulation::Incast(args) => incast::run(args, &common),
        Simulation::Transfer(args) => transfer::run(args, &common),
        Simulation::Rc3(args) => gain::run(args, &common),
        Simulation::Run { file } => run_file(&file, &common),
        Simulation::Timely(args) => replay::run(args, &common),
    }
}
