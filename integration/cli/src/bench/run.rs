//! The phases of a run: connect, load, warm up, measure.

use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{anyhow, bail};
use rondo::{Counters, Instant, Nanos, Transport};

use super::endpoints::Endpoints;
use super::generator::{Generator, Pace, SlowCalls};
use super::latency::Latencies;
use super::local::LocalServer;
use super::report::{Figures, call_rate, digits, latency};
use super::settings::Settings;
use super::workload::Workload;
use crate::os;

/// How often a run looks at its server and for a signal, and renews the live line.
const TICK: Nanos = Nanos::from_millis(250);
/// Few enough handshakes at once that they fit any receive queue.
const CONNECTING: usize = 64;
const LOADING: u32 = 1024;

pub(super) struct Run<'a, T: Transport> {
    settings: &'a Settings,
    endpoints: Endpoints<T>,
    generator: Generator,
    server: Option<&'a mut LocalServer>,
    interrupted: &'a AtomicBool,
    /// The latencies of this phase, up to the last tick.
    latencies: Latencies,
    /// How long the last phase took.
    elapsed: Nanos,
    shows_progress: bool,
}

/// What a phase is to do.
struct Phase {
    name: &'static str,
    in_flight: u32,
    calls: u64,
    duration: Nanos,
    /// Whether it has the pace and the slow calls that the flags ask for.
    as_asked: bool,
}

impl<'a, T: Transport> Run<'a, T> {
    pub(super) fn new(
        settings: &'a Settings,
        endpoints: Endpoints<T>,
        server: Option<&'a mut LocalServer>,
        interrupted: &'a AtomicBool,
        progress: bool,
    ) -> Self {
        let (generator, latencies) = (Generator::new(), Latencies::new());
        let shows_progress = progress || std::io::stderr().is_terminal();
        Self {
            settings,
            endpoints,
            generator,
            server,
            interrupted,
            latencies,
            elapsed: Nanos::ZERO,
            shows_progress,
        }
    }

    /// Gives the figures so far, and how the run ended. It fails only if measuring never began.
    pub(super) fn measure(
        mut self,
        peer: SocketAddr,
    ) -> anyhow::Result<(Figures, anyhow::Result<()>)> {
        let settings = self.settings;
        // Built first, since a peer that does not poll for long is given up.
        let workload = settings.build_workload();
        self.connect(peer)?;
        if settings.updates().is_some() {
            let (calls, duration) = (settings.records.into(), Nanos::MAX);
            self.phase(&Phase {
                name: "loading",
                in_flight: LOADING.max(settings.least_in_flight()),
                calls,
                duration,
                as_asked: false,
            })?;
            if let Some(failure) = &self.generator.tally.first_error {
                bail!("cannot load {calls} records: {failure}");
            }
        }
        self.generator.workload = workload;
        self.generator.call_timeout = settings.call_timeout.map(|timeout| timeout.duration());
        let mut phase = Phase {
            name: "warming up",
            in_flight: settings.in_flight(),
            calls: u64::MAX,
            duration: settings.warm_up().duration().into(),
            as_asked: true,
        };
        let mut outcome = if phase.duration > Nanos::ZERO { self.phase(&phase) } else { Ok(()) };

        phase.name = "measuring";
        phase.calls = settings.calls.map_or(u64::MAX, |calls| calls.get());
        phase.duration = settings.duration.map_or(Nanos::MAX, |time| time.duration().into());
        let server_id = self.server.as_ref().map(|server| server.id());
        let (before, cpu_before) = (self.endpoints.counters(), server_id.and_then(os::cpu_time));
        // A run that ended while warming up reports that phase.
        outcome = outcome.and_then(|()| self.drive(&phase));
        let elapsed = self.elapsed;
        let cpu = server_id
            .and_then(os::cpu_time)
            .zip(cpu_before)
            .map(|(to, from)| to.saturating_sub(from));
        let outcome = outcome.and_then(|()| self.await_slow_calls());

        let mut figures = self.figures(elapsed.as_secs_f64(), before);
        figures.server_cpu = cpu.map(|cpu| cpu.as_secs_f64() / figures.seconds);
        figures.server_peak_bytes = server_id.and_then(os::peak_memory_bytes);
        let outcome = outcome.and_then(|()| match &self.generator.tally.first_error {
            Some(first) => Err(anyhow!("{} calls failed; the first: {first}", figures.errors)),
            None => Ok(()),
        });
        Ok((figures, outcome))
    }

    fn connect(&mut self, peer: SocketAddr) -> anyhow::Result<()> {
        let idle = self.settings.idle_sessions as usize;
        let wanted = idle + self.settings.sessions() as usize;
        let mut sessions = Vec::with_capacity(wanted);
        while self.generator.connected < wanted {
            while sessions.len() < wanted.min(self.generator.connected + CONNECTING) {
                // The generator counts the busy sessions from zero.
                let index = sessions.len().checked_sub(idle).unwrap_or(sessions.len());
                sessions.push(self.endpoints.of_session(index).connect(peer)?);
            }
            self.endpoints.wait(TICK.into());
            self.endpoints.poll(&mut self.generator);
            if let Some(reason) = self.generator.lost {
                bail!("cannot connect to {peer}: {reason}");
            }
            self.check()?;
        }
        // The busy sessions are the last, so that nothing gains from being first in a table.
        self.generator.sessions = sessions.split_off(idle);
        Ok(())
    }

    fn phase(&mut self, phase: &Phase) -> anyhow::Result<()> {
        self.drive(phase).and_then(|()| self.await_slow_calls())
    }

