//! Which waiting requests are worth running, when more come than can be served.

use packet_codec::wire::Status;
use rtt_clock::{Instant, Nanos};

/// Strain that lasts this long is overload. A single burst, or one caller that leaves with many
/// calls open, is over sooner.
const LASTING: Nanos = Nanos::from_millis(100);
/// A request that comes to nothing adds so much strain, and one that is served takes one away. So
/// strain grows while over a quarter of them come to nothing.
const STRAIN_OF_WASTE: usize = 3;
/// Overload takes so many requests that come to nothing, or a quarter of the queue if that is more.
const LEAST_WASTE: usize = 4;
/// How long shedding goes on after the last sign of overload. Its own refusals are no such sign:
/// callers that try again at once would keep those up for ever, although they could all be served.
const SHEDS_FOR: Nanos = Nanos::from_secs(2);
/// Under overload, a request that has waited this long gives way to fresher ones.
const STALE_AFTER: Nanos = Nanos::from_millis(5);
/// A request with a long deadline may wait for this part of it instead.
const STALE_PART: u64 = 100;
/// The run times of so many methods are known at once.
const METHODS: usize = 16;
/// A method's shortest run is taken over the last one to two times so many.
const RUNS: u8 = 8;

/// A request in a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct Waiting {
    /// The method that it calls.
    pub method: u16,
    /// When it joined the queue.
    pub since: Instant,
    /// When its caller gives up, or `Instant::MAX` if that is not known.
    pub deadline: Instant,
}

/// The evidence that callers do not get their answers.
#[derive(Clone, Copy, Debug, Default)]
struct Strain {
    level: usize,
    /// The times of the first and the latest waste, since `level` was last zero.
    first: Instant,
    last: Instant,
    sheds_until: Option<Instant>,
}

impl Strain {
    fn is_shedding(&self, now: Instant) -> bool {
        self.sheds_until.is_some_and(|until| now < until)
    }

    /// The level that is overload for a queue of this length.
    fn limit(queued: usize) -> usize {
        (queued / 4).max(LEAST_WASTE) * STRAIN_OF_WASTE
    }

    fn add(&mut self, more: usize, queued: usize, at: Instant) {
        if self.level == 0 {
            (self.first, self.last) = (at, at);
        }
        (self.first, self.last) = (self.first.min(at), self.last.max(at));
        let limit = Self::limit(queued);
        self.level = (self.level + more).min(2 * limit);
        // An overload that shows itself again as soon as shedding stops has lasted all along.
        let has_lasted = self.last - self.first >= LASTING
            || self.sheds_until.is_some_and(|until| at < until + SHEDS_FOR);
        if self.level >= limit && has_lasted {
            self.sheds_until = Some(self.last + SHEDS_FOR);
        }
    }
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
/// keep giving up, or the queue keeps overflowing, it **sheds** for a while: only the freshest
/// requests stay, which can still be answered in time, and the rest are refused while their callers
/// can still go elsewhere.
///
/// Requests with a deadline and those without are judged apart, so that hasty callers do not get
/// patient ones refused.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Triage {
    handlers: usize,
    /// For requests without a deadline, and with one.
    strains: [Strain; 2],
    /// When a request last came to nothing, or was shed.
    troubled_at: Instant,
    run_times: [RunTime; METHODS],
}

impl Triage {
    /// For a queue from which so many handlers run at once.
    pub fn new(handlers: usize) -> Self {
        let (strains, troubled_at, run_times) = Default::default();
        Self { handlers: handlers.max(1), strains, troubled_at, run_times }
    }

    /// Whether the queue is under lasting overload. The newest request should then run first.
    pub fn is_shedding(&self, now: Instant) -> bool {
        self.strains.iter().any(|strain| strain.is_shedding(now))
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
            self.note_waste(request, newer, deadline.min(now));
            return Some(if now >= deadline { Status::EXPIRED } else { Status::OVERLOADED });
        }
        let (mut stale_after, rounds) = (STALE_AFTER, newer / self.handlers);
        if deadline != Instant::MAX {
            stale_after = stale_after.max((deadline - since) / STALE_PART);
            // The last in such a queue will be too late. To wait for that would take a whole deadline.
            if shortest * rounds as u64 > deadline - since {
                self.strain_of(request).add(Strain::limit(newer), newer, now);
                self.troubled_at = now;
            }
        }
        // Two rounds of requests stay however stale they are, so that no handler lacks work.
        let is_shed =
            self.strain_of(request).is_shedding(now) && rounds >= 2 && now - since > stale_after;
        if is_shed {
            self.troubled_at = now;
        }
        is_shed.then_some(Status::OVERLOADED)
    }

    /// A request came to nothing `at` a time: its caller left, or it found the queue full. So many
    /// others are `queued`.
    pub fn note_waste(&mut self, request: Waiting, queued: usize, at: Instant) {
        self.strain_of(request).add(STRAIN_OF_WASTE, queued, at);
        self.troubled_at = self.troubled_at.max(at);
    }

    /// A request was answered while its caller still waited.
    pub fn note_served(&mut self, request: Waiting) {
        let strain = self.strain_of(request);
        strain.level = strain.level.saturating_sub(1);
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
        if now - self.troubled_at > LASTING {
            self.strains = Default::default();
        }
    }

    fn strain_of(&mut self, request: Waiting) -> &mut Strain {
        &mut self.strains[usize::from(request.deadline != Instant::MAX)]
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
