//! Finding a call's service.

use std::any::Any;
use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use hashbrown::HashMap;
use rondo::tokio::BoxError;
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::service::Routes;
use tower::{Service, ServiceExt};

pub(super) type Responding =
    Pin<Box<dyn Future<Output = Result<http::Response<Body>, Infallible>> + Send>>;
pub(super) type Entry = Box<dyn Fn(http::Request<Body>) -> Responding + Send + Sync>;

/// A [server](crate::Server)'s services, as its layers wrap them: what `Routes` is in tonic.
#[derive(Clone, Debug)]
pub struct Services(Arc<Table>);

/// One lookup by name is several times quicker than `Routes`, which is a router for any HTTP request.
#[derive(Default)]
pub(super) struct Table {
    by_name: HashMap<&'static str, Entry>,
    routes: Option<Routes>,
}

impl Table {
    #[track_caller]
    pub(super) fn add<S, B>(&mut self, service: S)
    where
        S: Service<http::Request<Body>, Response = http::Response<B>, Error = Infallible>,
        S: NamedService + Clone + Send + Sync + 'static,
        S::Future: Send,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let entry: Entry = Box::new(move |request| {
            let mut service = service.clone();
            // A generated server is always ready, and its future is boxed already.
            match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Ok(())) => erase(service.call(request)),
                Poll::Pending => erase(service.oneshot(request)),
            }
        });
        assert!(
            self.by_name.insert(S::NAME, entry).is_none(),
            "the service {} is added twice",
            S::NAME
        );
    }

    #[track_caller]
    pub(super) fn set_routes(&mut self, routes: Routes) {
        assert!(
            self.routes.replace(routes.prepare()).is_none(),
            "the server has routes already: put all in one `Routes`"
        );
    }
}

#[inline]
fn erase<F, B>(response: F) -> Responding
where
    F: Future<Output = Result<http::Response<B>, Infallible>> + Send + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let mut response = Some(response);
    let boxed = <dyn Any>::downcast_mut::<Option<Responding>>(&mut response).and_then(Option::take);
    boxed.unwrap_or_else(|| {
        let response = response.expect("only a boxed future has been taken");
        Box::pin(async { Ok(response.await?.map(Body::new)) })
    })
}

impl Services {
    pub(super) fn new(table: Table) -> Self {
        Self(Arc::new(table))
    }

    #[inline]
    pub(super) fn respond(&self, request: http::Request<Body>) -> Responding {
        let name = request.uri().path().strip_prefix('/').filter(|_| !self.0.by_name.is_empty());
        let name = name.and_then(|path| path.split_once('/'));
        match (name.and_then(|(name, _)| self.0.by_name.get(name)), &self.0.routes) {
            (Some(entry), _) => entry(request),
            // It is always ready.
            (None, Some(routes)) => Box::pin(routes.clone().call(request)),
            (None, None) => Box::pin(std::future::ready(Ok(Status::unimplemented("").into_http()))),
        }
    }
}

impl<B> Service<http::Request<B>> for Services
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Responding;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Responding {
        self.respond(request.map(Body::new))
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.by_name.keys()).entries(&self.routes).finish()
    }
}
