//! One call, from its request until the end of its response.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use rondo::tokio::{Answer, BoxError, Receiver, Sender, Tasks};
use rondo::{Message, Reply, Router};
use tonic::Status;
use tonic::body::Body;
use tonic::transport::server::TcpConnectInfo;
use tower::{Service, ServiceExt};

use super::upload::Upload;
use crate::METHOD;
use crate::body::{self, LONGEST_WHOLE, Outgoing, Start, Stop, Whole};
use crate::envelope::{self, Head, ResponseParts};
use crate::error::status_of;

/// The most data in a stream's final reply, which Rondo copies on each side.
const LONGEST_FINAL: usize = 64 << 10;

pub(super) struct Serving<S> {
    /// Each call has a clone. As in tonic, the service need not be `Sync`.
    service: Mutex<S>,
    timeout: Option<Duration>,
    local_addr: Option<SocketAddr>,
    #[cfg(feature = "tls")]
    certificates: Arc<super::certificates::Cache>,
}

/// How a response leaves.
enum Response {
    Whole(Vec<u8>),
    /// An envelope with its head, and its body.
    Streamed(Vec<u8>, Outgoing),
}

impl<S, B> Serving<S>
where
    S: Service<http::Request<Body>, Response = http::Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    pub(super) fn new(
        service: S,
        timeout: Option<Duration>,
        local_addr: Option<SocketAddr>,
    ) -> Self {
        Self {
            service: service.into(),
            timeout,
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
        router
            .on_tokio(METHOD, &tasks, move |request| Arc::clone(&calls).serve_call(request))
            .stream_on_tokio(METHOD, &tasks, move |sender, receiver| {
                Arc::clone(&streams).serve_stream(sender, receiver)
            })
    }

    /// The request is whole.
    async fn serve_call(self: Arc<Self>, message: Message<'static>) -> Answer {
        if message.is_empty() {
            // A channel asks whether this server takes gRPC.
            return ().into();
        }
        let responding = match envelope::read_request(message) {
            Ok(request) => {
                self.start(request.map(|data| Body::new(Whole { data, trailers: None })))
            }
            Err(malformed) => return Reply::bad_request(malformed.to_string()).into(),
        };
        match Response::of(self.finish(responding).await, LONGEST_WHOLE) {
            Response::Whole(reply) => reply.into(),
            Response::Streamed(head, body) => Answer::stream(|sender| stream(head, body, sender)),
        }
    }

    async fn serve_stream(
        self: Arc<Self>,
        sender: Sender,
        mut receiver: Receiver,
    ) -> Result<Reply<'static>, BoxError> {
        let responding = match envelope::read_request(receiver.recv().await?.unwrap_or_default()) {
            Ok(request) => {
                self.start(request.map(|first| Body::new(Upload { first, rest: receiver })))
            }
            Err(malformed) => return Ok(Reply::bad_request(malformed.to_string())),
        };
        match Response::of(self.finish(responding).await, LONGEST_FINAL) {
            Response::Whole(reply) => Ok(reply.into()),
            Response::Streamed(head, body) => stream(head, body, sender).await.map(Reply::from),
        }
    }

    /// Tells a request who has made it, where tonic's `Request` looks for that, and gives it a service.
    #[inline]
    fn start(
        &self,
        mut request: http::Request<Body>,
    ) -> tower::util::Oneshot<S, http::Request<Body>> {
        let call = rondo::current_call().expect("an async handler has a call");
        let addresses =
            TcpConnectInfo { local_addr: self.local_addr, remote_addr: Some(call.peer()) };
        #[cfg(feature = "tls")]
        if let Some(mut protected) = self.certificates.of(&call) {
            *protected.get_mut() = addresses.clone();
            request.extensions_mut().insert(protected);
        }
        request.extensions_mut().insert(addresses);
        let service = self.service.lock().unwrap_or_else(PoisonError::into_inner).clone();
        service.oneshot(request)
    }

    /// Waits for the head of the response.
    async fn finish(
        &self,
        responding: impl Future<Output = Result<http::Response<B>, S::Error>>,
    ) -> Result<http::Response<Body>, Status> {
        let response = match self.timeout {
            None => responding.await,
            Some(timeout) => {
                Box::pin(tokio::time::timeout(timeout, responding)).await.map_err(|_| {
                    Status::deadline_exceeded(format!(
                        "no response came within the server's timeout of {timeout:?}"
                    ))
                })?
            }
        };
        response
            .map(|response| response.map(Body::new))
            .map_err(|error| status_of_layer(error.into()))
    }
}

/// As over HTTP/2, the caller is not told what an error says unless it is a status.
#[cold]
fn status_of_layer(error: BoxError) -> Status {
    Status::try_from_error(error).unwrap_or_else(|error| {
        tracing::debug!(%error, "a layer has failed a call");
        Status::internal("a layer of the server has failed the call")
    })
}

impl Response {
    #[inline]
    fn of(response: Result<http::Response<Body>, Status>, longest_whole: usize) -> Self {
        let written = response.and_then(|response| {
            let (head, body) = response.into_parts();
            let head = Some((head.status, head.headers));
            match body::start(body, longest_whole) {
                Start::Whole(data, trailers) => {
                    ResponseParts { head, data, trailers }.write().map(Self::Whole)
                }
                Start::Unfinished(body) => {
                    Ok(Self::Streamed(ResponseParts { head, ..Default::default() }.write()?, body))
                }
                Start::Failed(status) => Err(status),
            }
        });
        written.unwrap_or_else(|status| {
            Self::Whole(failure(status, |head| ResponseParts {
                head: Some(head),
                ..Default::default()
            }))
        })
    }
}

/// Sends a response's head and its data, and gives the final reply, which has its trailers.
async fn stream(head: Vec<u8>, body: Outgoing, mut sender: Sender) -> Result<Vec<u8>, BoxError> {
    let last = |trailers| ResponseParts { trailers, ..Default::default() };
    let written = match body.send(head, &mut sender).await {
        Ok(trailers) => last(trailers).write(),
        Err(Stop::Body(status)) => Err(status),
        Err(Stop::Stream(error)) => Err(status_of(error)),
    };
    Ok(written.unwrap_or_else(|status| failure(status, |(_, fields)| last(Some(fields)))))
}

/// An envelope with the fields of `status`, which `place` makes its head or its trailers.
#[cold]
fn failure(mut status: Status, place: impl Fn(Head) -> ResponseParts) -> Vec<u8> {
    loop {
        let (head, ()) = status.into_http().into_parts();
        match place((head.status, head.headers)).write() {
            Ok(envelope) => return envelope,
            // The status that says that the first is too long is short.
            Err(too_long) => status = too_long,
        }
    }
}
