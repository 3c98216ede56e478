//! Starting calls, at once or from a backlog.

use std::time::Duration;

use super::dialer::{Dialer, FIRST_TAG};
use super::route::{Demand, Pick};
use super::{EXPIRED, Place, Relay, Timer};
use crate::tokio::desk::{Call, Ticket};
use crate::tokio::line::LineId;
use crate::tokio::parcel::Parcel;
use crate::{CallError, CallOptions, Context, Headers, Instant, Refusal, SessionId};

/// What became of an attempt to start a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    Running,
    /// It has its result.
    Done,
    Waits,
}

impl Relay {
    /// If it `keeps` the request, that can be sent again.
    #[inline]
    pub(super) fn start(
        &mut self,
        cx: &mut Context,
        session: SessionId,
        call: &mut Call,
        keeps: bool,
    ) -> Start {
        static NONE: Headers = Headers::new();
        let Call { line, ticket, method, .. } = *call;
        let timeout =
            call.deadline.map(|at| at.saturating_duration_since(std::time::Instant::now()));
        let (headers, tag) = (call.headers.as_deref(), FIRST_TAG + u64::from(ticket.0));
        let started = if timeout == Some(Duration::ZERO) {
            self.finished.push(line, ticket, Err(EXPIRED));
            return Start::Done;
        } else if let Some(pipe) = &call.stream {
            let options = CallOptions { headers: headers.cloned().unwrap_or_default(), timeout };
            cx.open_stream(session, method, &options).map(|stream| {
                self.streams.insert(stream, (line, pipe.attach(cx, stream)));
                self.finished.push(line, ticket, Ok(Parcel::default()));
                Start::Done
            })
        } else {
            let started = call.request.lend(keeps, |request| match (headers, timeout) {
                (None, None) => cx.call(session, method, request, tag),
                _ => cx.start_call(
                    (session, method),
                    request,
                    tag,
                    (headers.unwrap_or(&NONE), timeout),
                ),
            });
            started.map(|call| {
                self.places[ticket.0 as usize] = Place::Started { line, session, call };
                Start::Running
            })
        };
        match started {
            Ok(start) => {
                if keeps
                    && let Some(balancer) =
                        self.lines.get_mut(&line).and_then(|entry| entry.route.balancer())
                {
                    balancer.note_start(session);
                }
                start
            }
            // A session that is closing soon ends, and then its route knows what to do.
            Err(Refusal::WouldBlock | Refusal::Closed) => Start::Waits,
            Err(refusal) => {
                self.finished.push(line, ticket, Err(CallError::Refused(refusal)));
                Start::Done
            }
        }
    }

    pub(super) fn keep(&mut self, call: Call) {
        let index = call.ticket.0 as usize;
        if self.kept.len() <= index {
            self.kept.resize_with(index + 1, || None);
        }
        self.kept[index] = Some(call);
    }

    #[inline]
    pub(super) fn take_kept(&mut self, ticket: Ticket) -> Option<Call> {
        self.kept.get_mut(ticket.0 as usize)?.take()
    }

    #[inline(never)]
    pub(super) fn put_in_backlog(&mut self, cx: &Context, call: Call) {
        let (Call { line, ticket, .. }, key) = (&call, self.next_key);
        let Some(entry) = self.lines.get_mut(line) else { return self.refuse(&call) };
        let time_left =
            call.deadline.map(|at| at.saturating_duration_since(std::time::Instant::now()));
        let expires_at = time_left.map_or(Instant::MAX, |left| cx.now() + left.into());
        if expires_at != Instant::MAX {
            self.timers.insert((expires_at, Timer::Deadline(*ticket)));
        }
        self.places[ticket.0 as usize] = Place::Waiting { line: *line, key, expires_at };
        self.blocked.insert(*line);
        (self.next_key, self.may_have_room) = (key + 1, true);
        entry.backlog.insert(key, call);
    }

    /// Forgets where a call waited, once it has been taken from its backlog.
    fn end_wait(&mut self, ticket: Ticket, place: Place) {
        if let Place::Waiting { expires_at, .. } = place {
            self.timers.remove(&(expires_at, Timer::Deadline(ticket)));
        }
    }

    /// Fails a call, if it is in a backlog.
    pub(super) fn fail_waiting(&mut self, ticket: Ticket, error: CallError) {
        let Some(place @ &mut Place::Waiting { line, key, .. }) =
            self.places.get_mut(ticket.0 as usize)
        else {
            return;
        };
        let place = std::mem::take(place);
        self.end_wait(ticket, place);
        self.lines.get_mut(&line).map(|entry| entry.backlog.remove(&key));
        self.finished.push(line, ticket, Err(error));
        // A smaller call behind it may fit.
        self.may_have_room = true;
    }

    /// Fails the calls in a line's backlog that `fails` picks.
    pub(super) fn fail_backlog(
        &mut self,
        line: LineId,
        error: &CallError,
        fails: impl Fn(u64, &Call) -> bool,
    ) {
        let backlog = self.lines.get(&line).into_iter().flat_map(|entry| &entry.backlog);
        let tickets: Vec<_> =
            backlog.filter(|(key, call)| fails(**key, call)).map(|(_, call)| call.ticket).collect();
        tickets.into_iter().for_each(|ticket| self.fail_waiting(ticket, error.clone()));
    }

    /// Says whether any call has started.
    pub(super) fn serve_backlog(&mut self, cx: &mut Context, line: LineId) -> bool {
        let (mut has_started, is_drained) = (false, self.is_drained());
        while let Some(entry) = self.lines.get_mut(&line)
            && let Some((_, first)) = entry.backlog.first_key_value()
        {
            let (count, is_stream) = (entry.backlog.len(), first.stream.is_some());
            let demand = Demand { count, last_key: self.next_key - 1, is_stream };
            let session =
                match entry.route.pick(&mut Dialer::new(cx, &mut self.sessions, line), demand) {
                    Pick::Use(session) => session,
                    Pick::Wait => break,
                    Pick::Fail { error, up_to } => {
                        self.fail_backlog(line, &error, |key, call| {
                            key <= up_to && (is_drained || !call.waits_for_ready)
                        });
                        break;
                    }
                };
            let Some((key, mut call)) = entry.backlog.pop_first() else { break };
            let (keeps, index) = (entry.route.balancer().is_some(), call.ticket.0 as usize);
            let place = std::mem::take(&mut self.places[index]);
            let start = self.start(cx, session, &mut call, keeps);
            if start == Start::Waits {
                self.places[index] = place;
                self.lines.get_mut(&line).map(|entry| entry.backlog.insert(key, call));
                break;
            }
            has_started = true;
            self.end_wait(call.ticket, place);
            if keeps && start == Start::Running {
                self.keep(call);
            }
        }
        if self.lines.get(&line).is_some_and(|entry| !entry.backlog.is_empty()) {
            self.blocked.insert(line);
        }
        self.reschedule(line);
        has_started
    }
}
