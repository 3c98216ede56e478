//! The flags of `rondo bench`, and the defaults that depend on one another.

use serde::Serialize;

use super::local::Link;
use super::workload::{Upload, Workload};
use super::ycsb::{self, Mix};
use crate::link::{Api, Backend, Flags, Servers};
use crate::output::usage;
use crate::pattern::Pattern;
use crate::serve::methods;
use crate::units::{CallRate, Count, Probability, Size, Time};

/// The most calls in flight, sessions or records.
const MOST: u64 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Kind {
    /// Requests of --size, and replies of --reply-size
    Echo,
    /// Add one to the key `counter`
    Incr,
    /// 50% reads and 50% updates
    YcsbA,
    /// 95% reads and 5% updates
    YcsbB,
    /// Reads only
    YcsbC,
    /// Sleep on a worker for --work
    Sleep,
    /// Keep the server's polling thread busy for --work
    Spin,
    /// Messages of --size, one way, on --in-flight streams. Each counts as a call
    Stream,
}

#[derive(Debug, Serialize, clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true).args(["server", "local"]))]
pub(super) struct Settings {
    /// The server, as host:port; or several, with commas, to balance over
    #[arg(value_name = "ADDR")]
    pub(super) server: Option<Servers>,
    /// Start a server process here, with each side on a core of its own
    #[arg(long, value_name = "LINK")]
    pub(super) local: Option<Link>,
    /// With --local: mutual TLS, with throw-away certificates
    #[arg(long, conflicts_with = "server")]
    pub(super) tls: bool,
    /// How the client calls, and a --local server serves [default: raw; with several servers, channel]
    #[arg(long)]
    api: Option<Api>,
    /// Worker threads of each side's tokio runtime; 0 is single-threaded [default: 0; for node, 2]
    #[arg(long, value_name = "N")]
    runtime_threads: Option<u8>,
    /// What each call does
    #[arg(long, default_value = "echo")]
    pub(super) workload: Kind,
    /// The size of a request or a message, for echo and stream [default: 32]
    #[arg(long)]
    size: Option<Size>,
    /// The size of a reply, for echo [default: the request's]
    #[arg(long, value_name = "SIZE")]
    reply_size: Option<Size>,
    /// Calls in flight, over all sessions [default: 32; with --rate, 4096; fewer if they are large]
    #[arg(long, value_name = "N", value_parser = from_one)]
    in_flight: Option<u32>,
    /// Sessions that share the calls [default: one for each socket]
    #[arg(long, value_name = "N", value_parser = from_one)]
    sessions: Option<u32>,
    /// Client endpoints that share the sessions, each with a UDP socket of its own
    #[arg(long, value_name = "N", default_value = "1", value_parser = from_one)]
    pub(super) sockets: u32,
    /// Sessions to open besides, and leave idle
    #[arg(long, value_name = "N", default_value = "0", value_parser = from_zero)]
    pub(super) idle_sessions: u32,
    /// How long to start calls for [default: 3s]
    #[arg(long, value_name = "TIME")]
    pub(super) duration: Option<Time>,
    /// How many calls to make, in place of a duration
    #[arg(long, value_name = "N", conflicts_with = "duration")]
    pub(super) calls: Option<Count>,
    /// How long to run before measuring [default: 100ms; none with --calls, or for incr]
    #[arg(long, value_name = "TIME")]
    warm_up: Option<Time>,
    /// Open loop: start this many calls a second, and time each from when it was due
    #[arg(long)]
    pub(super) rate: Option<CallRate>,
    /// A deadline for each call
    #[arg(long, value_name = "TIME")]
    pub(super) call_timeout: Option<Time>,
    /// Keys to load and use, for YCSB
    #[arg(long, value_name = "N", default_value_t = ycsb::RECORDS, value_parser = from_one)]
    pub(super) records: u32,
    /// How long a handler of sleep, spin or --slow-calls takes
    #[arg(long, value_name = "TIME", default_value = "10ms")]
    work: Time,
    /// Add this share of `sleep` calls, which the figures leave out
    #[arg(long, value_name = "P", default_value = "0")]
    pub(super) slow_calls: Probability,
    /// Worker threads of the --local server
    #[arg(long, value_name = "N", default_value_t = 4, conflicts_with = "server")]
    pub(super) workers: u16,
    #[command(flatten)]
    #[serde(flatten)]
    pub(super) link: Flags,
}

fn from_zero(text: &str) -> anyhow::Result<u32> {
    let count = text.parse::<Count>()?.get();
    anyhow::ensure!(count <= MOST, "it must be at most {MOST}");
    Ok(count as u32)
}

