//! The tower service that a generated client makes its calls through.

mod builder;
mod call;
mod download;
mod timeout;
mod upload;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::runtime::Handle;
use tonic::Status;
use tonic::body::Body;

pub use self::builder::ChannelBuilder;
pub use self::call::ResponseFuture;
use crate::Error;

type Responded = Result<http::Response<Body>, Status>;

/// What a generated client takes in place of tonic's `Channel`. Clones share their sessions.
///
/// It is a [balanced channel](rondo::tokio::Channel) of Rondo's: it resolves names again, connects
/// again, and repeats only calls that surely did not run. It is always ready, as a call that finds no
/// room waits in its own future.
#[derive(Clone, Debug)]
pub struct Channel(SharedChannel);

/// What a short call holds. As a type of its own, it keeps this `AsRef` out of the public API.
#[derive(Clone, Debug)]
struct SharedChannel(Arc<Shared>);

impl AsRef<rondo::tokio::Channel> for SharedChannel {
    #[inline]
    fn as_ref(&self) -> &rondo::tokio::Channel {
        &self.0.servers
    }
}

#[derive(Debug)]
struct Shared {
    servers: rondo::tokio::Channel,
    /// For a response's head.
    timeout: Option<Duration>,
    /// The runtime that it was made in, for calls that are made outside any.
    runtime: Option<Handle>,
}

impl Channel {
    /// Connects to a server with the default settings. See [`ChannelBuilder::connect`].
    ///
    /// # Errors
    /// If its name cannot be used, it does not answer, or it serves no gRPC.
    pub async fn connect(server: impl ToString) -> Result<Self, Error> {
        Self::builder().connect(server).await
    }

    /// The settings of a channel, at their defaults.
    pub fn builder() -> ChannelBuilder {
        ChannelBuilder::new()
    }

    fn new(servers: &rondo::tokio::Channel, timeout: Option<Duration>) -> Self {
        // Tonic passes no deadline on, so a service may well start a stream that outlasts its call.
        let servers = servers.without_inherited_deadline();
        Self(SharedChannel(Arc::new(Shared {
            servers,
            timeout,
            runtime: Handle::try_current().ok(),
        })))
    }

    /// For a call that needs a timer or a task. As in tonic, any executor can then poll it.
    fn with_runtime(
        &self,
        response: impl Future<Output = Responded> + Send + 'static,
    ) -> ResponseFuture {
        let runtime = self.0.0.runtime.clone();
        ResponseFuture::boxed(async move {
            let mut response = pin!(response);
            poll_fn(|cx| {
                let missing = runtime.as_ref().filter(|_| Handle::try_current().is_err());
                let _entered = missing.map(Handle::enter);
                response.as_mut().poll(cx)
            })
            .await
        })
    }

    /// The channel of Rondo's that carries its calls: for its servers' states, to replace them, or
    /// for calls that are not gRPC's.
    pub fn rondo(&self) -> &rondo::tokio::Channel {
        self.0.as_ref()
    }
}

/// For a node of your own, as on DPDK, and for Rondo's own options, such as `wait_for_ready`. A call's
/// `grpc-timeout` takes the place of any timeout that the channel has.
impl From<rondo::tokio::Channel> for Channel {
    fn from(servers: rondo::tokio::Channel) -> Self {
        Self::new(&servers, None)
    }
}

impl tower::Service<http::Request<Body>> for Channel {
    type Response = http::Response<Body>;
    type Error = Status;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let response = call::start(self, &mut request);
        let Some(timeout) = self.0.0.timeout else { return response };
        self.with_runtime(async move {
            tokio::time::timeout(timeout, response).await.unwrap_or_else(|_| {
                Err(Status::deadline_exceeded(format!(
                    "no response came within the channel's timeout of {timeout:?}"
                )))
            })
        })
    }
}
