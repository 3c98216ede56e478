//! An app that sends each request to its method's handler.

use std::net::SocketAddr;
use std::sync::Arc;

use hashbrown::HashMap;

use crate::caller::{Calls, Listener};
use crate::{
    App, CallError, CallInfo, Caller, Context, Event, Headers, Identity, Message, Method, Reply,
    Request, Responder, StreamEvent, StreamId, Workers,
};

type Handler = Box<dyn FnMut(&mut Context, &mut Calls, Request<'_>, Message<'_>) + Send>;
type StreamHandler = Box<dyn FnMut(&mut Context, StreamId, CallInfo) -> Listener + Send>;
type IdentityHook = Box<dyn FnMut(SocketAddr, &Identity) -> bool + Send>;
type Watcher = Box<dyn FnMut(&mut Context, Event) + Send>;

/// An [`App`] made of closures: a handler for each method, and a continuation for each call that it
/// makes. Each endpoint needs a router of its own.
///
/// | The handler | Serve it with |
/// |---|---|
/// | takes up to a few microseconds | [`inline`](Self::inline) |
/// | computes for longer, or blocks | [`on_workers`](Self::on_workers) |
/// | calls other peers | [`nested`](Self::nested) |
/// | is `async` | `on_tokio`, with the feature `tokio` |
/// | is a `tower::Service` | `service`, with the feature `tower` |
/// | serves a stream | [`stream`](Self::stream), or `stream_on_tokio` |
///
/// # Panics
/// Giving a method a second handler panics. Either choice between the two would send some callers'
/// requests to code that was not written for them. Where the methods come from outside the
/// program, ask [`serves`](Self::serves) first.
#[derive(Default)]
pub struct Router {
    handlers: HashMap<Method, Handler>,
    stream_handlers: HashMap<Method, StreamHandler>,
    calls: Calls,
    watchers: Vec<Watcher>,
    accepts: Option<Box<dyn FnMut(SocketAddr) -> bool + Send>>,
    accepts_identity: Option<IdentityHook>,
}

impl Router {
    /// A router with no methods.
    pub fn new() -> Self {
        Self::default()
    }

    /// Serves a method on the polling thread, which suits a handler of up to a few microseconds.
    /// A panic there unwinds through [`poll`](crate::Endpoint::poll).
    #[must_use]
    #[track_caller]
    pub fn inline(
        self,
        method: Method,
        mut handler: impl FnMut(&mut Context, Request<'_>, Message<'_>) + Send + 'static,
    ) -> Self {
        self.route(method, Box::new(move |cx, _, request, body| handler(cx, request, body)))
    }

    /// Serves a method on a pool of workers. A panic there fails its call alone.
    #[must_use]
    #[track_caller]
    pub fn on_workers<R: Into<Reply<'static>>>(
        self,
        method: Method,
        workers: &Workers,
        handler: impl Fn(Message<'static>) -> R + Send + Sync + 'static,
    ) -> Self {
        let (workers, handler) = (workers.clone(), Arc::new(handler));
        self.inline(method, move |cx, request, body| {
            let handler = Arc::clone(&handler);
            workers.run(cx, request, body, move |body| handler(body));
        })
    }

    /// Serves a method on the polling thread, with a handler that can call other peers and answer
    /// when they have.
    ///
    /// ```
    /// use rondo::{AppError, Method, Router};
    ///
    /// const GET: Method = Method(1);
    /// let backend: std::net::SocketAddr = "127.0.0.1:7000".parse()?;
    ///
    /// let proxy = Router::new().nested(GET, move |caller, responder, key| {
    ///     caller.call_then(backend, GET, key, |caller, value| {
    ///         caller.respond(responder, value.map_err(|why| AppError::new(1, why.to_string())));
    ///     });
    /// });
    /// # Ok::<(), std::net::AddrParseError>(())
    /// ```
    #[must_use]
    #[track_caller]
    pub fn nested(
        self,
        method: Method,
        mut handler: impl FnMut(&mut Caller<'_>, Responder, Message<'_>) + Send + 'static,
    ) -> Self {
        let handler: Handler = Box::new(move |cx, calls, request, body| {
            let (deadline, responder) = (cx.0.deadline(&request.0), cx.defer(request));
            handler(&mut Caller::new(cx, calls, deadline), responder, body);
        });
        self.route(method, handler)
    }

