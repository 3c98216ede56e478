//! What to simulate: the scenario file, key for key.

mod check;

use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub(super) use self::check::{MAX_DURATION, MAX_IN_FLIGHT, MIN_TIME};
use super::input::{self, InputError, SizeDistribution};
use crate::units::{BitRate, Probability, Size, Time};

/// The version of the format that this build reads.
const VERSION: u32 = 1;
pub(super) const MAX_MESSAGE: Size = Size::from_bytes(1 << 30);
pub(super) const LINK_RATE: BitRate = BitRate::from_bits_per_second(25_000_000_000);
pub(super) const RTT: Time = Time::from_nanos(6_000);
pub(super) const BUFFER: Size = Size::from_bytes(12_000_000);

/// A network, the flows across it and its faults, checked and ready to [`run`](Self::run).
///
/// ```
/// use rondo_cli::sim::Scenario;
///
/// let scenario: Scenario = r#"
///     duration = "3ms"
///     [[flow]]
///     senders = 4
/// "#.parse()?;
/// assert!(scenario.run()?.utilization > 0.9);
/// # Ok::<(), anyhow::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Scenario(pub(super) Plan);

/// A scenario as it was written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Plan {
    pub(super) version: u32,
    pub(super) seed: u64,
    pub(super) duration: Time,
    pub(super) warmup: Option<Time>,
    pub(super) interval: Option<Time>,
    pub(super) network: Fabric,
    #[serde(rename = "flow")]
    pub(super) flows: Vec<Flow>,
    #[serde(rename = "receiver")]
    pub(super) receivers: Vec<Receiver>,
    #[serde(rename = "fault")]
    pub(super) faults: Vec<Fault>,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            version: VERSION,
            seed: 1,
            duration: Time::from_nanos(300_000_000),
            warmup: None,
            interval: None,
            network: Fabric::default(),
            flows: Vec::new(),
            receivers: Vec::new(),
            faults: Vec::new(),
        }
    }
}

impl Plan {
    /// The index of a flow's receiver, in a plan that has been checked. All to all, there is none.
    pub(super) fn receiver_of(&self, flow: &Flow) -> Option<usize> {
        self.receivers.iter().position(|receiver| Some(&receiver.name) == flow.to.as_ref())
    }

