//! The task that sends a request on a stream, whether or not anybody reads the response.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use rondo::tokio::{Receiver, Sender};
use tokio::sync::oneshot;
use tonic::Status;

use crate::body::{Outgoing, Stop};
use crate::error::status_of;

/// How long a call whose response nobody reads stays open, for the last of its request to arrive.
const LINGER: Duration = Duration::from_secs(1);

/// The response's hold on that task.
pub(super) struct Upload {
    failure: Arc<OnceLock<Status>>,
    unread: oneshot::Sender<Receiver>,
}

impl Upload {
    /// The request is its envelope and its body.
    pub(super) fn start(request: (Vec<u8>, Outgoing), sender: Sender) -> Self {
        let (failure, (unread, dropped)) = (Arc::default(), oneshot::channel());
        let sending = send(request, sender, Arc::clone(&failure));
        tokio::spawn(run(sending, dropped));
        Self { failure, unread }
    }

    /// Why the task has cancelled the stream, if it has.
    pub(super) fn failure(&self) -> Option<&Status> {
        self.failure.get()
    }

    /// The response has been dropped. As over HTTP/2, a request that has more to send goes on. Else
    /// the receiver is dropped here, which cancels the call.
    pub(super) fn outlast(self, response: Receiver) {
        _ = self.unread.send(response);
    }
}

async fn run(sending: impl Future<Output = ()>, dropped: oneshot::Receiver<Receiver>) {
    let (mut sending, mut dropped, mut unread) = (pin!(sending), Some(dropped), None);
    poll_fn(|cx| {
        if let Some(Poll::Ready(response)) =
            dropped.as_mut().map(|dropped| Pin::new(dropped).poll(cx))
        {
            (dropped, unread) = (None, response.ok());
        }
        // Unless the response is read, the server may stop reading the request.
        unread.take_if(|response| pin!(response.reply()).poll(cx).is_ready());
        sending.as_mut().poll(cx)
    })
    .await;
    drop(dropped);
    if let Some(mut response) = unread {
        _ = tokio::time::timeout(LINGER, response.reply()).await;
    }
}

/// Unless the sender is closed, dropping it cancels the stream: also after a panic in the body.
async fn send(
    (head, body): (Vec<u8>, Outgoing),
    mut sender: Sender,
    failure: Arc<OnceLock<Status>>,
) {
    let status = match body.send(head, &mut sender).await {
        Ok(_) => return sender.close(),
        Err(Stop::Body(status)) => status,
        Err(Stop::Stream(error)) => status_of(error),
    };
    // Any source would speak of the one message, or of another call. This one may have run.
    let (details, metadata) = (status.details().to_vec().into(), status.metadata().clone());
    _ = failure.set(Status::with_details_and_metadata(
        status.code(),
        status.message(),
        details,
        metadata,
    ));
}
