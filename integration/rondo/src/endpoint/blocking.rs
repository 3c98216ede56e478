//! Connects and calls that poll until they have their result.

use std::net::SocketAddr;
use std::time::Duration;

use rondo_session::congestion::Controller;
use rondo_transport::Transport;
use rtt_clock::{Instant, Nanos};

use crate::interest::with_current;
use crate::{
    App, CallError, CallInfo, CallOptions, CloseReason, Context, Endpoint, Event, Identity,
    Message, Method, Request, SessionId, StreamEvent, StreamId, Upcoming,
};

/// How long each address of a peer has to itself: the least that RFC 8305 allows.
const HEAD_START: Nanos = Nanos::from_millis(10);

impl<T: Transport, C: Controller> Endpoint<T, C> {
    /// Opens a session with the first of a peer's addresses to answer, and polls until it has.
    /// Everything that happens meanwhile goes to `app`, the ends of the other attempts included.
    ///
    /// The attempts start in order, 10 ms apart. An endpoint that is bound to `[::]` can try both
    /// IPv4 and IPv6.
    ///
    /// ```
    /// use std::time::Duration;
    /// use rondo::Endpoint;
    ///
    /// # let mut server = Endpoint::bind("127.0.0.1:0")?;
    /// # let name = format!("localhost:{}", server.local_addr().port());
    /// # std::thread::spawn(move || server.run_until(&mut (), |_| false));
    /// let mut endpoint = Endpoint::bind("0.0.0.0:0")?;
    /// let addresses = rondo::udp::resolve(&name)?;
    /// let session = endpoint.connect_blocking(&mut (), &addresses, Duration::from_secs(5))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If every attempt has failed, or `timeout` has passed.
    pub fn connect_blocking(
        &mut self,
        app: &mut impl App,
        addresses: &[SocketAddr],
        timeout: Duration,
    ) -> Result<SessionId, CallError> {
        let mut attempts = Vec::new();
        let outcome = self.race(app, addresses, timeout.into(), &mut attempts);
        for loser in attempts.into_iter().filter(|&attempt| outcome != Ok(attempt)) {
            self.abort(loser);
        }
        outcome
    }

    /// Leaves in `attempts` the sessions that have not ended.
    fn race(
        &mut self,
        app: &mut impl App,
        mut untried: &[SocketAddr],
        timeout: Nanos,
        attempts: &mut Vec<SessionId>,
    ) -> Result<SessionId, CallError> {
        let mut blocking = Blocking { app, result: None, events: Some(Vec::new()) };
        let (deadline, mut next_at) = (self.read_clock() + timeout, Instant::ZERO);
        let mut reason = CloseReason::NoRoute("it has no address");
        loop {
            if attempts.is_empty() || self.now() >= next_at {
                match untried.split_off_first() {
                    Some(&address) => {
                        attempts.push(self.connect(address).map_err(CallError::Connect)?)
                    }
                    None if attempts.is_empty() => {
                        return Err(CallError::SessionEnded { reason, may_have_run: false });
                    }
                    None => {}
                }
                next_at =
                    if untried.is_empty() { Instant::MAX } else { self.read_clock() + HEAD_START };
            }
            self.wait((next_at.min(deadline) - self.now()).into());
            self.poll(&mut blocking);
            for event in blocking.events.iter_mut().flat_map(|events| events.drain(..)) {
                match event {
                    Event::Connected(session) if attempts.contains(&session) => return Ok(session),
                    Event::Closed(session, why) if attempts.contains(&session) => {
                        attempts.retain(|&other| other != session);
                        // A refusal says more than silence does, and silence more than a missing route.
                        if matches!(reason, CloseReason::NoRoute(_))
                            || matches!(why, CloseReason::Refused(_) | CloseReason::Tls(_))
                        {
                            reason = why;
                        }
                    }
                    _ => {}
                }
            }
            if self.now() >= deadline {
                return Err(CallError::DeadlineExceeded { may_have_run: false });
            }
        }
    }

    /// Makes one call, and polls until it completes. Everything else that happens meanwhile goes to
    /// `app`. The call takes the tag `u64::MAX`, which no other pending call may have.
    ///
    /// # Errors
    /// If the call is refused or fails.
    pub fn call_blocking<'a>(
        &mut self,
        app: &mut impl App,
        session: SessionId,
        method: Method,
        request: impl Into<Message<'a>>,
    ) -> Result<Message<'static>, CallError> {
        self.call_blocking_with(app, session, method, request, &CallOptions::new())
    }

    /// The same with headers, a timeout or both. Either form inherits the deadline of a handler that
    /// calls it [on workers](crate::current_call).
    ///
    /// # Errors
    /// If the call is refused or fails.
    pub fn call_blocking_with<'a>(
        &mut self,
        app: &mut impl App,
        session: SessionId,
        method: Method,
        request: impl Into<Message<'a>>,
        options: &CallOptions,
    ) -> Result<Message<'static>, CallError> {
        let inherited = with_current(|handler| handler.info.time_left()).flatten();
        let timeout = options.timeout.into_iter().chain(inherited).min();
        if timeout == Some(Duration::ZERO) {
            return Err(CallError::DeadlineExceeded { may_have_run: false });
        }
        self.start_call(
            (session, method),
            request.into(),
            BLOCKING_TAG,
            (&options.headers, timeout),
        )?;
        let mut blocking = Blocking { app, result: None, events: None };
        loop {
            self.run_until(&mut blocking, |blocking| blocking.result.is_some());
            if let Some(result) = blocking.result.take() {
                return result;
            }
        }
    }
}

const BLOCKING_TAG: u64 = u64::MAX;

/// Keeps one call's result, and passes everything else on.
struct Blocking<'a, A> {
    app: &'a mut A,
    result: Option<Result<Message<'static>, CallError>>,
    /// A copy of each event, where that is wanted.
    events: Option<Vec<Event>>,
}

impl<A: App> App for Blocking<'_, A> {
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        self.app.on_request(cx, request, body);
    }

    fn on_completion(
        &mut self,
        cx: &mut Context,
        tag: u64,
        result: Result<Message<'_>, CallError>,
    ) {
        if tag == BLOCKING_TAG {
            self.result = Some(result.map(Message::into_owned));
        } else {
            self.app.on_completion(cx, tag, result);
        }
    }

    fn on_stream_open(&mut self, cx: &mut Context, stream: StreamId, call: CallInfo) {
        self.app.on_stream_open(cx, stream, call);
    }

    fn on_reply_stream(&mut self, cx: &mut Context, tag: u64, stream: StreamId) -> bool {
        tag != BLOCKING_TAG && self.app.on_reply_stream(cx, tag, stream)
    }

    fn on_stream_event(&mut self, cx: &mut Context, stream: StreamId, event: StreamEvent<'_>) {
        self.app.on_stream_event(cx, stream, event);
    }

    fn on_event(&mut self, cx: &mut Context, event: Event) {
        self.events.iter_mut().for_each(|events| events.push(event));
        self.app.on_event(cx, event);
    }

    fn accepts(&mut self, peer: SocketAddr) -> bool {
        self.app.accepts(peer)
    }

    fn accepts_identity(&mut self, peer: SocketAddr, identity: &Identity) -> bool {
        self.app.accepts_identity(peer, identity)
    }

    fn prefetch(&mut self, upcoming: Upcoming<'_>) {
        self.app.prefetch(upcoming);
    }
}
