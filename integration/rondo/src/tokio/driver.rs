//! A node's loop.

use std::sync::Arc;
use std::task::Waker;

use rondo_session::congestion::Controller;
use tokio::sync::watch;

use super::desk::{Batch, Desk, Order};
use super::relay::Relay;
use crate::host::Hold;
use crate::{Endpoint, Instant, Nanos, Stats, Transport};

/// What a turn leaves to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    Turn,
    /// Another, once the runtime has nothing else to run.
    Yield,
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
                Next::Turn | Next::Yield => {}
                Next::Wait => {
                    let limit = self.time_to_timer();
                    self.endpoint.wait(limit.into());
                }
                Next::Stop => return,
            }
        }
    }

    /// The loop is a task of this runtime.
    pub(super) fn set_runtime(&mut self, runtime: tokio::runtime::Id) {
        self.endpoint.0.host_mut().runtime = Some(runtime);
    }

    pub(super) fn set_waker(&self, waker: &Waker) {
        self.desk.mailbox.set_waker(waker);
    }

    /// Passes a moment, unless it is time to sleep. Says which.
    #[inline]
    pub(super) fn spin(&self) -> bool {
        self.endpoint.spin()
    }

    /// As [`Endpoint::arm`]. The last poll may have forgotten the ring of an order that it did not see.
    pub(super) fn arm(&mut self) -> bool {
        let limit = self.time_to_timer();
        self.endpoint.arm_within(limit) && !self.desk.has_orders()
    }

    /// How many results have been handed out since this was last asked.
    #[inline]
    pub(super) fn take_woken(&mut self) -> usize {
        self.relay.take_woken()
    }

    /// When a message last came or left.
    #[inline]
    pub(super) fn active_at(&self) -> Instant {
        self.endpoint.0.active_at()
    }

    /// The time of the last poll.
    #[inline]
    pub(super) fn now(&self) -> Instant {
        self.endpoint.0.now()
    }

    /// Has the next order or answer wake the task, though it does not sleep.
    pub(super) fn listen_for_mail(&self) {
        self.desk.mailbox.fall_asleep();
    }

    /// Whether a task has left the endpoint something, such as an answer.
    #[inline]
    pub(super) fn has_mail(&self) -> bool {
        self.desk.mailbox.has_mail()
    }

    fn time_to_timer(&mut self) -> Nanos {
        match self.relay.next_timer() {
            Instant::MAX => Nanos::MAX,
            at => at - self.endpoint.read_clock(),
        }
    }

    /// A turn of a task. A handler in another task answers after the poll that has read its request.
    /// That poll would send a bare ACK, and then the reply would need one too. So a poll that has nothing
    /// else to send may leave its ACKs to the next, which follows the tasks that are ready.
    pub(super) fn turn_in_task(&mut self) -> Next {
        // Else the mail that this turn posts would wake this very task. Tokio would then offer it to an idle
        // worker, which takes a system call, and that worker would send the ACKs while the handler runs.
        self.desk.mailbox.wake_up();
        let is_quiet = !self.desk.has_orders() && !self.has_mail();
        let hold = &mut self.endpoint.0.host_mut().hold;
        *hold = if is_quiet && *hold != Hold::Holding { Hold::Allowed } else { Hold::Forbidden };
        match self.turn() {
            Next::Wait | Next::Turn if self.endpoint.0.host().hold == Hold::Holding => Next::Yield,
            next => next,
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

impl<T: Transport, C: Controller> Drop for Driver<T, C> {
    fn drop(&mut self) {
        // After a panic in a callback, the endpoint may be in the midst of a change.
        self.last_word.1 = (!std::thread::panicking()).then(|| self.endpoint.stats());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }

    #[test]
    fn mail_wakes_a_task_only_between_its_arming_and_its_next_turn() {
        let mut endpoint = Endpoint::bind("127.0.0.1:0").unwrap();
        endpoint.descriptor().unwrap();
        let mailbox = Arc::clone(endpoint.0.host().mailbox());
        let desk = Arc::new(Desk::new(Arc::clone(&mailbox)));
        let (mut driver, wakes) =
            (Driver::new(endpoint, desk, watch::channel(None).0), Arc::<Wakes>::default());
        driver.set_waker(&Arc::clone(&wakes).into());
        let sleep = |driver: &mut Driver<_, _>| {
            assert!((0..100).any(|_| driver.turn_in_task() == Next::Wait && driver.arm()));
        };

        sleep(&mut driver);
        // As when a datagram ends the sleep.
        driver.turn_in_task();
        mailbox.ring();
        assert_eq!(wakes.0.load(SeqCst), 0);

        sleep(&mut driver);
        mailbox.ring();
        assert_eq!(wakes.0.load(SeqCst), 1);
    }
}
