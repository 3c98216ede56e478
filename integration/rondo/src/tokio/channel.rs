//! Async calls to whichever of several servers is best placed to take them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::calling::Calling;
use super::desk::Order;
use super::directory::{Directory, Resolving};
use super::handle::Handle;
use super::line::Target;
use super::{ChannelConfig, Node, Received, Receiver, Sender, ServerStatus};
use crate::codec::{Decode, Encode};
use crate::{CallError, Headers, Message, Method, OpenError, Typed};

/// Async calls to a set of servers that are alike. Apart from the following it is like a
/// [`Client`](super::Client), and its clones share their sessions.
///
/// - **Balancing.** It keeps a session with each address of each name. A call goes to the server with
///   the fewest of the channel's calls and streams open, unless it is [sticky](ChannelConfig::sticky).
/// - **Failures.** It leaves out servers that are dead, refusing or draining, and takes each back once
///   it answers again.
/// - **Checks.** Before it calls a server that has been silent for a while, it checks that the server
///   still knows the session. So a restart costs a round trip, and not a call.
/// - **Repeats.** It repeats only a call that surely did not run, because its server was closing,
///   gone or overloaded. It never repeats a stream.
/// - **Failing fast.** Once every server is known to be down, a call tries them once more, and fails
///   with [`CallError::Unavailable`] within 100 ms, unless it [waits](Self::wait_for_ready).
///
/// ```
/// use rondo::tokio::{Channel, Node};
/// use rondo::{Method, Router};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let servers = [Node::bind("127.0.0.1:0")?, Node::bind("127.0.0.1:0")?];
/// for server in &servers {
///     server.serve(Router::new().inline(Method(1), |cx, request, body| cx.reply(request, body)));
/// }
/// let channel = Channel::new(servers.iter().map(Node::local_addr))?;
/// servers[0].shut_down().await?;
/// assert_eq!(*channel.call(Method(1), "hello").await?, *b"hello");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Channel {
    pub(super) handle: Handle,
    resolving: Arc<Resolving>,
}

impl Channel {
    /// A channel with a [node](Node::bind) of its own, and the default settings. A server is an
    /// address, or a name with a port.
    ///
    /// # Errors
    /// If the socket cannot be made.
    ///
    /// # Panics
    /// Outside a runtime with I/O and timers.
    pub fn new(servers: impl IntoIterator<Item: ToString>) -> Result<Self, OpenError> {
        Ok(Node::bind("[::]:0").or_else(|_| Node::bind("0.0.0.0:0"))?.channel(servers))
    }

    #[track_caller]
    pub(super) fn on(node: Node, servers: Vec<String>, config: ChannelConfig) -> Self {
        let (room, directory) = (config.max_calls.max(1), Arc::new(Directory::new(config)));
        let handle = Handle::new(node, Target::Servers(Arc::clone(&directory)), room);
        let resolving = Resolving::start(directory, handle.node().shared_desk(), handle.line().id);
        resolving.set_names(servers);
        Self { handle, resolving: Arc::new(resolving) }
    }

    /// Replaces the servers, for all clones. The sessions with those that stay are kept, and the calls
    /// that are open at the others finish.
    pub fn set_servers(&self, servers: impl IntoIterator<Item: ToString>) {
        self.resolving.set_names(servers.into_iter().map(|name| name.to_string()).collect());
    }

    /// A clone whose calls wait while no server is available, until their deadline if they have one.
    #[must_use]
    pub fn wait_for_ready(&self) -> Self {
        self.changed(|handle| handle.waits_for_ready = true)
    }

    /// As [`Client::with_timeout`](super::Client::with_timeout). Repeats count towards it.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        self.changed(|handle| handle.timeout = Some(timeout))
    }

    /// A clone whose calls and streams have these headers, in place of any others.
    #[must_use]
    pub fn with_headers(&self, headers: Headers) -> Self {
        self.changed(|handle| *handle = handle.with_headers(headers))
    }

    /// A clone that inherits no deadline, for calls that must go on after a request has expired.
    #[must_use]
    pub fn without_inherited_deadline(&self) -> Self {
        self.changed(|handle| handle.inherits_deadline = false)
    }

    fn changed(&self, change: impl FnOnce(&mut Handle)) -> Self {
        let mut clone = self.clone();
        change(&mut clone.handle);
        clone
    }

    /// Makes a call. It starts when the future is first polled.
    ///
    /// # Errors
    /// If the call fails, no server is available, or the node is shutting down.
    #[inline]
    pub async fn call<'a>(
        &self,
        method: Method,
        request: impl Into<Message<'a>>,
    ) -> Result<Message<'static>, CallError> {
        Calling::new(&self.handle, method, request.into()).await
    }

    /// As [`Client::call_or_subscribe`](super::Client::call_or_subscribe). It is repeated as a call is.
    ///
    /// # Errors
    /// As for [`call`](Self::call).
    #[inline]
    pub async fn call_or_subscribe<'a>(
        &self,
        method: Method,
        request: impl Into<Message<'a>>,
    ) -> Result<Received, CallError> {
        Calling::new(&self.handle, method, request.into()).or_subscription().await
    }

    /// [`call`](Self::call) for a typed method.
    ///
    /// # Errors
    /// If the call fails, or the reply is not an `R`.
    pub async fn call_typed<Q, R>(
        &self,
        method: Typed<Q, R, impl Encode<Q> + Decode<R>>,
        request: &Q,
    ) -> Result<R, CallError> {
        let request = method.encode_request(request)?;
        method.decode_reply(&self.call(method.method(), request).await?)
    }

    /// As [`Client::open_stream`](super::Client::open_stream). The stream stays with its server.
    ///
    /// # Errors
    /// If no server is available, or the one that is chosen takes no streams.
    pub async fn open_stream(&self, method: Method) -> Result<(Sender, Receiver), CallError> {
        self.handle.open_stream(method).await
    }

    /// Opens a stream on which this side sends only `request`.
    ///
    /// # Errors
    /// As for [`open_stream`](Self::open_stream), or if the request is too long.
    pub async fn subscribe<'a>(
        &self,
        method: Method,
        request: impl Into<Message<'a>>,
    ) -> Result<Receiver, CallError> {
        self.handle.subscribe(method, request.into()).await
    }

    /// What it knows of each server. There is none once the node has stopped.
    pub async fn servers(&self) -> Vec<ServerStatus> {
        let order = |promise| Order::Servers(self.handle.line().id, promise);
        self.node().read(order).await.unwrap_or_default()
    }

    /// The node that makes its calls.
    pub fn node(&self) -> &Node {
        self.handle.node()
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channel").field("timeout", &self.handle.timeout).finish_non_exhaustive()
    }
}
