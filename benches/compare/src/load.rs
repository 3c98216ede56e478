//! The loads, and the tally that turns them into the fields that `rondo bench` prints.

use std::time::{Duration, Instant};

use anyhow::ensure;

/// Bytes in a small request, and in the reply to a bulk one.
pub const SMALL: usize = 32;
const BULK: usize = 4 << 20;
/// Left out of the figures, as `rondo bench` does by default.
const WARM_UP: Duration = Duration::from_millis(100);

/// What is asked of a yardstick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// 32 B each way, one in flight.
    Latency,
    /// 32 B each way, 1024 in flight.
    Rate,
    /// 4 MiB requests and 32 B replies, two in flight.
    Bulk,
    /// 32 B each way, on 200 sockets with one in flight each.
    Sockets,
    /// 1 KiB each way, 256 in flight.
    #[value(name = "echo-1k")]
    Echo1k,
    /// 4 KiB each way, 128 in flight.
    #[value(name = "echo-4k")]
    Echo4k,
    /// 64 KiB each way, 16 in flight.
    #[value(name = "echo-64k")]
    Echo64k,
}

impl Mode {
    /// Bytes in a request.
    pub fn request_bytes(self) -> usize {
        match self {
            Self::Latency | Self::Rate | Self::Sockets => SMALL,
            Self::Bulk => BULK,
            Self::Echo1k => 1 << 10,
            Self::Echo4k => 4 << 10,
            Self::Echo64k => 64 << 10,
        }
    }

    /// Whether it is one of the echoes of a kilobyte or more.
    pub fn is_long_echo(self) -> bool {
        matches!(self, Self::Echo1k | Self::Echo4k | Self::Echo64k)
    }

    /// Calls in flight, over all sockets.
    pub fn in_flight(self) -> usize {
        match self {
            Self::Latency => 1,
            Self::Rate => 1024,
            Self::Bulk => 2,
            Self::Sockets => self.sockets(),
            Self::Echo1k => 256,
            Self::Echo4k => 128,
            Self::Echo64k => 16,
        }
    }

    /// The client's sockets, each of which has a connection or a session to itself.
    pub fn sockets(self) -> usize {
        if self == Self::Sockets { 200 } else { 1 }
    }

    /// The request that every call sends.
    pub fn request(self) -> Vec<u8> {
        (0..self.request_bytes()).map(|index| (index % 251) as u8).collect()
    }
}

/// The reply that `request` must get: the end of a bulk request, and all of any other.
pub fn reply_to(request: &[u8]) -> &[u8] {
    if request.len() == BULK { &request[BULK - SMALL..] } else { request }
}

/// A yardstick's arguments.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Load {
    /// What to measure
    pub mode: Mode,
    /// How long to measure
    #[arg(long, default_value_t = 0.5)]
    pub seconds: f64,
}

/// Counts completed calls from the end of the warm-up to the end of the run.
pub struct Tally {
    from: Instant,
    until: Instant,
    now: Instant,
    calls: u64,
    /// With one call in flight, the time between completions is the round trip.
    round_trips: Option<Vec<Duration>>,
}

impl Tally {
    /// Starts the warm-up.
    pub fn start(load: Load) -> Self {
        let now = Instant::now();
        let from = now + WARM_UP;
        let round_trips = (load.mode == Mode::Latency).then(|| Vec::with_capacity(1 << 22));
        Self {
            from,
            until: from + Duration::from_secs_f64(load.seconds),
            now,
            calls: 0,
            round_trips,
        }
    }

    /// Whether the run goes on, as of the last [`add`](Self::add).
    pub fn running(&self) -> bool {
        self.now < self.until
    }

    /// Counts `calls` that have just completed.
    pub fn add(&mut self, calls: usize) {
        let before = std::mem::replace(&mut self.now, Instant::now());
        if self.now >= self.from && self.running() {
            self.calls += calls as u64;
            if let Some(round_trips) = &mut self.round_trips {
                round_trips.push(self.now - before);
            }
        }
    }

    /// Prints the figures as one JSON object, counting `bytes` of goodput for each call.
    pub fn print(&mut self, bytes: usize) -> anyhow::Result<()> {
        ensure!(self.calls > 0, "no call completed");
        let rate = self.calls as f64 / (self.until - self.from).as_secs_f64();
        let median = self.round_trips.as_mut().map(|all| {
            let middle = all.len() / 2;
            all.select_nth_unstable(middle).1.as_secs_f64() * 1e6
        });
        let goodput = rate * bytes as f64 * 8e-9;
        let figures = serde_json::json!({"calls_per_second": rate, "goodput_gbps": goodput, "p50_us": median});
        println!("{figures}");
        Ok(())
    }
}