    /// Serves a method's streams on the polling thread. `open` is called for each new one, and gives
    /// the closure that is shown its events.
    ///
    /// ```
    /// use rondo::{Headers, Method, Router, StreamEvent};
    ///
    /// let router = Router::new().stream(Method(1), |_, _, _| {
    ///     let mut bytes = 0;
    ///     move |cx, stream, event| match event {
    ///         StreamEvent::Message(message) => bytes += message.len(),
    ///         StreamEvent::HalfClosed => cx.finish_stream(stream, bytes.to_string(), &Headers::new()),
    ///         _ => {}
    ///     }
    /// });
    /// ```
    #[must_use]
    #[track_caller]
    pub fn stream<L>(
        mut self,
        method: Method,
        mut open: impl FnMut(&mut Context, StreamId, CallInfo) -> L + Send + 'static,
    ) -> Self
    where
        L: FnMut(&mut Context, StreamId, StreamEvent<'_>) + Send + 'static,
    {
        let handler: StreamHandler =
            Box::new(move |cx, stream, call| Box::new(open(cx, stream, call)));
        assert_is_first(method, self.stream_handlers.insert(method, handler).is_none());
        self
    }

    /// Opens sessions only with the peers that `accepts` allows. It replaces any earlier hook.
    #[must_use]
    pub fn accept_if(mut self, accepts: impl FnMut(SocketAddr) -> bool + Send + 'static) -> Self {
        self.accepts = Some(Box::new(accepts));
        self
    }

    /// Under TLS, opens sessions only with the peers whose verified identity `accepts` allows. It
    /// replaces any earlier such hook.
    ///
    /// A plain endpoint has no identity to ask about, so there this router aborts every session that
    /// a peer opens.
    #[must_use]
    pub fn accept_identity_if(
        mut self,
        accepts: impl FnMut(SocketAddr, &Identity) -> bool + Send + 'static,
    ) -> Self {
        self.accepts_identity = Some(Box::new(accepts));
        self
    }

    /// Shows every [`Event`] to `watcher`, after any earlier watchers.
    #[must_use]
    pub fn watch(mut self, watcher: impl FnMut(&mut Context, Event) + Send + 'static) -> Self {
        self.watchers.push(Box::new(watcher));
        self
    }

    /// Whether a method has a handler, for calls or for streams. It can have one of each.
    pub fn serves(&self, method: Method) -> bool {
        self.handlers.contains_key(&method) || self.stream_handlers.contains_key(&method)
    }

    /// Makes calls from outside a handler. `cx` is the endpoint that polls this router.
    pub fn caller<'a>(&'a mut self, cx: &'a mut Context) -> Caller<'a> {
        Caller::new(cx, &mut self.calls, None)
    }

    /// How many of the calls made through a [`Caller`] have not completed.
    pub fn calls_pending(&self) -> usize {
        self.calls.pending()
    }

    #[track_caller]
    fn route(mut self, method: Method, handler: Handler) -> Self {
        assert_is_first(method, self.handlers.insert(method, handler).is_none());
        self
    }
}

#[track_caller]
fn assert_is_first(method: Method, is_first: bool) {
    assert!(is_first, "method {} has two handlers: give each its own number", method.0);
}

impl App for Router {
    #[inline]
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        match self.handlers.get_mut(&request.method()) {
            Some(handler) => handler(cx, &mut self.calls, request, body),
            None => cx.reply(request, Reply::no_such_method()),
        }
    }

    /// Runs the call's continuation. A [`Caller`]'s tags are from 2⁶³ up; lower ones are ignored.
    fn on_completion(
        &mut self,
        cx: &mut Context,
        tag: u64,
        result: Result<Message<'_>, CallError>,
    ) {
        self.calls.complete(cx, tag, result);
    }

    fn on_stream_open(&mut self, cx: &mut Context, stream: StreamId, call: CallInfo) {
        match self.stream_handlers.get_mut(&call.method()) {
            Some(open) => _ = self.calls.listeners.insert(stream, open(cx, stream, call)),
            None => cx.finish_stream(stream, Reply::no_such_method(), &Headers::new()),
        }
    }

    #[inline]
    fn on_stream_event(&mut self, cx: &mut Context, stream: StreamId, event: StreamEvent<'_>) {
        let is_last = matches!(event, StreamEvent::Ended(_));
        if let Some(listener) = self.calls.listeners.get_mut(&stream) {
            listener(cx, stream, event);
        }
        if is_last {
            self.calls.listeners.remove(&stream);
        }
    }

    fn on_event(&mut self, cx: &mut Context, event: Event) {
        match event {
            Event::Closed(session, _) => self.calls.forget(session),
            Event::Accepted(session)
                if self.accepts_identity.is_some() && cx.identity(session).is_none() =>
            {
                tracing::warn!(
                    "aborting a session: the router asks for identities, and `Config::tls` is not set"
                );
                cx.abort(session);
            }
            _ => {}
        }
        for watcher in &mut self.watchers {
            watcher(cx, event);
        }
    }

    fn accepts(&mut self, peer: SocketAddr) -> bool {
        self.accepts.as_mut().is_none_or(|accepts| accepts(peer))
    }

    fn accepts_identity(&mut self, peer: SocketAddr, identity: &Identity) -> bool {
        self.accepts_identity.as_mut().is_none_or(|accepts| accepts(peer, identity))
    }
}

impl std::fmt::Debug for Router {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.handlers.keys().chain(self.stream_handlers.keys())).finish()
    }
}
