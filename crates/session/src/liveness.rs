//! The timers: probing a silent peer, giving up on it, and tidying an idle session.

use rtt_clock::{Instant, Nanos, TimeoutBounds};

use crate::close::CloseReason;
use crate::congestion::{Controller, Feedback};
use crate::session::{Phase, Session};
use crate::settings::Settings;
use crate::slot::Role;
use crate::storage::Store;

/// A probe is only a ping, so an early one costs little.
const SHORTEST_PROBE: Nanos = Nanos::from_micros(100);
/// The first wait for a cookie, or for a reply whose request was acknowledged.
const FIRST_WAIT: Nanos = Nanos::from_millis(2);
/// The peer gets about this many chances to answer before it is taken for dead.
const PROBES_PER_TIMEOUT: u64 = 16;
/// Tables are given back after this long without a message.
const TIDY_AFTER: Nanos = Nanos::from_secs(1);
/// A timer that fires later than this means that this host stood still.
const STALL: Nanos = Nanos::from_millis(10);
/// How often a goodbye is repeated before the peer is left to find out.
const GOODBYES: u32 = 4;

#[derive(Debug)]
pub(crate) struct Liveness {
    /// When the peer was last heard, or an answer became due if that is later.
    silent_since: Instant,
    was_busy: bool,
    /// When an answer was last asked for.
    pub(crate) asked_at: Instant,
    /// A ping, a connect or a goodbye is to be sent.
    pub(crate) probe_due: bool,
    /// How often the peer has been asked after a reply since a message was last sent.
    inquiries: u8,
    tidy_at: Instant,
    /// What pings declare: every call below this has ended.
    pub(crate) settled: u64,
    /// The packet number of the last ping.
    pub(crate) last_ping: u64,
    /// What `poll_deadline` last gave.
    deadline: Instant,
    /// The shorter of the two sides' idle timeouts.
    pub(crate) shared_idle_timeout: Nanos,
}

impl Liveness {
    pub(crate) fn new(now: Instant, settings: &Settings) -> Self {
        Self {
            silent_since: now,
            was_busy: false,
            asked_at: now,
            probe_due: false,
            inquiries: 0,
            tidy_at: Instant::MAX,
            settled: 0,
            last_ping: 0,
            deadline: Instant::MAX,
            shared_idle_timeout: settings.idle_timeout,
        }
    }

    #[inline(always)]
    pub(crate) fn heard(&mut self, now: Instant) {
        self.silent_since = now;
    }

    #[inline(always)]
    pub(crate) fn active(&mut self, now: Instant) {
        self.inquiries = 0;
        self.tidy_at = now + TIDY_AFTER;
    }

    pub(crate) fn tidy_soon(&mut self, now: Instant) {
        self.tidy_at = self.tidy_at.min(now + TIDY_AFTER);
    }

    #[inline(always)]
    pub(crate) fn is_tidy(&self) -> bool {
        self.tidy_at == Instant::MAX
    }
}

impl<S: Store> Session<S> {
    /// When [`handle_timeout`](Self::handle_timeout) is next needed. Calling it sooner is harmless.
    #[inline]
    pub fn poll_deadline(&mut self, now: Instant) -> Instant {
        self.note_busy(now);
        // A call can take a slot, and even run, with nothing sent at normal priority.
        if self.liveness.tidy_at == Instant::MAX && self.slots_allocated(Role::Caller) > 0 {
            self.liveness.tidy_at = now + TIDY_AFTER;
        }
        let deadline = self.probe_at().min(self.dead_at()).min(self.liveness.tidy_at);
        self.liveness.deadline = deadline.min(self.loss.deadline).min(self.pacing.wake_at);
        self.liveness.deadline
    }

