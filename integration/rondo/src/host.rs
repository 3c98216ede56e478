//! Fitting the hub of `rondo-session` to this crate's buffers, transports and apps.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::task::Waker;

use packet_codec::wire::{Frames, Status};
use ref_cast::RefCast;
use rondo_session::hub::{self, Advice, Blocked, Failure, Notice, Sessions};
use rondo_session::{CloseReason, Heap};
use rondo_transport::{self as transport, Priority, SendError, Transmit};
use rtt_clock::Instant;

use crate::buffer::Buffer;
use crate::mailbox::Mailbox;
use crate::metrics::{Meter, Side, Stamp};
use crate::{
    App, CallError, CallInfo, Config, Context, Event, Identity, Message, Method, Request,
    RequestId, SessionId, StreamEvent, StreamId, Upcoming,
};

pub(crate) struct Host {
    mailbox: Arc<Mailbox>,
    pub(crate) meter: Meter,
    /// The runtime in one of whose tasks the endpoint is polled.
    #[cfg(feature = "tokio")]
    pub(crate) runtime: Option<tokio::runtime::Id>,
    #[cfg(feature = "tokio")]
    pub(crate) hold: Hold,
    #[cfg(feature = "tokio")]
    pub(crate) max_deferred: usize,
    /// Who gets the events of the streams that async handlers have answered with. Those begin between
    /// callbacks, where the app cannot be told of them.
    #[cfg(feature = "tokio")]
    pub(crate) listeners:
        std::panic::AssertUnwindSafe<hashbrown::HashMap<StreamId, Arc<dyn Listener>>>,
    /// The task of each such stream holds a clone. It may run on when its stream no longer counts.
    #[cfg(feature = "tokio")]
    pub(crate) producers: Arc<()>,
}

/// Whether the present poll may leave what it has to send to the next, and whether it does.
#[cfg(feature = "tokio")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hold {
    Forbidden,
    Allowed,
    Holding,
}

/// Takes a stream's events in place of the app.
#[cfg(feature = "tokio")]
pub(crate) trait Listener: Send + Sync {
    fn hear(&self, cx: &mut Context, event: StreamEvent<'_>);
}

/// What the hub keeps with each call.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tag {
    pub(crate) user: u64,
    pub(crate) stamp: Stamp,
}

impl Host {
    #[cfg_attr(not(feature = "tokio"), expect(unused_variables))]
    pub(crate) fn new(waker: Waker, config: &Config) -> Self {
        Self {
            mailbox: Arc::new(Mailbox::new(waker)),
            meter: Meter::default(),
            #[cfg(feature = "tokio")]
            runtime: None,
            #[cfg(feature = "tokio")]
            hold: Hold::Forbidden,
            #[cfg(feature = "tokio")]
            max_deferred: config.max_deferred,
            #[cfg(feature = "tokio")]
            listeners: Default::default(),
            #[cfg(feature = "tokio")]
            producers: Arc::default(),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn mailbox(&self) -> &Arc<Mailbox> {
        &self.mailbox
    }

    /// A request has been left to a task of `runtime`, which may answer as soon as the endpoint yields.
    #[cfg(feature = "tokio")]
    pub(crate) fn expect_answer_from(&mut self, runtime: &tokio::runtime::Handle) {
        if self.hold == Hold::Allowed && self.runtime == Some(runtime.id()) {
            self.hold = Hold::Holding;
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.mailbox.close();
    }
}

impl hub::Host for Host {
    type Storage = Heap;
    type Buffer = Buffer;
    type Tag = Tag;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn prefetch<T>(value: &T, bytes: usize) {
        // A value seldom starts on a cache line, and then reaches into one more.
        crate::hint::prefetch(value, bytes + 56);
    }

    fn log(&self, peer: SocketAddr, notice: Notice) {
        use CloseReason::{Aborted, Closed, PeerAborted, PeerClosed};
        match notice {
            Notice::Connected => tracing::debug!(%peer, "connected"),
            Notice::Accepted => tracing::debug!(%peer, "accepted"),
            Notice::Refused(refusal) => tracing::info!(%peer, %refusal, "refusing a session"),
            Notice::Withdrawn(refusal) => {
                tracing::info!(%peer, %refusal, "a peer gave its handshake up")
            }
            Notice::Reconnecting => tracing::debug!(%peer, "reconnecting after a pause"),
            Notice::Moved(from) => {
                tracing::info!(%peer, %from, "following a peer to its new address")
            }
            Notice::Evicted => tracing::debug!(%peer, "evicting a stalled request"),
            Notice::Ended(reason @ (Closed | PeerClosed | Aborted | PeerAborted)) => {
                tracing::debug!(%peer, %reason, "session ended");
            }
            Notice::Ended(reason) => tracing::info!(%peer, %reason, "session failed"),
            _ => tracing::debug!(%peer, ?notice),
        }
    }
}

/// A transport's sending half, as the hub's device.
pub(crate) struct Device<'a, X>(pub(crate) &'a mut X);

impl<X: Transmit> hub::Device for Device<'_, X> {
    type Route = X::Route;

    fn route(&mut self, peer: SocketAddr, local: Option<IpAddr>) -> Result<X::Route, &'static str> {
        self.0.route(peer, local).map_err(|error| error.reason())
    }

    fn max_datagram(&self, route: &X::Route) -> usize {
        self.0.max_datagram(route)
    }

