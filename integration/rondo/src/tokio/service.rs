//! A client or a channel as a tower service.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::calling::Calling;
use super::desk::{Order, STOPPED};
use super::handle::Handle;
use super::line::Room;
use super::{Channel, Client};
use crate::codec::{Decode, Encode};
use crate::{CallError, Message, Method, Typed};

type Answering<T> = Pin<Box<dyn Future<Output = Result<T, CallError>> + Send>>;
type Reserving = Pin<Box<dyn Future<Output = Result<Option<Room>, CallError>> + Send + Sync>>;

/// A [`Client`]'s or a [`Channel`]'s calls of one method, as a [tower](https://docs.rs/tower) service. For a [`Method`]
/// its request is anything that makes a [`Message`]; for a typed method, that method's value.
///
/// It is ready when it has reserved room for a call, so layers that shed or balance load see the
/// client's back-pressure. [`Bytes`](crate::Bytes) suits layers that clone requests.
///
/// A client's service is not ready while its peer is known to be down: from the failure of a session
/// until another has opened. It connects by itself for as long as it is polled. One that has been
/// ready before goes on waiting, so that a balancer can take it back. One that has not, such as the
/// clone in a `oneshot`, gives the error of the next connect that fails.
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
    handle: Handle,
    /// Keeps a channel's names resolved.
    channel: Option<Channel>,
    method: M,
    reserving: Option<Reserving>,
    room: Option<Room>,
    has_been_ready: bool,
}

impl Client {
    /// A tower service that calls `method` with a clone of this client.
    pub fn service<M>(&self, method: M) -> Service<M> {
        Service::new(self.handle.clone(), None, method)
    }
}

impl Channel {
    /// A tower service that calls `method` with a clone of this channel.
    pub fn service<M>(&self, method: M) -> Service<M> {
        Service::new(self.handle.clone(), Some(self.clone()), method)
    }
}

impl<M> Service<M> {
    fn new(handle: Handle, channel: Option<Channel>, method: M) -> Self {
        Self { handle, channel, method, reserving: None, room: None, has_been_ready: false }
    }

    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        let line = self.handle.line();
        if line.outage.borrow().is_some() {
            self.room = None;
        } else if self.room.is_none() && self.reserving.is_none() {
            self.room = Room::try_take(line);
        }
        if self.room.is_none() {
            let reserve =
                || Box::pin(reserve(self.handle.clone(), self.has_been_ready)) as Reserving;
            let reserved = ready!(self.reserving.get_or_insert_with(reserve).as_mut().poll(cx));
            self.reserving = None;
            self.room = reserved?;
        }
        self.has_been_ready = true;
        Poll::Ready(Ok(()))
    }

    fn start(
        &mut self,
        method: Method,
        request: Message<'static>,
    ) -> impl Future<Output = Result<Message<'static>, CallError>> + use<M> {
        let (handle, channel, room) = (self.handle.clone(), self.channel.clone(), self.room.take());
        // Taken now, since a layer may poll the future outside the handler that has made the call.
        let inherited = handle.inherited_deadline();
        async move {
            let _channel = channel;
            // Tower allows a panic for a call without `poll_ready`, but waiting is as easy.
            Calling::inheriting(&handle, method, request, inherited).with_room(room).await
        }
    }
}

/// Waits until the line's peer is not known to be down, and then for room.
async fn reserve(handle: Handle, is_patient: bool) -> Result<Option<Room>, CallError> {
    let line = handle.line();
    loop {
        let mut outage = line.outage.subscribe();
        while outage.borrow_and_update().is_some() {
            handle.node().desk().give(Order::Revive(line.id));
            outage.changed().await.or(Err(STOPPED))?;
            if let Some(reason) = outage.borrow().filter(|_| !is_patient) {
                return Err(CallError::SessionEnded { reason, may_have_run: false });
            }
        }
        // If the node has stopped, the call will say so.
        let room = Room::take(Arc::clone(line)).await;
        // The room may have come from the calls of a session that has just failed.
        if outage.borrow().is_none() {
            return Ok(room);
        }
    }
}

impl<Q: Into<Message<'static>>> tower_service::Service<Q> for Service {
    type Response = Message<'static>;
    type Error = CallError;
    type Future = Answering<Message<'static>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        self.poll_room(cx)
    }

    fn call(&mut self, request: Q) -> Self::Future {
        Box::pin(self.start(self.method, request.into()))
    }
}

impl<Q: 'static, R: 'static, C: Encode<Q> + Decode<R>> tower_service::Service<Q>
    for Service<Typed<Q, R, C>>
{
    type Response = R;
    type Error = CallError;
    type Future = Answering<R>;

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

/// A clone has reserved no room, and has not been ready.
impl<M: Clone> Clone for Service<M> {
    fn clone(&self) -> Self {
        Self::new(self.handle.clone(), self.channel.clone(), self.method.clone())
    }
}

impl<M: fmt::Debug> fmt::Debug for Service<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service").field("method", &self.method).finish_non_exhaustive()
    }
}
