//! What tasks ask of a node's thread, and the queue between them.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::responder::Mailbox;
use crate::{CallError, Message, Method, SessionStats, Stats};

pub(super) type Outcome = Result<Message<'static>, CallError>;

/// Names a client and its clones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ClientId(pub(super) u64);

/// Where a result goes. The permit is held until then even if nobody waits any more, which is what
/// bounds the queue and the thread's tables.
pub(super) struct Promise<T> {
    pub(super) sender: oneshot::Sender<T>,
    pub(super) permit: OwnedSemaphorePermit,
}

impl<T> Promise<T> {
    pub(super) fn new(permit: OwnedSemaphorePermit) -> (Self, oneshot::Receiver<T>) {
        let (sender, receiver) = oneshot::channel();
        (Self { sender, permit }, receiver)
    }

    pub(super) fn keep(self, result: T) {
        // The permit first, so that whoever sees the result finds room for another call.
        drop(self.permit);
        let _ = self.sender.send(result);
    }
}

pub(super) struct Call {
    pub(super) method: Method,
    pub(super) request: Message<'static>,
    pub(super) promise: Promise<Outcome>,
    pub(super) deadline: Option<Arc<Deadline>>,
}

/// What a client and the node's thread share of a call with a timeout, so that the client can give
/// up without the thread.
pub(super) struct Deadline {
    at: Option<std::time::Instant>,
    is_claimed: AtomicBool,
}

impl Deadline {
    pub(super) fn after(time_left: Duration) -> Arc<Self> {
        Arc::new(Self {
            at: std::time::Instant::now().checked_add(time_left),
            is_claimed: false.into(),
        })
    }

    pub(super) fn time_left(&self) -> Duration {
        self.at.map_or(Duration::MAX, |at| at.saturating_duration_since(std::time::Instant::now()))
    }

    /// The thread claims the call to start it, and the client to withdraw it. Says whether the
    /// other has not.
    pub(super) fn claim(&self) -> bool {
        !self.is_claimed.swap(true, Ordering::AcqRel)
    }

    /// The thread could not start the call after all.
    pub(super) fn release(&self) {
        self.is_claimed.store(false, Ordering::Release);
    }
}

/// There are at most two for each permit, one for each client, and three besides.
pub(super) enum Order {
    Call {
        client: ClientId,
        peer: SocketAddr,
        tag: u64,
        call: Call,
    },
    Cancel {
        client: ClientId,
        tag: u64,
    },
    /// The client's last clone is gone.
    Release(ClientId),
    SessionStats(ClientId, Promise<Option<SessionStats>>),
    Stats(Promise<Stats>),
    ShutDown,
    Abort,
}

pub(super) struct Orders {
    /// `None` once the thread takes no more.
    queue: Mutex<Option<Vec<Order>>>,
    /// Spares a spinning thread the lock.
    has_orders: AtomicBool,
    mailbox: Arc<Mailbox>,
}

impl Orders {
    pub(super) fn new(mailbox: Arc<Mailbox>) -> Self {
        Self { queue: Mutex::new(Some(Vec::new())), has_orders: false.into(), mailbox }
    }

    /// Says whether the order was taken.
    pub(super) fn give(&self, order: Order) -> bool {
        let mut guard = self.lock();
        let Some(queue) = guard.as_mut() else { return false };
        queue.push(order);
        // The first of a batch speaks for the rest, and wakes the thread only if it may be asleep.
        if queue.len() == 1 {
            self.has_orders.store(true, Ordering::SeqCst);
            drop(guard);
            self.mailbox.ring();
        }
        true
    }

    /// Swaps the orders into `empty`. A poll forgets that the mailbox rang, so this must come
    /// between a poll and the wait that follows it.
    pub(super) fn collect(&self, empty: &mut Vec<Order>) {
        if self.has_orders.load(Ordering::SeqCst)
            && let Some(queue) = self.lock().as_mut()
        {
            self.has_orders.store(false, Ordering::SeqCst);
            std::mem::swap(queue, empty);
        }
    }

    /// Takes no more, and gives those that were waiting.
    pub(super) fn close(&self) -> Vec<Order> {
        self.lock().take().unwrap_or_default()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Vec<Order>>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
