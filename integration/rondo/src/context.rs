//! The part of an endpoint that its owner and its callbacks can use: everything but polling.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use carousel_wheel::Rate;
use ref_cast::{RefCastCustom, ref_cast_custom};
use rondo_session::hub::{self, Deferred, Sessions};
use rtt_clock::Instant;

use crate::host::{Host, Tag};
use crate::metrics::{Meter, Stamp};
use crate::{
    CallInfo, CallOptions, ConnectError, Identity, Message, Method, Refused, Reply, Request,
    RequestId, Responder,
};

/// Names a session on its endpoint. Once the session has ended, it names nothing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub(crate) hub::SessionId);

impl std::fmt::Debug for SessionId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// Names a call that has been started, to [cancel](Context::cancel) it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId(pub(crate) hub::CallId);

/// Connects, calls and replies. Callbacks are lent one, and an [`Endpoint`](crate::Endpoint)
/// dereferences to its own.
///
/// Nothing here blocks or does I/O. What it queues leaves at the end of the current poll, or in
/// the next.
#[derive(Debug, RefCastCustom)]
#[repr(transparent)]
pub struct Context(pub(crate) Sessions<Host>);

impl Context {
    #[ref_cast_custom]
    pub(crate) fn of(sessions: &Sessions<Host>) -> &Self;

    #[ref_cast_custom]
    pub(crate) fn of_mut(sessions: &mut Sessions<Host>) -> &mut Self;

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn meter(&mut self) -> &mut Meter {
        &mut self.0.host_mut().meter
    }

    /// The time that the endpoint last read: in a callback, when the burst was picked up. It costs
    /// no clock read.
    #[inline]
    pub fn now(&self) -> Instant {
        self.0.now()
    }

    /// Starts a session. Calls can be made on it at once; if it fails to open, they fail.
    ///
    /// # Errors
    /// If the endpoint is full or shutting down.
    pub fn connect(&mut self, peer: SocketAddr) -> Result<SessionId, ConnectError> {
        self.reconnect(peer, None)
    }

    /// The session on which to call `peer`: `last` if that is with `peer` and takes calls, and else
    /// a new one.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect), if a new session is needed.
    #[inline]
    pub fn reconnect(
        &mut self,
        peer: SocketAddr,
        last: Option<SessionId>,
    ) -> Result<SessionId, ConnectError> {
        self.0.reconnect(peer, last.map(|last| last.0)).map(SessionId).map_err(ConnectError::of)
    }

    /// Ends a session gracefully: new calls are refused in both directions, open calls and streams
    /// finish, and [`Event::Closed`](crate::Event::Closed) follows.
    pub fn close(&mut self, session: SessionId) {
        self.0.close(session.0);
    }

    /// Ends a session at once. Its open calls fail.
    pub fn abort(&mut self, session: SessionId) {
        self.0.abort(session.0);
    }

    /// [Closes](Self::close) every session, and refuses new ones. Poll until
    /// [`session_count`](Self::session_count) is zero.
    pub fn shut_down(&mut self) {
        self.0.shut_down();
    }

    /// Sets or lifts one session's hard rate limit, in place of `Config::session_max_rate`.
    pub fn set_max_rate(&mut self, session: SessionId, rate: Option<Rate>) {
        self.0.set_max_rate(session.0, rate);
    }

    /// How many sessions the endpoint holds, opening and closing ones included.
    pub fn session_count(&self) -> usize {
        self.0.len()
    }

    /// Those sessions.
    pub fn sessions(&self) -> impl Iterator<Item = SessionId> {
        self.0.ids().map(SessionId)
    }

    /// The other end of a session, unless it has ended.
    pub fn peer(&self, session: SessionId) -> Option<SocketAddr> {
        self.0.peer(session.0)
    }

    /// Who the other end has proved to be, from the end of a TLS handshake until the session has
    /// ended. A plain session has none.
    #[inline]
    pub fn identity(&self, session: SessionId) -> Option<&Arc<Identity>> {
        self.0.identity(session.0)
    }

