//! A handshake whose steps run on the user's other threads.

use std::sync::{Arc, Mutex, TryLockError};

use rondo_session::protection::{Handshake, Progress, TlsFailure};

/// What [`Builder::offload`](crate::Builder::offload) was given.
pub(crate) type Executor = Arc<dyn Fn(Box<dyn FnOnce() + Send>) + Send + Sync>;

pub(crate) struct Offloaded {
    executor: Executor,
    /// A job holds only a weak reference. So a handshake that is given up frees its memory at once,
    /// and its job then does nothing.
    work: Arc<Mutex<Work>>,
}

struct Work {
    handshake: Box<dyn Handshake>,
    stage: Stage,
}

enum Stage {
    AwaitingFlight,
    Queued { flight: Vec<u8> },
    Done { outcome: Result<Progress, TlsFailure>, answer: Vec<u8> },
}

impl Offloaded {
    pub(crate) fn new(handshake: Box<dyn Handshake>, executor: Executor) -> Self {
        let work = Work { handshake, stage: Stage::AwaitingFlight };
        Self { executor, work: Arc::new(Mutex::new(work)) }
    }

    fn start_job(&self) {
        let work = Arc::downgrade(&self.work);
        (self.executor)(Box::new(move || {
            if let Some(Ok(mut work)) = work.upgrade().as_deref().map(Mutex::lock) {
                work.answer_flight();
            }
        }));
    }
}

impl Work {
    fn answer_flight(&mut self) {
        let Stage::Queued { flight } = &self.stage else { return };
        let mut answer = Vec::new();
        let outcome = loop {
            match self.handshake.step(flight, &mut answer) {
                Ok(Progress::Partial) => {}
                outcome => break outcome,
            }
        };
        self.stage = Stage::Done { outcome, answer };
    }
}

impl Handshake for Offloaded {
    fn step(&mut self, flight: &[u8], answer: &mut Vec<u8>) -> Result<Progress, TlsFailure> {
        let mut work = match self.work.try_lock() {
            Ok(work) => work,
            Err(TryLockError::WouldBlock) => return Ok(Progress::Offloaded),
            // The user's own verifier or signer has panicked.
            Err(TryLockError::Poisoned(_)) => return Err(TlsFailure::Invalid),
        };
        // An executor that is shutting down drops its jobs.
        if Arc::weak_count(&self.work) == 0 {
            work.answer_flight();
        }
        match std::mem::replace(&mut work.stage, Stage::AwaitingFlight) {
            Stage::Done { outcome, answer: done } => {
                answer.extend(done);
                return outcome;
            }
            queued @ Stage::Queued { .. } => work.stage = queued,
            Stage::AwaitingFlight => {
                work.stage = Stage::Queued { flight: flight.into() };
                drop(work);
                self.start_job();
            }
        }
        Ok(Progress::Offloaded)
    }
}
