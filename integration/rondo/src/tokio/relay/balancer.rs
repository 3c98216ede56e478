//! A channel's servers: keeping a session with each, and choosing one for a call.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use slab::Slab;

use super::dialer::Dialer;
use super::route::{Demand, Pick};
use super::server::{CHECK_PATIENCE, Server, State};
use crate::tokio::directory::{Directory, ServerStatus};
use crate::{CallError, CloseReason, Instant, Nanos, SessionId};

/// A call goes to the best of this many servers, so that its cost does not grow with their number.
const CANDIDATES: usize = 8;
/// With every server down, calls wait this long for a new try at each.
const LAST_TRY: Nanos = Nanos::from_millis(50);
/// How often a call may be repeated: after an overload, and after servers that were closing or gone.
/// Those did no work on it, and a rolling restart can turn it away more than once.
const MOST_REPEATS: (u8, u8) = (2, 8);
/// The budget is counted in hundredths of a repeat, and holds a hundred repeats.
const REPEAT_COST: u32 = 100;
const FULL_BUDGET: u32 = 100 * REPEAT_COST;

/// A new try at the servers that are down, for the calls that were waiting when it began.
#[derive(Clone, Copy)]
struct Round {
    ends_at: Instant,
    last_key: u64,
}

/// `connected` holds the keys of the servers in that state, and `keys` those of all with a session.
pub(super) struct Balancer {
    directory: Arc<Directory>,
    check_after: Nanos,
    servers: Slab<Server>,
    connected: Vec<usize>,
    keys: HashMap<SessionId, usize>,
    /// The connected server that a sticky channel keeps to.
    chosen: Option<usize>,
    /// Where the next search starts, so that servers with the same load take turns.
    cursor: usize,
    is_resolving: bool,
    name_error: Option<String>,
    round: Option<Round>,
    budget: u32,
    wake_at: Instant,
}

impl Balancer {
    pub(super) fn new(directory: Arc<Directory>) -> Self {
        Self {
            check_after: directory.config.check_after.into(),
            directory,
            servers: Slab::new(),
            connected: Vec::new(),
            keys: HashMap::new(),
            chosen: None,
            // At random, or all clients that start together would call the same server first.
            cursor: RandomState::new().hash_one(0) as u16 as usize,
            is_resolving: true,
            name_error: None,
            round: None,
            budget: FULL_BUDGET,
            wake_at: Instant::MAX,
        }
    }

    pub(super) fn sessions(&self) -> impl Iterator<Item = SessionId> {
        self.keys.keys().copied()
    }

    pub(super) fn servers(&self) -> Vec<ServerStatus> {
        let mut servers: Vec<_> = self.servers.iter().map(|(_, server)| server.status()).collect();
        servers.sort_unstable_by_key(|server| server.address);
        servers
    }

    /// Takes on the directory's listing.
    pub(super) fn update(&mut self, dialer: &mut Dialer<'_>) {
        let listing = self.directory.listing();
        (self.is_resolving, self.name_error) = (listing.is_resolving, listing.error);
        let mut new: HashSet<_> = listing.addresses.iter().copied().collect();
        let gone = self.servers.iter().filter(|(_, server)| !new.remove(&server.address));
        for key in gone.map(|(key, _)| key).collect::<Vec<_>>() {
            self.leave(dialer, key, None);
            self.servers.remove(key);
        }
        for address in listing.addresses.into_iter().filter(|address| new.contains(address)) {
            let key = self.servers.insert(Server::new(address));
            self.connect(dialer, key);
        }
    }

    #[inline]
    pub(super) fn pick(&mut self, dialer: &mut Dialer<'_>, demand: Demand) -> Pick {
        let now = dialer.cx.now();
        self.cursor = (self.cursor + 1) % self.connected.len().max(1);
        let (mut best_fresh, mut best_stale) = (None, None);
        for key in self.candidates(now).take(CANDIDATES) {
            let server = &self.servers[key];
            let best = if server.is_fresh(self.check_after, demand.since) {
                &mut best_fresh
            } else {
                &mut best_stale
            };
            if best.is_none_or(|(rank, _)| server.rank(now) < rank) {
                *best = Some((server.rank(now), key));
            }
        }
        match (best_fresh, best_stale) {
            (Some((_, key)), None) => self.session_of(key),
            (None, None) => self.pick_among_none(dialer, demand),
            (fresh, Some((rank, stale))) => {
                self.check(dialer, stale, demand);
                match fresh {
                    Some((fresh_rank, key)) if fresh_rank <= rank => self.session_of(key),
                    // The check may have shown that the server needs none, or a new session.
                    _ if self.servers[stale].is_fresh(self.check_after, demand.since) => {
                        self.session_of(stale)
                    }
                    _ => {
                        self.wake_by(self.servers[stale].overdue_at().min(now + CHECK_PATIENCE));
                        Pick::Wait
                    }
                }
            }
        }
    }

