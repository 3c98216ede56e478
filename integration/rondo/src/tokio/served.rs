//! A tower service as a handler.

use std::future::poll_fn;
use std::ops::Deref;
use std::sync::Arc;

use tokio::sync::Mutex;
use tower_service::Service;

use super::tasks::reply_of;
use super::{BoxError, Tasks};
use crate::codec::{Decode, Encode};
use crate::{Bytes, CallInfo, Message, Method, Reply, Router, Typed, current_call};

/// A request, as a [served](Router::service) tower service gets it. It reads as a `[u8]`, makes a
/// [`Message`], and clones without copying.
///
/// It carries its call's context, since a layer such as `buffer` moves it to another task, where
/// [`current_call`] knows nothing of it.
#[derive(Clone, Debug)]
pub struct Incoming {
    body: Bytes,
    info: CallInfo,
}

impl Incoming {
    /// Its caller's address, headers and deadline.
    pub fn call_info(&self) -> &CallInfo {
        &self.info
    }

    /// Its bytes.
    pub fn into_bytes(self) -> Bytes {
        self.body
    }
}

impl Deref for Incoming {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.body
    }
}

impl From<Incoming> for Message<'_> {
    fn from(request: Incoming) -> Self {
        request.body.into()
    }
}

impl Router {
    /// Serves a method with a [tower](https://docs.rs/tower) service, and so with any layers. Its
    /// response is anything that makes a [`Reply`], and [its error](BoxError) reaches the caller too.
    ///
    /// The service need not be `Clone`. Requests wait for its readiness in order, and then run at the
    /// same time. If it fails to become ready, the caller is told
    /// [`Overloaded`](crate::CallError::Overloaded).
    ///
    /// ```
    /// use rondo::tokio::{Incoming, Tasks};
    /// use rondo::{AppError, Method, Router};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// let shout = tower::ServiceBuilder::new()
    ///     .timeout(std::time::Duration::from_secs(1))
    ///     .service_fn(|text: Incoming| async move { Ok::<_, AppError>(text.to_ascii_uppercase()) });
    /// let router = Router::new().service(Method(1), &Tasks::current(), shout);
    /// # }
    /// ```
    #[must_use]
    #[track_caller]
    pub fn service<S>(self, method: Method, tasks: &Tasks, service: S) -> Self
    where
        S: Service<Incoming, Response: Into<Reply<'static>>, Error: Into<BoxError>>
            + Send
            + 'static,
        S::Future: Send,
    {
        let service = Arc::new(Mutex::new(service));
        self.on_tokio(method, tasks, move |body| {
            let info = current_call().expect("an async handler has a call");
            let (service, request) =
                (Arc::clone(&service), Incoming { body: body.into_shared(), info });
            async move { call(&service, request).await.map_or_else(|failure| failure, Into::into) }
        })
    }

    /// The same for a typed method, whose service takes and gives that method's values.
    #[must_use]
    #[track_caller]
    pub fn typed_service<Q, R, S>(
        self,
        method: Typed<Q, R, impl Decode<Q> + Encode<R>>,
        tasks: &Tasks,
        service: S,
    ) -> Self
    where
        Q: Send + 'static,
        R: 'static,
        S: Service<Q, Response = R, Error: Into<BoxError>> + Send + 'static,
        S::Future: Send,
    {
        let service = Arc::new(Mutex::new(service));
        self.on_tokio(method.method(), tasks, move |body| {
            let (service, request) = (Arc::clone(&service), method.decode_request(&body));
            async move {
                let outcome = async { call(&service, request?).await }.await;
                outcome.map_or_else(|failure| failure, |value| method.encode_reply(Ok(value)))
            }
        })
    }
}

async fn call<Q, S>(service: &Mutex<S>, request: Q) -> Result<S::Response, Reply<'static>>
where
    S: Service<Q, Error: Into<BoxError>>,
{
    let mut service = service.lock().await;
    let readiness = poll_fn(|cx| service.poll_ready(cx).map_err(Into::<BoxError>::into)).await;
    if let Err(error) = readiness {
        tracing::warn!(%error, "refusing a call: its service has failed to become ready");
        return Err(Reply::overloaded());
    }
    if crate::interest::is_too_late() {
        return Err(Reply::bare(packet_codec::wire::Status::EXPIRED));
    }
    let response = service.call(request);
    drop(service);
    response.await.map_err(|error| reply_of(error.into()))
}
