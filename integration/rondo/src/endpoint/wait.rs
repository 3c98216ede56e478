//! Passing the time between polls, and the loop built on that.

use std::task::Waker;
use std::time::Duration;

use rondo_session::congestion::Controller;
use rondo_transport::{Transmit, Transport};
use rtt_clock::Nanos;

use crate::{App, Endpoint, Wait};

/// After a message, the next is likely soon, and waking from sleep takes tens of microseconds.
const SPIN: Nanos = Nanos::from_micros(200);
/// From here on a spinning thread offers its core, in case the peer is waiting for that very core.
const YIELD_AFTER: Nanos = Nanos::from_micros(10);
/// How often [`Endpoint::run_until`] looks at its condition when nothing wakes it.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

impl<T: Transport, C: Controller> Endpoint<T, C> {
    /// Passes time until there may be something to [`poll`](Self::poll), for at most `limit`, in
    /// the way that [`Config::wait`](crate::Config::wait) says. It may return early.
    #[inline]
    pub fn wait(&mut self, limit: Duration) {
        let driver = &self.driver;
        if driver.limits.spinning_passes_time {
            let idle = driver.hub.now() - driver.hub.active_at();
            match driver.wait {
                _ if driver.has_unread => return,
                Wait::Spin => return self.relax(),
                Wait::Adaptive if idle < YIELD_AFTER => return self.relax(),
                Wait::Adaptive if idle < SPIN => return std::thread::yield_now(),
                _ => {}
            }
        }
        self.sleep(limit.into());
    }

    /// Polling an empty ring pulls its cache lines away from the peer that is filling it.
    #[inline]
    fn relax(&self) {
        if self.driver.batch.is_pipelined() && self.driver.hub.active_at() < self.driver.empty_at {
            (0..8).for_each(|_| std::hint::spin_loop());
        }
    }

    fn sleep(&mut self, limit: Nanos) {
        let driver = &mut self.driver;
        let now = self.transport.split().1.now();
        let deadline = driver.hub.poll_deadline().min(driver.trimmer.deadline());
        let has_work = driver.has_unread || deadline <= now;
        let may_sleep = !has_work && driver.hub.host().mailbox().fall_asleep();
        let timeout = if may_sleep { deadline - now } else { Nanos::ZERO };
        self.transport.wait(timeout.min(limit));
        if timeout > Nanos::ZERO && driver.limits.wakes_on_arrival {
            // Whatever ended the sleep has only just come.
            driver.empty_at = self.transport.split().1.now();
            driver.hub.handle_time(driver.empty_at);
        }
    }

    /// Ends the current or the next [`wait`](Self::wait), from any thread.
    pub fn waker(&self) -> Waker {
        self.transport.waker()
    }

    /// Polls and waits until `done`, which is asked after each poll, and at least ten times a second.
    pub fn run_until<A: App>(&mut self, app: &mut A, mut done: impl FnMut(&mut A) -> bool) {
        loop {
            self.poll(app);
            if done(app) {
                return;
            }
            self.wait(LOOK_AGAIN);
        }
    }
}
