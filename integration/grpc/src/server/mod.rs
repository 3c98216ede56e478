//! Serving generated services.

mod call;
#[cfg(feature = "tls")]
mod certificates;
mod services;
mod stack;
mod upload;

use std::convert::Infallible;
use std::future::pending;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select;
use rondo::tokio::{BoxError, Node};
use rondo::{Config, Endpoint, OpenError, Router};
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::service::Routes;
use tower::layer::util::{Identity, Stack};
use tower::{Layer, Service};

use self::call::Serving;
pub use self::services::Services;
use self::services::Table;
use crate::{Error, settings};

/// What takes the place of tonic's `Server`. Each call runs in the runtime that starts it, and is
/// dropped when its caller cancels it, times out or goes away.
#[derive(Debug)]
#[must_use]
pub struct Server<L = Identity> {
    config: Config,
    timeout: Option<Duration>,
    services: Table,
    layer: L,
}

impl Server {
    /// A server with the default settings, and no services.
    pub fn builder() -> Self {
        Self {
            config: settings::for_server(),
            timeout: None,
            services: Table::default(),
            layer: Identity::new(),
        }
    }
}

impl<L> Server<L> {
    /// Changes Rondo's own settings. They start from its defaults, but with 32,768 `slots`, and a
    /// `max_message` of just over 4 MiB. That does not limit gRPC's messages, as longer ones are streamed,
    /// but a lower one would.
    pub fn configure(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(&mut self.config);
        self
    }

    /// Takes only TLS. If `tls` trusts any CA, callers must have a certificate, which services find in
    /// `Request::peer_certs`.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: rondo_tls::Tls) -> Self {
        self.config.tls = Some(tls.into());
        self
    }

    /// Fails a call whose response has not begun within `timeout`. A stream can then go on for any time.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Wraps all the services in a tower layer. As in tonic, the first that is added is the outermost.
    pub fn layer<Inner>(self, layer: Inner) -> Server<Stack<Inner, L>> {
        let Self { config, timeout, services, layer: outer } = self;
        Server { config, timeout, services, layer: Stack::new(layer, outer) }
    }

    /// Adds a generated server, or one that is wrapped in interceptors or layers.
    ///
    /// # Panics
    /// If one of that name has been added.
    #[track_caller]
    pub fn add_service<S, B>(mut self, service: S) -> Self
    where
        S: Service<http::Request<Body>, Response = http::Response<B>, Error = Infallible>,
        S: NamedService + Clone + Send + Sync + 'static,
        S::Future: Send,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.services.add(service);
        self
    }

    /// The same, if there is one.
    #[track_caller]
    pub fn add_optional_service<S, B>(self, service: Option<S>) -> Self
    where
        S: Service<http::Request<Body>, Response = http::Response<B>, Error = Infallible>,
        S: NamedService + Clone + Send + Sync + 'static,
        S::Future: Send,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        service.into_iter().fold(self, Self::add_service)
    }

    /// Gives `routes` the calls that are for none of the other services. They take a little longer to
    /// find their service than those do.
    ///
    /// # Panics
    /// If it has routes already.
    #[track_caller]
    pub fn add_routes(mut self, routes: Routes) -> Self {
        self.services.set_routes(routes);
        self
    }
}

impl<L, S, B> Server<L>
where
    L: Layer<Services, Service = S>,
    S: Service<http::Request<Body>, Response = http::Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    /// Serves on a UDP address. If the future is dropped, the server shuts down in the background.
    ///
    /// # Errors
    /// If the address cannot be bound.
    pub async fn serve(self, address: SocketAddr) -> Result<(), Error> {
        self.serve_with_shutdown(address, pending()).await
    }

    /// Serves until `signal` completes. It then refuses new calls as not run, and waits for those that
    /// are open, streams too.
    ///
    /// # Errors
    /// If the address cannot be bound.
    pub async fn serve_with_shutdown(
        self,
        address: SocketAddr,
        signal: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let node = self.bind(address)?;
        select(pin!(signal), pin!(node.stopped())).await;
        node.shut_down().await?;
        Ok(())
    }

    /// Starts to serve, until the node is shut down or dropped. The node knows its port and its stats,
    /// and can end streams that would keep a shutdown waiting.
    ///
    /// # Errors
    /// If the address cannot be bound.
    ///
    /// # Panics
    /// Outside a runtime with I/O.
    #[track_caller]
    pub fn bind(self, address: impl ToSocketAddrs) -> Result<Node, Error> {
        let node = Node::spawn_task(Endpoint::bind_with(address, self.config.clone())?)
            .map_err(OpenError::from)?;
        node.serve(self.into_router(Router::new(), Some(node.local_addr())));
        Ok(node)
    }

    /// Adds the services to a router, for an endpoint of your own: one on DPDK, on a thread of its own,
    /// or with methods that are not gRPC's. That endpoint's settings hold, not this server's.
    ///
    /// # Panics
    /// Outside a runtime, if the router serves [`METHOD`](crate::METHOD), or if this server has TLS: the
    /// endpoint must be given that.
    #[track_caller]
    pub fn mount(self, router: Router) -> Router {
        assert!(
            self.config.tls.is_none(),
            "a mounted server cannot turn TLS on: set it in the endpoint's `Config`"
        );
        self.into_router(router, None)
    }

    #[track_caller]
    fn into_router(self, router: Router, local_addr: Option<SocketAddr>) -> Router {
        let stack = stack::of(self.layer.layer(Services::new(self.services)), self.timeout);
        Serving::new(stack, local_addr).mount(router)
    }
}
