//! How a node's task shares its worker between two turns, on a multi-threaded runtime.
//!
//! A worker whose task has yielded looks for other work, and on finding that task again wakes a parked
//! worker to look in its place. That is a system call and, on a shared core, two switches of threads. So
//! while a worker is parked, an idle task yields seldom. A lone call then meets one yield on each side,
//! just after its datagram has left, where that delays nothing.

use tokio::runtime::RuntimeMetrics;

use super::driver::Next;
use crate::{Instant, Nanos};

/// The longest that a task spins without yielding. Tokio may have left its timers and descriptors to
/// this very worker, and they wait for that long.
const LONGEST_SPIN: Nanos = Nanos::from_micros(50);

/// What the task does before its next turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pause {
    Stop,
    /// Nothing: it keeps its worker.
    Spin,
    Sleep,
    /// It goes behind the tasks that are ready.
    Requeue,
    /// The same, and then it yields unless a handler has answered.
    RequeueOrYield,
    /// It waits until the runtime has nothing else to run.
    Yield,
    /// The same, but an order or an answer ends that. Tokio then runs it straight after the task that
    /// has left that, and wakes nobody.
    YieldUntilMail,
}

/// What a turn has done.
#[derive(Clone, Copy)]
pub(super) struct Outcome {
    pub(super) next: Next,
    /// How many calls' results it has handed out.
    pub(super) woken: usize,
    /// No mail and no message has moved. Else it may have woken a task, which tokio keeps for this
    /// worker alone.
    pub(super) is_idle: bool,
    pub(super) at: Instant,
}

pub(super) struct Pauses {
    workers: RuntimeMetrics,
    spins_until: Option<Instant>,
}

impl Pauses {
    pub(super) fn new(workers: RuntimeMetrics) -> Self {
        Self { workers, spins_until: None }
    }

    #[inline]
    pub(super) fn after(&mut self, Outcome { next, woken, is_idle, at }: Outcome) -> Pause {
        // A task that requeues itself wakes another worker to steal it.
        let (is_alone, spins_until) = (self.workers.num_workers() == 1, self.spins_until.take());
        match (next, woken) {
            (Next::Stop, _) => Pause::Stop,
            (Next::Wait, _) => Pause::Sleep,
            (Next::Yield, _) if is_alone => Pause::RequeueOrYield,
            (Next::Turn, 1..) if is_alone => Pause::Requeue,
            // Of several callers, the first would have its next call sent without the others'.
            (Next::Yield, 0..=1) | (Next::Turn, 1) => Pause::YieldUntilMail,
            (Next::Turn, 0) if is_idle => {
                self.spins_until = match spins_until {
                    Some(until) => (at < until).then_some(until),
                    None => self.is_any_worker_parked().then(|| at + LONGEST_SPIN),
                };
                if self.spins_until.is_some() { Pause::Spin } else { Pause::Yield }
            }
            (Next::Yield | Next::Turn, _) => Pause::Yield,
        }
    }

    /// If so, no task waits for want of a worker.
    fn is_any_worker_parked(&self) -> bool {
        (0..self.workers.num_workers()).any(|worker| self.is_parked(worker))
    }

    fn is_parked(&self, worker: usize) -> bool {
        // The count goes up as it parks, and again as it wakes.
        self.workers.worker_park_unpark_count(worker) % 2 == 1
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier};

    use tokio::runtime::{Builder, Runtime};

    use super::*;

    fn parked_runtime() -> (Runtime, Pauses) {
        let runtime = Builder::new_multi_thread().worker_threads(2).build().unwrap();
        let pauses = Pauses::new(runtime.metrics());
        while !(0..2).all(|worker| pauses.is_parked(worker)) {
            std::thread::yield_now();
        }
        (runtime, pauses)
    }

    fn idle(micros: u64) -> Outcome {
        let at = Instant::ZERO + Nanos::from_micros(micros);
        Outcome { next: Next::Turn, woken: 0, is_idle: true, at }
    }

    #[test]
    fn beside_a_parked_worker_a_task_spins_for_a_bounded_time() {
        let (_runtime, mut pauses) = parked_runtime();
        let yields = (0..200).filter(|&micros| pauses.after(idle(micros)) != Pause::Spin);
        assert_eq!(Vec::from_iter(yields), [50, 101, 152]);
    }

    #[test]
    fn a_task_that_may_have_woken_another_gives_up_its_worker() {
        let (_runtime, mut pauses) = parked_runtime();
        for (outcome, pause) in [
            (Outcome { is_idle: false, ..idle(1) }, Pause::Yield),
            (Outcome { woken: 1, ..idle(1) }, Pause::YieldUntilMail),
            (Outcome { woken: 2, ..idle(1) }, Pause::Yield),
            (Outcome { next: Next::Yield, ..idle(1) }, Pause::YieldUntilMail),
        ] {
            assert_eq!([idle(0), outcome].map(|turn| pauses.after(turn)), [Pause::Spin, pause]);
        }
    }

    #[test]
    fn while_every_worker_is_busy_a_task_yields_at_each_turn() {
        let (runtime, mut pauses) = parked_runtime();
        let barrier = Arc::new(Barrier::new(3));
        for barrier in [(); 2].map(|()| Arc::clone(&barrier)) {
            runtime.spawn(async move { [barrier.wait(), barrier.wait()] });
        }
        barrier.wait();
        let seen = [0, 1].map(|micros| pauses.after(idle(micros)));
        barrier.wait();
        assert_eq!(seen, [Pause::Yield; 2]);
    }
}
