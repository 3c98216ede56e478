//! The callbacks through which an endpoint hands things to its owner.

use std::net::SocketAddr;

use packet_codec::wire::{Direction, Frame, Frames, RequestKind};
use rondo_session::{CloseReason, hub};

use crate::{
    CallError, CallInfo, Context, Headers, Identity, Message, Reply, RequestId, SessionId,
    StreamEvent, StreamId,
};

/// The number by which a request names its handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Method(pub u16);

/// What [`Endpoint::poll`](crate::Endpoint::poll) calls back. `()` is the app that does nothing.
///
/// Callbacks run on the polling thread, and nothing else on the endpoint moves during one: give
/// slow work to [`Workers`](crate::Workers).
#[expect(unused_variables, reason = "the names are the documentation")]
pub trait App {
    /// A request arrived. [`reply`](Context::reply) to it or [`defer`](Context::defer) it; else the
    /// caller gets [`CallError::Unanswered`].
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        cx.reply(request, Reply::no_such_method());
    }

    /// The call that was made with `tag` has ended. This happens once for each call, unless the app
    /// has [taken a stream](Self::on_reply_stream) as its answer.
    fn on_completion(
        &mut self,
        cx: &mut Context,
        tag: u64,
        result: Result<Message<'_>, CallError>,
    ) {
    }

    /// A peer has opened a stream. It stays until it is [finished](Context::finish_stream) or fails.
    /// An app that wraps another must pass this on, and the next two too.
    fn on_stream_open(&mut self, cx: &mut Context, stream: StreamId, call: CallInfo) {
        cx.finish_stream(stream, Reply::no_such_method(), &Headers::new());
    }

    /// The peer answers the call that was made with `tag` [with a stream](Context::respond_with_stream).
    /// Says whether to take it: its end then stands for the call's completion. If not, the call fails
    /// with [`CallError::BadReply`].
    fn on_reply_stream(&mut self, cx: &mut Context, tag: u64, stream: StreamId) -> bool {
        false
    }

    /// Something has happened to a stream, whichever side opened it.
    fn on_stream_event(&mut self, cx: &mut Context, stream: StreamId, event: StreamEvent<'_>) {}

    /// A session opened or ended, or a caller lost interest.
    fn on_event(&mut self, cx: &mut Context, event: Event) {}

    /// Whether to open a session with a peer, which has proved that it receives at this address.
    /// It is asked again before such a session follows its peer to another host.
    fn accepts(&mut self, peer: SocketAddr) -> bool {
        true
    }

    /// Under TLS: whether to open it, now that the peer has also proved who it is. An app that wraps
    /// another must pass this on, as it does `accepts`.
    fn accepts_identity(&mut self, peer: SocketAddr, identity: &Identity) -> bool {
        true
    }

    /// Shows a datagram's small requests before their handlers run, so that the memory they will
    /// need can be prefetched together. Some may prove to be duplicates: change nothing here.
    fn prefetch(&mut self, upcoming: Upcoming<'_>) {}
}

impl App for () {}

/// The duty to answer a request, within its callback.
#[derive(Debug)]
pub struct Request<'a>(pub(crate) hub::Request<'a>);

impl Request<'_> {
    /// The method that was called.
    #[inline]
    pub fn method(&self) -> Method {
        Method(self.0.method())
    }

    /// The session that it came on. Calls can be made on that too.
    #[inline]
    pub fn session(&self) -> SessionId {
        SessionId(self.0.session())
    }
}

/// Something that happened to a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The peer has opened a session that this side asked for.
    Connected(SessionId),
    /// A peer has opened a session with this side.
    Accepted(SessionId),
    /// A session has ended, and each of its calls has completed.
    Closed(SessionId, CloseReason),
    /// Nobody waits any more for a deferred request: it was cancelled, or its session ended.
    /// Its [`Responder`](crate::Responder) can be dropped.
    Abandoned(RequestId),
    /// A session has followed its peer to another [address](Context::peer) or port.
    Moved(SessionId),
}

/// The methods and bodies of the small requests in a datagram, but for those that have headers.
#[derive(Clone, Debug)]
pub struct Upcoming<'a>(pub(crate) Frames<'a>);

impl<'a> Iterator for Upcoming<'a> {
    type Item = (Method, &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.find_map(|frame| match frame {
            Ok(Frame::Whole(whole))
                if whole.direction == Direction::Request
                    && RequestKind::of(whole.label) == RequestKind::PLAIN =>
            {
                Some((Method(whole.label.code), whole.bytes))
            }
            _ => None,
        })
    }
}
