//! Where tasks hand a node their orders, and fetch their calls' results.
//!
//! One lock guards both. The node's loop takes it twice for a whole batch, and a call twice.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Instant;

use slab::Slab;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::directory::ServerStatus;
use super::line::{Line, LineId};
use super::parcel::Parcel;
use super::stream::Pipe;
use crate::mailbox::{Mailbox, lock};
use crate::{App, CallError, CloseReason, ConnectError, Headers, Method, SessionStats, Stats};

pub(super) const STOPPED: CallError = CallError::Connect(ConnectError::ShuttingDown);

pub(super) type Outcome = Result<Parcel, CallError>;

/// Names a call, from its order until its result has been fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(pub(super) u32);

/// A call, or the opening of a stream.
pub(super) struct Call {
    pub(super) ticket: Ticket,
    pub(super) line: LineId,
    pub(super) method: Method,
    pub(super) request: Parcel,
    /// In place of the request. The call's result then says only that the stream has been opened.
    pub(super) stream: Option<Arc<Pipe>>,
    pub(super) deadline: Option<Instant>,
    pub(super) headers: Option<Arc<Headers>>,
    pub(super) waits_for_ready: bool,
    /// How often a channel has repeated it.
    pub(super) repeats: u8,
}

/// Where a reading goes. The permit is held until then even if nobody waits any more.
pub(super) struct Promise<T>(pub(super) oneshot::Sender<T>, pub(super) OwnedSemaphorePermit);

impl<T> Promise<T> {
    pub(super) fn keep(self, result: T) {
        drop(self.1);
        let _ = self.0.send(result);
    }
}

/// There are at most two for each permit, a few for each line, and a few besides.
pub(super) enum Order {
    Call(Call),
    /// In the place of a call that was given up before the loop saw it.
    Withdrawn(LineId, Ticket),
    Cancel(Ticket),
    Open(Arc<Line>),
    /// A channel's directory has news.
    Update(LineId),
    /// Somebody waits for a peer that has failed to come back.
    #[cfg(feature = "tower")]
    Revive(LineId),
    /// The line's last clone is gone.
    Release(LineId),
    Serve(Box<dyn App + Send>),
    SessionStats(LineId, Promise<Option<SessionStats>>),
    Servers(LineId, Promise<Vec<ServerStatus>>),
    Stats(Promise<Stats>),
    EndStreams,
    ShutDown,
    Abort,
}

enum Entry {
    /// Its order is, or was, at this place in the batch with this number.
    Waiting {
        batch: u32,
        place: u32,
        waker: Waker,
    },
    Done(Outcome),
    /// Nobody will fetch the result.
    Abandoned,
}

#[derive(Default)]
struct State {
    orders: Vec<Order>,
    /// How many batches of orders the loop has taken.
    batch: u32,
    entries: Slab<Entry>,
    is_closed: bool,
}

pub(super) struct Desk {
    state: Mutex<State>,
    /// Spares a spinning loop the lock.
    has_orders: AtomicBool,
    pub(super) mailbox: Arc<Mailbox>,
}

/// For tasks.
impl Desk {
    pub(super) fn new(mailbox: Arc<Mailbox>) -> Self {
        Self { state: Mutex::default(), has_orders: false.into(), mailbox }
    }

    /// Says whether the order was taken.
    pub(super) fn give(&self, order: Order) -> bool {
        let mut state = lock(&self.state);
        if state.is_closed {
            return false;
        }
        state.orders.push(order);
        self.announce(state);
        true
    }

    /// The first order of a batch speaks for the rest, and wakes the loop only if it may be asleep.
    #[inline]
    fn announce(&self, state: std::sync::MutexGuard<'_, State>) {
        if state.orders.len() == 1 {
            self.has_orders.store(true, Ordering::SeqCst);
            drop(state);
            self.mailbox.ring();
        }
    }

    /// Orders a call, unless the node has stopped.
    #[inline]
    pub(super) fn submit(&self, mut call: Call, waker: &Waker) -> Option<Ticket> {
        let (waker, mut state) = (waker.clone(), lock(&self.state));
        if state.is_closed {
            return None;
        }
        let (batch, place) = (state.batch, state.orders.len() as u32);
        let ticket = Ticket(state.entries.insert(Entry::Waiting { batch, place, waker }) as u32);
        call.ticket = ticket;
        state.orders.push(Order::Call(call));
        self.announce(state);
        Some(ticket)
    }

