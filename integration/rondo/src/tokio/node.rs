//! The handle of an endpoint that runs on a thread of its own.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once};
use std::{fmt, io};

use rondo_session::congestion::Controller;
use tokio::sync::{Semaphore, watch};

use super::orders::{Order, Orders, Promise};
use super::{Client, driver};
use crate::{App, Endpoint, Stats, Transport};

/// How many readings of the stats may be asked for at once.
const READINGS: usize = 16;

/// An endpoint that runs on a thread of its own, where it serves an [`App`] and makes its
/// [`Client`]s' calls. Clones name the same one.
///
/// When the last clone and the last client are dropped, it [shuts down](Self::shut_down) in the
/// background. A client that its own app holds counts too.
#[derive(Clone)]
#[must_use = "a node shuts down when it is dropped"]
pub struct Node(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) orders: Arc<Orders>,
    /// How many calls each client may have open.
    pub(super) slots: usize,
    address: SocketAddr,
    serial: AtomicU64,
    readings: Arc<Semaphore>,
    shut_down: Once,
    abort: Once,
    /// The last stats, once the endpoint is gone. A panic drops the sender without them.
    stopped: watch::Receiver<Option<Stats>>,
}

/// A node's thread ended because its app panicked there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the endpoint's thread has ended, because a callback panicked on it")]
#[non_exhaustive]
pub struct Panicked;

impl Node {
    /// Moves an endpoint and its app to a new thread. `()` is the app of a pure client.
    ///
    /// The tags from 3 × 2⁶² up are the node's: the app's own calls must have lower ones.
    ///
    /// # Errors
    /// If the thread cannot be started.
    pub fn spawn<T: Transport, C: Controller>(
        endpoint: Endpoint<T, C>,
        app: impl App + Send + 'static,
    ) -> io::Result<Self>
    where
        Endpoint<T, C>: Send + 'static,
    {
        Self::spawn_with(endpoint, |_| app)
    }

    /// The same for an app whose async handlers make calls through this very node.
    ///
    /// # Errors
    /// If the thread cannot be started.
    pub fn spawn_with<T: Transport, C: Controller, A: App + Send + 'static>(
        endpoint: Endpoint<T, C>,
        make_app: impl FnOnce(&Self) -> A,
    ) -> io::Result<Self>
    where
        Endpoint<T, C>: Send + 'static,
    {
        let orders = Arc::new(Orders::new(Arc::clone(endpoint.0.host().mailbox())));
        let (stop, stopped) = watch::channel(None);
        let node = Self(Arc::new(Shared {
            orders: Arc::clone(&orders),
            slots: endpoint.0.settings().slots.into(),
            address: endpoint.local_addr(),
            serial: AtomicU64::new(0),
            readings: Arc::new(Semaphore::new(READINGS)),
            shut_down: Once::new(),
            abort: Once::new(),
            stopped,
        }));
        let (app, inbox) = (make_app(&node), driver::Inbox(orders));
        std::thread::Builder::new().name("rondo-endpoint".into()).spawn(move || {
            stop.send_replace(Some(driver::run(endpoint, app, inbox)));
        })?;
        Ok(node)
    }

    /// A client with a session of its own to `peer`. It connects for its first call.
    pub fn client(&self, peer: SocketAddr) -> Client {
        Client::on(self.clone(), peer)
    }

    /// The address that peers connect to.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.address
    }

    /// The endpoint's counters and gauges; once it has stopped, its last.
    ///
    /// # Errors
    /// If its thread has panicked.
    pub async fn stats(&self) -> Result<Stats, Panicked> {
        match self.read(Order::Stats).await {
            Some(stats) => Ok(stats),
            None => self.stopped().await,
        }
    }

    /// Starts to shut down, and gives a future that is [`stopped`](Self::stopped).
    ///
    /// Peers' new requests are refused at once. Those that are running finish, and until they have,
    /// clients can still call. Then clients' new calls are refused, the open ones finish, and the
    /// thread ends. To bound the time, follow a timeout with [`abort`](Self::abort).
    pub fn shut_down(&self) -> impl Future<Output = Result<Stats, Panicked>> + use<> {
        self.0.shut_down();
        self.stopped()
    }

    /// Ends every session at once, which fails the open calls in both directions, and gives a future
    /// that is [`stopped`](Self::stopped).
    pub fn abort(&self) -> impl Future<Output = Result<Stats, Panicked>> + use<> {
        self.0.abort.call_once(|| _ = self.0.orders.give(Order::Abort));
        self.stopped()
    }

    /// Waits until the endpoint is gone and its address is free, and gives its last stats. The future
    /// does not keep the node running.
    pub fn stopped(&self) -> impl Future<Output = Result<Stats, Panicked>> + use<> {
        let mut stopped = self.0.stopped.clone();
        async move {
            stopped.wait_for(Option::is_some).await.ok().and_then(|last| *last).ok_or(Panicked)
        }
    }

    /// Asks the thread for a reading, unless it has stopped.
    pub(super) async fn read<T>(&self, order: impl FnOnce(Promise<T>) -> Order) -> Option<T> {
        let permit = Arc::clone(&self.0.readings).acquire_owned().await.ok()?;
        let (promise, reading) = Promise::new(permit);
        self.0.orders.give(order(promise));
        reading.await.ok()
    }
}

impl Shared {
    /// A number that no other client or call of this node has.
    pub(super) fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    fn shut_down(&self) {
        self.shut_down.call_once(|| _ = self.orders.give(Order::ShutDown));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.shut_down();
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.0.address).finish()
    }
}
