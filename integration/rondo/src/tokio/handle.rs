//! What a client and a channel have in common: a line to their node, and the options of their calls.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::desk::{Call, Desk, Order, Outcome, STOPPED, Ticket};
use super::line::{Line, LineId, Target};
use super::parcel::Parcel;
use super::stream::Pipe;
use super::{Node, Receiver, Sender};
use crate::interest::with_current;
use crate::{CallError, Headers, Message, Method, Refusal};

/// How long after a deadline the node may take to say whether the request has left. If its thread
/// is stuck in a handler, or gone after a `fork`, the call counts as one that may have run.
const GRACE: Duration = Duration::from_millis(20);
const EXPIRED: CallError = CallError::DeadlineExceeded { may_have_run: false };

#[derive(Clone)]
pub(super) struct Handle {
    owner: Arc<Owner>,
    pub(super) timeout: Option<Duration>,
    pub(super) headers: Option<Arc<Headers>>,
    pub(super) inherits_deadline: bool,
    pub(super) waits_for_ready: bool,
}

/// Tells the node when a line's last clone has gone.
struct Owner {
    node: Node,
    line: Arc<Line>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.node.desk().give(Order::Release(self.line.id));
    }
}

impl Handle {
    /// `room` is how many calls the node holds for it.
    pub(super) fn new(node: Node, target: Target, room: usize) -> Self {
        let (id, room) = (LineId(node.next_serial()), room.min(Semaphore::MAX_PERMITS));
        let line =
            Arc::new(Line { id, target, room: Semaphore::new(room), outage: Default::default() });
        if !node.desk().give(Order::Open(Arc::clone(&line))) {
            line.room.close();
        }
        let owner = Arc::new(Owner { node, line });
        Self {
            owner,
            timeout: None,
            headers: None,
            inherits_deadline: true,
            waits_for_ready: false,
        }
    }

    pub(super) fn node(&self) -> &Node {
        &self.owner.node
    }

    pub(super) fn line(&self) -> &Arc<Line> {
        &self.owner.line
    }

    pub(super) fn with_headers(&self, headers: Headers) -> Self {
        Self { headers: (!headers.is_empty()).then(|| Arc::new(headers)), ..self.clone() }
    }

    /// That of a call which starts now.
    #[inline]
    pub(super) fn deadline(&self) -> Option<Instant> {
        let own = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let inherited = with_current(|handler| handler.info.deadline()).flatten();
        own.into_iter().chain(inherited.filter(|_| self.inherits_deadline)).min()
    }

    /// How long to wait for the node. The node keeps every deadline itself, so an inherited one
    /// needs no timer of a runtime that may have none.
    fn patience(&self, deadline: Option<Instant>) -> Option<Duration> {
        self.timeout.and(deadline).map(|at| at.saturating_duration_since(Instant::now()))
    }

    #[inline]
    pub(super) async fn call(
        &self,
        method: Method,
        request: Message<'_>,
    ) -> Result<Message<'static>, CallError> {
        let deadline = self.deadline();
        let permit = match self.line().room.try_acquire() {
            Ok(permit) => permit,
            Err(_) => Box::pin(self.wait_for_room(deadline)).await?,
        };
        let call = self.order(method, request, deadline)?;
        permit.forget();
        self.submit(call).await.map(Parcel::into_message)
    }

    pub(super) async fn open_stream(
        &self,
        method: Method,
    ) -> Result<(Sender, Receiver), CallError> {
        let deadline = self.deadline();
        let permit = self.wait_for_room(deadline).await?;
        let pipe = Pipe::new(Arc::clone(&self.node().desk().mailbox), true);
        let halves = (Sender::new(Arc::clone(&pipe)), Receiver::new(Arc::clone(&pipe)));
        let call = Call { stream: Some(pipe), ..self.order(method, Message::default(), deadline)? };
        permit.forget();
        self.submit(call).await.map(|_| halves)
    }

    pub(super) async fn subscribe(
        &self,
        method: Method,
        request: Message<'_>,
    ) -> Result<Receiver, CallError> {
        let (mut sender, receiver) = self.open_stream(method).await?;
        match sender.send(request).await {
            // If the handler has answered already, the receiver tells how.
            Ok(()) | Err(CallError::StreamEnded) => sender.close(),
            Err(error) => return Err(error),
        }
        Ok(receiver)
    }

    async fn wait_for_room(
        &self,
        deadline: Option<Instant>,
    ) -> Result<SemaphorePermit<'_>, CallError> {
        let acquiring = self.line().room.acquire();
        match self.patience(deadline) {
            Some(patience) => timeout(patience, acquiring).await.or(Err(EXPIRED))?,
            None => acquiring.await,
        }
        .or(Err(STOPPED))
    }

    #[inline]
    pub(super) fn order(
        &self,
        method: Method,
        request: Message<'_>,
        deadline: Option<Instant>,
    ) -> Result<Call, CallError> {
        Ok(Call {
            ticket: Ticket(0),
            line: self.line().id,
            method,
            request: Parcel::of(request).ok_or(CallError::Refused(Refusal::WouldBlock))?,
            stream: None,
            deadline,
            headers: self.headers.clone(),
            waits_for_ready: self.waits_for_ready,
            repeats: 0,
        })
    }

    /// A permit must have been taken for the call. The node gives it back.
    #[inline]
    pub(super) async fn submit(&self, call: Call) -> Outcome {
        let (desk, patience) = (self.node().desk(), self.patience(call.deadline));
        let mut pending = Pending { desk, call: Some(call), ticket: None, is_cancelled: false };
        let Some(patience) = patience else { return poll_fn(|cx| pending.poll(cx)).await };
        Box::pin(pending.within(patience)).await
    }
}

/// A call that is ordered when it is first polled, and cancelled if it is dropped.
struct Pending<'a> {
    desk: &'a Desk,
    call: Option<Call>,
    ticket: Option<Ticket>,
    is_cancelled: bool,
}

impl Pending<'_> {
    #[inline]
    fn poll(&mut self, cx: &mut std::task::Context<'_>) -> Poll<Outcome> {
        if let Some(ticket) = self.ticket {
            let outcome = std::task::ready!(self.desk.poll_result(ticket, cx.waker()));
            self.ticket = None;
            return Poll::Ready(outcome);
        }
        self.ticket = self.call.take().and_then(|call| self.desk.submit(call, cx.waker()));
        if self.ticket.is_some() { Poll::Pending } else { Poll::Ready(Err(STOPPED)) }
    }

    /// Says whether the call surely will not run.
    fn cancel(&mut self) -> bool {
        let ticket = self.ticket.filter(|_| !std::mem::replace(&mut self.is_cancelled, true));
        ticket.is_some_and(|ticket| self.desk.cancel(ticket))
    }

    async fn within(&mut self, patience: Duration) -> Outcome {
        if let Ok(outcome) = timeout(patience, poll_fn(|cx| self.poll(cx))).await {
            return outcome;
        } else if self.cancel() {
            return Err(EXPIRED);
        }
        // Only the node knows whether any of the request has left.
        match timeout(GRACE, poll_fn(|cx| self.poll(cx))).await {
            Ok(Err(CallError::Cancelled { may_have_run })) => {
                Err(CallError::DeadlineExceeded { may_have_run })
            }
            Ok(outcome) => outcome,
            Err(_) => Err(CallError::DeadlineExceeded { may_have_run: true }),
        }
    }
}

impl Drop for Pending<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.cancel();
            self.desk.abandon(ticket);
        }
    }
}
