//! Starting calls, at once or from a backlog.

use std::time::Duration;

use super::dialer::{Dialer, FIRST_TAG};
use super::route::{Demand, Pick};
use super::{EXPIRED, Place, Relay, Timer};
use crate::headers::NO_HEADERS;
use crate::tokio::desk::{Call, Ticket};
use crate::tokio::line::LineId;
use crate::{CallError, CallId, CallOptions, Context, Instant, Message, Refusal, SessionId};

/// What became of an attempt to start a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    Running,
    /// It was for a stream, and has its result.
    Opened,
    /// It has its error.
    Failed,
    Waits,
}

impl Relay {
    /// `batch` has the bytes of the call's batch. If it `keeps` the request, that can be sent again.
    #[inline]
    pub(super) fn start(
        &mut self,
        cx: &mut Context,
        session: SessionId,
        call: &mut Call,
        (batch, keeps): (&[u8], bool),
    ) -> Start {
        let Call { line, ticket, method, .. } = *call;
        let started = if let (None, Some(request)) = (&call.extras, call.request.in_batch(batch)) {
            match cx.call(session, method, request, FIRST_TAG + u64::from(ticket.0)) {
                Ok(id) => Ok(self.note_running(call, session, id)),
                Err(refused) => Err(refused.reason),
            }
        } else {
            self.start_any(cx, session, call, (batch, keeps))
        };
        match started {
            Ok(start) => {
                if keeps
                    && start != Start::Failed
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
                self.finished.push_error(line, ticket, CallError::Refused(refusal));
                Start::Failed
            }
        }
    }

    #[inline(never)]
    fn start_any(
        &mut self,
        cx: &mut Context,
        session: SessionId,
        call: &mut Call,
        lending: (&[u8], bool),
    ) -> Result<Start, Refusal> {
        let Call { line, ticket, method, .. } = *call;
        let (timeout, extras) = (call.time_left(), call.extras.as_deref());
        let headers = extras.and_then(|extras| extras.headers.as_deref()).unwrap_or(&NO_HEADERS);
        if timeout == Some(Duration::ZERO) {
            self.finished.push_error(line, ticket, EXPIRED);
            return Ok(Start::Failed);
        } else if let Some(pipe) = extras.and_then(|extras| extras.stream.as_ref()) {
            let stream = cx.open_stream(
                session,
                method,
                &CallOptions { headers: headers.clone(), timeout },
            )?;
            self.streams.insert(stream, (line, pipe.attach(cx, stream)));
            self.finished.push_reply(line, ticket, Message::default());
            return Ok(Start::Opened);
        }
        let tag = FIRST_TAG + u64::from(ticket.0);
        let id = call.request.lend(lending, |request| {
            cx.start_call((session, method), request, tag, (headers, timeout))
        })?;
        Ok(self.note_running(call, session, id))
    }

    #[inline(always)]
    fn note_running(&mut self, call: &Call, session: SessionId, id: CallId) -> Start {
        self.places[call.ticket.0 as usize] = Place::Started { line: call.line, session, call: id };
        Start::Running
    }

    #[inline(never)]
    pub(super) fn put_in_backlog(&mut self, cx: &Context, call: Call) {
        let (Call { line, ticket, .. }, key) = (&call, self.next_key);
        let Some(entry) = self.lines.get_mut(line) else { return self.refuse(&call) };
        let expires_at = call.time_left().map_or(Instant::MAX, |left| cx.now() + left.into());
        if expires_at != Instant::MAX {
            self.timers.insert((expires_at, Timer::Deadline(*ticket)));
        }
        self.places[ticket.0 as usize] =
            Place::Waiting { line: *line, key, since: cx.now(), expires_at };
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
        self.finished.push_error(line, ticket, error);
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
            let (count, is_stream) = (entry.backlog.len(), first.is_stream());
            let since = match self.places[first.ticket.0 as usize] {
                Place::Waiting { since, .. } => since,
                _ => cx.now(),
            };
            let demand = Demand { count, last_key: self.next_key - 1, is_stream, since };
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
            let start = self.start(cx, session, &mut call, (&[], keeps));
            if start == Start::Waits {
                self.places[index] = place;
                self.lines.get_mut(&line).map(|entry| entry.backlog.insert(key, call));
                break;
            }
            has_started = true;
            self.end_wait(call.ticket, place);
            if keeps && start == Start::Running {
                self.kept.insert(call, &[]);
            }
        }
        if self.lines.get(&line).is_some_and(|entry| !entry.backlog.is_empty()) {
            self.blocked.insert(line);
        }
        self.reschedule(line);
        has_started
    }
}