    /// The servers that a call may go to.
    #[inline]
    fn eligible(&self) -> &[usize] {
        self.chosen.as_ref().map_or(&self.connected, std::slice::from_ref)
    }

    /// Those from the cursor on, but for the ones whose check is overdue.
    #[inline]
    fn candidates(&self, now: Instant) -> impl Iterator<Item = usize> {
        let eligible = self.eligible();
        let (before, after) = eligible.split_at(self.cursor.min(eligible.len()));
        after.iter().chain(before).copied().filter(move |&key| now < self.servers[key].overdue_at())
    }

    #[inline]
    fn session_of(&self, key: usize) -> Pick {
        match self.servers[key].state {
            State::Connected(session) => Pick::Use(session),
            _ => Pick::Wait,
        }
    }

    /// Checks the `first` server, and with it as many other stale ones as there are further calls.
    #[inline(never)]
    fn check(&mut self, dialer: &mut Dialer<'_>, first: usize, demand: Demand) {
        let now = dialer.cx.now();
        let is_stale = |&key: &usize| {
            key != first && !self.servers[key].is_fresh(self.check_after, demand.since)
        };
        let others: Vec<_> = self.candidates(now).filter(is_stale).take(demand.count - 1).collect();
        for key in others.into_iter().chain([first]) {
            if !self.servers[key].check(dialer) {
                self.leave(dialer, key, None);
                self.connect(dialer, key);
            }
        }
    }

    /// No server can be called. Calls fail only once a round that began after they came, and with no
    /// promising server left, has ended. So they never fail by a server's past alone.
    #[cold]
    fn pick_among_none(&mut self, dialer: &mut Dialer<'_>, demand: Demand) -> Pick {
        let now = dialer.cx.now();
        let has_hope =
            self.is_resolving || self.servers.iter().any(|(_, server)| server.is_promising());
        let ended = self.round.take_if(|round| round.ends_at <= now);
        let round = match self.round {
            Some(round) => round,
            None => {
                self.try_again(dialer);
                Round { ends_at: now + LAST_TRY, last_key: demand.last_key }
            }
        };
        self.round = Some(Round { last_key: if has_hope { 0 } else { round.last_key }, ..round });
        self.wake_by(round.ends_at);
        match ended {
            Some(Round { last_key: up_to @ 1.., .. }) if !has_hope => {
                Pick::Fail { error: self.unavailable(), up_to }
            }
            _ => Pick::Wait,
        }
    }

