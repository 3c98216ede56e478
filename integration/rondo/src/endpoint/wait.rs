//! Passing the time between polls, and the loop built on that.

use std::io;
use std::os::fd::BorrowedFd;
use std::task::Waker;
use std::time::Duration;

use rondo_session::congestion::Controller;
use rondo_transport::{Transmit, Transport};
use rtt_clock::{Instant, Nanos};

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
        if !self.spin() {
            self.sleep(limit.into());
        }
    }

    /// Passes a moment, unless it is time to sleep. Says which.
    #[inline]
    pub(crate) fn spin(&self) -> bool {
        let driver = &self.driver;
        let idle = driver.hub.now() - driver.hub.active_at();
        match driver.wait {
            _ if !driver.limits.spinning_passes_time => return false,
            _ if driver.has_unread => {}
            Wait::Spin => self.relax(),
            Wait::Adaptive if idle < YIELD_AFTER => self.relax(),
            Wait::Adaptive if idle < SPIN => std::thread::yield_now(),
            _ => return false,
        }
        true
    }

    /// Polling an empty ring pulls its cache lines away from the peer that is filling it.
    #[inline]
    fn relax(&self) {
        if self.driver.batch.is_pipelined() && self.driver.hub.active_at() < self.driver.empty_at {
            (0..8).for_each(|_| std::hint::spin_loop());
        }
    }

    /// How long the endpoint may sleep. If at all, mail wakes it from now on.
    fn fall_asleep(&mut self) -> Nanos {
        let timeout = self.next_deadline() - self.read_clock();
        let may_sleep = timeout > Nanos::ZERO && self.driver.hub.host().mailbox().fall_asleep();
        if may_sleep { timeout } else { Nanos::ZERO }
    }

    fn sleep(&mut self, limit: Nanos) {
        let (timeout, driver) = (self.fall_asleep(), &mut self.driver);
        self.transport.wait(timeout.min(limit));
        if timeout > Nanos::ZERO && driver.limits.wakes_on_arrival {
            // Whatever ended the sleep has only just come.
            driver.empty_at = self.transport.split().1.now();
            driver.hub.handle_time(driver.empty_at);
        }
    }

    /// When the endpoint next needs a [`poll`](Self::poll) if no datagram comes, on the clock of
    /// [`read_clock`](Self::read_clock). Calls and replies can bring that forward.
    pub fn next_deadline(&mut self) -> Instant {
        let driver = &mut self.driver;
        match driver.has_unread {
            true => driver.hub.now(),
            false => driver.hub.poll_deadline().min(driver.trimmer.deadline()),
        }
    }

    /// A descriptor for an event loop of your own, in place of [`wait`](Self::wait). Watch it for
    /// reading, by level or by edge, and call [`arm`](Self::arm) before each sleep.
    ///
    /// # Errors
    /// If the transport has none, as on DPDK and in the simulator, or the process has no more.
    pub fn descriptor(&mut self) -> io::Result<BorrowedFd<'_>> {
        self.transport.descriptor()
    }

    /// Has the [`descriptor`](Self::descriptor) turn readable once there is something to poll: a
    /// datagram, the [next deadline](Self::next_deadline), an answer from another thread or the
    /// [`waker`](Self::waker). Says whether to sleep. If not, poll again first.
    pub fn arm(&mut self) -> bool {
        self.arm_within(Nanos::MAX)
    }

    pub(crate) fn arm_within(&mut self, limit: Nanos) -> bool {
        let timeout = self.fall_asleep().min(limit);
        timeout > Nanos::ZERO && self.transport.arm(timeout)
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
