//! One call, from its request until the head of its response.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use rondo::Message;
use rondo::tokio::Received;
use tonic::Status;
use tonic::body::Body;

use super::download::{Download, whole_response};
use super::timeout::grpc_timeout;
use super::upload::Upload;
use super::{Channel, Responding};
use crate::body::{self, LONGEST_WHOLE, Outgoing, Start};
use crate::error::{status_of, unsent};
use crate::{METHOD, envelope};

pub(super) fn start(channel: &Channel, request: http::Request<Body>) -> Responding {
    let (head, body) = request.into_parts();
    let timeout = grpc_timeout(&head.headers);
    let started = match body::start(body, LONGEST_WHOLE) {
        Start::Whole(data, _) => {
            envelope::write_request(&head, data).map(|request| match timeout {
                None => Box::pin(call(channel.clone(), None, request)),
                Some(_) => channel.with_runtime(call(channel.clone(), timeout, request)),
            })
        }
        Start::Unfinished(body) => envelope::write_request(&head, Bytes::new())
            .map(|head| channel.with_runtime(open_stream(channel.clone(), timeout, (head, body)))),
        Start::Failed(status) => Err(status),
    };
    started.unwrap_or_else(|status| Box::pin(std::future::ready(Err(unsent(status)))))
}

/// The request is whole. The server chooses between a reply and a stream.
async fn call(
    channel: Channel,
    timeout: Option<Duration>,
    request: Vec<u8>,
) -> Result<http::Response<Body>, Status> {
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
) -> Result<http::Response<Body>, Status> {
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
