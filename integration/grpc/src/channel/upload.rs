//! The task that sends a request on a stream, whether or not anybody reads the response.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::{join, select};
use rondo::tokio::{Receiver, Sender};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use crate::body::{Outgoing, Stop};
use crate::error::status_of;

/// A call whose response is dropped is cancelled no sooner than this after the last of its request was
/// queued. A cancellation overtakes messages, and nothing says when the service has read them.
const LINGER: Duration = Duration::from_secs(1);

/// So much of a dropped response is taken, and then the server waits, as it would for HTTP/2's window.
/// It may not read the request until it has sent a little, but it must not send to nobody for ever.
const DISCARDED: usize = 2 << 20;

/// The response's hold on that task.
pub(super) struct Upload {
    failure: Arc<OnceLock<Status>>,
    leave: oneshot::Sender<Left>,
}

/// The receiving half of the stream, once the response has no more use for it.
pub(super) enum Left {
    /// The response is complete, and the server ends the stream when it has read the request.
    Answered(Receiver),
    /// The response has been dropped. As over HTTP/2, a request that has more to send goes on.
    Dropped(Receiver),
}

impl Upload {
    /// The request is its envelope and its body.
    pub(super) fn start(request: (Vec<u8>, Outgoing), sender: Sender) -> Self {
        let (failure, (leave, left)) = (Arc::default(), oneshot::channel());
        tokio::spawn(run(send(request, sender, Arc::clone(&failure)), left));
        Self { failure, leave }
    }

    /// Why the task has cancelled the stream, if it has.
    pub(super) fn failure(&self) -> Option<&Status> {
        self.failure.get()
    }

    /// Keeps the stream open for the request's sake.
    pub(super) fn take_over(self, receiver: Left) {
        _ = self.leave.send(receiver);
    }
}

async fn run(sending: impl Future<Output = ()>, left: oneshot::Receiver<Left>) {
    let (sent, sent_at) = oneshot::channel();
    let sending = async {
        sending.await;
        _ = sent.send(Instant::now());
    };
    let discarding = async {
        match left.await {
            Ok(Left::Answered(mut receiver)) => drop(receiver.reply().await),
            Ok(Left::Dropped(mut receiver)) => {
                let linger = async {
                    sleep_until(sent_at.await.unwrap_or_else(|_| Instant::now()) + LINGER).await
                };
                select(pin!(discard(&mut receiver)), pin!(linger)).await;
            }
            Err(_) => {}
        }
    };
    join(sending, discarding).await;
}

/// Ends with the response, unless that is over [`DISCARDED`].
async fn discard(receiver: &mut Receiver) {
    let mut taken = 0;
    while taken < DISCARDED {
        let Ok(Some(message)) = receiver.recv().await else { return };
        taken += message.len();
    }
    std::future::pending().await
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