    /// Acts on whatever is due.
    pub fn handle_timeout(&mut self, now: Instant, controller: &mut impl Controller) {
        self.note_busy(now);
        let late = now - core::mem::replace(&mut self.liveness.deadline, Instant::MAX);
        if late > STALL {
            // The peer is not to blame for time in which it was not asked.
            self.liveness.silent_since = (self.liveness.silent_since + late).min(now);
        }
        if now >= self.dead_at() {
            let timeout = self.silence_allowed();
            return self.set_closed(match self.phase {
                Phase::Connecting => CloseReason::Unreachable(timeout.into()),
                _ => CloseReason::TimedOut(timeout.into()),
            });
        }
        if now >= self.loss.deadline {
            self.conclude(Feedback { now, ..Feedback::default() }, controller);
        }
        if now >= self.probe_at() {
            self.probe(now);
        }
        if now >= self.liveness.tidy_at {
            self.tidy(now);
        }
    }

    fn probe(&mut self, now: Instant) {
        if self.phase == Phase::Closing && self.sent.rtt.back_offs() >= GOODBYES {
            return self.set_closed(self.reason);
        }
        if self.is_asking() {
            self.sent.rtt.back_off();
            self.counters.probes += 1;
        } else {
            self.liveness.inquiries = (self.liveness.inquiries + 1).min(32);
        }
        (self.liveness.probe_due, self.liveness.asked_at) = (true, now);
    }

    fn tidy(&mut self, now: Instant) {
        if self.calls.pending == 0 && self.slots_allocated(Role::Caller) > 0 {
            self.forget_calls();
            self.liveness.settled = self.calls.next_number;
            self.liveness.probe_due |= self.phase != Phase::Connecting;
        }
        // Replies that asked for no acknowledgement are held until one comes.
        self.liveness.probe_due |=
            self.sent.packets_in_flight > 0 && self.sent.asked_in_flight == 0;
        self.outbox.shrink();
        self.sent.packets.shrink();
        self.sent.pieces.shrink();
        self.received.shrink(now);
        let is_tidy =
            self.calls.pending == 0 && self.sent.pieces.is_empty() && !self.received.has_window();
        self.liveness.tidy_at = if is_tidy { Instant::MAX } else { now + TIDY_AFTER };
    }

    /// Whether the peer owes an answer at once.
    #[inline(always)]
    fn is_asking(&self) -> bool {
        self.sent.asked_in_flight > 0
            || self.phase != Phase::Open
            || (self.sent.packets_in_flight > 0 && self.outbox.has_work())
    }

    #[inline(always)]
    fn note_busy(&mut self, now: Instant) {
        let busy = (self.calls.pending | self.served.open | self.sent.asked_data_in_flight) > 0
            || self.outbox.has_work()
            || self.draining
            || self.phase != Phase::Open;
        if busy && !self.liveness.was_busy {
            self.liveness.silent_since = now;
            self.sent.rtt.reset_back_off();
        }
        self.liveness.was_busy = busy;
    }

    #[inline(always)]
    fn silence_allowed(&self) -> Nanos {
        if self.liveness.was_busy { self.settings.peer_timeout } else { self.settings.idle_timeout }
    }

    #[inline(always)]
    fn dead_at(&self) -> Instant {
        self.liveness.silent_since + self.silence_allowed()
    }

    #[inline(always)]
    fn probe_at(&self) -> Instant {
        let longest = self.silence_allowed() / PROBES_PER_TIMEOUT;
        let initial =
            if self.phase == Phase::Connecting { FIRST_WAIT } else { self.sent.handshake_rtt * 3 };
        let bounds = TimeoutBounds { initial, min: SHORTEST_PROBE, max: longest };
        if self.is_asking() {
            return self.liveness.asked_at + self.sent.rtt.timeout(bounds);
        }
        // Data that waits for a pacer will draw an answer by itself.
        let wait = if (self.calls.pending > 0 || self.draining) && !self.outbox.has_work() {
            let first = (self.sent.rtt.timeout(bounds) * 4).max(FIRST_WAIT);
            (first * (1 << self.liveness.inquiries)).min(longest)
        } else if self.liveness.was_busy {
            self.settings.peer_timeout / 4
        } else if self.initiator {
            self.liveness.shared_idle_timeout / 4
        } else {
            return Instant::MAX;
        };
        self.liveness.silent_since.max(self.liveness.asked_at) + wait
    }
}
