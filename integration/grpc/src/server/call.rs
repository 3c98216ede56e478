//! One call, from its request until the end of its response.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, StatusCode};
use rondo::tokio::{Answer, BoxError, Receiver, Sender, Tasks};
use rondo::{Message, Reply, Router};
use tonic::Status;
use tonic::body::Body;
use tonic::transport::server::TcpConnectInfo;

use super::services::{Entry, Responding};
use super::upload::Upload;
use crate::METHOD;
use crate::body::{self, Arrived, LONGEST_WHOLE, Outgoing, Start, Stop};
use crate::envelope;
use crate::error::status_of;

/// The most data in a stream's final reply, which Rondo copies on each side.
const LONGEST_FINAL: usize = 64 << 10;

pub(super) struct Serving {
    stack: Entry,
    local_addr: Option<SocketAddr>,
    #[cfg(feature = "tls")]
    certificates: Arc<super::certificates::Cache>,
}

/// How a response leaves.
enum Response {
    Whole(Vec<u8>),
    /// An envelope with its head, and its body.
    Streamed(Vec<u8>, Box<Outgoing>),
}

impl Serving {
    pub(super) fn new(stack: Entry, local_addr: Option<SocketAddr>) -> Self {
        Self {
            stack,
            local_addr,
            #[cfg(feature = "tls")]
            certificates: Arc::default(),
        }
    }

    #[track_caller]
    pub(super) fn mount(self, router: Router) -> Router {
        #[cfg(feature = "tls")]
        let router = Arc::clone(&self.certificates).follow_sessions(router);
        // Over HTTP/2 too, a call's future is dropped when its caller has gone.
        let (tasks, calls) = (Tasks::current().abort_when_abandoned(), Arc::new(self));
        let streams = Arc::clone(&calls);
        router.on_tokio(METHOD, &tasks, move |request| calls.serve_call(request)).stream_on_tokio(
            METHOD,
            &tasks,
            move |sender, receiver| Arc::clone(&streams).serve_stream(sender, receiver),
        )
    }

    /// The request is whole.
    #[inline]
    fn serve_call(&self, message: Message<'static>) -> impl Future<Output = Answer> + use<> {
        let responding = match message.is_empty() {
            // A channel asks whether this server takes gRPC.
            true => Err(().into()),
            false => self.start(message, Body::new),
        };
        async {
            let Ok(response) = match responding {
                Ok(responding) => responding.await,
                Err(reply) => return reply.into(),
            };
            match Response::of(response, LONGEST_WHOLE) {
                Response::Whole(reply) => reply.into(),
                Response::Streamed(head, body) => Answer::stream(|mut sender| async move {
                    Ok(stream(head, *body, &mut sender).await)
                }),
            }
        }
    }

    async fn serve_stream(
        self: Arc<Self>,
        mut sender: Sender,
        mut rest: Receiver,
    ) -> Result<Reply<'static>, BoxError> {
        let envelope = rest.recv().await?.unwrap_or_default();
        let Ok(response) = match self.start(envelope, |unread| Body::new(Upload { unread, rest })) {
            Ok(responding) => responding.await,
            Err(reply) => return Ok(reply),
        };
        let last = match Response::of(response, LONGEST_FINAL) {
            Response::Whole(envelope) => envelope,
            Response::Streamed(head, body) => stream(head, *body, &mut sender).await,
        };
        if sender.all_received().now_or_never().is_some() {
            return Ok(last.into());
        }
        // Some task of the service's still has the request, which a final reply would cut short.
        sender.send("").await?;
        sender.send(last).await?;
        sender.all_received().await;
        Ok(().into())
    }

    /// Hands the services the request in an envelope, whose data `body` makes its body of. They are told
    /// who has made it where tonic's `Request` looks for that.
    #[inline]
    fn start(
        &self,
        envelope: Message<'_>,
        body: impl FnOnce(Arrived) -> Body,
    ) -> Result<Responding, Reply<'static>> {
        let mut request = http::Request::default();
        let data = envelope::read_request(envelope, &mut request)
            .map_err(|malformed| Reply::bad_request(malformed.to_string()))?;
        *request.body_mut() = body(Arrived::new(data, None));
        let call = rondo::current_call().expect("an async handler has a call");
        let addresses =
            TcpConnectInfo { local_addr: self.local_addr, remote_addr: Some(call.peer()) };
        #[cfg(feature = "tls")]
        if let Some(mut protected) = self.certificates.of(&call) {
            *protected.get_mut() = addresses.clone();
            request.extensions_mut().insert(protected);
        }
        request.extensions_mut().insert(addresses);
        Ok((self.stack)(request))
    }
}

impl Response {
    #[inline]
    fn of(mut response: http::Response<Body>, longest_whole: usize) -> Self {
        let body = body::start(std::mem::take(response.body_mut()), longest_whole);
        let head = Some((response.status(), response.headers()));
        let written = match body {
            Start::Whole(data, trailers) => {
                envelope::write_response(head, data, trailers.as_ref()).map(Self::Whole)
            }
            Start::Unfinished(body) => envelope::write_response(head, Bytes::new(), None)
                .map(|head| Self::Streamed(head, body.into())),
            Start::Failed(status) => Err(status),
        };
        written.unwrap_or_else(|status| {
            Self::Whole(failure(status, |fields| {
                envelope::write_response(Some((StatusCode::OK, fields)), Bytes::new(), None)
            }))
        })
    }
}

/// Sends a response's head and its data, and gives the final reply, which has its trailers.
async fn stream(head: Vec<u8>, body: Outgoing, sender: &mut Sender) -> Vec<u8> {
    let written = match body.send(head, sender).await {
        Ok(trailers) => envelope::write_response(None, Bytes::new(), trailers.as_ref()),
        Err(Stop::Body(status)) => Err(status),
        Err(Stop::Stream(error)) => Err(status_of(error)),
    };
    written.unwrap_or_else(|status| {
        failure(status, |fields| envelope::write_response(None, Bytes::new(), Some(fields)))
    })
}

/// An envelope with the fields of `status`, which `write` makes its head or its trailers.
#[cold]
fn failure(mut status: Status, write: impl Fn(&HeaderMap) -> Result<Vec<u8>, Status>) -> Vec<u8> {
    loop {
        match write(status.into_http::<()>().headers()) {
            Ok(envelope) => return envelope,
            // The status that says that the first is too long is short.
            Err(too_long) => status = too_long,
        }
    }
}
