//! The half of a stream that receives.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::pipe::{Last, Pipe, Read};
use super::spool::Spool;
use crate::{CallError, Headers, Message};

/// What a handler has [answered](crate::tokio::Answer) a call with.
#[derive(Debug)]
pub enum Received {
    /// One reply.
    Reply(Message<'static>),
    /// A stream. The call's deadline is for all of it.
    Stream(Receiver),
}

/// Receives a stream's messages, each once and in order. It is also a `Stream` of them, which ends
/// after at most one error.
///
/// On the side that opened the stream, dropping it before the end cancels the stream. In a handler,
/// the caller's further messages are dropped with it.
pub struct Receiver {
    pipe: Arc<Pipe>,
    unread: Spool,
    /// The final reply and the trailers, once the end has been read.
    end: Option<(Message<'static>, Headers)>,
}

impl Receiver {
    pub(in crate::tokio) fn new(pipe: Arc<Pipe>) -> Self {
        Self { pipe, unread: Spool::default(), end: None }
    }

    /// The next message. There is none once the handler has returned with success; or, in a handler,
    /// once the caller has closed its half. Dropping the future loses no message.
    ///
    /// # Errors
    /// If the handler has returned an error, which follows all its messages. Or if the stream has
    /// failed, and then the last messages may be missing.
    #[inline]
    pub async fn recv(&mut self) -> Result<Option<Message<'static>>, CallError> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// Waits for the end, dropping any messages before it, and gives the handler's final reply. A
    /// second call gives an empty one.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv).
    pub async fn reply(&mut self) -> Result<Message<'static>, CallError> {
        while self.recv().await?.is_some() {}
        Ok(self.end.as_mut().map(|(reply, _)| std::mem::take(reply)).unwrap_or_default())
    }

    /// What the handler gave with its final reply or its error, once that has been read.
    pub fn trailers(&self) -> Option<&Headers> {
        self.end.as_ref().map(|(_, trailers)| trailers)
    }

    #[inline]
    fn poll_recv(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Message<'static>>, CallError>> {
        if self.unread.is_empty() {
            let read = ready!(self.pipe.poll_read(&mut self.unread, cx.waker()));
            if !matches!(read, Ok(Read::Messages)) && self.end.is_none() {
                self.end = Some(if self.pipe.is_opener {
                    self.pipe.take_end()
                } else {
                    Default::default()
                });
            }
            read?;
        }
        Poll::Ready(Ok(self.unread.pop()))
    }
}

impl futures_core::Stream for Receiver {
    type Item = Result<Message<'static>, CallError>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match self.end {
            Some(_) => Poll::Ready(None),
            None => self.poll_recv(cx).map(Result::transpose),
        }
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        if self.pipe.is_opener {
            self.pipe.say_last(Last::Cancel);
        }
        self.pipe.drop_reader();
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("has_ended", &self.end.is_some()).finish_non_exhaustive()
    }
}
