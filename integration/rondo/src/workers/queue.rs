//! The jobs that wait for a worker. The hub's [`Triage`] says which of them are worth running.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use packet_codec::wire::Status;
use rondo_session::hub::{Triage, Waiting};
use rtt_clock::{Instant, Nanos};

use crate::{Message, Method, Reply, Responder};

pub(super) struct Job {
    pub(super) responder: Responder,
    pub(super) body: Message<'static>,
    pub(super) handler: Box<dyn FnOnce(Message<'static>) -> Reply<'static> + Send>,
    pub(super) waiting: Waiting,
}

/// How a worker's last job went.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) request: Waiting,
    pub(super) took: Nanos,
    pub(super) abandoned_at: Option<std::time::Instant>,
}

/// Jobs that will not run, each with its answer. They are let go of outside the lock, since that
/// runs the destructors of their handlers.
type Refused = Vec<(Job, Status)>;

pub(super) struct Queue {
    state: Mutex<State>,
    has_jobs: Condvar,
    limit: usize,
    /// The origin of the queue's times. Endpoints' clocks differ, and belong to their own threads.
    epoch: std::time::Instant,
}

struct State {
    /// The oldest first.
    jobs: VecDeque<Job>,
    triage: Triage,
    idle_workers: usize,
    is_closed: bool,
}

impl Queue {
    pub(super) fn new(threads: usize, limit: usize) -> Self {
        let (jobs, triage) = (VecDeque::new(), Triage::new(threads));
        let state = Mutex::new(State { jobs, triage, idle_workers: 0, is_closed: false });
        Self { state, has_jobs: Condvar::new(), limit, epoch: std::time::Instant::now() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn time_of(&self, at: std::time::Instant) -> Instant {
        Instant::ZERO + at.saturating_duration_since(self.epoch).into()
    }

    pub(super) fn now(&self) -> Instant {
        self.time_of(std::time::Instant::now())
    }

    /// Describes a request that is about to join.
    pub(super) fn ticket(&self, method: Method, time_left: Option<Nanos>) -> Waiting {
        let since = self.now();
        Waiting {
            method: method.0,
            since,
            deadline: time_left.map_or(Instant::MAX, |left| since + left),
        }
    }

    /// Adds a job. Those that are refused may include that one.
    pub(super) fn push(&self, job: Job) -> Refused {
        let (mut state, mut refused, now) = (self.lock(), Refused::new(), job.waiting.since);
        if state.jobs.is_empty() && state.idle_workers > 0 {
            state.triage.note_idle(now);
        }
        self.weed(&mut state, now, &mut refused);
        let request = job.waiting;
        state.jobs.push_back(job);
        if state.jobs.len() > self.limit {
            state.triage.note_waste(request, self.limit, now);
            let loser = if state.triage.is_shedding(now) {
                state.jobs.pop_front()
            } else {
                state.jobs.pop_back()
            };
            refused.extend(loser.map(|job| (job, Status::OVERLOADED)));
        }
        // Waking costs a system call even if nobody sleeps.
        let has_sleeper = state.idle_workers > 0;
        drop(state);
        if has_sleeper {
            self.has_jobs.notify_one();
        }
        refused
    }

    /// Waits for a job that is worth running. Gives `None` once the queue is closed and empty.
    pub(super) fn pop(&self, last: Option<Run>) -> Option<Job> {
        let mut state = self.lock();
        if let Some(Run { request, took, abandoned_at }) = last {
            let State { jobs, triage, .. } = &mut *state;
            match abandoned_at {
                // It may have stopped early, so its time says nothing.
                Some(at) => triage.note_waste(request, jobs.len(), self.time_of(at)),
                None => {
                    triage.note_run_time(request.method, took);
                    triage.note_served(request);
                }
            }
        }
        loop {
            while state.jobs.is_empty() && !state.is_closed {
                state.idle_workers += 1;
                state = self.has_jobs.wait(state).unwrap_or_else(PoisonError::into_inner);
                state.idle_workers -= 1;
            }
            let mut refused = Refused::new();
            let job = self.choose(&mut state, &mut refused);
            drop(state);
            let is_over = job.is_none() && refused.is_empty();
            for (job, status) in refused {
                job.responder.reply(Reply::bare(status));
            }
            if job.is_some() || is_over {
                return job;
            }
            state = self.lock();
        }
    }

    pub(super) fn close(&self) {
        self.lock().is_closed = true;
        self.has_jobs.notify_all();
    }

    fn choose(&self, state: &mut State, refused: &mut Refused) -> Option<Job> {
        let now = self.now();
        self.weed(state, now, refused);
        while state.triage.is_shedding(now) && state.jobs.len() > 1 {
            let newest = state.jobs.pop_back()?;
            match self.refusal(&mut state.triage, &newest, 0, now) {
                Some(status) => refused.push((newest, status)),
                None => return Some(newest),
            }
        }
        state.jobs.pop_front()
    }

    /// Takes out the oldest jobs, up to the first that is still worth running.
    fn weed(&self, State { jobs, triage, .. }: &mut State, now: Instant, refused: &mut Refused) {
        while let Some(status) =
            jobs.front().and_then(|job| self.refusal(triage, job, jobs.len() - 1, now))
        {
            refused.extend(jobs.pop_front().map(|job| (job, status)));
        }
    }

    fn refusal(
        &self,
        triage: &mut Triage,
        job: &Job,
        newer: usize,
        now: Instant,
    ) -> Option<Status> {
        let Some(at) = job.responder.abandoned_at() else {
            return triage.refusal(job.waiting, newer, now);
        };
        triage.note_waste(job.waiting, newer, self.time_of(at));
        Some(Status::OVERLOADED)
    }
}
