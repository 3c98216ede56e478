//! A node's loop as a task of a runtime.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use rondo_session::congestion::Controller;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{AbortHandle, yield_now};

use super::driver::{Driver, Next};
use super::pause::{Outcome, Pause, Pauses};
use super::readiness::Readiness;
use super::watchdog::{self, Watched};
use crate::Transport;
use crate::buffer::TaskCache;
use crate::mailbox::lock;

/// Starts the loop on the current runtime.
pub(super) fn spawn<T: Transport, C: Controller>(
    mut driver: Driver<T, C>,
    readiness: Readiness,
) -> io::Result<()>
where
    Driver<T, C>: Send + 'static,
{
    let runtime = Handle::current();
    driver.set_runtime(runtime.id());
    let running = Running { readiness, driver };
    if runtime.runtime_flavor() == RuntimeFlavor::CurrentThread {
        runtime.spawn(running.run_alone());
        return Ok(());
    }
    let state = State {
        running: Some(running),
        cache: TaskCache::new(),
        task: None,
        generation: 0,
        // Unlike the watchdog's tasks, this one may be tied to the worker that spawns it.
        progress: Progress::HasRun,
    };
    let shared = Arc::new(Shared { runtime, state: Mutex::new(state) });
    watchdog::watch(Arc::downgrade(&shared) as _)?;
    shared.spawn_task(0);
    Ok(())
}

// The descriptor goes first, so that it is closed before anybody is told of the end.
struct Running<T: Transport, C: Controller> {
    readiness: Readiness,
    driver: Driver<T, C>,
}

impl<T: Transport, C: Controller> Running<T, C> {
    /// On a runtime with one thread.
    async fn run_alone(mut self) {
        let waker = own_waker().await;
        self.driver.set_waker(&waker);
        loop {
            match self.driver.turn_in_task() {
                Next::Stop => return,
                Next::Wait if !self.driver.spin() && sleep(|cx| self.fall_asleep(cx)).await => {}
                Next::Turn | Next::Wait if self.driver.take_woken() > 0 => requeue().await,
                _ => yield_now().await,
            }
        }
    }

    /// Has the task woken when there is something to do. Says whether there is nothing yet.
    fn fall_asleep(&mut self, cx: &mut Context<'_>) -> bool {
        // Arming looks at what is ready, so any earlier word of that can be forgotten. A descriptor that
        // cannot be watched is polled.
        self.readiness.subscribe(cx).is_ok() && self.driver.arm()
    }

    /// One turn among workers, and the pause that is to follow it.
    #[inline]
    fn turn(&mut self, cache: &mut TaskCache, pauses: &mut Pauses) -> Pause {
        let driver = &mut self.driver;
        let (had_mail, active_at) = (driver.has_mail(), driver.active_at());
        let (next, is_idle) = match cache.lend(|| driver.turn_in_task()) {
            Next::Wait if driver.spin() => {
                (Next::Turn, !had_mail && driver.active_at() == active_at)
            }
            next => (next, false),
        };
        let pause =
            pauses.after(Outcome { next, woken: driver.take_woken(), is_idle, at: driver.now() });
        match pause {
            Pause::Spin => self.readiness.ignore(),
            Pause::YieldUntilMail => driver.listen_for_mail(),
            _ => {}
        }
        pause
    }
}

async fn own_waker() -> Waker {
    poll_fn(|cx| Poll::Ready(cx.waker().clone())).await
}

