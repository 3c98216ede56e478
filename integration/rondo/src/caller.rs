//! Calls that end in a closure, for a router and its handlers.

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hashbrown::HashMap;
use slab::Slab;

use crate::headers::NO_HEADERS;
use crate::{
    CallError, CallId, CallOptions, ConnectError, Context, Headers, Instant, Message, Method,
    SessionId, StreamEvent, StreamId,
};

/// The tag of the first continuation. Lower tags are the user's.
const FIRST_TAG: u64 = 1 << 63;

type Continuation = Box<dyn FnOnce(&mut Caller<'_>, Result<Message<'_>, CallError>) + Send>;

/// What is shown the events of one stream.
pub(crate) type Listener = Box<dyn FnMut(&mut Context, StreamId, StreamEvent<'_>) + Send>;

/// Whom a [`Caller`] calls. A `SocketAddr` or a [`SessionId`] makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Peer {
    /// The router keeps a session with this address: it connects for the first call, and again
    /// for the first after that session has ended.
    Address(SocketAddr),
    /// The other end of this session, for example the one that a request came on.
    Session(SessionId),
}

impl From<SocketAddr> for Peer {
    fn from(address: SocketAddr) -> Self {
        Self::Address(address)
    }
}

impl From<SessionId> for Peer {
    fn from(session: SessionId) -> Self {
        Self::Session(session)
    }
}

/// A router's calls, streams and sessions. The endpoint's slots and its session limit bound them.
#[derive(Default)]
pub(crate) struct Calls {
    /// Each with the deadline that its own calls inherit.
    continuations: Slab<(Continuation, Option<Instant>)>,
    pub(crate) listeners: HashMap<StreamId, Listener>,
    sessions: HashMap<SocketAddr, SessionId>,
    addresses: HashMap<SessionId, SocketAddr>,
}

impl Calls {
    pub(crate) fn pending(&self) -> usize {
        self.continuations.len()
    }

    pub(crate) fn complete(
        &mut self,
        cx: &mut Context,
        tag: u64,
        result: Result<Message<'_>, CallError>,
    ) {
        let key = tag.checked_sub(FIRST_TAG).and_then(|key| usize::try_from(key).ok());
        if let Some((then, deadline)) = key.and_then(|key| self.continuations.try_remove(key)) {
            then(&mut Caller::new(cx, self, deadline), result);
        }
    }

    pub(crate) fn forget(&mut self, session: SessionId) {
        if let Some(address) = self.addresses.remove(&session) {
            self.sessions.remove(&address);
        }
    }
}

/// A [`Context`] whose calls end in closures. A [`Router`](crate::Router) lends one to its
/// [`nested`](crate::Router::nested) handlers, to each continuation, and to
/// [its owner](crate::Router::caller).
///
/// The calls of a nested handler, and of their continuations, inherit the deadline of its request.
pub struct Caller<'a> {
    cx: &'a mut Context,
    calls: &'a mut Calls,
    timeout: Option<Duration>,
    headers: &'a Headers,
    /// That of the request which is being served.
    deadline: Option<Instant>,
}

impl<'a> Caller<'a> {
    pub(crate) fn new(
        cx: &'a mut Context,
        calls: &'a mut Calls,
        deadline: Option<Instant>,
    ) -> Self {
        Self { cx, calls, timeout: None, headers: &NO_HEADERS, deadline }
    }

