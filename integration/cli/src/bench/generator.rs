//! The load generator: it keeps calls in flight, and times and checks each one.
//!
//! It reads no clock. A call is timed from the poll that starts it to the poll that completes it,
//! so a closed loop accounts for every nanosecond, the generator's own included.

use std::time::Duration;

use rondo::{
    App, CallError, CloseReason, Context, Event, Instant, Message, Nanos, Refusal, SessionId,
    StreamEvent, StreamId, Transport,
};

use super::endpoints::Endpoints;
use super::latency::Latencies;
use super::streamer::Streamer;
use super::workload::{Expected, Failure, Workload};
use crate::serve::methods;

const SLOW_TAG: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Slot {
    started: Instant,
    expected: Expected,
    /// The index of the session for the slot's next call.
    session: u32,
}

/// When calls are to start.
#[derive(Clone, Copy)]
pub(super) enum Pace {
    /// Each completion starts the next call.
    Closed,
    /// Evenly, whether or not earlier calls have completed. Latency counts from the intended time.
    Open { from: Instant, nanos_apart: f64 },
}

/// Calls of `sleep` that run beside the measured ones.
#[derive(Clone, Copy)]
pub(super) struct SlowCalls {
    pub(super) share: f64,
    pub(super) time: [u8; 8],
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) calls: u64,
    pub(super) slow_calls: u64,
    pub(super) errors: u64,
    pub(super) overloaded: u64,
    pub(super) timed_out: u64,
    pub(super) first_error: Option<Failure>,
}

impl Tally {
    #[cold]
    pub(super) fn fail(&mut self, failure: Failure) {
        self.errors += 1;
        self.overloaded += u64::from(failure.call_error() == Some(&CallError::Overloaded));
        self.timed_out +=
            u64::from(matches!(failure.call_error(), Some(CallError::DeadlineExceeded { .. })));
        self.first_error.get_or_insert(failure);
    }

    pub(super) fn verdict(&self) -> anyhow::Result<()> {
        match &self.first_error {
            Some(first) => anyhow::bail!("{} calls failed; the first: {first}", self.errors),
            None => Ok(()),
        }
    }
}

pub(super) struct Generator {
    pub(super) workload: Workload,
    pub(super) tally: Tally,
    pub(super) latencies: Latencies,
    /// Sessions that have opened, idle ones included.
    pub(super) connected: usize,
    /// Why a session ended, which ends the run.
    pub(super) lost: Option<CloseReason>,
    pub(super) sessions: Vec<SessionId>,
    slots: Vec<Slot>,
    free: Vec<u32>,
    /// How far a slot moves among the sessions after each call, where they outnumber the slots.
    /// They never do with several endpoints, since a completion can call only on its own.
    stride: u32,
    pub(super) pace: Pace,
    pub(super) call_timeout: Option<Duration>,
    /// The sequence numbers of this phase's first call, of the next, and of the first not to make.
    first: u64,
    next: u64,
    end: u64,
    slow: Option<SlowCalls>,
    slow_started: u64,
    slow_pending: u64,
    streamer: Streamer,
}

impl Generator {
    pub(super) fn new() -> Self {
        Self {
            workload: Workload::Load,
            tally: Tally::default(),
            latencies: Latencies::new(),
            connected: 0,
            lost: None,
            sessions: Vec::new(),
            slots: Vec::new(),
            free: Vec::new(),
            stride: 0,
            pace: Pace::Closed,
            call_timeout: None,
            first: 0,
            next: 0,
            end: 0,
            slow: None,
            slow_started: 0,
            slow_pending: 0,
            streamer: Streamer::default(),
        }
    }

    /// Starts a phase of at most `calls`. Nothing may be in flight. Errors are kept from earlier phases.
    pub(super) fn begin(&mut self, in_flight: u32, calls: u64, slow: Option<SlowCalls>) {
        let sessions = self.sessions.len() as u32;
        let slot = |index| Slot {
            started: Instant::ZERO,
            expected: Expected::Stored,
            session: index % sessions,
        };
        self.slots = (0..in_flight).map(slot).collect();
        self.free = (0..in_flight).rev().collect();
        self.stride = if sessions > in_flight { in_flight } else { 0 };
        (self.first, self.end) = (self.next, self.next.saturating_add(calls));
        (self.slow, self.slow_started) = (slow, 0);
        (self.tally.calls, self.tally.slow_calls) = (0, 0);
        self.latencies = Latencies::new();
    }

    /// Starts no more calls.
    pub(super) fn stop(&mut self) {
        self.end = self.next;
    }

    pub(super) fn in_flight(&self) -> u64 {
        (self.slots.len() - self.free.len()) as u64 + self.slow_pending
    }

    pub(super) fn started(&self) -> u64 {
        self.next - self.first
    }

    #[inline]
    pub(super) fn is_done(&self) -> bool {
        self.next == self.end && self.free.len() == self.slots.len() && self.streamer.is_empty()
    }

