//! A response, as it arrives in a reply or on a stream.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use rondo::tokio::Receiver;
use rondo::{CallError, Message};
use tonic::Status;
use tonic::body::Body;

use super::upload::{Left, Upload};
use crate::body::Arrived;
use crate::envelope;
use crate::error::status_of;

/// The response in a call's reply.
#[inline]
pub(super) fn whole_response(reply: Message<'_>) -> Result<http::Response<Body>, Status> {
    let mut response = http::Response::default();
    *response.body_mut() = Body::new(read(reply, Some(&mut response))?);
    Ok(response)
}

#[inline(always)]
fn read(envelope: Message<'_>, head: Option<&mut http::Response<Body>>) -> Result<Arrived, Status> {
    envelope::read_response(envelope, head)
        .map_err(|malformed| status_of(CallError::BadReply(malformed.to_string().into())))
}

/// A response on a stream: an envelope with its head, its data, and a final reply with its trailers.
/// A short one can also be all in the final reply.
///
/// Dropping it cancels the call: at once, unless it has begun and its request is a stream.
pub(super) struct Download {
    /// Until the stream has ended.
    receiver: Option<Receiver>,
    upload: Option<Upload>,
    /// What has come in an envelope, and is still to be read.
    unread: Arrived,
    has_begun: bool,
    /// Whether the next message stands for the final reply, as an empty one says. The server is then
    /// still reading the request.
    ends_early: bool,
}

enum Next {
    Message(Message<'static>),
    FinalReply(Message<'static>),
}

impl Download {
    pub(super) fn new(receiver: Receiver, upload: Option<Upload>) -> Self {
        Self {
            receiver: Some(receiver),
            upload,
            unread: Arrived::default(),
            has_begun: false,
            ends_early: false,
        }
    }

    /// Waits for the head.
    pub(super) async fn into_response(mut self) -> Result<http::Response<Body>, Status> {
        let first = std::future::poll_fn(|cx| self.poll_next(cx)).await?;
        let Some(Next::Message(first) | Next::FinalReply(first)) = first else {
            unreachable!("a stream has a message or an end");
        };
        let mut response = http::Response::default();
        (self.unread, self.has_begun) = (read(first, Some(&mut response))?, true);
        *response.body_mut() = Body::new(self);
        Ok(response)
    }

    /// With no upload, this cancels the stream.
    fn leave(&mut self, why: fn(Receiver) -> Left) {
        if let (Some(upload), Some(receiver)) = (self.upload.take(), self.receiver.take()) {
            upload.take_over(why(receiver));
        }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Next>, Status>> {
        let Some(receiver) = &mut self.receiver else { return Poll::Ready(Ok(None)) };
        // Neither future has any state of its own.
        let mut received = ready!(pin!(receiver.recv()).poll(cx));
        if !self.ends_early && matches!(&received, Ok(Some(message)) if message.is_empty()) {
            self.ends_early = true;
            received = ready!(pin!(receiver.recv()).poll(cx));
        }
        let last = match received {
            Ok(Some(last)) if self.ends_early => {
                self.leave(Left::Answered);
                Ok(last)
            }
            Ok(Some(message)) => return Poll::Ready(Ok(Some(Next::Message(message)))),
            Ok(None) => ready!(pin!(receiver.reply()).poll(cx)),
            Err(error) => Err(error),
        };
        self.receiver = None;
        let failure = self.upload.as_ref().and_then(Upload::failure);
        Poll::Ready(match (last, failure) {
            (Ok(reply), _) => Ok(Some(Next::FinalReply(reply))),
            (Err(CallError::Cancelled { .. }), Some(status)) => Err(status.clone()),
            (Err(error), _) => Err(status_of(error)),
        })
    }
}

impl http_body::Body for Download {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        loop {
            if let Some(frame) = self.unread.next_frame() {
                return Poll::Ready(Some(Ok(frame)));
            }
            match ready!(self.poll_next(cx))? {
                Some(Next::Message(data)) => self.unread = Arrived::new(data.into_shared(), None),
                Some(Next::FinalReply(reply)) => self.unread = read(reply, None)?,
                None => return Poll::Ready(None),
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.receiver.is_none() && self.unread.is_end_stream()
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if self.has_begun {
            self.leave(Left::Dropped);
        }
    }
}