    /// The rack and the link of the hosts that a flow sends to.
    pub(super) fn destination_of(&self, flow: &Flow) -> (usize, BitRate) {
        let receiver = self.receiver_of(flow).map(|index| &self.receivers[index]);
        let (rack, rate) =
            receiver.map_or((flow.rack, flow.link_rate), |to| (to.rack, to.link_rate));
        (rack, rate.unwrap_or(self.network.link_rate))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Fabric {
    pub(super) link_rate: BitRate,
    pub(super) rtt: Time,
    pub(super) buffer: Size,
    pub(super) queueing: Queueing,
    pub(super) ecn: Option<Size>,
    pub(super) mtu: Size,
    pub(super) racks: usize,
    pub(super) uplink_rate: Option<BitRate>,
    pub(super) packet_cost: Time,
    pub(super) timestamps: bool,
    pub(super) known_link_rate: bool,
}

impl Default for Fabric {
    fn default() -> Self {
        Self {
            link_rate: LINK_RATE,
            rtt: RTT,
            buffer: BUFFER,
            queueing: Queueing::Priority,
            ecn: None,
            mtu: Size::from_bytes(1500),
            racks: 1,
            uplink_rate: None,
            packet_cost: Time::default(),
            timestamps: true,
            known_link_rate: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(super) enum Queueing {
    /// Strict priority, with push-out
    Priority,
    /// First in, first out
    #[serde(alias = "FIFO")]
    Fifo,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(super) enum Direction {
    /// The senders are clients of one server
    #[default]
    #[serde(alias = "request")]
    #[value(alias = "request")]
    Requests,
    /// The senders are servers of one client
    #[serde(alias = "reply")]
    #[value(alias = "reply")]
    Replies,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(super) enum Control {
    /// Rondo's default
    #[default]
    Timely,
    /// Only the receiver's credit holds a sender back
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Pattern {
    /// Every sender sends to the flow's receiver.
    Incast,
    /// Every sender sends to every other.
    #[serde(alias = "all_to_all", alias = "all to all")]
    AllToAll,
}

/// Senders that behave alike, each on a host of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Flow {
    pub(super) name: String,
    pub(super) senders: usize,
    pub(super) pattern: Pattern,
    pub(super) to: Option<String>,
    pub(super) direction: Direction,
    pub(super) start: Time,
    pub(super) stagger: Time,
    pub(super) stop: Option<Time>,
    pub(super) calls: Option<u64>,
    pub(super) size: Option<Size>,
    pub(super) sizes: Option<PathBuf>,
    /// What `size` or `sizes` comes to.
    #[serde(skip_deserializing)]
    pub(super) distribution: SizeDistribution,
    pub(super) in_flight: Option<usize>,
    pub(super) load: Option<Probability>,
    pub(super) session_per_call: bool,
    pub(super) cc: Control,
    pub(super) grants: bool,
    pub(super) initial_window: Option<u16>,
    pub(super) max_rate: Option<BitRate>,
    pub(super) rc3: bool,
    pub(super) rc3_levels: Option<Vec<u32>>,
    pub(super) rack: usize,
    pub(super) link_rate: Option<BitRate>,
    pub(super) extra_rtt: Time,
}

impl Default for Flow {
    fn default() -> Self {
        Self {
            name: String::new(),
            senders: 1,
            pattern: Pattern::Incast,
            to: None,
            direction: Direction::Requests,
            start: Time::default(),
            stagger: Time::default(),
            stop: None,
            calls: None,
            size: None,
            sizes: None,
            distribution: SizeDistribution::fixed(Size::from_bytes(64 << 10)),
            in_flight: None,
            load: None,
            session_per_call: false,
            cc: Control::Timely,
            grants: true,
            initial_window: None,
            max_rate: None,
            rc3: false,
            rc3_levels: None,
            rack: 0,
            link_rate: None,
            extra_rtt: Time::default(),
        }
    }
}

impl Flow {
    /// Whether it sends without pause, for as long as it runs.
    pub(super) fn is_continuous(&self) -> bool {
        self.load.is_none() && self.calls.is_none()
    }

    /// How many hosts each of its senders sends to.
    pub(super) fn fan_out(&self) -> usize {
        match self.pattern {
            Pattern::Incast => 1,
            Pattern::AllToAll => self.senders.saturating_sub(1),
        }
    }

    /// How many pairs of a sender and a destination it has.
    pub(super) fn pairs(&self) -> usize {
        self.senders.saturating_mul(self.fan_out())
    }
}

/// A host that flows go to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Receiver {
    pub(super) name: String,
    #[serde(default)]
    pub(super) rack: usize,
    pub(super) link_rate: Option<BitRate>,
}

/// What goes wrong for some hosts, for some time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Fault {
    pub(super) hosts: Option<String>,
    pub(super) start: Time,
    pub(super) stop: Option<Time>,
    pub(super) loss: Option<Probability>,
    pub(super) fill_loss: Option<Probability>,
    pub(super) duplication: Option<Probability>,
    pub(super) reordering: Option<Probability>,
    pub(super) corruption: Option<Probability>,
    pub(super) jitter: Option<Time>,
    pub(super) mtu: Option<Size>,
    pub(super) wipe_dscp: bool,
    pub(super) wipe_ecn: bool,
    pub(super) partition: bool,
    pub(super) pause: bool,
    pub(super) restart: bool,
}

impl Scenario {
    /// Reads a scenario file, and the CSV files that it names, from beside it.
    ///
    /// # Errors
    /// If a file cannot be read, or as for [`parse`](Self::parse).
    pub fn load(path: &Path) -> Result<Self, InputError> {
        let bytes = input::read(path).map_err(|error| InputError::new(None, error))?;
        let folder = path.parent().unwrap_or(Path::new(""));
        Self::parse(&bytes, |name| input::read(&folder.join(name)))
    }

    /// Reads a scenario from TOML. `read` fetches each CSV file that it names.
    ///
    /// # Errors
    /// Gives the line and the cause of the first key or value that is wrong.
    pub fn parse(
        bytes: &[u8],
        read: impl FnMut(&Path) -> io::Result<Vec<u8>>,
    ) -> Result<Self, InputError> {
        /// Read first, as a later version's keys would otherwise be reported as unknown.
        #[derive(Deserialize)]
        struct Versioned {
            version: Option<toml::Spanned<u32>>,
        }

        let text = input::decode(bytes)?;
        let line = |span: std::ops::Range<usize>| input::line_at(&text, span.start);
        let explain = |error: toml::de::Error| {
            let mut cause = error.message().replace(" field ", " key ");
            for name in ["u16", "u32", "u64", "usize"] {
                cause = cause.replace(&format!("expected {name}"), "expected a plain whole number");
            }
            InputError::new(error.span().map(line), cause)
        };
        let Versioned { version } = toml::from_str(&text).map_err(explain)?;
        if let Some(version) = version.filter(|version| *version.get_ref() != VERSION) {
            let cause = format!("this rondo reads version {VERSION} of the format, not {version}");
            return Err(InputError::new(line(version.span()), cause));
        }
        let plan: Plan = toml::from_str(&text).map_err(explain)?;
        plan.check(read).map_err(|flaw| flaw.in_text(&text))
    }

    /// The same scenario with another seed.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self(Plan { seed, ..self.0 })
    }
}

impl FromStr for Scenario {
    type Err = InputError;

    /// Reads a scenario from TOML, and any CSV file that it names from the current directory.
    fn from_str(text: &str) -> Result<Self, InputError> {
        Self::parse(text.as_bytes(), input::read)
    }
}
