//! Async calls to one peer.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use super::Node;
use super::orders::{Call, ClientId, Deadline, Order, Outcome, Promise};
use super::relay::FIRST_TAG;
use crate::{
    CallError, CloseReason, ConnectError, Endpoint, Message, Method, OpenError, Refusal,
    SessionStats,
};

const STOPPED: CallError = CallError::Connect(ConnectError::ShuttingDown);
/// How long after a deadline the node's thread may take to say whether the request has left. If it
/// is stuck in a handler, or gone after a `fork`, the call counts as one that may have run.
const GRACE: Duration = Duration::from_millis(20);

/// Async calls to one peer. Clones share one session, and any task or thread can use them.
///
/// - **Connecting.** The first call connects. When the session ends, the calls that are open fail
///   with its reason, and the next call connects again. No call is ever repeated.
/// - **Back-pressure.** A call that finds the session's slots or the request budget used up waits
///   for its turn. The node holds at most [`slots`](crate::Config::slots) calls for a client; the rest
///   wait in their futures.
/// - **Cancelling.** A call's future can be dropped at any point. That cancels the call, which may
///   or may not have run.
///
/// Dropping the last clone closes the session.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    timeout: Option<Duration>,
}

struct Shared {
    node: Node,
    id: ClientId,
    peer: SocketAddr,
    /// Never closed: a node that stops gives every permit back, and then refuses the orders.
    room: Arc<Semaphore>,
}

impl Client {
    /// A client on a kernel socket and a thread of its own, with the default settings. To share
    /// those among several peers, or to choose them, use [`Node::client`].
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

    pub(super) fn on(node: Node, peer: SocketAddr) -> Self {
        let (id, room) = (ClientId(node.0.next_serial()), Arc::new(Semaphore::new(node.0.slots)));
        Self { shared: Arc::new(Shared { node, id, peer, room }), timeout: None }
    }

    /// A clone whose calls fail with [`CallError::DeadlineExceeded`] unless they complete within
    /// `timeout`, any wait for room included. It needs a runtime with timers.
    ///
    /// Unlike a timeout around the future, this tells whether the call may have run, and the peer
    /// does not start a call that it could not end in time.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { shared: Arc::clone(&self.shared), timeout: Some(timeout) }
    }

    /// Makes a call. It starts when the future is first polled.
    ///
    /// # Errors
    /// If the call fails, or the node is shutting down.
    pub async fn call<'a>(
        &self,
        method: Method,
        request: impl Into<Message<'a>>,
    ) -> Result<Message<'static>, CallError> {
        let deadline = self.deadline();
        let permit = until(deadline, self.reserve()).await;
        let permit = permit.ok_or(CallError::DeadlineExceeded { may_have_run: false })??;
        self.call_reserved(permit, method, request.into(), deadline).await
    }

    /// The address that it calls.
    pub fn peer(&self) -> SocketAddr {
        self.shared.peer
    }

    /// The node that makes its calls.
    pub fn node(&self) -> &Node {
        &self.shared.node
    }

    /// Its session's counters and gauges, while it has one.
    pub async fn stats(&self) -> Option<SessionStats> {
        self.node().read(|promise| Order::SessionStats(self.shared.id, promise)).await?
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        Instant::now().checked_add(self.timeout?)
    }

    /// Waits for room for one call.
    pub(super) fn reserve(
        &self,
    ) -> impl Future<Output = Result<OwnedSemaphorePermit, CallError>> + use<> {
        let room = Arc::clone(&self.shared.room);
        async { room.acquire_owned().await.map_err(|_| STOPPED) }
    }

    pub(super) async fn call_reserved(
        &self,
        permit: OwnedSemaphorePermit,
        method: Method,
        request: Message<'_>,
        deadline: Option<Instant>,
    ) -> Outcome {
        let Shared { node, id: client, peer, .. } = &*self.shared;
        let request = request.try_into_owned().ok_or(CallError::Refused(Refusal::WouldBlock))?;
        let shared =
            deadline.map(|at| Deadline::after(at.saturating_duration_since(Instant::now())));
        let (promise, mut outcome) = Promise::new(permit);
        let (tag, call) = (
            FIRST_TAG + node.0.next_serial(),
            Call { method, request, promise, deadline: shared.clone() },
        );
        if !node.0.orders.give(Order::Call { client: *client, peer: *peer, tag, call }) {
            return Err(STOPPED);
        }

        let cancel = CancelOnDrop { client: &self.shared, tag };
        let outcome = match until(deadline, &mut outcome).await {
            Some(outcome) => {
                std::mem::forget(cancel);
                outcome
            }
            None => {
                let is_withdrawn = shared.is_some_and(|deadline| deadline.claim());
                drop(cancel);
                if is_withdrawn {
                    return Err(CallError::DeadlineExceeded { may_have_run: false });
                }
                // Only the endpoint knows whether any of the request has left.
                let unknown = Err(CallError::DeadlineExceeded { may_have_run: true });
                timeout(GRACE, outcome).await.unwrap_or(Ok(unknown))
            }
        };
        match outcome {
            Ok(Err(CallError::Cancelled { may_have_run })) => {
                Err(CallError::DeadlineExceeded { may_have_run })
            }
            Ok(outcome) => outcome,
            // The thread panicked.
            Err(_) => {
                Err(CallError::SessionEnded { reason: CloseReason::Aborted, may_have_run: true })
            }
        }
    }
}

/// The future's output, unless the deadline comes first.
async fn until<F: Future>(deadline: Option<Instant>, future: F) -> Option<F::Output> {
    match deadline {
        Some(deadline) => timeout_at(deadline, future).await.ok(),
        None => Some(future.await),
    }
}

struct CancelOnDrop<'a> {
    client: &'a Shared,
    tag: u64,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.client.node.0.orders.give(Order::Cancel { client: self.client.id, tag: self.tag });
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.node.0.orders.give(Order::Release(self.id));
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("peer", &self.shared.peer)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
