//! The calls of a node's clients and channels, as its loop holds them.

mod balancer;
mod callbacks;
mod dialer;
mod direct;
mod kept;
mod route;
mod server;
mod starting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;

use hashbrown::{HashMap, HashSet};

use self::balancer::Balancer;
use self::dialer::{Dialer, Sessions};
use self::kept::Kept;
use self::route::{Demand, Pick, Route};
use self::starting::Start;
use super::desk::{Call, Desk, STOPPED, Ticket};
use super::directory::ServerStatus;
use super::line::{Line, LineId};
use super::results::Results;
use super::stream::Attached;
use crate::{
    App, CallError, CallId, CloseReason, Context, Instant, Message, Nanos, SessionId, StreamId,
};

const UNSENT: CallError = CallError::Cancelled { may_have_run: false };
const EXPIRED: CallError = CallError::DeadlineExceeded { may_have_run: false };

/// How long tasks have to wake one another, before the loop wakes those that are left.
const WAKE_ALL_AFTER: Nanos = Nanos::from_micros(200);

/// A client or a channel.
struct Entry {
    line: Arc<Line>,
    route: Route,
    /// The calls that wait for a session or for room, in the order that they came.
    backlog: BTreeMap<u64, Call>,
    /// The time of its entry among the timers, or `Instant::MAX`.
    wake_at: Instant,
}

/// Where a ticket's call is.
#[derive(Default)]
enum Place {
    #[default]
    Nowhere,
    /// It is in a backlog under this key. Unless it `expires_at` never, it has a timer too.
    Waiting {
        line: LineId,
        key: u64,
        since: Instant,
        expires_at: Instant,
    },
    Started {
        line: LineId,
        session: SessionId,
        call: CallId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Deadline(Ticket),
    Line(LineId),
    Unwoken,
}

/// Makes the lines' calls, and passes everything else on to the user's app.
pub(super) struct Relay {
    app: Option<Box<dyn App + Send>>,
    no_app: (),
    desk: Arc<Desk>,
    lines: HashMap<LineId, Entry>,
    sessions: Sessions,
    streams: HashMap<StreamId, (LineId, Attached)>,
    /// The lines that have a backlog, or had one at the last look.
    blocked: HashSet<LineId>,
    /// By ticket.
    places: Vec<Place>,
    kept: Kept,
    /// That of the next call to join a backlog. None has zero.
    next_key: u64,
    timers: BTreeSet<(Instant, Timer)>,
    finished: Finished,
    /// Whether anything has happened that may let a backlog move.
    may_have_room: bool,
    /// While shutting down, the peers' sessions that are still to finish.
    draining: Option<HashSet<SessionId>>,
}

/// Waking a task can cost a system call, so results wait until the poll has sent what it has.
#[derive(Default)]
struct Finished {
    results: Results,
    /// So many of them in a row are of each line.
    lines: Vec<(LineId, usize)>,
    wakers: Vec<Waker>,
    /// Whether the tasks wake one another, and whether a timer is set for those that they miss.
    delegates: bool,
    has_timer: bool,
    /// How many results have been handed out since the loop last asked.
    woken: usize,
}

impl Finished {
    #[inline(always)]
    fn push_reply(&mut self, line: LineId, ticket: Ticket, reply: Message<'_>) {
        self.results.push_reply(ticket, reply);
        self.count(line);
    }

    fn push_error(&mut self, line: LineId, ticket: Ticket, error: CallError) {
        self.results.push_error(ticket, error);
        self.count(line);
    }

    #[inline(always)]
    fn count(&mut self, line: LineId) {
        match self.lines.last_mut() {
            Some((last, count)) if *last == line => *count += 1,
            _ => self.lines.push((line, 1)),
        }
    }
}

/// Orders.
impl Relay {
    pub(super) fn new(desk: Arc<Desk>) -> Self {
        let (lines, sessions, streams, blocked) = Default::default();
        let (places, kept, timers, finished) = Default::default();
        Self {
            app: None,
            no_app: (),
            desk,
            lines,
            sessions,
            streams,
            blocked,
            places,
            kept,
            next_key: 1,
            timers,
            finished,
            may_have_room: false,
            draining: None,
        }
    }

