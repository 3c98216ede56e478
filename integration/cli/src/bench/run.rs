//! The phases of a run: connect, load, warm up, measure.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::bail;
use rondo::{Instant, Nanos, Transport};

use super::endpoints::Endpoints;
use super::generator::{Generator, Pace, SlowCalls};
use super::latency::Latencies;
use super::local::LocalServer;
use super::phase::{Phase, Progress, Reading, TICK};
use super::report::Figures;
use super::settings::Settings;

/// Few enough handshakes at once that they fit any receive queue.
const CONNECTING: usize = 64;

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
    progress: Progress,
}

impl<'a, T: Transport> Run<'a, T> {
    pub(super) fn new(
        settings: &'a Settings,
        endpoints: Endpoints<T>,
        server: Option<&'a mut LocalServer>,
        interrupted: &'a AtomicBool,
        progress: Progress,
    ) -> Self {
        let (generator, latencies) = (Generator::new(), Latencies::new());
        Self {
            settings,
            endpoints,
            generator,
            server,
            interrupted,
            latencies,
            elapsed: Nanos::ZERO,
            progress,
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
        if let Some(phase) = Phase::loading(settings) {
            self.phase(&phase)?;
            if let Some(failure) = &self.generator.tally.first_error {
                bail!("cannot load {} records: {failure}", phase.calls);
            }
        }
        self.generator.workload = workload;
        self.generator.call_timeout = settings.call_timeout.map(|timeout| timeout.duration());
        let outcome = Phase::warming_up(settings).map_or(Ok(()), |phase| self.phase(&phase));

        let before = Reading::take(self.endpoints.counters(), self.server.as_deref());
        // A run that ended while warming up reports that phase.
        let outcome = outcome.and_then(|()| self.drive(&Phase::measuring(settings)));
        let after = Reading::take(self.endpoints.counters(), self.server.as_deref());
        let outcome = outcome.and_then(|()| self.await_slow_calls());

        let Generator { workload, tally, .. } = &self.generator;
        let run = (tally, self.generator.started(), self.elapsed.as_secs_f64());
        let figures = Figures::of((settings, workload), run, &mut self.latencies, [before, after]);
        Ok((figures, outcome.and_then(|()| tally.verdict())))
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
        self.progress.show("");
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
        if self.progress.is_shown() && now - last.0 >= TICK {
            let Generator { tally, latencies, .. } = &mut self.generator;
            let rate = (tally.calls - last.1) as f64 / (now - last.0).as_secs_f64();
            let counts = (self.endpoints.counters().retransmits, tally.errors);
            self.progress.report((self.settings, name), rate, latencies, counts);
            *last = (now, tally.calls);
            latencies.drain_into(&mut self.latencies);
        }
        self.check()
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
}