fn from_one(text: &str) -> anyhow::Result<u32> {
    from_zero(text).and_then(|n| if n > 0 { Ok(n) } else { anyhow::bail!("it must be at least 1") })
}

impl Settings {
    /// Checks the flags together, and fills in the defaults so that the report shows what was used.
    pub(super) fn settle(&mut self) -> anyhow::Result<()> {
        if self.workload == Kind::Stream {
            self.settle_stream()?;
        } else if self.workload != Kind::Echo && self.size.or(self.reply_size).is_some() {
            return Err(usage("--size and --reply-size are for the workload echo"));
        }
        self.settle_api()?;
        if self.local.is_some() && self.link.tls.any() {
            return Err(usage(
                "--local makes its own certificates: write --tls in place of the files",
            ));
        }
        if self.calls.is_some_and(|calls| calls.get() == 0)
            || self.duration == Some(Time::default())
        {
            return Err(usage("--calls and --duration must be above zero"));
        }
        let longest = if self.workload == Kind::Spin {
            methods::LONGEST_SPIN
        } else {
            methods::LONGEST_SLEEP
        };
        if self.work.duration() > longest {
            return Err(usage(format!("--work must be at most {longest:?}")));
        }
        if self.call_timeout == Some(Time::default()) {
            return Err(usage("--call-timeout must be above zero"));
        }
        if self.workload == Kind::Echo {
            let size = self.size.unwrap_or(Size::from_bytes(32));
            let shortest = Size::from_bytes(Pattern::SHORTEST_ASKING as u64);
            let reply_size = *self.reply_size.get_or_insert(size);
            self.size = Some(if reply_size == size { size } else { size.max(shortest) });
            let limit = self.link.max_message;
            if size.max(reply_size) > limit {
                return Err(usage(format!(
                    "a message is over the limit of {limit} ({} bytes): raise --max-message",
                    limit.bytes()
                )));
            }
        }
        let (size, reply_size) = self.sizes().unwrap_or_default();
        crate::os::ensure_memory_for(size.bytes() + reply_size.bytes(), "a request and its reply")?;
        let most = if self.rate.is_some() { 4096 } else { 32 };
        let fitting = (64 << 20) / self.largest_message().max(1);
        self.sessions = Some(self.sessions());
        self.in_flight.get_or_insert(self.least_in_flight().max(fitting.min(most) as u32));
        self.check_sockets()?;
        if self.calls.is_none() {
            self.duration.get_or_insert(Time::from_nanos(3_000_000_000));
        }
        let counts_exactly = self.calls.is_some() || self.workload == Kind::Incr;
        self.warm_up.get_or_insert(Time::from_nanos(if counts_exactly { 0 } else { 100_000_000 }));
        Ok(())
    }

    fn settle_stream(&mut self) -> anyhow::Result<()> {
        let has_others =
            self.reply_size.is_some() || self.rate.is_some() || self.call_timeout.is_some();
        if has_others || self.slow_calls.fraction() > 0.0 {
            return Err(usage(
                "the workload stream takes no --reply-size, --rate, --call-timeout or --slow-calls",
            ));
        }
        let size = *self.size.get_or_insert(Size::from_bytes(32));
        crate::os::ensure_memory_for(size.bytes(), "a message")?;
        self.in_flight.get_or_insert(self.least_in_flight());
        Ok(())
    }