    /// For a loop that runs outside the callers' runtime.
    pub(super) fn delegate_waking(&mut self) {
        self.finished.delegates = true;
    }

    pub(super) fn serve(&mut self, app: Box<dyn App + Send>) {
        self.app = Some(app);
    }

    pub(super) fn open(&mut self, line: Arc<Line>) {
        let (route, backlog) = (Route::new(&line), BTreeMap::new());
        self.lines.insert(line.id, Entry { line, route, backlog, wake_at: Instant::MAX });
    }

    pub(super) fn update(&mut self, cx: &mut Context, line: LineId) {
        self.with_balancer(cx, line, Balancer::update);
    }

    #[cfg(feature = "tower")]
    pub(super) fn revive(&mut self, cx: &mut Context, line: LineId) {
        self.with_route(cx, line, Route::revive);
    }

    /// The futures of the line's calls have been dropped, so its backlog is empty.
    pub(super) fn release(&mut self, cx: &mut Context, line: LineId) {
        if let Some(entry) = self.lines.remove(&line) {
            self.timers.remove(&(entry.wake_at, Timer::Line(line)));
            entry.route.close(cx);
        }
    }

    pub(super) fn session(&self, line: LineId) -> Option<SessionId> {
        self.lines.get(&line)?.route.session()
    }

    pub(super) fn servers(&self, line: LineId) -> Vec<ServerStatus> {
        self.lines.get(&line).map(|entry| entry.route.servers()).unwrap_or_default()
    }

    #[inline]
    pub(super) fn call(&mut self, cx: &mut Context, mut call: Call, batch: &[u8]) {
        if self.is_drained() {
            return self.refuse(&call);
        }
        if self.places.len() <= call.ticket.0 as usize {
            self.places.resize_with(call.ticket.0 as usize + 1, Place::default);
        }
        let Some(entry) = self.lines.get_mut(&call.line) else { return self.refuse(&call) };
        let demand = Demand {
            count: 1,
            last_key: self.next_key,
            is_stream: call.is_stream(),
            since: cx.now(),
        };
        let dialer = &mut Dialer::new(cx, &mut self.sessions, call.line);
        if entry.backlog.is_empty()
            && let Pick::Use(session) = entry.route.pick(dialer, demand)
        {
            let keeps = entry.route.balancer().is_some();
            match self.start(cx, session, &mut call, (batch, keeps)) {
                Start::Waits => {}
                Start::Running if keeps => return self.kept.insert(call, batch),
                _ => return,
            }
        }
        call.request.keep(batch);
        self.put_in_backlog(cx, call);
    }

    pub(super) fn refuse(&mut self, call: &Call) {
        self.finished.push_error(call.line, call.ticket, STOPPED);
    }

    pub(super) fn withdraw(&mut self, line: LineId, ticket: Ticket) {
        self.finished.push_error(line, ticket, UNSENT);
    }

    pub(super) fn cancel(&mut self, cx: &mut Context, ticket: Ticket) {
        match self.places.get(ticket.0 as usize) {
            Some(&Place::Started { call, .. }) => {
                // If it is refused before the cancellation takes effect, it must not be repeated.
                self.kept.forget(ticket);
                cx.cancel(call);
            }
            _ => self.fail_waiting(ticket, UNSENT),
        }
    }

    /// Closes the sessions that peers have opened. This side's stay, for the handlers that still run.
    pub(super) fn drain(&mut self, cx: &mut Context) {
        let accepted = cx.sessions().filter(|id| cx.0.is_accepted(id.0)).collect::<Vec<_>>();
        for &session in &accepted {
            cx.close(session);
        }
        (self.draining, self.may_have_room) = (Some(accepted.into_iter().collect()), true);
    }

    #[inline]
    pub(super) fn is_drained(&self) -> bool {
        self.draining.as_ref().is_some_and(HashSet::is_empty)
    }