    fn look_up(&mut self, route: &mut X::Route) -> Result<usize, &'static str> {
        self.0.look_up(route).map_err(|error| error.reason())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn advise(&mut self, route: &mut X::Route, advice: Advice) {
        let advice = match advice {
            Advice::Source(source) => transport::Advice::Source(source),
            Advice::Batching(may_batch) => transport::Advice::Batching(may_batch),
            Advice::PeerIsSilent(is_silent) => transport::Advice::PeerIsSilent(is_silent),
            Advice::Connecting => transport::Advice::Connecting,
            Advice::Unanswered => transport::Advice::Unanswered,
            _ => return,
        };
        self.0.advise(route, advice);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn set_ecn(&mut self, route: &mut X::Route, is_capable: bool) {
        self.0.set_ecn(route, is_capable);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn send(
        &mut self,
        route: &mut X::Route,
        level: u8,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), Blocked> {
        self.0.send(route, Priority::from_level(level), write).map_err(|error| match error {
            SendError::Pending => Blocked::Resolving,
            _ => Blocked::Full,
        })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn flush(&mut self) {
        self.0.flush();
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn now(&mut self) -> Option<Instant> {
        Some(self.0.now())
    }
}

/// What a transport has reported, in the hub's terms.
pub(crate) fn trouble_of(trouble: transport::Trouble) -> Option<hub::Trouble> {
    Some(match trouble {
        transport::Trouble::TooBig(len) => hub::Trouble::TooBig(len),
        transport::Trouble::PortClosed => hub::Trouble::PortClosed,
        transport::Trouble::NoRoute => hub::Trouble::NoRoute,
        transport::Trouble::SourceGone => hub::Trouble::SourceGone,
        _ => return None,
    })
}

/// An app, as the hub's handler.
#[derive(RefCast)]
#[repr(transparent)]
pub(crate) struct Handler<A>(A);

impl<A: App> hub::Handler<Host> for Handler<A> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn on_request(
        &mut self,
        sessions: &mut Sessions<Host>,
        request: hub::Request<'_>,
        body: hub::Message<'_, Buffer>,
    ) {
        let cx = Context::of_mut(sessions);
        cx.meter().begin_request(Method(request.method()));
        self.0.on_request(cx, Request(request), Message(body));
        let unanswered = cx.meter().take_request();
        cx.meter().end_request(unanswered, Status::UNANSWERED);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn on_completion(
        &mut self,
        sessions: &mut Sessions<Host>,
        tag: Tag,
        result: Result<hub::Message<'_, Buffer>, Failure<'_, Buffer>>,
    ) {
        let result = result.map(Message).map_err(CallError::of);
        sessions.host_mut().meter.end_call(tag.stamp, result.as_ref().err());
        self.0.on_completion(Context::of_mut(sessions), tag.user, result);
    }

    fn on_stream_open(&mut self, sessions: &mut Sessions<Host>, opening: hub::Opening<'_>) {
        let (cx, stream, method) =
            (Context::of_mut(sessions), StreamId(opening.stream), Method(opening.method));
        cx.meter().begin_stream(stream, Side::Server, Stamp::now(method));
        let call = CallInfo::new(cx, (stream.session(), method), opening.headers, opening.deadline);
        self.0.on_stream_open(cx, stream, call);
    }

    fn on_stream_event(
        &mut self,
        sessions: &mut Sessions<Host>,
        stream: hub::StreamId,
        event: hub::StreamEvent<'_, Buffer>,
    ) {
        let (cx, stream) = (Context::of_mut(sessions), StreamId(stream));
        let Some(event) = StreamEvent::of(event) else { return };
        if let StreamEvent::Ended(end) = &event {
            cx.meter().end_stream(stream, end.result.as_ref().err());
        }
        #[cfg(feature = "tokio")]
        if let Some(listener) = cx.0.host().listeners.get(&stream).cloned() {
            if matches!(event, StreamEvent::Ended(_)) {
                cx.0.host_mut().listeners.remove(&stream);
            }
            return listener.hear(cx, event);
        }
        self.0.on_stream_event(cx, stream, event);
    }

    fn on_reply_stream(
        &mut self,
        sessions: &mut Sessions<Host>,
        tag: Tag,
        stream: hub::StreamId,
    ) -> bool {
        let (cx, stream) = (Context::of_mut(sessions), StreamId(stream));
        let is_taken = self.0.on_reply_stream(cx, tag.user, stream);
        if is_taken {
            cx.meter().begin_stream(stream, Side::Client, tag.stamp);
        }
        is_taken
    }

    fn on_event(&mut self, sessions: &mut Sessions<Host>, event: hub::Event) {
        let event = match event {
            hub::Event::Connected(session) => Event::Connected(SessionId(session)),
            hub::Event::Accepted(session) => Event::Accepted(SessionId(session)),
            hub::Event::Closed(session, reason) => Event::Closed(SessionId(session), reason),
            hub::Event::Abandoned(request) => {
                sessions.host().mailbox().abandon(RequestId(request));
                Event::Abandoned(RequestId(request))
            }
            hub::Event::Moved(session) => Event::Moved(SessionId(session)),
            _ => return,
        };
        self.0.on_event(Context::of_mut(sessions), event);
    }

    fn accepts(&mut self, peer: SocketAddr) -> bool {
        self.0.accepts(peer)
    }

    fn accepts_identity(&mut self, peer: SocketAddr, identity: &Identity) -> bool {
        self.0.accepts_identity(peer, identity)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn prefetch(&mut self, frames: Frames<'_>) {
        self.0.prefetch(Upcoming(frames));
    }
}
