//! A node's loop, on a thread or in a task.

use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::Poll;

use rondo_session::congestion::Controller;
use tokio::io::unix::AsyncFd;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::watch;

use super::desk::{Batch, Desk, Order};
use super::relay::Relay;
use crate::buffer::TaskCache;
use crate::{Endpoint, Instant, Nanos, Stats, Transport};

/// What a turn leaves to do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Turn,
    Wait,
    Stop,
}

// The fields are dropped in order: the address is free before anybody is told of the end.
pub(super) struct Driver<T: Transport, C: Controller> {
    endpoint: Endpoint<T, C>,
    relay: Relay,
    desk: Arc<Desk>,
    batch: Batch,
    last_word: LastWord,
}

/// Gives the last stats, if there are any, as it is dropped.
struct LastWord(watch::Sender<Option<Stats>>, Option<Stats>);

impl Drop for LastWord {
    fn drop(&mut self) {
        self.0.send_replace(self.1);
    }
}

impl<T: Transport, C: Controller> Driver<T, C> {
    pub(super) fn new(
        endpoint: Endpoint<T, C>,
        desk: Arc<Desk>,
        stop: watch::Sender<Option<Stats>>,
    ) -> Self {
        let (relay, last_word) = (Relay::new(Arc::clone(&desk)), LastWord(stop, None));
        Self { endpoint, relay, desk, batch: Batch::default(), last_word }
    }

    pub(super) fn run_on_thread(mut self) {
        self.relay.delegate_waking();
        loop {
            match self.turn() {
                Next::Turn => {}
                Next::Wait => {
                    let limit = self.time_to_timer();
                    self.endpoint.wait(limit.into());
                }
                Next::Stop => return,
            }
        }
    }

    pub(super) async fn run_as_task(mut self, descriptor: AsyncFd<OwnedFd>) {
        let runtime = Handle::current();
        self.endpoint.0.host_mut().runtime = Some(runtime.id());
        let moves = runtime.runtime_flavor() != RuntimeFlavor::CurrentThread;
        let mut cache = moves.then(TaskCache::new);
        self.desk.mailbox.set_waker(&poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
        loop {
            let next = match &mut cache {
                Some(cache) => cache.lend(|| self.turn()),
                None => self.turn(),
            };
            match next {
                Next::Stop => return,
                Next::Wait if !self.endpoint.spin() && self.sleep(&descriptor).await => {}
                _ if !moves && self.relay.take_has_woken() => requeue().await,
                // Unlike waking itself, this wakes no other worker to steal the task.
                _ => tokio::task::yield_now().await,
            }
        }
    }

    /// Says whether it did: there may be something to do already.
    async fn sleep(&mut self, descriptor: &AsyncFd<OwnedFd>) -> bool {
        let mut is_asleep = false;
        poll_fn(|cx| {
            // Arming looks at what is ready, so any earlier word of that can be forgotten.
            while !is_asleep && let Poll::Ready(readiness) = descriptor.poll_read_ready(cx) {
                // It fails only once the runtime is shutting down, and is about to drop this task.
                let Ok(mut readiness) = readiness else { return Poll::Pending };
                readiness.clear_ready();
            }
            if is_asleep {
                return Poll::Ready(true);
            }
            let limit = self.time_to_timer();
            is_asleep = self.endpoint.arm_within(limit);
            if is_asleep { Poll::Pending } else { Poll::Ready(false) }
        })
        .await
    }

    fn time_to_timer(&mut self) -> Nanos {
        match self.relay.next_timer() {
            Instant::MAX => Nanos::MAX,
            at => at - self.endpoint.read_clock(),
        }
    }

    /// Follows the orders, polls the endpoint, and hands out the results.
    fn turn(&mut self) -> Next {
        if self.desk.has_orders() && !self.follow_orders() {
            return Next::Stop;
        }
        let (endpoint, relay) = (&mut self.endpoint, &mut self.relay);
        endpoint.poll(relay);
        let has_queued = relay.settle(endpoint);
        if relay.is_drained() && !relay.has_backlog() {
            if !endpoint.0.is_shutting_down() {
                endpoint.shut_down();
            }
            if endpoint.session_count() == 0 && !relay.has_streams() {
                return Next::Stop;
            }
        }
        if has_queued || self.desk.has_orders() { Next::Turn } else { Next::Wait }
    }

    /// Says whether to go on.
    fn follow_orders(&mut self) -> bool {
        let (endpoint, relay, mut goes_on) = (&mut self.endpoint, &mut self.relay, true);
        self.desk.collect(&mut self.batch);
        // A channel goes by how long its servers have been silent, and the loop may have slept.
        endpoint.refresh_clock();
        for order in self.batch.orders.drain(..) {
            match order {
                Order::Call(call) if goes_on => relay.call(endpoint, call, &self.batch.bytes),
                Order::Call(call) => relay.refuse(&call),
                Order::Withdrawn(line, ticket) => relay.withdraw(line, ticket),
                Order::Cancel(ticket) => relay.cancel(endpoint, ticket),
                Order::Open(line) => relay.open(line),
                Order::Update(line) => relay.update(endpoint, line),
                #[cfg(feature = "tower")]
                Order::Revive(line) => relay.revive(endpoint, line),
                Order::Release(line) => relay.release(endpoint, line),
                Order::Serve(app) => relay.serve(app),
                Order::SessionStats(line, promise) => {
                    promise.keep(relay.session(line).and_then(|id| endpoint.session_stats(id)));
                }
                Order::Servers(line, promise) => promise.keep(relay.servers(line)),
                Order::Stats(promise) => promise.keep(endpoint.stats()),
                Order::EndStreams => endpoint.end_streams(),
                Order::ShutDown => relay.drain(endpoint),
                Order::Abort => goes_on = false,
            }
        }
        self.batch.bytes.clear();
        goes_on
    }
}

/// Lets the tasks that are ready run first. `yield_now` would also have the runtime poll for I/O, which
/// is a system call between one call's reply and the next call.
async fn requeue() {
    let mut has_waited = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

impl<T: Transport, C: Controller> Drop for Driver<T, C> {
    fn drop(&mut self) {
        // After a panic in a callback, the endpoint may be in the midst of a change.
        self.last_word.1 = (!std::thread::panicking()).then(|| self.endpoint.stats());
    }
}
