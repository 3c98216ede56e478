//! A service whose handler each test writes for itself.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use rondo_grpc_interop::test_service_server::{TestService, TestServiceServer};
use rondo_grpc_interop::{Answer, Ask, Total};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::oneshot;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

pub(crate) type Answers = Result<Response<BoxStream<Answer>>, Status>;
type Handler = Arc<dyn Fn(Request<BoxStream<Ask>>) -> BoxFuture<'static, Answers> + Send + Sync>;

/// All four kinds of call go to one handler. Those with one answer take the first of its stream.
pub(crate) struct Scripted(Handler);

/// A call that a handler has passed to the test. The sender closes when the handler is dropped.
pub(crate) type Passed = (Request<BoxStream<Ask>>, oneshot::Sender<Answers>);

impl Scripted {
    pub(crate) fn duplex<F>(
        handler: impl Fn(Request<BoxStream<Ask>>) -> F + Send + Sync + 'static,
    ) -> TestServiceServer<Self>
    where
        F: Future<Output = Answers> + Send + 'static,
    {
        TestServiceServer::new(Self(Arc::new(move |request| handler(request).boxed())))
    }

    /// It answers each message with its own payload.
    pub(crate) fn echo() -> TestServiceServer<Self> {
        Self::duplex(async |request| {
            Ok(Response::new(
                request.into_inner().map(|ask| Ok(Answer { payload: ask?.payload })).boxed(),
            ))
        })
    }

    /// It lets the test answer each call.
    pub(crate) fn passing() -> (TestServiceServer<Self>, UnboundedReceiver<Passed>) {
        let (pass, passed) = unbounded_channel();
        let service = Self::duplex(move |request| {
            let (answer, answered) = oneshot::channel();
            _ = pass.send((request, answer));
            async { answered.await.unwrap_or_else(|_| Err(Status::data_loss("the test let go"))) }
        });
        (service, passed)
    }

    async fn first_answer(
        &self,
        request: Request<BoxStream<Ask>>,
    ) -> Result<Response<Answer>, Status> {
        let (metadata, mut answers, extensions) = self.0(request).await?.into_parts();
        Ok(Response::from_parts(
            metadata,
            answers.next().await.transpose()?.unwrap_or_default(),
            extensions,
        ))
    }
}

/// A response with these payloads.
pub(crate) fn answering<const N: usize>(payloads: [&'static str; N]) -> Answers {
    Ok(Response::new(
        stream::iter(payloads.map(|text| Ok(Answer { payload: text.into() }))).boxed(),
    ))
}

fn alone(request: Request<Ask>) -> Request<BoxStream<Ask>> {
    request.map(|ask| stream::iter([Ok(ask)]).boxed())
}

#[tonic::async_trait]
impl TestService for Scripted {
    async fn unary_call(&self, request: Request<Ask>) -> Result<Response<Answer>, Status> {
        self.first_answer(alone(request)).await
    }

    async fn streaming_input_call(
        &self,
        request: Request<Streaming<Ask>>,
    ) -> Result<Response<Total>, Status> {
        let response = self.first_answer(request.map(StreamExt::boxed)).await?;
        Ok(response.map(|answer| Total { payload_bytes: answer.payload.len() as u64 }))
    }

    async fn streaming_output_call(&self, request: Request<Ask>) -> Answers {
        self.0(alone(request)).await
    }

    async fn full_duplex_call(&self, request: Request<Streaming<Ask>>) -> Answers {
        self.0(request.map(StreamExt::boxed)).await
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Unary,
    ClientStream,
    ServerStream,
    Duplex,
}

pub(crate) const KINDS: [Kind; 4] =
    [Kind::Unary, Kind::ClientStream, Kind::ServerStream, Kind::Duplex];

impl Kind {
    /// Makes a call with one message, and gives the response's metadata and its payloads' lengths. A
    /// request stream makes its message wait, and so is streamed by either transport.
    pub(crate) async fn call(
        self,
        mut client: crate::rig::Client,
        request: Request<Ask>,
    ) -> Result<Response<Vec<usize>>, Status> {
        let streamed = |request: Request<Ask>| {
            request.map(|ask| stream::once(tokio::task::yield_now().map(|()| ask)))
        };
        let (metadata, mut answers, extensions) = match self {
            Self::Unary => {
                return Ok(client
                    .unary_call(request)
                    .await?
                    .map(|answer| vec![answer.payload.len()]));
            }
            Self::ClientStream => {
                return Ok(client
                    .streaming_input_call(streamed(request))
                    .await?
                    .map(|total| vec![total.payload_bytes as usize]));
            }
            Self::ServerStream => client.streaming_output_call(request).await?.into_parts(),
            Self::Duplex => client.full_duplex_call(streamed(request)).await?.into_parts(),
        };
        let mut lens = Vec::new();
        while let Some(answer) = answers.message().await? {
            lens.push(answer.payload.len());
        }
        Ok(Response::from_parts(metadata, lens, extensions))
    }
}
