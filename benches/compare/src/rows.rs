//! Every measurement that has a target.

use clap::ValueEnum;
use rondo_compare::load::Mode;

use crate::probe::Figure::{ClientMemory, Goodput, Median, Rate, ServerCpu, ServerMemory, Tail};
use crate::probe::{Figure, Probe, Program};
use Target::{AtLeast, AtMost};

pub const ONE: &str = "--size 32 --in-flight 1";
pub const DEEP: &str = "--size 32 --in-flight 1024";
pub const REQUESTS: &str = "--size 4MiB --reply-size 32 --in-flight 2";
const REPLIES: &str = "--size 32 --reply-size 4MiB --in-flight 2";
const SHALLOW: &str = "--size 32 --in-flight 128";
const IDLE_SESSIONS: f64 = 20_000.0;
const LARGEST_MESSAGE: f64 = (64 << 20) as f64;

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    /// The row is only reported.
    None,
}

/// How a row's result follows from its figures.
pub enum Against {
    /// Rondo's figure over this one.
    Ratio(&'static str, Probe),
    /// What Rondo's figure exceeds this one by, over a divisor, in the unit named last.
    Excess(&'static str, Probe, f64, &'static str),
    /// Rondo's figure itself.
    Nothing,
}

pub struct Row {
    pub name: String,
    pub subject: Probe,
    pub against: Against,
    pub target: Target,
    /// Others that take turns with these and are shown, but do not bear on the result.
    pub beside: Vec<(&'static str, Probe)>,
}

impl Row {
    pub fn probes(&self) -> Vec<&Probe> {
        let against = match &self.against {
            Against::Ratio(_, other) | Against::Excess(_, other, ..) => Some(other),
            Against::Nothing => None,
        };
        let beside = self.beside.iter().map(|(_, probe)| probe);
        [&self.subject].into_iter().chain(against).chain(beside).collect()
    }
}

/// Collects the rows of one group on one transport.
struct Rows<'a> {
    all: &'a mut Vec<Row>,
    group: &'static str,
    link: &'static str,
}

impl Rows<'_> {
    fn rondo(&self, args: &str, figure: Figure) -> Probe {
        Probe::rondo(format!("{} {args}", self.link), figure)
    }

    fn add(&mut self, name: &str, subject: Probe, against: Against, target: Target) -> &mut Row {
        let name = format!("{}/{}/{name}", self.group, self.link);
        self.all.push(Row { name, subject, against, target, beside: Vec::new() });
        self.all.last_mut().expect("a row has just been added")
    }

    fn floor(&mut self, name: &str, args: &str, figure: Figure, target: Target) {
        let mode = match figure {
            Median => "latency",
            Rate => "rate",
            _ => "bulk",
        };
        let floor = match self.link {
            "udp" => Probe::new(Program::Yardstick, format!("udp {mode}"), figure),
            _ => Probe::new(Program::MemifFloor, mode, figure),
        };
        self.add(name, self.rondo(args, figure), Against::Ratio("bare echo", floor), target);
    }

    /// Rondo with the flags `extra`, over Rondo without them.
    fn with(&mut self, name: &str, args: &str, extra: &str, figure: Figure, target: Target) {
        let without = Against::Ratio("without the last flag", self.rondo(args, figure));
        self.add(name, self.rondo(&format!("{args} {extra}"), figure), without, target);
    }

    fn speed(&mut self) {
        let bulk = AtLeast(if self.link == "udp" { 0.8 } else { 0.85 });
        if self.link == "udp" {
            self.floor("rate-1024", DEEP, Rate, AtLeast(100.0));
            self.floor("latency", ONE, Median, AtMost(1.15));
        } else {
            self.floor("rate-1024", DEEP, Rate, AtLeast(2.0));
            self.floor("rate-128", SHALLOW, Rate, AtLeast(1.2));
            let unpacked = format!("{SHALLOW} --no-pack");
            self.floor("unpacked", &unpacked, Rate, AtLeast(0.6));
            for (count, share) in [(1000, 0.8), (20_000, 0.4)] {
                let args = format!("--size 32 --sessions {count} --in-flight {count}");
                let against =
                    Against::Ratio("one session, `--no-pack`", self.rondo(&unpacked, Rate));
                self.add(
                    &format!("sessions-{count}"),
                    self.rondo(&args, Rate),
                    against,
                    AtLeast(share),
                );
            }
            self.floor("latency", ONE, Median, AtMost(1.5));
        }
        self.floor("bulk-requests", REQUESTS, Goodput, bulk);
        self.floor("bulk-replies", REPLIES, Goodput, bulk);
        self.with("loss-0.001", REQUESTS, "--loss 0.001", Goodput, AtLeast(0.9));
        self.with("loss-0.01", REQUESTS, "--loss 0.01", Goodput, AtLeast(0.7));
        let uncontrolled = self.rondo(&format!("{DEEP} --cc none"), Rate);
        let against = Against::Ratio("`--cc none`", uncontrolled);
        self.add("congestion-control", self.rondo(DEEP, Rate), against, AtLeast(0.95));
        if self.link == "udp" {
            let redis = Against::Ratio("Redis", Probe::new(Program::Yardstick, "redis rate", Rate));
            let ycsb = self.rondo("--workload ycsb-b --in-flight 1024", Rate);
            self.add("ycsb-b", ycsb, redis, AtLeast(5.0));
        }
    }

