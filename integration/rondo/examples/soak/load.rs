//! The client: a steady, light load of mixed sizes, and the checks on each completion.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rand::{Rng, RngCore, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rondo::{
    App, CallError, CloseReason, Context, Endpoint, Message, Refusal, SessionId, Transport,
};

use crate::Outcome;
use crate::memory::{self, Memory};
use crate::server::{DEFERRED_ECHO, ECHO, MEMORY};

const SESSIONS: usize = 8;
const TICK: Duration = Duration::from_millis(4);
const CALLS_PER_TICK: usize = 8;
/// The chance for each call that its session is ended and replaced.
const CHURN: f64 = 0.005;
/// A call is lost if nothing has arrived for it, or for any other, in this long.
const LOST_AFTER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    calls: u64,
    failed: u64,
    bytes: u64,
    sessions: u64,
    /// Of the calls that succeeded.
    slowest: Duration,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { calls, failed, bytes, sessions, .. } = self;
        write!(f, "{calls} calls ({failed} failed), {} MiB, {sessions} sessions", bytes >> 20)
    }
}

#[derive(Default)]
struct Checker {
    /// The length and the start of each call that is under way, by its number.
    pending: BTreeMap<u64, (usize, Instant)>,
    /// Whether the server has been silent for too long, or killed, in this round.
    expects_failures: bool,
    fault: Option<String>,
    tally: Tally,
}

/// A call's bytes, which begin with its number.
fn request(number: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Pcg64Mcg::seed_from_u64(number).fill_bytes(&mut bytes);
    if let Some(head) = bytes.first_chunk_mut() {
        *head = number.to_le_bytes();
    }
    bytes
}

impl App for Checker {
    fn on_completion(&mut self, _: &mut Context, tag: u64, result: Result<Message<'_>, CallError>) {
        match (self.pending.remove(&tag), result) {
            (None, _) => self.fault = Some(format!("call {tag} completed twice")),
            (Some((len, started)), Ok(reply)) if *reply == request(tag, len) => {
                self.tally.bytes += len as u64;
                self.tally.slowest = self.tally.slowest.max(started.elapsed());
            }
            (_, Ok(_)) => self.fault = Some(format!("call {tag} came back changed")),
            (_, Err(CallError::SessionEnded { reason, .. }))
                if reason == CloseReason::Aborted || self.expects_failures =>
            {
                self.tally.failed += 1;
            }
            (_, Err(error)) => {
                self.fault = Some(format!("call {tag} failed for no cause: {error}"))
            }
        }
    }
}

pub(crate) struct Client<T: Transport> {
    endpoint: Endpoint<T>,
    checker: Checker,
    server: SocketAddr,
    sessions: [Option<SessionId>; SESSIONS],
    dice: Pcg64Mcg,
    heap: i64,
}

impl<T: Transport> Client<T> {
    pub(crate) fn new(endpoint: Endpoint<T>, server: SocketAddr) -> Self {
        let (checker, dice) = (Checker::default(), Pcg64Mcg::seed_from_u64(1));
        Self { endpoint, checker, server, sessions: [None; SESSIONS], dice, heap: 0 }
    }

    pub(crate) fn transport_mut(&mut self) -> &mut T {
        self.endpoint.transport_mut()
    }

    pub(crate) fn tally(&self) -> Tally {
        self.checker.tally
    }

    pub(crate) fn memory(&self) -> Outcome<Memory> {
        Memory::read(self.heap)
    }

    /// Until the next rest ends, sessions may fail.
    pub(crate) fn expect_failures(&mut self) {
        self.checker.expects_failures = true;
    }

    pub(crate) fn load_until(&mut self, end: Instant) -> Outcome {
        while Instant::now() < end {
            let next = Instant::now() + TICK;
            self.counting(|client| {
                (0..CALLS_PER_TICK).try_for_each(|_| client.call())?;
                client.poll_until(next)
            })?;
        }
        Ok(())
    }