    /// Once this is ready, the ticket names nothing.
    #[inline]
    pub(super) fn poll_result(&self, Ticket(key): Ticket, waker: &Waker) -> Poll<Outcome> {
        let mut state = lock(&self.state);
        if let Entry::Waiting { waker: known, .. } = &mut state.entries[key as usize] {
            known.clone_from(waker);
            return Poll::Pending;
        }
        match state.entries.remove(key as usize) {
            Entry::Done(outcome) => Poll::Ready(outcome),
            _ => unreachable!("a ticket is not polled once it has been abandoned"),
        }
    }

    /// Cancels a call. Says whether the loop had yet to see it, so that it surely will not run.
    pub(super) fn cancel(&self, ticket: Ticket) -> bool {
        let mut state = lock(&self.state);
        let Entry::Waiting { batch, place, .. } = state.entries[ticket.0 as usize] else {
            return false;
        };
        if batch == state.batch
            && let Some(order) = state.orders.get_mut(place as usize)
            && let Order::Call(Call { line, ticket: own, .. }) = *order
            && own == ticket
        {
            // Its request is dropped outside the lock.
            let _call = std::mem::replace(order, Order::Withdrawn(line, ticket));
            drop(state);
            return true;
        }
        state.orders.push(Order::Cancel(ticket));
        self.announce(state);
        false
    }

    /// Nobody will fetch a call's result. The ticket then names nothing.
    pub(super) fn abandon(&self, Ticket(key): Ticket) {
        let mut state = lock(&self.state);
        let entry = std::mem::replace(&mut state.entries[key as usize], Entry::Abandoned);
        if matches!(entry, Entry::Done(_)) {
            state.entries.remove(key as usize);
        }
        drop(state);
    }
}

/// For the loop.
impl Desk {
    /// A poll forgets that the mailbox has rung, so ask this between a poll and a sleep.
    #[inline]
    pub(super) fn has_orders(&self) -> bool {
        self.has_orders.load(Ordering::SeqCst)
    }

    /// Swaps the orders into `empty`.
    pub(super) fn collect(&self, empty: &mut Vec<Order>) {
        let mut state = lock(&self.state);
        self.has_orders.store(false, Ordering::SeqCst);
        state.batch = state.batch.wrapping_add(1);
        std::mem::swap(&mut state.orders, empty);
    }

    /// Hands results over, and wakes those who wait for them. `wakers` is scratch space.
    pub(super) fn publish(&self, results: &mut Vec<(Ticket, Outcome)>, wakers: &mut Vec<Waker>) {
        let mut state = lock(&self.state);
        for (Ticket(key), outcome) in results.drain(..) {
            match std::mem::replace(&mut state.entries[key as usize], Entry::Done(outcome)) {
                Entry::Waiting { waker, .. } => wakers.push(waker),
                _ => _ = state.entries.remove(key as usize),
            }
        }
        drop(state);
        wakers.drain(..).for_each(Waker::wake);
    }

    /// Takes no more orders, and fails every call that has no result. However the loop has ended,
    /// nobody is then left waiting.
    pub(super) fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        let orders = std::mem::take(&mut state.orders);
        let waiting = state.entries.iter().filter(|(_, entry)| !matches!(entry, Entry::Done(_)));
        let unknown = CallError::SessionEnded { reason: CloseReason::Aborted, may_have_run: true };
        let mut errors: hashbrown::HashMap<_, _> =
            waiting.map(|(key, _)| (key as u32, unknown.clone())).collect();
        drop(state);
        for order in orders {
            match order {
                Order::Call(Call { ticket, .. }) | Order::Withdrawn(_, ticket) => {
                    errors.insert(ticket.0, STOPPED);
                }
                Order::Open(line) => line.room.close(),
                _ => {}
            }
        }
        let results = errors.into_iter().map(|(key, error)| (Ticket(key), Err(error)));
        self.publish(&mut results.collect(), &mut Vec::new());
    }
}
