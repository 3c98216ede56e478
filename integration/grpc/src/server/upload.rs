//! The body of a request that arrives on a stream.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use rondo::tokio::Receiver;
use tonic::Status;

pub(super) struct Upload {
    /// The data that came with the request's head.
    pub(super) first: Bytes,
    pub(super) rest: Receiver,
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if !self.first.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.first)))));
        }
        Poll::Ready(match ready!(pin!(self.rest.recv()).poll(cx)) {
            Ok(data) => data.map(|data| Ok(Frame::data(data.into_shared()))),
            // Never `CANCELLED`: tonic shows that to a service as the end of the request, and an upload
            // that was cut short would pass for a whole one.
            Err(error) => Some(Err(Status::aborted(format!("the request was cut short: {error}")))),
        })
    }
}
