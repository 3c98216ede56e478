//! Sorting the endpoint's callbacks: the lines' own, and those for the user's app.

use std::net::SocketAddr;
use std::sync::Arc;

use super::dialer::{Dialer, FIRST_CHECK_TAG, FIRST_TAG};
use super::{Place, Relay};
use crate::tokio::desk::Ticket;
use crate::tokio::line::LineId;
use crate::tokio::stream::{Pipe, Receiver};
use crate::{
    App, CallError, CallInfo, CloseReason, Context, Event, Identity, Message, Request, SessionId,
    StreamEvent, StreamId, Upcoming,
};

impl Relay {
    /// Forgets where a call has run, and gives its line and its session.
    #[inline(always)]
    fn take_started(&mut self, ticket: Ticket) -> Option<(LineId, SessionId)> {
        let place = self.places.get_mut(ticket.0 as usize)?;
        let Place::Started { line, session, .. } = *place else { return None };
        *place = Place::Nowhere;
        Some((line, session))
    }

    #[inline(always)]
    fn succeed(&mut self, cx: &mut Context, ticket: Ticket, reply: Message<'_>) {
        let Some((line, session)) = self.take_started(ticket) else { return };
        if let Some(balancer) = self.lines.get_mut(&line).and_then(|entry| entry.route.balancer()) {
            balancer.note_end(&mut Dialer::new(cx, &mut self.sessions, line), session, None);
            self.kept.forget(ticket);
        }
        self.finished.push_reply(line, ticket, reply);
    }

    /// A channel may repeat the call instead.
    #[inline(never)]
    fn fail(&mut self, cx: &mut Context, ticket: Ticket, error: CallError) {
        let Some((line, session)) = self.take_started(ticket) else { return };
        let kept = self.kept.take(ticket);
        if let Some(balancer) = self.lines.get_mut(&line).and_then(|entry| entry.route.balancer()) {
            balancer.note_end(
                &mut Dialer::new(cx, &mut self.sessions, line),
                session,
                Some(&error),
            );
            let again = kept.filter(|call| balancer.repeats(&error, call.repeats));
            self.reschedule(line);
            if let Some(mut call) = again {
                call.repeats += 1;
                return self.put_in_backlog(cx, call);
            }
        }
        self.finished.push_error(line, ticket, error);
    }

    fn end(&mut self, cx: &mut Context, session: SessionId, reason: CloseReason) {
        if let Some(draining) = &mut self.draining {
            draining.remove(&session);
        }
        let Some(line) = self.sessions.forget(session) else { return };
        // A client's calls wait for one session only. A channel's go on to another.
        if self.session(line) == Some(session) {
            let error = CallError::SessionEnded { reason, may_have_run: false };
            self.fail_backlog(line, &error, |_, _| true);
        }
        self.with_route(cx, line, |route, dialer| route.handle_closed(dialer, session, reason));
    }

    /// With no app, peers can call only on this side's own sessions, and find no method.
    #[inline]
    fn app(&mut self) -> &mut dyn App {
        match &mut self.app {
            Some(app) => &mut **app,
            None => &mut self.no_app,
        }
    }
}

impl App for Relay {
    #[inline]
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        self.app().on_request(cx, request, body);
    }

    #[inline]
    fn on_completion(
        &mut self,
        cx: &mut Context,
        tag: u64,
        result: Result<Message<'_>, CallError>,
    ) {
        self.may_have_room = true;
        match tag {
            ..FIRST_TAG => self.app().on_completion(cx, tag, result),
            FIRST_TAG..FIRST_CHECK_TAG => {
                let ticket = Ticket((tag - FIRST_TAG) as u32);
                match result {
                    Ok(reply) => self.succeed(cx, ticket, reply),
                    Err(error) => self.fail(cx, ticket, error),
                }
            }
            _ => {
                let Some((line, session)) = self.sessions.end_check(tag) else { return };
                let error = result.err();
                self.with_balancer(cx, line, |balancer, dialer| {
                    balancer.handle_check(dialer, session, error.as_ref())
                });
            }
        }
    }

    fn on_stream_open(&mut self, cx: &mut Context, stream: StreamId, call: CallInfo) {
        self.app().on_stream_open(cx, stream, call);
    }

    fn on_reply_stream(&mut self, cx: &mut Context, tag: u64, stream: StreamId) -> bool {
        let ticket = match tag {
            ..FIRST_TAG => return self.app().on_reply_stream(cx, tag, stream),
            FIRST_TAG..FIRST_CHECK_TAG => Ticket((tag - FIRST_TAG) as u32),
            _ => return false,
        };
        let Some((line, _)) = self.take_started(ticket) else { return false };
        // A channel counts it as open until the stream ends, and no longer repeats it.
        self.kept.forget(ticket);
        let pipe = Pipe::new(Arc::clone(&self.desk.mailbox), true);
        self.streams.insert(stream, (line, pipe.attach(cx, stream)));
        self.finished.results.push_stream(ticket, Receiver::new(pipe));
        self.finished.count(line);
        true
    }

    fn on_stream_event(&mut self, cx: &mut Context, stream: StreamId, event: StreamEvent<'_>) {
        let StreamEvent::Ended(end) = &event else {
            return match self.streams.get(&stream) {
                Some((_, pipe)) => pipe.handle(cx, event),
                None => self.app().on_stream_event(cx, stream, event),
            };
        };
        self.may_have_room = true;
        let Some((line, pipe)) = self.streams.remove(&stream) else {
            return self.app().on_stream_event(cx, stream, event);
        };
        let error = end.result.as_ref().err();
        self.with_balancer(cx, line, |balancer, dialer| {
            balancer.note_end(dialer, stream.session(), error)
        });
        pipe.handle(cx, event);
    }

    fn on_event(&mut self, cx: &mut Context, event: Event) {
        self.may_have_room = true;
        match event {
            Event::Connected(session) => {
                if let Some(line) = self.sessions.line_of(session) {
                    self.with_route(cx, line, |route, dialer| {
                        route.handle_connected(dialer, session)
                    });
                }
            }
            Event::Accepted(session) if self.draining.is_some() => cx.close(session),
            Event::Closed(session, reason) => self.end(cx, session, reason),
            _ => {}
        }
        self.app().on_event(cx, event);
    }

    fn accepts(&mut self, peer: SocketAddr) -> bool {
        self.app.as_mut().is_some_and(|app| app.accepts(peer))
    }

    fn accepts_identity(&mut self, peer: SocketAddr, identity: &Identity) -> bool {
        self.app().accepts_identity(peer, identity)
    }

    #[inline]
    fn prefetch(&mut self, upcoming: Upcoming<'_>) {
        self.app().prefetch(upcoming);
    }
}
