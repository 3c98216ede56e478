//! The server that gRPC's interop test descriptions ask for.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::HeaderMap;
use http_body_util::BodyExt;
use prost::Message;
use rondo_grpc_interop::test_service_server::{TestService, TestServiceServer};
use rondo_grpc_interop::{Answer, Ask, Empty, Load, Total};
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::codegen::BoxStream;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Code, Request, Response, Status, Streaming};
use tower::Service;

use crate::frames::{Flags, compress_some};

pub(crate) const ECHOED_HEADER: &str = "x-grpc-test-echo-initial";
pub(crate) const ECHOED_TRAILER: &str = "x-grpc-test-echo-trailing-bin";
pub(crate) const LOAD_TRAILER: &str = "endpoint-load-metrics-bin";

/// What a handler asks [`Features`] to do to its response.
#[derive(Clone)]
enum Extra {
    Trailers(HeaderMap),
    Compress(Vec<bool>),
}

#[derive(Default)]
pub(crate) struct Interop {
    calls: AtomicU64,
    load: watch::Sender<Load>,
}

pub(crate) fn service() -> TestServiceServer<Interop> {
    TestServiceServer::new(Interop::default()).accept_compressed(Gzip).send_compressed(Gzip)
}

/// `place` is the message's in its call.
fn answers(ask: &Ask, flags: Option<&Flags>, place: usize) -> Result<Vec<Answer>, Status> {
    if ask.expect_compressed && !flags.unwrap().get()[place] {
        return Err(Status::invalid_argument("the message is not compressed"));
    } else if ask.status_code != 0 {
        return Err(Status::new(Code::from(ask.status_code), &ask.status_message));
    }
    Ok(ask.wishes.iter().map(|wish| Answer { payload: vec![0; wish.size as usize] }).collect())
}

#[tonic::async_trait]
impl TestService for Interop {
    async fn empty_call(&self, _: Request<Empty>) -> Result<Response<Empty>, Status> {
        Ok(Response::new(Empty {}))
    }

    async fn unary_call(&self, request: Request<Ask>) -> Result<Response<Answer>, Status> {
        let ask = request.get_ref();
        let mut response =
            Response::new(answers(ask, request.extensions().get(), 0)?.pop().unwrap_or_default());
        if !ask.wishes.iter().any(|wish| wish.compressed) {
            response.disable_compression();
        }
        if let Some(load) = &ask.load {
            let mut trailers = MetadataMap::new();
            trailers.insert_bin(LOAD_TRAILER, MetadataValue::from_bytes(&load.encode_to_vec()));
            response.extensions_mut().insert(Extra::Trailers(trailers.into_headers()));
        }
        Ok(response)
    }

    /// Each answer differs from the last.
    async fn cacheable_unary_call(&self, _: Request<Ask>) -> Result<Response<Answer>, Status> {
        let count = self.calls.fetch_add(1, Ordering::Relaxed);
        let mut response = Response::new(Answer { payload: count.to_string().into() });
        response.metadata_mut().insert("cache-control", "max-age=60, public".parse().unwrap());
        Ok(response)
    }

    async fn streaming_input_call(
        &self,
        request: Request<Streaming<Ask>>,
    ) -> Result<Response<Total>, Status> {
        let (_, extensions, asks) = request.into_parts();
        let (mut asks, mut total) = (asks.enumerate(), Total::default());
        while let Some((place, ask)) = asks.next().await {
            let ask = ask?;
            answers(&ask, extensions.get(), place)?;
            total.payload_bytes += ask.payload.len() as u64;
        }
        Ok(Response::new(total))
    }

    async fn streaming_output_call(
        &self,
        request: Request<Ask>,
    ) -> Result<Response<BoxStream<Answer>>, Status> {
        let ask = request.get_ref();
        let mut response = Response::new(stream::iter(answers(ask, None, 0)?).map(Ok).boxed());
        if ask.wishes.iter().any(|wish| wish.compressed) {
            response
                .extensions_mut()
                .insert(Extra::Compress(ask.wishes.iter().map(|wish| wish.compressed).collect()));
        }
        Ok(response)
    }

    async fn full_duplex_call(
        &self,
        request: Request<Streaming<Ask>>,
    ) -> Result<Response<BoxStream<Answer>>, Status> {
        let load = self.load.clone();
        let answer = move |ask: Result<Ask, Status>| {
            let ask = ask?;
            ask.load.clone().map(|report| load.send_replace(report));
            Ok::<_, Status>(stream::iter(answers(&ask, None, 0)?).map(Ok))
        };
        Ok(Response::new(request.into_inner().map(answer).try_flatten().boxed()))
    }

    async fn watch_load(&self, _: Request<Empty>) -> Result<Response<BoxStream<Load>>, Status> {
        Ok(Response::new(WatchStream::from_changes(self.load.subscribe()).map(Ok).boxed()))
    }
}

/// The layer for what a tonic service cannot do itself: trailers after success, and single messages'
/// compression.
#[derive(Clone)]
pub(crate) struct Features<S>(pub(crate) S);

impl<S> Service<http::Request<Body>> for Features<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible>,
    S::Future: Send + 'static,
{
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let echo = |name: &'static str| -> HeaderMap {
            request
                .headers()
                .get_all(name)
                .iter()
                .map(|value| (name.parse().unwrap(), value.clone()))
                .collect()
        };
        let (headers, mut trailers, flags) =
            (echo(ECHOED_HEADER), echo(ECHOED_TRAILER), Flags::default());
        request.extensions_mut().insert(flags.clone());
        let response = self.0.call(request.map(|body| flags.watch(body)));
        Box::pin(async move {
            let (mut head, mut body) = response.await?.into_parts();
            head.headers.extend(headers);
            match head.extensions.remove() {
                Some(Extra::Trailers(more)) => trailers.extend(more),
                Some(Extra::Compress(choices)) => {
                    head.headers.insert("grpc-encoding", "gzip".parse().unwrap());
                    body = compress_some(body, choices);
                }
                None => {}
            }
            // A response that is only a status must stay one frame of HTTP/2.
            if !head.headers.contains_key("grpc-status") {
                body = Body::new(body.map_frame(move |mut frame| {
                    frame.trailers_mut().into_iter().for_each(|own| own.extend(trailers.clone()));
                    frame
                }));
            }
            Ok(http::Response::from_parts(head, body))
        })
    }
}
