//! Where tasks hand a node their orders, and fetch their calls' results.
//!
//! One lock guards both. The node's loop takes it twice for a whole batch, and a call twice.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::directory::ServerStatus;
use super::line::{Line, LineId};
use super::parcel::{Parcel, SHORT};
use super::results::{Entries, Outcome, Results};
use super::stream::Pipe;
use crate::mailbox::{Mailbox, lock};
use crate::{
    App, CallError, CloseReason, ConnectError, Headers, Message, Method, SessionStats, Stats,
};

pub(super) const STOPPED: CallError = CallError::Connect(ConnectError::ShuttingDown);

/// So few tasks are woken one by one in any case.
const FEW: usize = 2;

/// Names a call, from its order until its result has been fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(pub(super) u32);

/// A call, or the opening of a stream.
pub(super) struct Call {
    pub(super) ticket: Ticket,
    pub(super) line: LineId,
    pub(super) method: Method,
    pub(super) request: Parcel,
    pub(super) waits_for_ready: bool,
    /// How often a channel has repeated it.
    pub(super) repeats: u8,
    pub(super) extras: Option<Box<Extras>>,
}

/// What most calls lack, and so would only make each order longer to move.
#[derive(Default)]
pub(super) struct Extras {
    /// In place of the request. The call's result then says only that the stream has been opened.
    pub(super) stream: Option<Arc<Pipe>>,
    pub(super) deadline: Option<Instant>,
    pub(super) headers: Option<Arc<Headers>>,
}

impl Call {
    #[inline]
    pub(super) fn is_stream(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.stream.is_some())
    }

    pub(super) fn time_left(&self) -> Option<Duration> {
        Some(self.extras.as_ref()?.deadline?.saturating_duration_since(Instant::now()))
    }
}

impl Extras {
    /// Those that there are, if any.
    pub(super) fn take(&mut self) -> Option<Box<Self>> {
        let has_any = self.stream.is_some() || self.deadline.is_some() || self.headers.is_some();
        has_any.then(|| Box::new(std::mem::take(self)))
    }
}

/// The orders that the loop takes at one time.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) orders: Vec<Order>,
    /// Their short requests.
    pub(super) bytes: Vec<u8>,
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

