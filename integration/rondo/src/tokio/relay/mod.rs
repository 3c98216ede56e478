//! The calls of a node's clients and channels, as its loop holds them.

mod balancer;
mod callbacks;
mod dialer;
mod direct;
mod route;
mod server;
mod starting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;

use hashbrown::{HashMap, HashSet};

use self::balancer::Balancer;
use self::dialer::{Dialer, Sessions};
use self::route::{Demand, Pick, Route};
use self::starting::Start;
use super::desk::{Call, Desk, Outcome, STOPPED, Ticket};
use super::directory::ServerStatus;
use super::line::{Line, LineId};
use super::stream::Attached;
use crate::{App, CallError, CallId, CloseReason, Context, Instant, SessionId, StreamId};

const UNSENT: CallError = CallError::Cancelled { may_have_run: false };
const EXPIRED: CallError = CallError::DeadlineExceeded { may_have_run: false };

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
    /// By ticket: the calls that have started, and that a channel may repeat.
    kept: Vec<Option<Call>>,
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
    results: Vec<(Ticket, Outcome)>,
    /// So many of them in a row are of each line.
    lines: Vec<(LineId, usize)>,
    wakers: Vec<Waker>,
}

impl Finished {
    #[inline]
    fn push(&mut self, line: LineId, ticket: Ticket, outcome: Outcome) {
        self.results.push((ticket, outcome));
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
    pub(super) fn call(&mut self, cx: &mut Context, mut call: Call) {
        if self.is_drained() {
            return self.refuse(&call);
        }
        if self.places.len() <= call.ticket.0 as usize {
            self.places.resize_with(call.ticket.0 as usize + 1, Place::default);
        }
        let Some(entry) = self.lines.get_mut(&call.line) else { return self.refuse(&call) };
        let dialer = &mut Dialer::new(cx, &mut self.sessions, call.line);
        let demand = Demand { count: 1, last_key: self.next_key, is_stream: call.stream.is_some() };
        if entry.backlog.is_empty()
            && let Pick::Use(session) = entry.route.pick(dialer, demand)
        {
            let keeps = entry.route.balancer().is_some();
            match self.start(cx, session, &mut call, keeps) {
                Start::Waits => {}
                Start::Running if keeps => return self.keep(call),
                _ => return,
            }
        }
        self.put_in_backlog(cx, call);
    }

    pub(super) fn refuse(&mut self, call: &Call) {
        self.finished.push(call.line, call.ticket, Err(STOPPED));
    }

    pub(super) fn withdraw(&mut self, line: LineId, ticket: Ticket) {
        self.finished.push(line, ticket, Err(UNSENT));
    }

    pub(super) fn cancel(&mut self, cx: &mut Context, ticket: Ticket) {
        match self.places.get(ticket.0 as usize) {
            Some(&Place::Started { call, .. }) => {
                // If it is refused before the cancellation takes effect, it must not be repeated.
                self.take_kept(ticket);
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
            }
        }
        // The segments of streams give their part of the budget back with no callback.
        let may_have_room = std::mem::take(&mut self.may_have_room) || cx.0.stream_count() > 0;
        if may_have_room && !self.blocked.is_empty() {
            for line in std::mem::take(&mut self.blocked) {
                has_queued |= self.serve_backlog(cx, line);
            }
        }
        self.publish();
        has_queued
    }

    fn publish(&mut self) {
        let Finished { results, lines, wakers } = &mut self.finished;
        // The permits first, so that whoever sees a result finds room for another call.
        for (line, count) in lines.drain(..) {
            self.lines.get(&line).inspect(|entry| entry.line.room.add_permits(count));
        }
        if !results.is_empty() {
            self.desk.publish(results, wakers);
        }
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
