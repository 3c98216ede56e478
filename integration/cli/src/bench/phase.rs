//! The phases of a run, whichever API drives it, and what is read and shown of them.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use rondo::{Counters, Nanos};

use super::latency::Latencies;
use super::local::LocalServer;
use super::report::{call_rate, digits, latency};
use super::settings::Settings;
use crate::os;

/// How often a run looks at its server and for a signal, and renews the live line.
pub(super) const TICK: Nanos = Nanos::from_millis(250);
const LOADING: u32 = 1024;

/// What a phase is to do.
pub(super) struct Phase {
    pub(super) name: &'static str,
    pub(super) in_flight: u32,
    pub(super) calls: u64,
    pub(super) duration: Nanos,
    /// Whether it has the pace and the slow calls that the flags ask for.
    pub(super) as_asked: bool,
}

impl Phase {
    /// That which writes the records, if the workload has any.
    pub(super) fn loading(settings: &Settings) -> Option<Self> {
        settings.updates().map(|_| Self {
            name: "loading",
            in_flight: LOADING.max(settings.least_in_flight()),
            calls: settings.records.into(),
            duration: Nanos::MAX,
            as_asked: false,
        })
    }

    pub(super) fn warming_up(settings: &Settings) -> Option<Self> {
        let duration = settings.warm_up().duration().into();
        let phase =
            Self { name: "warming up", calls: u64::MAX, duration, ..Self::measuring(settings) };
        (duration > Nanos::ZERO).then_some(phase)
    }

    pub(super) fn measuring(settings: &Settings) -> Self {
        Self {
            name: "measuring",
            in_flight: settings.in_flight(),
            calls: settings.calls.map_or(u64::MAX, |calls| calls.get()),
            duration: settings.duration.map_or(Nanos::MAX, |time| time.duration().into()),
            as_asked: true,
        }
    }
}

/// The totals at one end of the phase that is measured.
pub(super) struct Reading {
    pub(super) counters: Counters,
    pub(super) server_cpu: Option<Duration>,
    pub(super) server_peak_bytes: Option<u64>,
}

impl Reading {
    pub(super) fn take(counters: Counters, server: Option<&LocalServer>) -> Self {
        let id = server.map(LocalServer::id);
        Self {
            counters,
            server_cpu: id.and_then(os::cpu_time),
            server_peak_bytes: id.and_then(os::peak_memory_bytes),
        }
    }
}

/// The live line.
#[derive(Clone, Copy)]
pub(super) struct Progress(bool);

impl Progress {
    pub(super) fn new(is_asked_for: bool) -> Self {
        Self(is_asked_for || std::io::stderr().is_terminal())
    }

    pub(super) fn is_shown(self) -> bool {
        self.0
    }

    pub(super) fn report(
        self,
        (settings, phase): (&Settings, &str),
        rate: f64,
        latencies: &mut Latencies,
        (retransmits, errors): (u64, u64),
    ) {
        let [p50, p99] = [0.5, 0.99].map(|quantile| latency(latencies.micros_at(quantile)));
        self.show(&format!(
            "{phase}: {}, {} Gbit/s, p50 {p50}, p99 {p99}, {retransmits} retransmits, {errors} errors",
            call_rate(rate),
            digits(rate * settings.payload_bytes() * 8e-9),
        ));
    }

    /// Replaces the live line on a terminal; elsewhere, adds a line.
    pub(super) fn show(self, line: &str) {
        let mut stderr = std::io::stderr();
        // The run matters more than its progress.
        let _ = match (self.0, stderr.is_terminal()) {
            (true, true) => write!(stderr, "\r\x1b[K{line}"),
            (true, false) if !line.is_empty() => writeln!(stderr, "{line}"),
            _ => Ok(()),
        };
    }
}