#[derive(Default)]
struct State {
    next: Batch,
    /// How many batches of orders the loop has taken.
    batch: u32,
    entries: Entries,
    /// Those who have their results, and wait to be woken by the first who fetches one.
    unwoken: Vec<Waker>,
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
        state.next.orders.push(order);
        self.announce(state);
        true
    }

    /// The first order of a batch speaks for the rest, and wakes the loop only if it may be asleep.
    #[inline]
    fn announce(&self, state: MutexGuard<'_, State>) {
        if state.next.orders.len() == 1 {
            self.has_orders.store(true, Ordering::SeqCst);
            drop(state);
            self.mailbox.ring();
        }
    }

    /// Orders a call, unless the node has stopped. Unless its request is short, that must be owned.
    #[inline(always)]
    pub(super) fn submit(
        &self,
        (line, method, waits_for_ready): (LineId, Method, bool),
        request: &mut Message<'_>,
        extras: Option<Box<Extras>>,
        waker: &Waker,
    ) -> Option<Ticket> {
        let (waker, mut state) = (waker.clone(), lock(&self.state));
        if state.is_closed {
            return None;
        }
        let (batch, place) = (state.batch, state.next.orders.len() as u32);
        let ticket = state.entries.open((batch, place), waker);
        let Batch { orders, bytes } = &mut state.next;
        let order = |request| {
            Order::Call(Call { ticket, line, method, request, waits_for_ready, repeats: 0, extras })
        };
        if request.len() <= SHORT {
            let range = bytes.len() as u32..(bytes.len() + request.len()) as u32;
            bytes.extend_from_slice(request);
            // `push` would build it on the stack and copy it, which stalls on the stores just made.
            orders.extend(std::iter::once_with(|| order(Parcel::InBatch(range))));
        } else {
            orders.push(order(Parcel::Held(std::mem::take(request).into_owned())));
        }
        self.announce(state);
        Some(ticket)
    }

    /// Once this is ready, the ticket names nothing.
    #[inline(always)]
    pub(super) fn poll_result(&self, ticket: Ticket, waker: &Waker) -> Poll<Outcome> {
        let mut state = lock(&self.state);
        let Some(outcome) = state.entries.fetch(ticket, waker) else { return Poll::Pending };
        if !state.unwoken.is_empty() {
            wake_unwoken(state);
        }
        Poll::Ready(outcome)
    }

    /// Cancels a call. Says whether the loop had yet to see it, so that it surely will not run.
    pub(super) fn cancel(&self, ticket: Ticket) -> bool {
        let mut state = lock(&self.state);
        let Some((batch, place)) = state.entries.order_of(ticket) else { return false };
        if batch == state.batch
            && let Some(order) = state.next.orders.get_mut(place as usize)
            && let Order::Call(Call { line, ticket: own, .. }) = *order
            && own == ticket
        {
            // Its request is dropped outside the lock.
            let _call = std::mem::replace(order, Order::Withdrawn(line, ticket));
            drop(state);
            return true;
        }
        state.next.orders.push(Order::Cancel(ticket));
        self.announce(state);
        false
    }

    /// Nobody will fetch a call's result. The ticket then names nothing.
    pub(super) fn abandon(&self, ticket: Ticket) {
        lock(&self.state).entries.abandon(ticket);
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
    pub(super) fn collect(&self, empty: &mut Batch) {
        let mut state = lock(&self.state);
        self.has_orders.store(false, Ordering::SeqCst);
        state.batch = state.batch.wrapping_add(1);
        std::mem::swap(&mut state.next, empty);
    }

    /// Hands results over, and wakes those who wait for them. `wakers` is scratch space.
    ///
    /// To wake a task from outside its runtime can take a system call and a switch of threads, where
    /// from inside it takes a few stores. So if it `delegates`, it wakes only one, and the first task
    /// to fetch a result wakes the rest. It says whether it has left them any, and the loop must then
    /// soon [wake those that remain](Self::wake_unwoken).
    pub(super) fn publish(
        &self,
        results: &mut Results,
        wakers: &mut Vec<Waker>,
        delegates: bool,
    ) -> bool {
        let mut state = lock(&self.state);
        state.entries.finish(results, wakers);
        let has_delegated = delegates && wakers.len() > FEW;
        if has_delegated {
            state.unwoken.extend(wakers.drain(1..));
        }
        drop(state);
        wakers.drain(..).for_each(Waker::wake);
        has_delegated
    }

    /// The one that was woken may belong to a task that is busy, or that polls it no more.
    pub(super) fn wake_unwoken(&self) {
        wake_unwoken(lock(&self.state));
    }

    /// Takes no more orders, and fails every call that has no result. However the loop has ended,
    /// nobody is then left waiting.
    pub(super) fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        let orders = std::mem::take(&mut state.next.orders);
        let unknown = CallError::SessionEnded { reason: CloseReason::Aborted, may_have_run: true };
        let mut errors: hashbrown::HashMap<_, _> =
            state.entries.unfinished().map(|ticket| (ticket.0, unknown.clone())).collect();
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
        let mut results = Results::default();
        errors.into_iter().for_each(|(ticket, error)| results.push_error(Ticket(ticket), error));
        self.publish(&mut results, &mut Vec::new(), false);
        self.wake_unwoken();
    }
}

#[inline(never)]
fn wake_unwoken(mut state: MutexGuard<'_, State>) {
    let wakers = std::mem::take(&mut state.unwoken);
    drop(state);
    wakers.into_iter().for_each(Waker::wake);
}