    /// Runs from no call in flight to none again, so that each call counts in exactly one phase.
    fn drive(&mut self, phase: &Phase) -> anyhow::Result<()> {
        let settings = self.settings;
        self.latencies = Latencies::new();
        let share = settings.slow_calls.fraction();
        let slow =
            (phase.as_asked && share > 0.0).then(|| SlowCalls { share, time: settings.work() });
        self.generator.begin(phase.in_flight, phase.calls, slow);
        let from = self.endpoints.first.read_clock();
        let rate = settings.rate.filter(|_| phase.as_asked);
        self.generator.pace = rate
            .map_or(Pace::Closed, |rate| Pace::Open { from, nanos_apart: 1e9 / rate.per_second() });

        let mut deadline = from + phase.duration;
        let mut last_tick = (from, 0);
        let mut look_at = deadline.min(from + TICK);
        let mut due = self.generator.top_up(&mut self.endpoints, from);
        let outcome = loop {
            self.endpoints.poll(&mut self.generator);
            let now = self.endpoints.first.now();
            if now >= look_at || self.generator.lost.is_some() {
                if now >= deadline {
                    if rate.is_some() {
                        self.generator.top_up(&mut self.endpoints, deadline - Nanos::from_nanos(1));
                    }
                    self.generator.stop();
                    deadline = Instant::MAX;
                }
                if let Err(error) = self.tick(phase.name, now, &mut last_tick) {
                    break Err(error);
                }
                look_at = deadline.min(now + TICK);
            }
            if self.generator.has_room() {
                due = self.generator.top_up(&mut self.endpoints, now);
            }
            if self.generator.is_done() {
                break Ok(());
            }
            self.endpoints.wait((if due > now { due.min(look_at) } else { look_at } - now).into());
        };
        self.elapsed = self.endpoints.first.now() - from;
        self.generator.latencies.drain_into(&mut self.latencies);
        self.show("");
        outcome
    }

    fn await_slow_calls(&mut self) -> anyhow::Result<()> {
        while !self.generator.slow_calls_are_done() {
            self.endpoints.wait(TICK.into());
            self.endpoints.poll(&mut self.generator);
            self.check()?;
        }
        Ok(())
    }

    /// `last` is the time of the previous tick, and the calls completed by then.
    #[cold]
    fn tick(&mut self, name: &str, now: Instant, last: &mut (Instant, u64)) -> anyhow::Result<()> {
        if self.shows_progress && now - last.0 >= TICK {
            let Generator { tally, latencies, .. } = &mut self.generator;
            let rate = (tally.calls - last.1) as f64 / (now - last.0).as_secs_f64();
            let [p50, p99] = [0.5, 0.99].map(|quantile| latency(latencies.micros_at(quantile)));
            let line = format!(
                "{name}: {}, {} Gbit/s, p50 {p50}, p99 {p99}, {} retransmits, {} errors",
                call_rate(rate),
                digits(rate * self.settings.payload_bytes() * 8e-9),
                self.endpoints.counters().retransmits,
                tally.errors,
            );
            *last = (now, tally.calls);
            latencies.drain_into(&mut self.latencies);
            self.show(&line);
        }
        self.check()
    }

    /// Replaces the live line on a terminal; elsewhere, adds a line.
    fn show(&self, line: &str) {
        let mut stderr = std::io::stderr();
        // The run matters more than its progress.
        let _ = match (self.shows_progress, stderr.is_terminal()) {
            (true, true) => write!(stderr, "\r\x1b[K{line}"),
            (true, false) if !line.is_empty() => writeln!(stderr, "{line}"),
            _ => Ok(()),
        };
    }

    fn check(&mut self) -> anyhow::Result<()> {
        if let Some(status) = self.server.as_mut().and_then(|server| server.exit_status()) {
            self.generator.tally.errors += self.generator.in_flight();
            bail!("the server died ({status})");
        }
        if let Some(reason) = self.generator.lost {
            bail!("lost the server: {reason}");
        }
        anyhow::ensure!(!self.interrupted.load(Relaxed), "interrupted");
        Ok(())
    }

    fn figures(&mut self, seconds: f64, before: Counters) -> Figures {
        let (tally, after) = (&self.generator.tally, self.endpoints.counters());
        let offered =
            self.settings.rate.zip(self.settings.duration).map_or(0.0, |(rate, duration)| {
                rate.per_second() * duration.duration().as_secs_f64().min(seconds)
            });
        let calls_per_second = tally.calls as f64 / seconds;
        Figures {
            calls: tally.calls,
            errors: tally.errors,
            overloaded: tally.overloaded,
            timed_out: tally.timed_out,
            slow_calls: tally.slow_calls,
            unsent: (offered as u64).saturating_sub(self.generator.started()),
            seconds,
            calls_per_second,
            goodput_gbps: calls_per_second * self.settings.payload_bytes() * 8e-9,
            p50_us: self.latencies.micros_at(0.5),
            p99_us: self.latencies.micros_at(0.99),
            p999_us: self.latencies.micros_at(0.999),
            max_us: self.latencies.micros_at(1.0),
            retransmits: after.retransmits - before.retransmits,
            false_losses: after.false_losses - before.false_losses,
            datagrams: after.datagrams_sent - before.datagrams_sent,
            fill_sent: after.fill_sent - before.fill_sent,
            fill_back_offs: after.fill_back_offs - before.fill_back_offs,
            counter: match self.generator.workload {
                Workload::Incr { highest } if tally.calls > 0 => Some(highest),
                _ => None,
            },
            client_peak_bytes: os::peak_memory_bytes(std::process::id()),
            ..Figures::default()
        }
    }
}