    /// A caller that gives each of its calls this long. Their continuations do not inherit it.
    #[must_use]
    pub fn with_timeout(&mut self, timeout: Duration) -> Caller<'_> {
        Caller { timeout: Some(timeout), ..self.again() }
    }

    /// A caller that sends these headers with each of its calls. Their continuations do not.
    #[must_use]
    pub fn with_headers<'h>(&'h mut self, headers: &'h Headers) -> Caller<'h> {
        Caller { headers, ..self.again() }
    }

    /// A caller that inherits no deadline, for calls that must go on after the request has expired.
    #[must_use]
    pub fn without_inherited_deadline(&mut self) -> Caller<'_> {
        Caller { deadline: None, ..self.again() }
    }

    /// Opens a stream, and shows `listener` each of its events.
    ///
    /// # Errors
    /// If it cannot start.
    pub fn open_stream(
        &mut self,
        peer: impl Into<Peer>,
        method: Method,
        listener: impl FnMut(&mut Context, StreamId, StreamEvent<'_>) + Send + 'static,
    ) -> Result<StreamId, CallError> {
        let options = CallOptions { headers: self.headers.clone(), timeout: self.time_allowed()? };
        let session = self.session_of(peer.into())?;
        let stream = self.cx.open_stream(session, method, &options).map_err(CallError::Refused)?;
        self.calls.listeners.insert(stream, Box::new(listener));
        Ok(stream)
    }

    /// Starts a call, and runs `then` once with its result.
    ///
    /// If the call cannot start, `then` runs before this returns `None`. So a continuation that
    /// tries again must count its attempts.
    pub fn call_then<'m>(
        &mut self,
        peer: impl Into<Peer>,
        method: Method,
        request: impl Into<Message<'m>>,
        then: impl FnOnce(&mut Caller<'_>, Result<Message<'_>, CallError>) + Send + 'static,
    ) -> Option<CallId> {
        match self.start(peer.into(), method, request.into()) {
            Ok(call) => {
                self.calls.continuations.insert((Box::new(then), self.deadline));
                Some(call)
            }
            Err(error) => {
                then(&mut self.fresh(), Err(error));
                None
            }
        }
    }

    /// Sends one request to several peers, who share its buffer. When all the calls have ended,
    /// runs `then` once with their results, in the peers' order.
    pub fn call_all<'m, P: Into<Peer>>(
        &mut self,
        peers: impl IntoIterator<Item = P>,
        method: Method,
        request: impl Into<Message<'m>>,
        then: impl FnOnce(&mut Caller<'_>, Vec<Result<Message<'static>, CallError>>) + Send + 'static,
    ) {
        let request = request.into().into_shared();
        // Each call holds a reference, and so does this function. The last to let go runs `then`.
        let gathering = Arc::new(Mutex::new((Vec::new(), then)));
        for (place, peer) in peers.into_iter().enumerate() {
            let gathering = Arc::clone(&gathering);
            self.call_then(peer, method, request.clone(), move |caller, result| {
                let result = (place, result.map(Message::into_owned));
                gathering.lock().unwrap_or_else(PoisonError::into_inner).0.push(result);
                caller.leave(gathering);
            });
        }
        self.fresh().leave(gathering);
    }

    fn leave<R>(&mut self, gathering: Gathering<R, impl FnOnce(&mut Caller<'_>, Vec<R>)>) {
        if let Some(last) = Arc::into_inner(gathering) {
            let (mut results, then) = last.into_inner().unwrap_or_else(PoisonError::into_inner);
            results.sort_unstable_by_key(|&(place, _)| place);
            then(self, results.into_iter().map(|(_, result)| result).collect());
        }
    }

    /// This caller as a continuation gets it.
    pub(crate) fn fresh(&mut self) -> Caller<'_> {
        Caller::new(self.cx, self.calls, self.deadline)
    }

    fn again(&mut self) -> Caller<'_> {
        Caller { cx: self.cx, calls: self.calls, ..*self }
    }

    /// The timeout of a call that starts now, unless the inherited deadline has passed.
    fn time_allowed(&self) -> Result<Option<Duration>, CallError> {
        match self.deadline.map(|deadline| Duration::from(deadline - self.now())) {
            Some(Duration::ZERO) => Err(CallError::DeadlineExceeded { may_have_run: false }),
            left => Ok(self.timeout.into_iter().chain(left).min()),
        }
    }

    fn session_of(&mut self, peer: Peer) -> Result<SessionId, CallError> {
        match peer {
            Peer::Session(session) => Ok(session),
            Peer::Address(address) => self.session_to(address).map_err(CallError::Connect),
        }
    }

    fn start(
        &mut self,
        peer: Peer,
        method: Method,
        request: Message<'_>,
    ) -> Result<CallId, CallError> {
        let (timeout, session) = (self.time_allowed()?, self.session_of(peer)?);
        let tag = FIRST_TAG + self.calls.continuations.vacant_key() as u64;
        Ok(self.cx.start_call((session, method), request, tag, (self.headers, timeout))?)
    }

    fn session_to(&mut self, address: SocketAddr) -> Result<SessionId, ConnectError> {
        let last = self.calls.sessions.get(&address).copied();
        let session = self.cx.reconnect(address, last)?;
        if last != Some(session) {
            if let Some(last) = last {
                self.calls.forget(last);
            }
            self.calls.sessions.insert(address, session);
            self.calls.addresses.insert(session, address);
        }
        Ok(session)
    }
}

/// The results so far, each with its place, and what is to have them all.
type Gathering<R, F> = Arc<Mutex<(Vec<(usize, R)>, F)>>;

impl Deref for Caller<'_> {
    type Target = Context;

    fn deref(&self) -> &Context {
        self.cx
    }
}

impl DerefMut for Caller<'_> {
    fn deref_mut(&mut self) -> &mut Context {
        self.cx
    }
}

impl std::fmt::Debug for Caller<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Caller").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