    /// Every call must complete, and give back what it held. While one is still moving, the rest
    /// goes on past `end`.
    pub(crate) fn rest_until(&mut self, end: Instant) -> Outcome {
        self.counting(|client| client.poll_until(end - LOST_AFTER))?;
        loop {
            let (was_busy, before) =
                (!self.checker.pending.is_empty(), self.endpoint.stats().counters);
            self.counting(|client| client.poll_until(Instant::now() + LOST_AFTER))?;
            let after = self.endpoint.stats().counters;
            // Pings alone come to a few kilobytes.
            let is_moving = after.fragment_bytes_received > before.fragment_bytes_received
                || after.wire_bytes_sent > before.wire_bytes_sent + 50_000;
            if !was_busy || !(is_moving || self.checker.pending.is_empty()) {
                break;
            }
        }
        if let Some((number, (len, _))) = self.checker.pending.first_key_value() {
            for stats in self.endpoint.sessions().filter_map(|id| self.endpoint.session_stats(id)) {
                eprintln!("{stats:?}");
            }
            return Err(format!("call {number}, of {len} bytes, never completed").into());
        }
        self.checker.expects_failures = false;
        memory::check_nothing_held("client", &self.endpoint.stats())
    }

    /// Asks the server for its memory, on a new session. One that is starting gets several tries.
    pub(crate) fn reach_server(&mut self) -> Outcome<Memory> {
        self.counting(|Self { endpoint, checker, server, .. }| {
            for _ in 0..5 {
                let session = endpoint.connect(*server)?;
                let report = endpoint.call_blocking(checker, session, MEMORY, "");
                endpoint.close(session);
                match report {
                    Err(CallError::SessionEnded {
                        reason: CloseReason::Unreachable(_), ..
                    }) => {}
                    report => return Memory::decode(&report?),
                }
            }
            Err("the server does not answer".into())
        })
    }

    pub(crate) fn finish(mut self) -> Outcome {
        self.endpoint.shut_down();
        self.rest_until(Instant::now() + LOST_AFTER)?;
        let counters = self.endpoint.stats().counters;
        let (sent, again) = (counters.datagrams_sent, counters.retransmits);
        println!("client: {}; {sent} datagrams sent, {again} of them again", self.tally());
        println!("client: the slowest call that succeeded took {:.1?}", self.tally().slowest);
        Ok(())
    }

    fn counting<R>(&mut self, work: impl FnOnce(&mut Self) -> Outcome<R>) -> Outcome<R> {
        let mut outcome = None;
        let counted = allocation_counter::measure(|| outcome = Some(work(self)));
        self.heap += counted.bytes_current;
        outcome.expect("`measure` runs its closure")
    }

    fn poll_until(&mut self, end: Instant) -> Outcome {
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.endpoint.wait(left);
            self.endpoint.poll(&mut self.checker);
        }
        self.checker.fault.take().map_or(Ok(()), |fault| Err(fault.into()))
    }

    fn call(&mut self) -> Outcome {
        let (dice, tally) = (&mut self.dice, &mut self.checker.tally);
        let place = &mut self.sessions[dice.random_range(0..SESSIONS)];
        let session = match place.filter(|&session| self.endpoint.peer(session).is_some()) {
            Some(session) => session,
            None => {
                tally.sessions += 1;
                *place.insert(self.endpoint.connect(self.server)?)
            }
        };
        let most = match dice.random_range(0..10_000) {
            0 => 8 << 20,
            1..20 => 1 << 20,
            20..1000 => 16 << 10,
            _ => 200,
        };
        let (number, len) = (tally.calls + 1, dice.random_range(0..=most));
        let method = if dice.random_bool(0.1) { DEFERRED_ECHO } else { ECHO };
        match self.endpoint.call(session, method, request(number, len), number) {
            Ok(_) => {
                tally.calls += 1;
                self.checker.pending.insert(number, (len, Instant::now()));
            }
            Err(refused) if refused.reason == Refusal::Closed && self.checker.expects_failures => {}
            Err(refused) => return Err(refused.reason.into()),
        }
        if dice.random_bool(CHURN) {
            *place = None;
            let end = if dice.random_bool(0.2) { Context::abort } else { Context::close };
            end(&mut self.endpoint, session);
        }
        Ok(())
    }
}