    fn try_again(&mut self, dialer: &mut Dialer<'_>) {
        self.directory.doubted.notify_one();
        for key in self.servers.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            match self.servers[key].state {
                State::Down { .. } => self.connect(dialer, key),
                State::Connecting(session) => dialer.cx.0.retry_connect(session.0),
                State::Connected(_) => {}
            }
        }
    }

    fn unavailable(&self) -> CallError {
        let failures =
            self.servers.iter().filter_map(|(_, server)| Some((server.address, server.failure?)));
        // A refusal says more than silence does, and silence more than a missing route.
        let failure = failures.max_by_key(|(_, reason)| match reason {
            CloseReason::NoRoute(_) => 0,
            CloseReason::Refused(_) | CloseReason::Tls(_) => 2,
            _ => 1,
        });
        let why = match (failure, &self.name_error) {
            (Some((address, reason)), _) => format!("{address}: {reason}"),
            (None, Some(error)) => error.clone(),
            (None, None) if self.servers.is_empty() => "the channel has no address".to_owned(),
            (None, None) => "this endpoint is at max_sessions, or is shutting down".to_owned(),
        };
        CallError::Unavailable { why: why.into(), reason: failure.map(|(_, reason)| reason) }
    }

    fn connect(&mut self, dialer: &mut Dialer<'_>, key: usize) {
        let server = &mut self.servers[key];
        match dialer.reconnect(server.address, None) {
            Ok(session) => {
                server.state = State::Connecting(session);
                self.keys.insert(session, key);
            }
            Err(_) => {
                let retry_at = dialer.cx.now() + Nanos::from_secs(1);
                server.state = State::Down { retry_at };
                self.wake_by(retry_at);
            }
        }
    }

    /// Gives a server's session up. The calls that are open on it finish.
    fn leave(&mut self, dialer: &mut Dialer<'_>, key: usize, failure: Option<CloseReason>) {
        let server = &mut self.servers[key];
        if let Some(session) = server.session() {
            match server.state {
                State::Connected(_) => dialer.cx.close(session),
                _ => dialer.cx.abort(session),
            }
            self.keys.remove(&session);
            self.connected.retain(|&other| other != key);
            self.chosen.take_if(|chosen| *chosen == key);
        }
        server.leave(failure, dialer.cx.now());
        if let State::Down { retry_at } = server.state {
            self.wake_by(retry_at);
        }
        failure.inspect(|_| self.directory.doubted.notify_one());
    }

    pub(super) fn handle_connected(&mut self, dialer: &mut Dialer<'_>, session: SessionId) {
        let Some(&key) = self.keys.get(&session) else { return };
        self.servers[key].handle_connected(session, dialer.cx.now());
        self.connected.push(key);
        if self.servers[key].failure.is_some() {
            self.servers[key].check(dialer);
        }
    }

    pub(super) fn handle_closed(
        &mut self,
        dialer: &mut Dialer<'_>,
        session: SessionId,
        reason: CloseReason,
    ) {
        let Some(&key) = self.keys.get(&session) else { return };
        // A server that resets an open session has restarted, and is there.
        let has_restarted =
            reason == CloseReason::Reset && self.servers[key].state == State::Connected(session);
        self.leave(dialer, key, (!has_restarted).then_some(reason));
        // Silence has been pause enough, and calls that are waiting must not miss their try.
        let is_wanted = self.round.is_some_and(|round| dialer.cx.now() < round.ends_at);
        if has_restarted || (is_wanted && matches!(reason, CloseReason::Unreachable(_))) {
            self.connect(dialer, key);
        }
    }

    pub(super) fn handle_check(
        &mut self,
        dialer: &mut Dialer<'_>,
        session: SessionId,
        error: Option<&CallError>,
    ) {
        if let Some(&key) = self.keys.get(&session) {
            self.servers[key].end_check();
            self.note_answer(dialer, key, error);
        }
    }

    /// A call or a stream has started.
    #[inline]
    pub(super) fn note_start(&mut self, session: SessionId) {
        self.round = None;
        self.budget =
            (self.budget + u32::from(self.directory.config.repeats_per_hundred)).min(FULL_BUDGET);
        if let Some(&key) = self.keys.get(&session) {
            self.servers[key].open += 1;
            self.chosen = self.directory.config.sticky.then_some(key);
        }
    }

    /// It has ended.
    #[inline]
    pub(super) fn note_end(
        &mut self,
        dialer: &mut Dialer<'_>,
        session: SessionId,
        error: Option<&CallError>,
    ) {
        if let Some(&key) = self.keys.get(&session) {
            self.servers[key].open -= 1;
            self.note_answer(dialer, key, error);
        }
    }

    #[inline]
    fn note_answer(&mut self, dialer: &mut Dialer<'_>, key: usize, error: Option<&CallError>) {
        let (server, now) = (&mut self.servers[key], dialer.cx.now());
        match error {
            None | Some(CallError::Application(_) | CallError::NoSuchMethod(_)) => server.hear(now),
            Some(CallError::Overloaded) => {
                server.hear(now);
                server.shun(now);
            }
            Some(&CallError::SessionEnded { reason: reason @ CloseReason::PeerClosed, .. }) => {
                self.leave(dialer, key, Some(reason));
            }
            Some(_) => {}
        }
    }

    /// Whether to repeat a call that has failed, and has been repeated so often before.
    pub(super) fn repeats(&mut self, error: &CallError, repeats: u8) -> bool {
        match error {
            _ if error.may_have_run() => false,
            CallError::SessionEnded { .. } => repeats < MOST_REPEATS.1,
            CallError::Overloaded if repeats < MOST_REPEATS.0 && self.eligible().len() > 1 => {
                let left = self.budget.checked_sub(REPEAT_COST);
                left.filter(|_| self.directory.config.repeats_per_hundred > 0)
                    .map(|left| self.budget = left)
                    .is_some()
            }
            _ => false,
        }
    }

    fn wake_by(&mut self, at: Instant) {
        self.wake_at = self.wake_at.min(at);
    }

    pub(super) fn deadline(&self) -> Instant {
        self.wake_at
    }

    /// Connects to the servers whose pause is over. Calls that wait then ask again by themselves.
    pub(super) fn handle_timeout(&mut self, dialer: &mut Dialer<'_>) {
        self.wake_at = Instant::MAX;
        for key in self.servers.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            match self.servers[key].state {
                State::Down { retry_at } if retry_at <= dialer.cx.now() => {
                    self.connect(dialer, key)
                }
                State::Down { retry_at } => self.wake_by(retry_at),
                _ => {}
            }
        }
    }
}
