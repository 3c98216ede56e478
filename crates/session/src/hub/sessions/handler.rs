//! The callbacks through which a hub hands things to its owner.

use core::marker::PhantomData;
use core::net::SocketAddr;

use packet_codec::wire::{Frames, Headers, Label, Status};
use rtt_clock::Instant;

use super::Sessions;
use crate::handshake::CloseReason;
use crate::hub::error::Failure;
use crate::hub::host::Host;
use crate::hub::ids::{RequestId, SessionId, StreamId};
use crate::hub::message::Message;

/// What a [`Hub`](crate::hub::Hub) calls back. `()` is the handler that does nothing.
///
/// Events come as calls, not from a queue, so that a small message can be borrowed from its
/// datagram, and the hub needs no memory for events that wait.
#[expect(unused_variables, reason = "the names are the documentation")]
pub trait Handler<H: Host> {
    /// A request arrived, for the first and only time. [`reply`](Sessions::reply) to it or
    /// [`defer`](Sessions::defer) it; else it is answered as `UNANSWERED`.
    fn on_request(
        &mut self,
        sessions: &mut Sessions<H>,
        request: Request<'_>,
        body: Message<'_, H::Buffer>,
    ) {
        let label = Label { status: Status::NO_SUCH_METHOD, code: 0 };
        sessions.reply(request, label, Message::default());
    }

    /// The call that was made with `tag` has ended. This happens once for each call, unless the
    /// handler has taken a stream as its answer.
    fn on_completion(
        &mut self,
        sessions: &mut Sessions<H>,
        tag: H::Tag,
        result: Result<Message<'_, H::Buffer>, Failure<'_, H::Buffer>>,
    ) {
    }

    /// The peer has opened a stream, which stays until it is [finished](Sessions::finish) or fails.
    #[cfg(feature = "alloc")]
    fn on_stream_open(&mut self, sessions: &mut Sessions<H>, opening: Opening<'_>) {
        let label = Label { status: Status::NO_SUCH_METHOD, code: 0 };
        sessions.finish(opening.stream, label, Message::default(), Headers::default());
    }

    /// The peer answers the call that was made with `tag` [with a stream](Sessions::respond_with_stream).
    /// Says whether to take it, as its opener: the stream's end then stands for the call's completion.
    /// If not, the call fails as [`UnwantedStream`](crate::hub::Cause::UnwantedStream).
    #[cfg(feature = "alloc")]
    fn on_reply_stream(
        &mut self,
        sessions: &mut Sessions<H>,
        tag: H::Tag,
        stream: StreamId,
    ) -> bool {
        false
    }

    /// Something has happened to a stream, whichever side opened it.
    #[cfg(feature = "alloc")]
    fn on_stream_event(
        &mut self,
        sessions: &mut Sessions<H>,
        stream: StreamId,
        event: StreamEvent<'_, H::Buffer>,
    ) {
    }

    /// A session opened or ended, or a caller lost interest.
    fn on_event(&mut self, sessions: &mut Sessions<H>, event: Event) {}

    /// Whether to open a session with a peer, which has proved that it receives at this address.
    /// It is asked again before such a session follows its peer to another host.
    fn accepts(&mut self, peer: SocketAddr) -> bool {
        true
    }

    /// Under TLS: whether to open it, now that the peer has also proved who it is.
    #[cfg(feature = "alloc")]
    fn accepts_identity(
        &mut self,
        peer: SocketAddr,
        identity: &crate::protection::Identity,
    ) -> bool {
        true
    }

    /// Shows a datagram's frames before any is acted on, so that the memory which its requests
    /// will need can be prefetched together. Some may prove to be duplicates: change nothing here.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn prefetch(&mut self, frames: Frames<'_>) {}
}

impl<H: Host> Handler<H> for () {}

/// The duty to answer a request, within its callback.
#[derive(Debug)]
pub struct Request<'a> {
    pub(super) session: SessionId,
    pub(super) slot: u16,
    pub(super) method: u16,
    pub(super) callback: PhantomData<&'a mut ()>,
}

impl Request<'_> {
    /// The method that was called.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn method(&self) -> u16 {
        self.method
    }

    /// The session that it came on. Calls can be made on that too.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn session(&self) -> SessionId {
        self.session
    }
}

/// A stream that the peer has opened.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Opening<'a> {
    /// Its handle.
    pub stream: StreamId,
    /// The method that was called.
    pub method: u16,
    /// What came with it.
    pub headers: Headers<'a>,
    /// When its opener gives up, if it has said so.
    pub deadline: Option<Instant>,
}

/// Something that happened to a stream.
#[non_exhaustive]
pub enum StreamEvent<'a, B> {
    /// The peer's next message.
    Message(Message<'a, B>),
    /// The opener sends no more messages.
    HalfClosed,
    /// Sending has been refused for want of room, and now either works or never will. It also tells
    /// an opener that the final reply has come, if that waits behind messages.
    Writable,
    /// The stream is over, and its handle names nothing. This happens once for each stream.
    Ended {
        /// For the opener, the final reply. For the acceptor, nothing once it has given that.
        result: Result<Message<'a, B>, Failure<'a, B>>,
        /// What came with a final reply.
        trailers: Headers<'a>,
    },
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
    /// [Respond](Sessions::respond) all the same, with anything, to free its place in the budgets.
    Abandoned(RequestId),
    /// A session has followed its peer to another [address](Sessions::peer) or port.
    Moved(SessionId),
}
