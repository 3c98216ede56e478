//! Which waiting requests are worth running, when more come than can be served.

use packet_codec::wire::Status;
use rtt_clock::{Instant, Nanos};

/// Strain that lasts this long is overload. A single burst, or one caller that leaves with many
/// calls open, is over sooner.
const LASTING: Nanos = Nanos::from_millis(100);
/// A request that comes to nothing adds so much strain, and one that is served takes one away. So
/// strain grows while over a quarter of them come to nothing.
const STRAIN_OF_WASTE: u32 = 3;
const OVERLOADED_FROM: u32 = 4 * STRAIN_OF_WASTE;
/// Under overload, a request that has waited this long gives way to fresher ones.
const STALE_AFTER: Nanos = Nanos::from_millis(5);
/// The run times of so many methods are known at once.
const METHODS: usize = 16;
/// A method's shortest run is taken over the last one to two times so many.
const RUNS: u8 = 8;

/// A request in a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waiting {
    /// The method that it calls.
    pub method: u16,
    /// When it joined the queue.
    pub since: Instant,
    /// When its caller gives up, or `Instant::MAX` if that is not known.
    pub deadline: Instant,
}

#[derive(Clone, Copy, Debug, Default)]
struct RunTime {
    method: u16,
    runs: u8,
    shortest_now: Nanos,
    shortest_before: Nanos,
}

/// The policy of a queue before slow handlers. A hub has one for its inline handlers, and a pool of
/// threads can have its own.
///
/// A long queue is no fault while its callers wait, so none is refused for that. Once callers
/// keep giving up, or the queue keeps overflowing, it **sheds**: only the freshest requests stay,
/// which can still be answered in time, and the rest are refused while their callers can still go
/// elsewhere. That ends when refusals become rare.
#[derive(Clone, Debug)]
pub struct Triage {
    /// How many requests stay however stale they are, so that no handler lacks work.
    reserve: usize,
    strain: u32,
    /// The times of the first and the latest waste, since strain was last zero.
    strained: (Instant, Instant),
    is_shedding: bool,
    run_times: [RunTime; METHODS],
}

impl Triage {
    /// For a queue from which so many handlers run at once.
    pub fn new(handlers: usize) -> Self {
        let (strained, run_times) = Default::default();
        let reserve = handlers.saturating_mul(2);
        Self { reserve, strain: 0, strained, is_shedding: false, run_times }
    }

    /// Whether the queue is under lasting overload. The newest request should then run first.
    pub fn is_shedding(&self) -> bool {
        self.is_shedding
    }

    /// The status to refuse a request with, if it is not to run. `newer` came after it and wait too.
    pub fn refusal(&mut self, request: Waiting, newer: usize, now: Instant) -> Option<Status> {
        let Waiting { method, since, deadline } = request;
        // A request that would only just make it mostly does not, so it yields if another waits.
        let shortest = self.shortest_run(method);
        let needs = if newer > 0 { shortest + shortest / 4 } else { shortest };
        // One that had no chance even on arrival may well be quicker than its method's last runs.
        let is_too_late = now + needs > deadline && since + needs <= deadline;
        if now >= deadline || is_too_late {
            self.note_waste(deadline.min(now));
            Some(if now >= deadline { Status::EXPIRED } else { Status::OVERLOADED })
        } else if self.is_shedding && newer >= self.reserve && now - since > STALE_AFTER {
            self.note_waste(now);
            Some(Status::OVERLOADED)
        } else {
            None
        }
    }

    /// A request came to nothing `at` a time: its caller left, or it found the queue full.
    pub fn note_waste(&mut self, at: Instant) {
        let (first, last) = if self.strain == 0 { (at, at) } else { self.strained };
        self.strained = (first.min(at), last.max(at));
        let most = OVERLOADED_FROM.saturating_add(2 * self.reserve.min(1 << 20) as u32) * 2;
        self.strain = (self.strain + STRAIN_OF_WASTE).min(most);
        self.is_shedding |=
            self.strain >= OVERLOADED_FROM && self.strained.1 - self.strained.0 >= LASTING;
    }

    /// A request was answered while its caller still waited.
    pub fn note_served(&mut self) {
        self.strain = self.strain.saturating_sub(1);
        self.is_shedding &= self.strain > 0;
    }

    /// A handler of this method has run for so long, and nothing cut it short.
    pub fn note_run_time(&mut self, method: u16, took: Nanos) {
        let time = &mut self.run_times[usize::from(method) % METHODS];
        if time.method != method || time.runs == 0 {
            *time = RunTime { method, runs: 0, shortest_now: took, shortest_before: took };
        } else if time.runs == RUNS {
            (time.runs, time.shortest_before, time.shortest_now) = (0, time.shortest_now, took);
        }
        (time.runs, time.shortest_now) = (time.runs + 1, time.shortest_now.min(took));
    }

    /// A request has found nobody waiting. An overload that has not shown itself lately is over.
    pub fn note_idle(&mut self, now: Instant) {
        if now - self.strained.1 > LASTING {
            (self.strain, self.is_shedding) = (0, false);
        }
    }

    fn shortest_run(&self, method: u16) -> Nanos {
        let time = &self.run_times[usize::from(method) % METHODS];
        if time.method == method {
            time.shortest_now.min(time.shortest_before)
        } else {
            Nanos::ZERO
        }
    }
}