    fn settle_api(&mut self) -> anyhow::Result<()> {
        let default = if self.has_several_servers() { Api::Channel } else { Api::Raw };
        let api = *self.api.get_or_insert(default);
        if api != Api::Raw {
            self.runtime_threads.get_or_insert(if api == Api::Node { 2 } else { 0 });
        }
        let needs_raw =
            self.sockets > 1 || self.idle_sessions > 0 || self.slow_calls.fraction() > 0.0;
        match api {
            Api::Raw if self.has_several_servers() => {
                Err(usage("--api raw calls one server: leave it out, to balance over several"))
            }
            Api::Raw if self.runtime_threads.is_some() => {
                Err(usage("--runtime-threads needs an --api other than raw"))
            }
            _ if api != Api::Raw && needs_raw => Err(usage(
                "--sockets, --idle-sessions and --slow-calls need one server, and --api raw",
            )),
            _ if self.has_several_servers() && self.updates().is_some() => {
                Err(usage("each server has a store of its own, so YCSB needs one server"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn has_several_servers(&self) -> bool {
        self.server.as_ref().is_some_and(|servers| !servers.is_single())
    }

    pub(super) fn api(&self) -> Api {
        self.api.unwrap_or(Api::Raw)
    }

    pub(super) fn runtime_threads(&self) -> u8 {
        self.runtime_threads.unwrap_or(0)
    }

    fn check_sockets(&self) -> anyhow::Result<()> {
        let (sockets, sessions) = (self.sockets, self.sessions());
        if sockets > 1 && (self.local == Some(Link::Memif) || self.link.transport == Backend::Dpdk)
        {
            return Err(usage("--sockets is for kernel UDP: on DPDK, use --sessions"));
        }
        if sessions < sockets {
            return Err(usage(format!(
                "each socket needs a session: raise --sessions to {sockets}"
            )));
        }
        if self.in_flight() < self.least_in_flight() {
            return Err(usage(format!(
                "with --sockets, each session needs a call in flight: raise --in-flight to {sessions}"
            )));
        }
        Ok(())
    }

    /// Whether the flag of this name makes any difference, given the others.
    pub(super) fn bears_on_the_run(&self, flag: &str) -> bool {
        let works =
            matches!(self.workload, Kind::Sleep | Kind::Spin) || self.slow_calls.fraction() > 0.0;
        match flag {
            "records" => self.updates().is_some(),
            "api" => self.api() != Api::Raw,
            "sockets" => self.sockets > 1,
            "work" => works,
            "workers" => works && self.local.is_some(),
            "fault-seed" => self.link.faults.any(),
            _ => true,
        }
    }

    fn sizes(&self) -> Option<(Size, Size)> {
        self.size.zip(self.reply_size)
    }

    pub(super) fn in_flight(&self) -> u32 {
        self.in_flight.unwrap_or(1)
    }

    /// A call is started by the completion of another, on the same endpoint. So with several
    /// endpoints, the calls in flight cannot take turns on the sessions.
    pub(super) fn least_in_flight(&self) -> u32 {
        if self.sockets > 1 { self.sessions() } else { 1 }
    }

    pub(super) fn sessions(&self) -> u32 {
        self.sessions.unwrap_or(self.sockets)
    }

    pub(super) fn warm_up(&self) -> Time {
        self.warm_up.unwrap_or_default()
    }

    pub(super) fn work(&self) -> [u8; 8] {
        self.work.nanos().to_le_bytes()
    }

    fn largest_message(&self) -> u64 {
        self.size.max(self.reply_size).unwrap_or_default().bytes()
    }

    /// The share of updates, if the workload is YCSB.
    pub(super) fn updates(&self) -> Option<f64> {
        match self.workload {
            Kind::YcsbA => Some(0.5),
            Kind::YcsbB => Some(0.05),
            Kind::YcsbC => Some(0.0),
            _ => None,
        }
    }

    /// The mean payload of a call, in its larger direction.
    pub(super) fn payload_bytes(&self) -> f64 {
        let (key, value) = (ycsb::KEY_BYTES as f64, ycsb::VALUE_BYTES as f64);
        match (self.workload, self.updates()) {
            (Kind::Echo | Kind::Stream, _) => self.largest_message() as f64,
            (_, Some(updates)) => (key + updates * value).max((1.0 - updates) * value),
            _ => size_of::<u64>() as f64,
        }
    }

    pub(super) fn build_workload(&self) -> Workload {
        let (size, reply_size) = self.sizes().unwrap_or_default();
        match (self.workload, self.updates()) {
            (_, Some(updates)) => Workload::Ycsb(Mix::new(self.records, updates)),
            (Kind::Incr, _) => Workload::Incr {
                highest: i64::MIN.into(),
                is_one_counter: !self.has_several_servers(),
            },
            (Kind::Stream, _) => Workload::Stream(Upload::new(self.largest_message() as usize)),
            (Kind::Sleep, _) => Workload::Work(methods::SLEEP, self.work()),
            (Kind::Spin, _) => Workload::Work(methods::SPIN, self.work()),
            _ => Workload::bytes(size.bytes() as usize, reply_size.bytes() as usize),
        }
    }

    /// The endpoint's settings, with room for the whole load.
    pub(super) fn config(&self, tls: Option<rondo_tls::Tls>) -> anyhow::Result<rondo::Config> {
        let mut config = self.link.config(tls)?;
        config.max_sessions =
            config.max_sessions.max((self.sessions() + self.idle_sessions) as usize);
        let held = (self.largest_message() * u64::from(self.in_flight())) as usize;
        if held > config.max_message {
            config.reply_budget.get_or_insert((4 * held).max(1 << 30));
        }
        config.validate().map_err(usage)?;
        Ok(config)
    }
}