/// Says whether it did.
async fn sleep(mut fall_asleep: impl FnMut(&mut Context<'_>) -> bool) -> bool {
    let mut is_asleep = false;
    poll_fn(|cx| {
        if is_asleep {
            return Poll::Ready(true);
        }
        is_asleep = fall_asleep(cx);
        if is_asleep { Poll::Pending } else { Poll::Ready(false) }
    })
    .await
}

/// Lets the tasks that are ready run first. `yield_now` would also have the runtime poll for I/O, which
/// is a system call between one call's reply and the next call.
async fn requeue() {
    sleep(|cx| {
        cx.waker().wake_by_ref();
        true
    })
    .await;
}

/// The loop on a runtime with workers, where a new task can take it over from one that is stuck.
struct Shared<T: Transport, C: Controller> {
    runtime: Handle,
    state: Mutex<State<T, C>>,
}

struct State<T: Transport, C: Controller> {
    /// Until the loop has ended.
    running: Option<Running<T, C>>,
    cache: TaskCache,
    /// The task whose turn it is, and how many have been before it.
    task: Option<AbortHandle>,
    generation: u64,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// The task waits for any worker, so another would fare no better.
    NotStarted,
    HasRun,
    /// It has not run since the watchdog last looked.
    Inspected,
}

/// A task's right to run the loop. If the task is dropped while it has that, the loop ends.
struct Turn<T: Transport, C: Controller>(Arc<Shared<T, C>>, u64);

impl<T: Transport, C: Controller> Shared<T, C>
where
    Driver<T, C>: Send + 'static,
{
    /// The lock must not be held: a runtime that has shut down drops the task at once.
    fn spawn_task(self: Arc<Self>, generation: u64) {
        let task = self.runtime.spawn(Turn(Arc::clone(&self), generation).run()).abort_handle();
        let mut state = lock(&self.state);
        let stuck =
            if state.generation == generation { state.task.replace(task) } else { Some(task) };
        drop(state);
        stuck.iter().for_each(AbortHandle::abort);
    }
}

impl<T: Transport, C: Controller> Watched for Shared<T, C>
where
    Driver<T, C>: Send + 'static,
{
    fn inspect(self: Arc<Self>) {
        let Ok(mut state) = self.state.try_lock() else { return };
        let State { running: Some(running), progress, generation, .. } = &mut *state else {
            return;
        };
        match progress {
            Progress::HasRun => *progress = Progress::Inspected,
            // One that may sleep has nothing to do.
            Progress::Inspected if !running.driver.arm() => {
                (*progress, *generation) = (Progress::NotStarted, *generation + 1);
                let generation = *generation;
                drop(state);
                self.spawn_task(generation);
            }
            _ => {}
        }
    }
}

impl<T: Transport, C: Controller> Turn<T, C> {
    async fn run(self) {
        let waker = own_waker().await;
        self.with(|running, _| running.driver.set_waker(&waker));
        let mut pauses = Pauses::new(self.0.runtime.metrics());
        let fall_asleep =
            |cx: &mut Context<'_>| self.with(|running, _| running.fall_asleep(cx)) == Some(true);
        while let Some(pause) = self.with(|running, cache| running.turn(cache, &mut pauses)) {
            match pause {
                Pause::Stop => return,
                Pause::Spin => {}
                Pause::Sleep if sleep(fall_asleep).await => {}
                Pause::Requeue => requeue().await,
                Pause::RequeueOrYield => {
                    // Most handlers have answered by then. The others get until nothing else is ready.
                    requeue().await;
                    if self.with(|running, _| running.driver.has_mail()) == Some(false) {
                        yield_now().await;
                    }
                }
                Pause::Sleep | Pause::Yield | Pause::YieldUntilMail => yield_now().await,
            }
        }
    }

    /// Does nothing once another task has taken over.
    #[inline]
    fn with<R>(&self, act: impl FnOnce(&mut Running<T, C>, &mut TaskCache) -> R) -> Option<R> {
        let state = &mut *lock(&self.0.state);
        let running = state.running.as_mut().filter(|_| state.generation == self.1)?;
        state.progress = Progress::HasRun;
        Some(act(running, &mut state.cache))
    }
}

impl<T: Transport, C: Controller> Drop for Turn<T, C> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        let is_current = state.generation == self.1;
        let running = state.running.take_if(|_| is_current);
        drop(state);
        drop(running);
    }
}
