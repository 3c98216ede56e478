//! A run under tokio, with a task for each call in flight.
//!
//! Each task reads the clock once for a call: a call is timed from the end of the one before.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use rondo::tokio::Node;
use rondo::{CallError, Method, Nanos};
use rtt_clock::Clock;
use tokio::task::JoinSet;

use super::generator::Tally;
use super::latency::Latencies;
use super::local::LocalServer;
use super::phase::{Phase, Progress, Reading, TICK};
use super::report::Figures;
use super::settings::Settings;
use super::workload::{Failure, Upload, Workload};
use crate::link::{Api, Callee};
use crate::serve::methods;

/// A task hands its latencies over in batches of this many.
const BATCH: usize = 32;
/// No server has this method, so calling it opens a session and runs nothing.
const NOTHING: Method = Method(u16::MAX);

/// The cycle counter is quicker to read than the system's clock, which the threads' clocks all follow.
#[inline]
fn now() -> rondo::Instant {
    static FIRST: LazyLock<Clock> = LazyLock::new(Clock::new);
    thread_local! {
        static CLOCK: RefCell<Clock> = RefCell::new(FIRST.clone());
    }
    CLOCK.with_borrow_mut(Clock::now)
}

/// What the tasks of a phase share.
struct Shared {
    workload: Arc<Workload>,
    /// The sequence number of the next call, and of the first not to make.
    next: AtomicU64,
    end: AtomicU64,
    /// How many numbers a task takes at a time. Only where they are counted or paced is it one.
    stride: u64,
    /// In an open loop: the first call's number and time, and the time between two.
    pace: Option<(u64, Instant, f64)>,
    results: Mutex<(Tally, Latencies)>,
}

impl Shared {
    fn results(&self) -> MutexGuard<'_, (Tally, Latencies)> {
        self.results.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the next of a task's `own` numbers, and gets it more if it has none.
    #[inline]
    fn take_sequence(&self, own: &mut Range<u64>) -> Option<u64> {
        if own.is_empty() {
            let first = self.next.fetch_add(self.stride, Relaxed);
            *own = first..first + self.stride;
        }
        own.next().filter(|&sequence| sequence < self.end.load(Relaxed))
    }

    fn hand_over(&self, latencies: &mut Vec<Nanos>) {
        let (tally, all) = &mut *self.results();
        tally.calls += latencies.len() as u64;
        latencies.drain(..).for_each(|latency| all.record(latency));
    }

    async fn make_calls(self: Arc<Self>, callee: Callee) {
        let (mut started, mut latencies) = (now(), Vec::with_capacity(BATCH));
        let mut own = 0..0;
        while let Some(sequence) = self.take_sequence(&mut own) {
            if let Some((first, from, seconds_apart)) = self.pace {
                let due = from + Duration::from_secs_f64((sequence - first) as f64 * seconds_apart);
                let late = due.elapsed();
                // The runtime's timers count in milliseconds, and their lag is not the call's.
                if late.is_zero() {
                    Box::pin(tokio::time::sleep_until(due.into())).await;
                }
                started = now() - Nanos::from(late);
            }
            let outcome = match self.workload.request(sequence) {
                Ok((method, request, expected)) => {
                    // `Callee::call` would be one more future to copy the result out of.
                    let result = match &callee {
                        Callee::One(client) => client.call(method, request).await,
                        Callee::Many(channel) => channel.call(method, request).await,
                    };
                    self.workload.check(expected, result)
                }
                Err(failure) => Err(failure),
            };
            let now = now();
            match outcome {
                Ok(()) => latencies.push(now - started),
                Err(failure) => {
                    self.fail(failure, &callee);
                    // A call that fails at once has not let the other tasks run.
                    tokio::task::yield_now().await;
                }
            }
            started = now;
            if latencies.len() == BATCH || self.pace.is_some() {
                self.hand_over(&mut latencies);
            }
        }
        self.hand_over(&mut latencies);
    }

    async fn upload(self: Arc<Self>, callee: Callee) {
        let Workload::Stream(upload) = &*self.workload else { return };
        let (mut sent, mut own) = (0, 0..0);
        let outcome = async {
            let (mut sender, mut receiver) = callee.open_stream(methods::SIZED).await?;
            while self.take_sequence(&mut own).is_some() {
                sender.send(upload.message(sent)).await?;
                sent += 1;
            }
            sender.close();
            receiver.reply().await
        };
        match { outcome.await }
            .map_err(Failure::from)
            .and_then(|reply| Upload::check(sent, Ok(reply)))
        {
            Ok(()) => self.results().0.calls += sent,
            Err(failure) => self.fail(failure, &callee),
        }
    }

    /// The loss of the only server ends the run. Of several, the others go on.
    fn fail(&self, failure: Failure, callee: &Callee) {
        if let (Callee::One(_), Some(CallError::SessionEnded { .. })) =
            (callee, failure.call_error())
        {
            self.end.store(0, Relaxed);
        }
        self.results().0.fail(failure);
    }
}