    /// Loads that gain little or nothing from packing, over tarpc and beside plain TCP.
    fn everyday(&mut self) {
        let loads =
            [(Mode::Sockets, 3.0), (Mode::Echo1k, 3.0), (Mode::Echo4k, 3.0), (Mode::Echo64k, 1.0)];
        for (mode, times) in loads {
            let value = mode.to_possible_value().expect("every mode has a name");
            let name = value.get_name();
            let probe = |program, which| Probe::new(program, format!("{which} {name}"), Rate);
            let mut args =
                format!("--size {} --in-flight {}", mode.request_bytes(), mode.in_flight());
            let mut beside = vec![("plain TCP", probe(Program::Yardstick, "tcp"))];
            if mode.sockets() > 1 {
                args += &format!(" --sockets {}", mode.sockets());
                beside.push(("bare echo", probe(Program::Yardstick, "udp")));
            }
            let tarpc = Against::Ratio("tarpc", probe(Program::Peers, "tarpc"));
            self.add(name, self.rondo(&args, Rate), tarpc, AtLeast(times)).beside = beside;
        }
    }

    /// Mutual TLS, over the same without it and over quinn. Only kernel UDP has targets.
    fn tls(&mut self) {
        let is_udp = self.link == "udp";
        let judged = |target| if is_udp { target } else { Target::None };
        let loads = [("rate", DEEP, Rate, 0.75, 10.0), ("bulk", REQUESTS, Goodput, 0.55, 3.0)];
        for (name, args, figure, of_plain, over_quinn) in loads {
            self.with(name, args, "--tls", figure, judged(AtLeast(of_plain)));
            if is_udp {
                let quinn = Against::Ratio(
                    "quinn",
                    Probe::new(Program::Peers, format!("quinn {name}"), figure),
                );
                let subject = self.rondo(&format!("{args} --tls"), figure);
                self.add(&format!("{name}-over-quinn"), subject, quinn, AtLeast(over_quinn));
            }
        }
        let against = Against::Excess("without the last flag", self.rondo(ONE, Median), 1.0, " µs");
        self.add(
            "latency",
            self.rondo(&format!("{ONE} --tls"), Median),
            against,
            judged(AtMost(0.5)),
        );
    }

    /// The async APIs, over the same load with callbacks and over tarpc.
    fn tokio(&mut self) {
        let rows = [
            ("rate", DEEP, "tokio", Rate, AtLeast(0.2)),
            ("latency", ONE, "tokio", Median, AtMost(1.5)),
            ("bulk", REQUESTS, "tokio", Goodput, Target::None),
            ("workers-rate", DEEP, "tokio --runtime-threads 2", Rate, Target::None),
            ("workers-latency", ONE, "tokio --runtime-threads 2", Median, Target::None),
            ("channel-rate", DEEP, "channel", Rate, Target::None),
            ("node-rate", DEEP, "node", Rate, AtLeast(0.08)),
            ("node-latency", ONE, "node", Median, Target::None),
        ];
        for (name, args, api, figure, target) in rows {
            let raw = Against::Ratio("`--api raw`", self.rondo(args, figure));
            self.add(name, self.rondo(&format!("{args} --api {api}"), figure), raw, target);
        }
        for (name, args, figure, target) in
            [("rate", DEEP, Rate, AtLeast(4.0)), ("latency", ONE, Median, Target::None)]
        {
            let tarpc = Against::Ratio(
                "tarpc",
                Probe::new(Program::Peers, format!("tarpc {name}"), figure),
            );
            let subject = self.rondo(&format!("{args} --api tokio"), figure);
            self.add(&format!("{name}-over-tarpc"), subject, tarpc, target);
        }
    }

    /// One stream, with callbacks and under tokio.
    fn streams(&mut self) {
        for api in ["raw", "tokio"] {
            let stream = |size| format!("--workload stream --size {size} --api {api}");
            for size in ["4MiB", "64KiB", "4KiB"] {
                let call = Against::Ratio("4 MiB requests", self.rondo(REQUESTS, Goodput));
                self.add(
                    &format!("{api}-{size}"),
                    self.rondo(&stream(size), Goodput),
                    call,
                    AtLeast(0.8),
                );
            }
            self.add(
                &format!("{api}-32"),
                self.rondo(&stream("32"), Rate),
                Against::Nothing,
                AtLeast(5e6),
            );
        }
    }