    pub(super) fn has_backlog(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// Whether one of the lines' streams has yet to hand its reader all that has come.
    pub(super) fn has_streams(&self) -> bool {
        !self.streams.is_empty()
    }

    pub(super) fn take_woken(&mut self) -> usize {
        std::mem::take(&mut self.finished.woken)
    }

    pub(super) fn next_timer(&self) -> Instant {
        self.timers.first().map_or(Instant::MAX, |&(at, _)| at)
    }

    /// Starts the calls that there is now room for, and hands out the results of the last poll. Says
    /// whether the endpoint may have been given more to send.
    pub(super) fn settle(&mut self, cx: &mut Context) -> bool {
        let mut has_queued = false;
        while let Some(&(_, timer)) = self.timers.first().filter(|&&(at, _)| at <= cx.now()) {
            has_queued = true;
            match timer {
                Timer::Deadline(ticket) => self.fail_waiting(ticket, EXPIRED),
                Timer::Line(line) => self.with_route(cx, line, Route::handle_timeout),
                Timer::Unwoken => {
                    self.timers.pop_first();
                    self.finished.has_timer = false;
                    self.desk.wake_unwoken();
                }
            }
        }
        // The segments of streams give their part of the budget back with no callback.
        let may_have_room = std::mem::take(&mut self.may_have_room) || cx.0.stream_count() > 0;
        if may_have_room && !self.blocked.is_empty() {
            for line in std::mem::take(&mut self.blocked) {
                has_queued |= self.serve_backlog(cx, line);
            }
        }
        if self.publish() && !std::mem::replace(&mut self.finished.has_timer, true) {
            self.timers.insert((cx.now() + WAKE_ALL_AFTER, Timer::Unwoken));
        }
        has_queued
    }

    /// Says whether some tasks have been left to wake.
    fn publish(&mut self) -> bool {
        let Finished { results, lines, wakers, delegates, woken, .. } = &mut self.finished;
        // The permits first, so that whoever sees a result finds room for another call.
        for (line, count) in lines.drain(..) {
            *woken = woken.saturating_add(count);
            self.lines.get(&line).inspect(|entry| entry.line.room.add_permits(count));
        }
        !results.is_empty() && self.desk.publish(results, wakers, *delegates)
    }
}

/// Routes.
impl Relay {
    /// Lets a line's route act, after which its backlog may move.
    fn with_route(
        &mut self,
        cx: &mut Context,
        line: LineId,
        act: impl FnOnce(&mut Route, &mut Dialer<'_>),
    ) {
        if let Some(entry) = self.lines.get_mut(&line) {
            act(&mut entry.route, &mut Dialer::new(cx, &mut self.sessions, line));
            self.may_have_room = true;
            self.reschedule(line);
        }
    }

    /// The same for a channel's balancer.
    fn with_balancer(
        &mut self,
        cx: &mut Context,
        line: LineId,
        act: impl FnOnce(&mut Balancer, &mut Dialer<'_>),
    ) {
        self.with_route(cx, line, |route, dialer| {
            if let Some(balancer) = route.balancer() {
                act(balancer, dialer);
            }
        });
    }

    /// Moves a line's timer to its route's deadline.
    fn reschedule(&mut self, line: LineId) {
        let Some(entry) = self.lines.get_mut(&line) else { return };
        let at = entry.route.deadline();
        if at != entry.wake_at {
            self.timers.remove(&(std::mem::replace(&mut entry.wake_at, at), Timer::Line(line)));
            if at != Instant::MAX {
                self.timers.insert((at, Timer::Line(line)));
            }
        }
    }
}

/// However the loop ends, every call gets its result.
impl Drop for Relay {
    fn drop(&mut self) {
        let unsent = CallError::SessionEnded { reason: CloseReason::Aborted, may_have_run: false };
        for line in self.lines.keys().copied().collect::<Vec<_>>() {
            self.fail_backlog(line, &unsent, |_, _| true);
        }
        self.publish();
        self.desk.close();
        for entry in self.lines.values() {
            entry.line.room.close();
            // Whoever waits for the peer to come back then finds that the node has stopped.
            entry.line.outage.send_replace(None);
        }
    }
}
