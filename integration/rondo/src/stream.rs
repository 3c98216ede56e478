//! Streams, with callbacks.

use std::sync::Arc;

use rondo_session::CallRefusal;
use rondo_session::hub;

use crate::buffer::Buffer;
use crate::metrics::{Side, Stamp};
use crate::{
    CallError, CallOptions, Context, Headers, Message, Method, Refusal, Refused, Reply, Responder,
    SessionId,
};

/// Names a stream on its endpoint. Once the stream has [ended](StreamEvent::Ended), it names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub(crate) hub::StreamId);

impl StreamId {
    /// The session that carries the stream.
    pub fn session(self) -> SessionId {
        SessionId(self.0.session())
    }
}

/// Something that happened to a stream.
#[derive(Debug)]
#[non_exhaustive]
pub enum StreamEvent<'a> {
    /// The peer's next message. Each comes once, in the order that it was sent.
    Message(Message<'a>),
    /// The side that opened the stream sends no more.
    HalfClosed,
    /// Sending now either works or never will. It follows each `WouldBlock`.
    Writable,
    /// The stream is over. This happens once for each stream, on both sides.
    Ended(StreamEnd),
}

/// How a stream ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct StreamEnd {
    /// For the side that opened it: the final reply, which follows every message. For the other: an
    /// empty message, once it has given that. After any error but the handler's own, the last
    /// messages in either direction may be missing.
    pub result: Result<Message<'static>, CallError>,
    /// What the handler gave with its final reply.
    pub trailers: Headers,
}

impl<'a> StreamEvent<'a> {
    #[inline]
    pub(crate) fn of(event: hub::StreamEvent<'a, Buffer>) -> Option<Self> {
        Some(match event {
            hub::StreamEvent::Message(message) => Self::Message(Message(message)),
            hub::StreamEvent::HalfClosed => Self::HalfClosed,
            hub::StreamEvent::Writable => Self::Writable,
            hub::StreamEvent::Ended { result, trailers } => {
                let result = result.map(|reply| Message(reply).into_owned()).map_err(CallError::of);
                Self::Ended(StreamEnd { result, trailers: Headers::of(trailers) })
            }
            _ => return None,
        })
    }
}

/// Streams. Their events go to [`App::on_stream_event`](crate::App::on_stream_event).
impl Context {
    /// Opens a stream, on which both sides can send. Messages can follow at once. It takes one of the
    /// session's slots until it ends.
    ///
    /// # Errors
    /// If it cannot start. No event follows.
    pub fn open_stream(
        &mut self,
        session: SessionId,
        method: Method,
        options: &CallOptions,
    ) -> Result<StreamId, Refusal> {
        let (headers, timeout) = (options.headers.on_wire(), options.timeout.map(Into::into));
        let opened = self.0.open_stream(session.0, method.0, headers, timeout);
        let stream = StreamId(opened.map_err(|why| Refusal::of(why, headers.as_bytes().len()))?);
        self.meter().begin_stream(stream, Side::Client, Stamp::now(method));
        Ok(stream)
    }

    /// Answers a deferred request with a stream, on which only this side sends. It goes on as one that
    /// the caller had opened, and must be [finished](Self::finish_stream). The caller is asked through
    /// [`App::on_reply_stream`](crate::App::on_reply_stream), and cancels a stream that it does not take.
    ///
    /// # Errors
    /// Hands the responder back if its caller has gone or is of the first release, if this endpoint is
    /// at `max_served_slots`, or if it is another endpoint's.
    #[expect(clippy::result_large_err, reason = "it is the argument, handed back")]
    pub fn respond_with_stream(&mut self, mut responder: Responder) -> Result<StreamId, Responder> {
        let Some((deferred, stamp)) = responder.take_if_for(self.0.host().mailbox()) else {
            return Err(responder);
        };
        let call = responder.call_info();
        match self.0.respond_with_stream(deferred, call.method().0).map(StreamId) {
            Ok(stream) => {
                self.meter().begin_stream(stream, Side::Server, stamp);
                Ok(stream)
            }
            Err(deferred) => {
                let mailbox = Arc::clone(self.0.host().mailbox());
                Err(Responder::new((deferred, stamp), mailbox, call.clone()))
            }
        }
    }

    /// Queues a message. It can have up to `max_message` less 18 bytes.
    ///
    /// # Errors
    /// As for [`check_send`](Self::check_send), or if it is too long. It is handed back.
    #[inline]
    pub fn send<'a>(
        &mut self,
        stream: StreamId,
        message: impl Into<Message<'a>>,
    ) -> Result<(), Refused<'a>> {
        self.0.send(stream.0, message.into().0).map_err(|refused| Refused {
            reason: refusal_to_send(refused.reason, refused.request.len()),
            message: Message(refused.request),
        })
    }

    /// Whether a stream takes another message now, however long.
    ///
    /// # Errors
    /// [`WouldBlock`](Refusal::WouldBlock) while its reader is a window behind, and then
    /// [`Writable`](StreamEvent::Writable) follows. [`StreamEnded`](Refusal::StreamEnded) if it takes
    /// no more.
    #[inline]
    pub fn check_send(&mut self, stream: StreamId) -> Result<(), Refusal> {
        self.0.check_send(stream.0).map_err(|why| refusal_to_send(why, 0))
    }

    /// Says that this side, which opened the stream, sends no more. The other can go on.
    pub fn half_close(&mut self, stream: StreamId) {
        self.0.half_close(stream.0);
    }

    /// Ends a stream that the peer opened, with a final reply that it gets after every message. Its
    /// own further messages are dropped.
    pub fn finish_stream<'a>(
        &mut self,
        stream: StreamId,
        reply: impl Into<Reply<'a>>,
        trailers: &Headers,
    ) {
        let Reply { label, message } = reply.into();
        self.meter().finish_stream(stream, label.status);
        self.0.finish(stream.0, label, message.0, trailers.on_wire());
    }

    /// Ends a stream at once, from either side. Messages that have not been delivered are dropped.
    pub fn cancel_stream(&mut self, stream: StreamId) {
        self.0.cancel_stream(stream.0);
    }

    /// Ends every open stream, and tells the peers that this side is shutting down.
    /// [`shut_down`](Self::shut_down) waits for streams, and a subscription never ends by itself.
    pub fn end_streams(&mut self) {
        self.0.end_streams();
    }

    /// Stops the delivery of a stream's messages. Its sender soon has to wait, and nothing else does.
    pub fn pause_stream(&mut self, stream: StreamId) {
        self.0.set_paused(stream.0, true);
    }

    /// Lets them come again.
    pub fn resume_stream(&mut self, stream: StreamId) {
        self.0.set_paused(stream.0, false);
    }
}

#[cold]
fn refusal_to_send(why: CallRefusal, len: usize) -> Refusal {
    if why == CallRefusal::Closing { Refusal::StreamEnded } else { Refusal::of(why, len) }
}
