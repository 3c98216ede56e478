//! When to probe a silent peer, and when to give it up.

use rtt_clock::{Instant, Nanos};

use super::RoundTrip;
use crate::settings::Settings;

/// The first wait for a reply whose request was acknowledged.
const FIRST_REPLY_WAIT: Nanos = Nanos::from_millis(2);
/// The peer gets about this many chances to answer before it is taken for dead.
const PROBES_PER_TIMEOUT: u64 = 16;
/// A timer that fires later than this means that this host stood still.
const STALL: Nanos = Nanos::from_millis(10);

/// What a session needs to hear from its peer, which decides how soon it probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaiting {
    /// An acknowledgement, or the next step of a handshake or a close: due in one round trip.
    Ack,
    /// A handler's reply, which may take any time. If the peer sent it without `ACK_NOW` and it was
    /// lost, only this side's `PING` shows the peer that.
    Reply,
    /// A grant, which may take any time. A peer that has restarted will never send it.
    Grant,
    /// Only a sign of life.
    Nothing,
}

/// How long the peer has been silent, and whether it is to be probed.
///
/// The peer may be silent for `peer_timeout` while the session is busy, and else for
/// `idle_timeout`. Silence counts from the start of the busy spell at the earliest.
#[derive(Debug)]
pub(crate) struct Liveness {
    silent_since: Instant,
    /// When the last packet that elicits an answer was sent, or became due.
    elicited_at: Instant,
    /// When the host was last told to wake the session.
    deadline: Instant,
    /// The shorter of the two sides' idle timeouts.
    shared_idle_timeout: Nanos,
    is_busy: bool,
    /// A `PING`, a `CONNECT` or a `CLOSE` is to be sent.
    probe_due: bool,
    /// The probe timer has fired, and is off until the host lets the probe go.
    is_probe_deferred: bool,
    /// How many pings have been sent for a reply since a message was last sent.
    reply_probes: u8,
}

impl Liveness {
    pub(crate) fn new(now: Instant, settings: &Settings) -> Self {
        Self {
            silent_since: now,
            elicited_at: now,
            deadline: Instant::MAX,
            shared_idle_timeout: settings.idle_timeout,
            is_busy: false,
            probe_due: false,
            is_probe_deferred: false,
            reply_probes: 0,
        }
    }

    pub(crate) fn agree(&mut self, peer_idle_timeout: Nanos) {
        self.shared_idle_timeout = self.shared_idle_timeout.min(peer_idle_timeout);
    }

    /// Whether the peer may have ended an idle session because this host stood still for `pause`.
    /// A keepalive was due after a quarter of the timeout, so half of it leaves a margin.
    pub(crate) fn is_outlasted_by(&self, pause: Nanos) -> bool {
        pause > self.shared_idle_timeout / 2
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn heard(&mut self, now: Instant) {
        self.silent_since = now;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn silent_since(&self) -> Instant {
        self.silent_since
    }

    /// A packet that elicits an answer has been sent, so the probe timer starts again.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn elicited(&mut self, now: Instant) {
        self.elicited_at = now;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn message_sent(&mut self) {
        self.reply_probes = 0;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_probe_due(&self) -> bool {
        self.probe_due
    }

    pub(crate) fn request_probe(&mut self) {
        self.probe_due = true;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn take_probe(&mut self) -> bool {
        core::mem::take(&mut self.probe_due)
    }

    pub(crate) fn defer_probe(&mut self, is_deferred: bool) {
        self.is_probe_deferred = is_deferred;
    }

    /// Whether a probe waits for the host, so that no timer need ask for another.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_probe_waiting(&self) -> bool {
        self.is_probe_deferred | self.probe_due
    }

    /// Whether calls are open, or the session is opening or closing.
    pub(crate) fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// The peer is known to have been alive `at` a time, by other means.
    pub(crate) fn vouch(&mut self, at: Instant) {
        self.silent_since = self.silent_since.max(at);
    }

    /// The probe timer has fired.
    pub(crate) fn probe(&mut self, awaiting: Awaiting, rtt: &mut RoundTrip, now: Instant) {
        match awaiting {
            Awaiting::Ack => rtt.back_off(),
            _ => self.reply_probes = (self.reply_probes + 1).min(32),
        }
        (self.probe_due, self.elicited_at) = (true, now);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn set_busy(&mut self, is_busy: bool, rtt: &mut RoundTrip, now: Instant) {
        if is_busy && !self.is_busy {
            self.silent_since = now;
            rtt.reset_back_off();
        }
        self.is_busy = is_busy;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn expect_wake(&mut self, deadline: Instant) {
        self.deadline = deadline;
    }

    /// The host has woken the session. Time by which it was late does not count as the peer's
    /// silence, since no probe went out in it.
    pub(crate) fn woken(&mut self, now: Instant) {
        let late = now - core::mem::replace(&mut self.deadline, Instant::MAX);
        if late > STALL {
            self.silent_since = (self.silent_since + late).min(now);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn silence_allowed(&self, settings: &Settings) -> Nanos {
        if self.is_busy { settings.peer_timeout } else { settings.idle_timeout }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn dead_at(&self, settings: &Settings) -> Instant {
        self.silent_since + self.silence_allowed(settings)
    }

    /// The longest wait between two probes of a busy session.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn longest_probe_timeout(&self, settings: &Settings) -> Nanos {
        settings.peer_timeout / PROBES_PER_TIMEOUT
    }

    /// No timer of a busy session that awaits no acknowledgement is shorter than this.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn shortest_wait(&self, awaits_reply: bool, settings: &Settings) -> Nanos {
        let longest = self.longest_probe_timeout(settings);
        if awaits_reply { longest.min(FIRST_REPLY_WAIT) } else { longest }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn keepalive_interval(&self) -> Nanos {
        self.shared_idle_timeout / 4
    }

    /// When the probe timer fires. Only an initiator keeps an idle session alive.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn probe_at(
        &self,
        awaiting: Awaiting,
        is_initiator: bool,
        rtt: &RoundTrip,
        settings: &Settings,
    ) -> Instant {
        let longest = self.silence_allowed(settings) / PROBES_PER_TIMEOUT;
        let wait = match awaiting {
            Awaiting::Ack => return self.elicited_at + rtt.probe_timeout(longest),
            Awaiting::Reply => {
                let first = (rtt.probe_timeout(longest) * 4).max(FIRST_REPLY_WAIT);
                (first * (1 << self.reply_probes)).min(longest)
            }
            Awaiting::Grant => longest,
            Awaiting::Nothing if self.is_busy => settings.peer_timeout / 4,
            Awaiting::Nothing if is_initiator => self.keepalive_interval(),
            Awaiting::Nothing => return Instant::MAX,
        };
        self.silent_since.max(self.elicited_at) + wait
    }
}
