//! A client as a tower service.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::sync::OwnedSemaphorePermit;

use super::Client;
use crate::{CallError, Message, Method};

type Calling<T> = Pin<Box<dyn Future<Output = Result<T, CallError>> + Send>>;
type Reserving =
    Pin<Box<dyn Future<Output = Result<OwnedSemaphorePermit, CallError>> + Send + Sync>>;

/// A [`Client`]'s calls of one method, as a [tower](https://docs.rs/tower) service. For a [`Method`]
/// its request is anything that makes a [`Message`]; for a typed method, that method's value.
///
/// It is ready when it has reserved room for a call, so layers that shed or balance load see the
/// client's back-pressure. [`Bytes`](crate::Bytes) suits layers that clone requests.
///
/// ```
/// use rondo::tokio::{Client, Node};
/// use rondo::{Endpoint, Method, Router};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let echo = Router::new().inline(Method(1), |cx, request, body| cx.reply(request, body));
/// # let server = Node::spawn(Endpoint::bind("127.0.0.1:0")?, echo)?;
/// let service = ServiceBuilder::new()
///     .timeout(std::time::Duration::from_secs(10))
///     .service(Client::new(server.local_addr())?.service(Method(1)));
/// assert_eq!(*service.oneshot("hello").await?, *b"hello");
/// # Ok(())
/// # }
/// ```
pub struct Service<M = Method> {
    client: Client,
    method: M,
    reserving: Option<Reserving>,
    permit: Option<OwnedSemaphorePermit>,
}

impl Client {
    /// A tower service that calls `method` with a clone of this client.
    pub fn service<M>(&self, method: M) -> Service<M> {
        Service { client: self.clone(), method, reserving: None, permit: None }
    }
}

impl<M> Service<M> {
    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        if self.permit.is_none() {
            let reserving = self.reserving.get_or_insert_with(|| Box::pin(self.client.reserve()));
            let reserved = ready!(reserving.as_mut().poll(cx));
            self.reserving = None;
            self.permit = Some(reserved?);
        }
        Poll::Ready(Ok(()))
    }

    fn start(
        &mut self,
        method: Method,
        request: Message<'static>,
    ) -> impl Future<Output = Result<Message<'static>, CallError>> + use<M> {
        let (client, permit) = (self.client.clone(), self.permit.take());
        async move {
            match permit {
                Some(permit) => {
                    client.call_reserved(permit, method, request, client.deadline()).await
                }
                // Tower allows a panic for a call without `poll_ready`, but waiting is as easy.
                None => client.call(method, request).await,
            }
        }
    }
}

impl<Q: Into<Message<'static>>> tower_service::Service<Q> for Service {
    type Response = Message<'static>;
    type Error = CallError;
    type Future = Calling<Message<'static>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        self.poll_room(cx)
    }

    fn call(&mut self, request: Q) -> Self::Future {
        Box::pin(self.start(self.method, request.into()))
    }
}

#[cfg(feature = "serde")]
impl<Q, R> tower_service::Service<Q> for Service<crate::Typed<Q, R>>
where
    Q: serde::Serialize + 'static,
    R: serde::de::DeserializeOwned + 'static,
{
    type Response = R;
    type Error = CallError;
    type Future = Calling<R>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        self.poll_room(cx)
    }

    fn call(&mut self, request: Q) -> Self::Future {
        let method = self.method;
        let started =
            method.encode_request(&request).map(|bytes| self.start(method.method(), bytes.into()));
        Box::pin(async move { method.decode_reply(&started?.await?) })
    }
}

/// A clone has reserved no room.
impl<M: Clone> Clone for Service<M> {
    fn clone(&self) -> Self {
        self.client.service(self.method.clone())
    }
}

impl<M: fmt::Debug> fmt::Debug for Service<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Service").field(&self.client).field(&self.method).finish()
    }
}
