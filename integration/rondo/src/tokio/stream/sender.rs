//! The half of a stream that sends.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::pipe::{Last, Pipe};
use crate::{CallError, Headers, Message};

/// Sends a stream's messages. It is also a `Sink` of anything that makes a [`Message`].
///
/// **The side that opened the stream must [`close`](Self::close) it.** Dropping it sooner cancels the
/// stream, so that an upload which was cut short never looks whole. A handler's can simply be dropped:
/// its stream ends when it returns.
///
/// Messages leave by themselves, so there is nothing to flush. That the handler has read them, only
/// its final reply can say.
#[derive(Debug)]
pub struct Sender(Arc<Pipe>);

impl Sender {
    pub(in crate::tokio) fn new(pipe: Arc<Pipe>) -> Self {
        Self(pipe)
    }

    /// Sends a message. It waits while the reader is [a window](crate::Config::stream_window) behind.
    /// If the future is dropped before it is ready, the message is not sent.
    ///
    /// # Errors
    /// If the stream has ended or failed. Or if the message is over `max_message` less 18 bytes, which
    /// leaves the stream as it was.
    #[inline]
    pub async fn send<'a>(&mut self, message: impl Into<Message<'a>>) -> Result<(), CallError> {
        let mut message = Some(message.into());
        poll_fn(|cx| self.0.poll_send(&mut message, Some(cx.waker()))).await
    }

    /// Half-closes the stream: the handler's reader ends after the messages so far, and the handler
    /// can go on sending. In a handler, this only drops the sender.
    pub fn close(self) {
        self.half_close();
    }

    fn half_close(&self) {
        if self.0.is_opener {
            self.0.say_last(Last::HalfClose);
        }
    }

    /// Ends the stream at once, in both directions. Messages that have not been read may be lost.
    pub fn cancel(self) {
        self.0.say_last(Last::Cancel);
    }

    /// Waits until the stream takes no more messages. A handler with nothing to send learns from this
    /// that its caller has gone.
    pub async fn closed(&mut self) {
        poll_fn(|cx| self.0.poll_closed(cx.waker())).await;
    }

    /// Waits until the [`Receiver`](super::Receiver) has been given all that it will get, whether or not
    /// it has read that, or has been dropped. A handler that has passed its receiver on can then return,
    /// and cut nothing short.
    pub async fn all_received(&mut self) {
        poll_fn(|cx| self.0.poll_all_received(cx.waker())).await;
    }

    /// In a handler: the trailers of its final reply, in place of any earlier ones.
    pub fn set_trailers(&self, trailers: Headers) {
        if !self.0.is_opener {
            self.0.set_trailers(trailers);
        }
    }
}

impl<'a, M: Into<Message<'a>>> futures_sink::Sink<M> for Sender {
    type Error = CallError;

    fn poll_ready(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        self.0.poll_send(&mut None, Some(cx.waker()))
    }

    fn start_send(self: Pin<&mut Self>, message: M) -> Result<(), CallError> {
        match self.0.poll_send(&mut Some(message.into()), None) {
            Poll::Ready(sent) => sent,
            Poll::Pending => unreachable!("with no waker it does not wait"),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        self.half_close();
        Poll::Ready(Ok(()))
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if self.0.is_opener {
            self.0.drop_sender();
        }
    }
}
