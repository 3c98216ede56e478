//! The tasks that start a method's handlers, where the endpoint cannot do that itself.
//!
//! The requests of a burst are queued, and one **runner** is spawned for them all. Before it starts, it
//! spawns another as its relief. If a worker is idle, or a handler blocks in place, the relief shares
//! the queue, and spawns its own. Else it goes on when the first has ended.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use packet_codec::wire::Status;
use tokio::runtime::Handle;

use super::Answer;
use super::job::{Job, Starter};
use crate::mailbox::{Mail, Work, lock};
use crate::{Context, Message, Reply};

/// A runner ends after so many handlers, or about so long, and leaves the rest to its relief. Its
/// worker can then see to timers and I/O.
const TURN: (usize, Duration) = (128, Duration::from_micros(200));

/// A method's handler, and the requests that wait for it. `max_deferred` bounds those.
pub(super) struct Runners<H> {
    pub(super) handler: H,
    runtime: Handle,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<(Job, Message<'static>)>,
    /// Whether the endpoint is to spawn a runner once it has read its burst.
    is_posted: bool,
}

impl<H, F> Runners<H>
where
    H: Fn(Message<'static>) -> F + Send + Sync + 'static,
    F: Future<Output: Into<Answer>> + Send + 'static,
{
    pub(super) fn new(handler: H, runtime: Handle) -> Arc<Self> {
        Arc::new(Self { handler, runtime, queue: Mutex::default() })
    }

    /// The runner is not spawned at once. From outside the runtime that may wake a worker, which takes
    /// a system call and, on a shared core, two switches of threads.
    #[inline]
    pub(super) fn add(self: &Arc<Self>, cx: &mut Context, job: Job, body: Message<'static>) {
        let mut queue = lock(&self.queue);
        queue.jobs.push_back((job, body));
        if !std::mem::replace(&mut queue.is_posted, true) {
            drop(queue);
            cx.0.host().mailbox().post(Mail::Work(Arc::clone(self) as _));
            cx.0.host_mut().expect_answer_from(&self.runtime);
        }
    }

    fn spawn_runner(self: Arc<Self>) {
        let (runtime, duty) = (self.runtime.clone(), Duty(Some(self)));
        runtime
            .spawn(async move { duty.take().into_iter().for_each(|runners| runners.take_turn()) });
    }

    fn take_turn(self: &Arc<Self>) {
        let (mut starter, mut relieved_at) = (Starter::new(), None::<Instant>);
        for count in 0..TURN.0 {
            // Reading the clock for each handler would cost as much as a quick one does.
            if count.is_power_of_two() && relieved_at.is_some_and(|at| at.elapsed() > TURN.1) {
                return;
            }
            let mut queue = lock(&self.queue);
            let Some((job, body)) = queue.jobs.pop_front() else { return };
            let has_more = !queue.jobs.is_empty();
            drop(queue);
            if has_more && relieved_at.is_none() {
                Arc::clone(self).spawn_runner();
                // Tokio keeps a worker's newest task for that worker alone. This one takes that place,
                // so that an idle worker is woken and can steal the relief.
                self.runtime.spawn(async {});
                relieved_at = Some(Instant::now());
            }
            if !job.responder.is_awaited() {
                continue;
            } else if job.responder.call_info().time_left() == Some(Duration::ZERO) {
                job.answer(Reply::bare(Status::EXPIRED).into());
                continue;
            }
            match starter.start(&mut job.responder.scope(), || (self.handler)(body)) {
                Ok(reply) => job.answer(reply),
                Err(handling) => _ = self.runtime.spawn(job.go_on(handling)),
            }
        }
    }
}

impl<H, F> Work for Runners<H>
where
    H: Fn(Message<'static>) -> F + Send + Sync + 'static,
    F: Future<Output: Into<Answer>> + Send + 'static,
{
    fn run(self: Arc<Self>, _: &mut Context) {
        lock(&self.queue).is_posted = false;
        self.spawn_runner();
    }
}

/// A runner that has yet to start. If its runtime shuts down first, the requests go unanswered.
struct Duty<H>(Option<Arc<Runners<H>>>);

impl<H> Duty<H> {
    fn take(mut self) -> Option<Arc<Runners<H>>> {
        self.0.take()
    }
}

impl<H> Drop for Duty<H> {
    fn drop(&mut self) {
        let jobs = self.0.as_ref().map(|runners| std::mem::take(&mut lock(&runners.queue).jobs));
        drop(jobs);
    }
}

impl<H> fmt::Debug for Runners<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runners").finish_non_exhaustive()
    }
}