    /// Starts a call. It ends in one [`on_completion`](crate::App::on_completion) with `tag`.
    ///
    /// # Errors
    /// If it cannot start. The request is handed back, and no completion follows.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn call<'a>(
        &mut self,
        session: SessionId,
        method: Method,
        request: impl Into<Message<'a>>,
        tag: u64,
    ) -> Result<CallId, Refused<'a>> {
        let tag = Tag { user: tag, stamp: Stamp::now(method) };
        self.0.call(session.0, method.0, request.into().0, tag).map(CallId).map_err(Refused::of)
    }

    /// Starts a call that fails with [`DeadlineExceeded`](crate::CallError::DeadlineExceeded) unless
    /// it completes within `timeout`. That counts from the end of the current poll, or from the next.
    /// The peer is told, and does not start the call once it is too late.
    ///
    /// # Errors
    /// As for [`call`](Self::call).
    pub fn call_with_timeout<'a>(
        &mut self,
        session: SessionId,
        method: Method,
        request: impl Into<Message<'a>>,
        tag: u64,
        timeout: Duration,
    ) -> Result<CallId, Refused<'a>> {
        let call = self.call(session, method, request, tag)?;
        self.set_timeout(call, timeout);
        Ok(call)
    }

    /// Starts a call with headers, a timeout or both.
    ///
    /// # Errors
    /// As for [`call`](Self::call). A peer of the first release takes no headers: a call with any is
    /// refused as [`Unsupported`](crate::Refusal::Unsupported), or fails so once the handshake shows that.
    pub fn call_with<'a>(
        &mut self,
        session: SessionId,
        method: Method,
        request: impl Into<Message<'a>>,
        tag: u64,
        options: &CallOptions,
    ) -> Result<CallId, Refused<'a>> {
        self.start_call((session, method), request.into(), tag, (&options.headers, options.timeout))
    }

    pub(crate) fn start_call<'a>(
        &mut self,
        (session, method): (SessionId, Method),
        request: Message<'a>,
        tag: u64,
        (headers, timeout): (&crate::Headers, Option<Duration>),
    ) -> Result<CallId, Refused<'a>> {
        let tag = Tag { user: tag, stamp: Stamp::now(method) };
        let started =
            self.0.call_with_headers(session.0, method.0, (request.0, headers.on_wire()), tag);
        let call = started.map(CallId).map_err(Refused::of)?;
        timeout.into_iter().for_each(|timeout| self.set_timeout(call, timeout));
        Ok(call)
    }

    /// Gives a call that has been started such a timeout, in place of any that it has. The peer is
    /// told only if the request has yet to leave, so it may still refuse the call by the earlier one.
    pub fn set_timeout(&mut self, call: CallId, timeout: Duration) {
        self.0.set_timeout(call.0, timeout.into());
    }

    /// Gives a call up, and tells the peer. It completes as [`Cancelled`](crate::CallError::Cancelled),
    /// unless its reply comes first. For a call that has ended, this does nothing.
    pub fn cancel(&mut self, call: CallId) {
        self.0.cancel(call.0);
    }

    /// The address, the headers and the deadline of the current callback's caller.
    #[inline]
    pub fn call_info(&self, request: &Request<'_>) -> CallInfo {
        let (headers, deadline) = (self.0.headers(&request.0), self.0.deadline(&request.0));
        CallInfo::new(self, (request.session(), request.method()), headers, deadline)
    }

    /// How long that caller still waits, by [`now`](Self::now), if it has said so.
    #[inline]
    pub fn time_left(&self, request: &Request<'_>) -> Option<Duration> {
        self.0.deadline(&request.0).map(|deadline| (deadline - self.now()).into())
    }

    /// Answers the request of the current callback. An answer over either side's `max_message`
    /// reaches the caller as [`ReplyTooLarge`](crate::CallError::ReplyTooLarge).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn reply<'a>(&mut self, request: Request<'_>, reply: impl Into<Reply<'a>>) {
        let Reply { label, message } = reply.into();
        let stamp = self.meter().take_request();
        self.meter().end_request(stamp, label.status);
        self.0.reply(request.0, label, message.0);
    }

    /// Puts off the answer to the request of the current callback.
    pub fn defer(&mut self, request: Request<'_>) -> Responder {
        let (info, stamp) = (self.call_info(&request), self.meter().take_request());
        Responder::new((self.0.defer(request.0), stamp), Arc::clone(self.0.host().mailbox()), info)
    }

    /// Answers a deferred request, with no hand-off between threads.
    pub fn respond<'a>(&mut self, mut responder: Responder, reply: impl Into<Reply<'a>>) {
        match responder.take_if_for(self.0.host().mailbox()) {
            Some(request) => self.answer(request, reply.into()),
            None => responder.reply(reply),
        }
    }

    pub(crate) fn answer(&mut self, (deferred, stamp): (Deferred, Stamp), reply: Reply<'_>) {
        self.0.host().mailbox().forget(RequestId(deferred.id()));
        self.meter().end_request(stamp, reply.label.status);
        self.0.respond(deferred, reply.label, reply.message.0);
    }

    /// Whether the caller of a deferred request still waits for its answer.
    pub fn is_awaited(&self, request: RequestId) -> bool {
        self.0.is_awaited(request.0)
    }
}