    pub(super) fn slow_calls_are_done(&self) -> bool {
        self.slow_pending == 0
    }

    /// Whether [`top_up`](Self::top_up) may have something to do.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        (self.next < self.end && !self.free.is_empty()) || self.slow.is_some()
    }

    /// Starts the calls that no completion has started. Gives the time at which another is due.
    #[inline(never)]
    pub(super) fn top_up(
        &mut self,
        endpoints: &mut Endpoints<impl Transport>,
        now: Instant,
    ) -> Instant {
        let mut due = Instant::MAX;
        if let Workload::Stream(upload) = &self.workload {
            // Each slot stands for a stream, which lasts for the whole phase.
            let mut left = self.end - self.next;
            for Slot { session, .. } in self.slots.drain(..) {
                let (cx, session) =
                    (endpoints.of_session(session as usize), self.sessions[session as usize]);
                self.streamer
                    .open(cx, session, upload, &mut left)
                    .unwrap_or_else(|failure| self.tally.fail(failure));
            }
            self.free.clear();
            self.next = if self.streamer.is_empty() { self.end } else { self.end - left };
        }
        while self.next < self.end
            && let Some(&index) = self.free.last()
        {
            let mut started = now;
            if let Pace::Open { from, nanos_apart } = self.pace {
                started = from + Nanos::from_nanos((self.started() as f64 * nanos_apart) as u64);
                if started > now {
                    due = started;
                    break;
                }
                if self.sessions.len() > 1 {
                    self.slots[index as usize].session =
                        (self.next % self.sessions.len() as u64) as u32;
                }
            }
            let session = self.slots[index as usize].session;
            if !self.start(endpoints.of_session(session as usize), index, started) {
                break;
            }
            self.free.pop();
        }
        if let Some(SlowCalls { share, time }) = self.slow {
            let cx = endpoints.of_session(0);
            while self.slow_started < (self.started() as f64 * share) as u64
                && cx.call(self.sessions[0], methods::SLEEP, &time, SLOW_TAG).is_ok()
            {
                self.slow_started += 1;
                self.slow_pending += 1;
            }
        }
        due
    }

    #[inline(always)]
    fn start(&mut self, cx: &mut Context, index: u32, started: Instant) -> bool {
        let slot = &mut self.slots[index as usize];
        let session = self.sessions[slot.session as usize];
        match self.workload.start(
            cx,
            session,
            (self.next, index.into()),
            self.call_timeout,
            &mut slot.expected,
        ) {
            Ok(()) => slot.started = started,
            Err(failure) => return self.refused(failure),
        }
        if self.stride != 0 {
            slot.session = (slot.session + self.stride) % self.sessions.len() as u32;
        }
        self.next += 1;
        true
    }

    #[cold]
    fn refused(&mut self, failure: Failure) -> bool {
        if failure.call_error() != Some(&CallError::Refused(Refusal::WouldBlock)) {
            // After the calls of a lost session have failed, its refusal is no further error.
            if self.tally.errors == 0 {
                self.tally.fail(failure);
            }
            self.stop();
        }
        false
    }

    #[cold]
    fn complete_slow(&mut self, result: Result<Message<'_>, CallError>) {
        self.slow_pending -= 1;
        match result {
            Ok(reply) if self.slow.is_some_and(|slow| *reply == slow.time) => {
                self.tally.slow_calls += 1
            }
            Ok(_) => self.tally.fail(Failure::WrongReply),
            Err(error) => self.tally.fail(error.into()),
        }
    }
}

impl App for Generator {
    #[inline(always)]
    fn on_completion(
        &mut self,
        cx: &mut Context,
        tag: u64,
        result: Result<Message<'_>, CallError>,
    ) {
        let Some(slot) = self.slots.get(tag as usize) else { return self.complete_slow(result) };
        let now = cx.now();
        match self.workload.check(slot.expected, result) {
            Ok(()) => {
                self.tally.calls += 1;
                self.latencies.record(now - slot.started);
            }
            Err(failure) => self.tally.fail(failure),
        }
        let goes_on = matches!(self.pace, Pace::Closed) && self.next < self.end;
        if !(goes_on && self.start(cx, tag as u32, now)) {
            self.free.push(tag as u32);
        }
    }

    fn on_stream_event(&mut self, cx: &mut Context, stream: StreamId, event: StreamEvent<'_>) {
        let (Workload::Stream(upload), mut left) = (&self.workload, self.end - self.next) else {
            return;
        };
        self.streamer.handle(cx, (stream, event), (upload, &mut left), &mut self.tally);
        self.next = self.end - left;
        if self.streamer.is_empty() {
            self.stop();
        }
    }

    fn on_event(&mut self, _: &mut Context, event: Event) {
        match event {
            Event::Connected(_) => self.connected += 1,
            Event::Closed(_, reason) => {
                self.lost.get_or_insert(reason);
            }
            _ => {}
        }
    }

    fn accepts(&mut self, _: std::net::SocketAddr) -> bool {
        false
    }
}
