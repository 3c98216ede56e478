//! One call, from its request until the head of its response.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use rondo::Message;
use rondo::tokio::{Received, Started};
use tonic::Status;
use tonic::body::Body;

use super::download::{Download, whole_response};
use super::timeout::grpc_timeout;
use super::upload::Upload;
use super::{Channel, Responded, SharedChannel};
use crate::body::{self, LONGEST_WHOLE, Outgoing, Start};
use crate::error::{status_of, unsent};
use crate::{METHOD, envelope};

thread_local! {
    /// Rondo copies a short request as it takes it, so one buffer serves for them all.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The response to a [`Channel`]'s call, as far as its head. Dropping it cancels the call.
#[must_use]
pub struct ResponseFuture(State);

enum State {
    /// A short request with no timeout, as most are, needs no box.
    Short(Started<SharedChannel>),
    Other(Pin<Box<dyn Future<Output = Responded> + Send>>),
}

impl ResponseFuture {
    pub(super) fn boxed(response: impl Future<Output = Responded> + Send + 'static) -> Self {
        Self(State::Other(Box::pin(response)))
    }
}

impl Future for ResponseFuture {
    type Output = Result<http::Response<Body>, Status>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            let receiver = match &mut self.0 {
                State::Short(call) => match ready!(call.poll(cx)).map_err(status_of)? {
                    Received::Reply(reply) => return Poll::Ready(whole_response(reply)),
                    Received::Stream(receiver) => receiver,
                },
                State::Other(response) => return response.as_mut().poll(cx),
            };
            *self = Self::boxed(Download::new(receiver, None).into_response());
        }
    }
}

impl fmt::Debug for ResponseFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

#[inline]
pub(super) fn start(channel: &Channel, request: &mut http::Request<Body>) -> ResponseFuture {
    let timeout = grpc_timeout(request.headers());
    let started = match body::start(std::mem::take(request.body_mut()), LONGEST_WHOLE) {
        Start::Whole(data, _) => {
            // The buffer is gone only while the thread is exiting.
            let spare = SPARE.try_with(Cell::take).unwrap_or_default();
            envelope::write_request(request, data, spare)
                .map(|envelope| start_whole(channel, timeout, envelope))
        }
        Start::Unfinished(body) => envelope::write_request(request, Bytes::new(), Vec::new())
            .map(|head| channel.with_runtime(open_stream(channel.clone(), timeout, (head, body)))),
        Start::Failed(status) => Err(status),
    };
    started.unwrap_or_else(|status| ResponseFuture::boxed(std::future::ready(Err(unsent(status)))))
}

#[inline]
fn start_whole(channel: &Channel, timeout: Option<Duration>, envelope: Vec<u8>) -> ResponseFuture {
    if timeout.is_some() {
        return channel.with_runtime(call(channel.clone(), timeout, envelope));
    }
    let Some(started) = Started::try_new(&channel.0, METHOD, &envelope) else {
        return ResponseFuture::boxed(call(channel.clone(), None, envelope));
    };
    _ = SPARE.try_with(|spare| spare.set(envelope));
    ResponseFuture(State::Short(started))
}

/// The request is whole. The server chooses between a reply and a stream.
async fn call(channel: Channel, timeout: Option<Duration>, request: Vec<u8>) -> Responded {
    let servers = servers_of(&channel, timeout);
    match servers.call_or_subscribe(METHOD, Message::from(request)).await.map_err(status_of)? {
        Received::Reply(reply) => whole_response(reply),
        Received::Stream(receiver) => Box::pin(Download::new(receiver, None).into_response()).await,
    }
}

async fn open_stream(
    channel: Channel,
    timeout: Option<Duration>,
    request: (Vec<u8>, Outgoing),
) -> Responded {
    let servers = servers_of(&channel, timeout);
    let (sender, receiver) = servers.open_stream(METHOD).await.map_err(status_of)?;
    Download::new(receiver, Some(Upload::start(request, sender))).into_response().await
}

/// Only a call with a timeout pays for a clone.
#[inline]
fn servers_of(channel: &Channel, timeout: Option<Duration>) -> Cow<'_, rondo::tokio::Channel> {
    timeout.map_or(Cow::Borrowed(channel.rondo()), |timeout| {
        Cow::Owned(channel.rondo().with_timeout(timeout))
    })
}
