//! Async calls to one peer.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use super::calling::Calling;
use super::desk::Order;
use super::handle::Handle;
use super::{Node, Received, Receiver, Sender};
use crate::codec::{Decode, Encode};
use crate::{CallError, Endpoint, Headers, Message, Method, OpenError, SessionStats, Typed};

/// Async calls to one peer. Clones share one session, and any task or thread can use them.
///
/// - **Connecting.** The first call connects. When the session ends, the calls that are open fail
///   with its reason, and the next call connects again. No call is ever repeated.
/// - **Back-pressure.** A call that finds the session's slots or the request budget used up waits
///   for its turn. The node holds at most [`slots`](crate::Config::slots) calls for a client; the rest
///   wait in their futures.
/// - **Cancelling.** A call's future can be dropped at any point. That cancels the call, which may
///   or may not have run.
/// - **Deadlines.** A call that [a handler](crate::current_call) makes inherits the deadline of that
///   handler's request, and is not started once that has passed.
///
/// Dropping the last clone closes the session, once its streams have ended.
#[derive(Clone)]
pub struct Client {
    pub(super) handle: Handle,
    pub(super) peer: SocketAddr,
}

impl Client {
    /// A client on a kernel socket and a thread of its own, with the default settings. Within a
    /// runtime, one of [`Node::bind`] is faster.
    ///
    /// # Errors
    /// If the socket or the thread cannot be made.
    pub fn new(peer: SocketAddr) -> Result<Self, OpenError> {
        let any: IpAddr = match peer.ip().to_canonical() {
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        Ok(Node::spawn(Endpoint::bind((any, 0))?, ())?.client(peer))
    }

    /// A clone whose calls fail with [`CallError::DeadlineExceeded`] unless they complete within
    /// `timeout`, any wait for room included. So do its streams. It needs a runtime with timers.
    ///
    /// Unlike a timeout around the future, this tells whether the call may have run, and the peer
    /// does not start a call that it could not end in time.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        let mut clone = self.clone();
        clone.handle.timeout = Some(timeout);
        clone
    }

    /// A clone whose calls and streams have these headers, in place of any others.
    #[must_use]
    pub fn with_headers(&self, headers: Headers) -> Self {
        Self { handle: self.handle.with_headers(headers), peer: self.peer }
    }

    /// A clone that inherits no deadline, for calls that must go on after a request has expired.
    #[must_use]
    pub fn without_inherited_deadline(&self) -> Self {
        let mut clone = self.clone();
        clone.handle.inherits_deadline = false;
        clone
    }

    /// Makes a call. It starts when the future is first polled.
    ///
    /// # Errors
    /// If the call fails, or the node is shutting down.
    #[inline]
    pub async fn call<'a>(
        &self,
        method: Method,
        request: impl Into<Message<'a>>,
    ) -> Result<Message<'static>, CallError> {
        Calling::new(&self.handle, method, request.into()).await
    }

    /// Makes a call that its handler may [answer with a stream](super::Answer::stream). If that gives
    /// a reply, this costs no more than [`call`](Self::call).
    ///
    /// # Errors
    /// As for `call`.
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

    /// Opens a stream, on which both sides can send. It does not wait for the handler: if that
    /// refuses the stream, the halves say so.
    ///
    /// # Errors
    /// If no session opens, or the peer takes no streams.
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

    /// The address that it calls.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// The node that makes its calls.
    pub fn node(&self) -> &Node {
        self.handle.node()
    }

    /// Its session's counters and gauges, while it has one.
    pub async fn stats(&self) -> Option<SessionStats> {
        self.node().read(|promise| Order::SessionStats(self.handle.line().id, promise)).await?
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("peer", &self.peer)
            .field("timeout", &self.handle.timeout)
            .finish_non_exhaustive()
    }
}