pub(super) struct Run<'a> {
    settings: &'a Settings,
    node: Node,
    callees: Vec<Callee>,
    server: Option<&'a mut LocalServer>,
    interrupted: &'a AtomicBool,
    progress: Progress,
    tally: Tally,
    latencies: Latencies,
    /// The sequence number of the next phase's first call.
    next: u64,
    /// How many calls the last phase started, and how long it took.
    started: u64,
    elapsed: Duration,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        settings: &'a Settings,
        node: Node,
        server: Option<&'a mut LocalServer>,
        interrupted: &'a AtomicBool,
        progress: Progress,
    ) -> Self {
        let (callees, tally, next, started, elapsed) = Default::default();
        let latencies = Latencies::new();
        Self {
            settings,
            node,
            callees,
            server,
            interrupted,
            progress,
            tally,
            latencies,
            next,
            started,
            elapsed,
        }
    }

    /// Gives the figures so far, and how the run ended. It fails only if measuring never began.
    pub(super) async fn measure(
        mut self,
        peers: &[SocketAddr],
    ) -> anyhow::Result<(Figures, anyhow::Result<()>)> {
        let (settings, workload) = (self.settings, Arc::new(self.settings.build_workload()));
        self.connect(peers).await?;
        if let Some(phase) = Phase::loading(settings) {
            self.drive(&phase, &Arc::new(Workload::Load)).await?;
            if let Some(failure) = &self.tally.first_error {
                bail!("cannot load {} records: {failure}", phase.calls);
            }
        }
        let timeout = settings.call_timeout.map(|timeout| timeout.duration());
        self.callees.iter_mut().for_each(|callee| *callee = callee.with_timeout(timeout));
        let mut outcome = Ok(());
        if let Some(phase) = Phase::warming_up(settings) {
            outcome = self.drive(&phase, &workload).await;
        }
        let before = Reading::take(self.node.stats().await?.counters, self.server.as_deref());
        if outcome.is_ok() {
            outcome = self.drive(&Phase::measuring(settings), &workload).await;
        }
        let after = Reading::take(self.node.abort().await?.counters, self.server.as_deref());
        let run = (&self.tally, self.started, self.elapsed.as_secs_f64());
        let figures = Figures::of((settings, &workload), run, &mut self.latencies, [before, after]);
        Ok((figures, outcome.and_then(|()| self.tally.verdict())))
    }

    async fn connect(&mut self, peers: &[SocketAddr]) -> anyhow::Result<()> {
        for _ in 0..self.settings.sessions() {
            let callee = match (self.settings.api(), peers) {
                (Api::Tokio | Api::Node, &[peer]) => Callee::One(self.node.client(peer)),
                _ => Callee::Many(self.node.channel(peers)),
            };
            match callee.call(NOTHING, Default::default()).await {
                Ok(_) | Err(CallError::NoSuchMethod(_)) => self.callees.push(callee),
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot connect to {peers:?}"));
                }
            }
        }
        Ok(())
    }

    /// Runs from no call in flight to none again, so that each call counts in exactly one phase.
    async fn drive(&mut self, phase: &Phase, workload: &Arc<Workload>) -> anyhow::Result<()> {
        let (from, first) = (Instant::now(), self.next);
        let pace = self
            .settings
            .rate
            .filter(|_| phase.as_asked)
            .map(|rate| (first, from, 1.0 / rate.per_second()));
        let due_in_time =
            pace.map(|(.., apart)| (phase.duration.as_secs_f64() / apart).ceil() as u64);
        let end = first.saturating_add(phase.calls.min(due_in_time.unwrap_or(u64::MAX)));
        let tally = Tally { calls: 0, ..std::mem::take(&mut self.tally) };
        let shared = Arc::new(Shared {
            workload: Arc::clone(workload),
            next: first.into(),
            end: end.into(),
            stride: if end == u64::MAX { BATCH as u64 } else { 1 },
            pace,
            results: Mutex::new((tally, Latencies::new())),
        });
        let mut tasks = JoinSet::new();
        for callee in self.callees.iter().cycle().take(phase.in_flight as usize) {
            match **workload {
                Workload::Stream(_) => tasks.spawn(Arc::clone(&shared).upload(callee.clone())),
                _ => tasks.spawn(Arc::clone(&shared).make_calls(callee.clone())),
            };
        }
        self.latencies = Latencies::new();
        let outcome = self.watch(phase, &shared, &mut tasks, from).await;
        self.elapsed = from.elapsed();
        let unfinished = tasks.len() as u64;
        tasks.shutdown().await;
        let (tally, latencies) = &mut *shared.results();
        latencies.drain_into(&mut self.latencies);
        self.tally = std::mem::take(tally);
        self.started = shared
            .next
            .load(Relaxed)
            .saturating_sub(u64::from(phase.in_flight) - unfinished)
            .max(first)
            - first;
        self.next = first + self.started;
        self.progress.show("");
        outcome
    }

    /// Waits for the tasks, and tells them when the phase's time is up.
    async fn watch(
        &mut self,
        phase: &Phase,
        shared: &Shared,
        tasks: &mut JoinSet<()>,
        from: Instant,
    ) -> anyhow::Result<()> {
        let (duration, mut last) = (Duration::from(phase.duration), (from, 0));
        loop {
            let time_left = duration.saturating_sub(from.elapsed());
            if time_left.is_zero() {
                shared.end.store(0, Relaxed);
            }
            let pause = if time_left.is_zero() { TICK.into() } else { time_left.min(TICK.into()) };
            let all_end = async { while tasks.join_next().await.is_some() {} };
            if tokio::time::timeout(pause, all_end).await.is_ok() {
                return Ok(());
            }
            if let Some(status) = self.server.as_mut().and_then(|server| server.exit_status()) {
                bail!("the server died ({status})");
            }
            ensure!(!self.interrupted.load(Relaxed), "interrupted");
            if self.progress.is_shown() {
                let retransmits = self.node.stats().await?.counters.retransmits;
                let (tally, latencies) = &mut *shared.results();
                let rate = (tally.calls - last.1) as f64 / last.0.elapsed().as_secs_f64();
                self.progress.report(
                    (self.settings, phase.name),
                    rate,
                    latencies,
                    (retransmits, tally.errors),
                );
                latencies.drain_into(&mut self.latencies);
                last = (Instant::now(), tally.calls);
            }
        }
    }
}