    /// The same generated gRPC code over Rondo and over HTTP/2.
    fn grpc(&mut self) {
        let (rate, latency, bandwidth) =
            ((Rate, AtLeast(4.0)), (Median, AtMost(0.5)), (Goodput, AtLeast(1.0)));
        let rows = [
            ("rate", "unary --in-flight 1024", rate),
            ("rate-64", "unary --in-flight 64", rate),
            ("rate-routes", "unary --in-flight 1024 --routes", rate),
            ("rate-workers", "unary --in-flight 1024 --workers 2 --sleep", rate),
            ("rate-4-workers", "unary --in-flight 4 --workers 2 --sleep", rate),
            ("rate-1k", "unary --in-flight 256 --size 1024 --reply-size 1024", rate),
            ("latency", "unary", latency),
            ("latency-worker", "unary --workers 1", latency),
            ("latency-workers", "unary --workers 2 --sleep", latency),
            ("bulk-requests", "unary --size 4194304 --in-flight 2", bandwidth),
            ("bulk-replies", "unary --reply-size 4194304 --in-flight 2", bandwidth),
            ("bulk-alone", "unary --size 4194304", bandwidth),
            ("bulk-1m", "unary --size 1048576 --in-flight 4", bandwidth),
            ("bulk-64k", "unary --size 65536 --in-flight 32", bandwidth),
            ("stream-up-64k", "upload --size 65536", bandwidth),
            ("stream-down-64k", "download --reply-size 65536", bandwidth),
            ("stream-down-1m", "download --reply-size 1048576", bandwidth),
            ("stream-down-32", "download", (Rate, AtLeast(1.0))),
        ];
        let flag = if self.link == "tls" { " --tls" } else { "" };
        for (name, args, (figure, target)) in rows {
            let probe =
                |transport| Probe::new(Program::Grpc, format!("{transport} {args}{flag}"), figure);
            self.add(name, probe("rondo"), Against::Ratio("HTTP/2", probe("http2")), target);
        }
    }

    fn service(&mut self) {
        // An open loop charges a pause of the whole machine to every call that was due in it. Short
        // runs let some rounds escape such pauses.
        let steady = "--rate 50k --workers 16 --work 10ms --duration 200ms";
        self.with("slow-calls", steady, "--slow-calls 1%", Tail, AtMost(2.0));

        let idle = format!("--idle-sessions {IDLE_SESSIONS}");
        self.with("beside-idle", DEEP, &idle, Rate, AtLeast(0.9));
        for (side, figure) in [("server", ServerMemory), ("client", ClientMemory)] {
            let small = self.rondo(&format!("{ONE} --calls 1000"), figure);
            let crowded = self.rondo(&format!("{ONE} --calls 1000 {idle}"), figure);
            let against = Against::Excess("one session", small.clone(), IDLE_SESSIONS, " B each");
            self.add(&format!("session-memory-{side}"), crowded, against, AtMost(2048.0));
            for (what, sizes) in
                [("request", "64MiB --reply-size 32"), ("reply", "32 --reply-size 64MiB")]
            {
                let large = self.rondo(&format!("--size {sizes} --in-flight 1 --calls 3"), figure);
                let against =
                    Against::Excess("32 B calls", small.clone(), LARGEST_MESSAGE, " copies");
                self.add(&format!("{what}-memory-{side}"), large, against, AtMost(1.1));
            }
        }

        let asleep = self.rondo("--wait adaptive --rate 1 --duration 2s", ServerCpu);
        let share = if self.link == "udp" { 0.01 } else { 0.05 };
        self.add("idle-cpu", asleep, Against::Nothing, AtMost(share));

        // The handlers' times bound what the server can do: 100,000 and 4,000 calls a second.
        let inline = ("inline", "--workload spin --work 10us --sessions 8", 8192, "200k");
        let workers = ("workers", "--workload sleep --work 1ms --workers 4", 8192, "8k");
        for (name, work, most, twice) in [inline, workers] {
            let flood = |figure, seconds| {
                let args =
                    format!("{work} --in-flight {most} --rate {twice} --duration {seconds}s");
                Probe { overloads: true, ..self.rondo(&args, figure) }
            };
            let peak = self.rondo(&format!("{work} --in-flight 32"), Rate);
            let (goodput, long, short) =
                (flood(Rate, 1), flood(ServerMemory, 3), flood(ServerMemory, 1));
            let against = Against::Ratio("its peak", peak);
            self.add(&format!("overload-{name}-goodput"), goodput, against, AtLeast(0.9));
            let against = Against::Ratio("after 1 s", short);
            self.add(&format!("overload-{name}-memory"), long, against, AtMost(1.1));
        }
    }
}

pub fn all() -> Vec<Row> {
    let mut all = Vec::new();
    for link in ["memif", "udp"] {
        Rows { all: &mut all, group: "speed", link }.speed();
    }
    Rows { all: &mut all, group: "everyday", link: "udp" }.everyday();
    for link in ["memif", "udp"] {
        Rows { all: &mut all, group: "tls", link }.tls();
    }
    Rows { all: &mut all, group: "async", link: "udp" }.tokio();
    Rows { all: &mut all, group: "stream", link: "udp" }.streams();
    for link in ["plain", "tls"] {
        Rows { all: &mut all, group: "grpc", link }.grpc();
    }
    for link in ["memif", "udp"] {
        Rows { all: &mut all, group: "service", link }.service();
    }
    all
}
