//! The body of a request that arrives on a stream.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use rondo::tokio::Receiver;
use tonic::Status;

use crate::body::Arrived;

pub(super) struct Upload {
    /// At first, the data that came with the request's head.
    pub(super) unread: Arrived,
    pub(super) rest: Receiver,
}

impl http_body::Body for Upload {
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
            // Never `CANCELLED`: tonic shows that to a service as the end of the request, and an upload
            // that was cut short would pass for a whole one.
            let received = ready!(pin!(self.rest.recv()).poll(cx))
                .map_err(|error| Status::aborted(format!("the request was cut short: {error}")))?;
            let Some(data) = received else { return Poll::Ready(None) };
            self.unread = Arrived::new(data.into_shared(), None);
        }
    }
}
