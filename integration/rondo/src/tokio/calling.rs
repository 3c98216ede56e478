//! The future of one call.
//!
//! It is written by hand, and keeps all that is rare behind one pointer. Nested `async` functions
//! would copy the request and the result at each level, which cost as much as the call itself.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use rondo_session::hub::{Cause, Message as Repr};
use tokio::time::{Sleep, sleep};

use super::desk::{Extras, STOPPED, Ticket};
use super::handle::Handle;
use super::line::Room;
use super::parcel::SHORT;
use super::results::NoReply;
use super::stream::{Pipe, Received, Receiver};
use crate::{CallError, Message, Method, Refusal};

/// How long after a deadline the node may take to say whether the request has left. If its thread
/// is stuck in a handler, or gone after a `fork`, the call counts as one that may have run.
const GRACE: Duration = Duration::from_millis(20);
const EXPIRED: CallError = CallError::DeadlineExceeded { may_have_run: false };

/// A call that is ordered when it is first polled, and cancelled if it is dropped.
pub(super) struct Calling<'a> {
    handle: &'a Handle,
    /// Until it is ordered.
    request: Message<'a>,
    rare: Option<Box<Rare>>,
    ticket: Option<Ticket>,
    method: Method,
}

/// What a call needs if it has options, or has to wait for room.
#[derive(Default)]
struct Rare {
    extras: Extras,
    room: Option<Room>,
    waiting: Option<Pin<Box<dyn Future<Output = Option<Room>> + Send + Sync>>>,
    /// For its deadline, and once it is cancelled for the [`GRACE`] after that.
    timer: Option<Pin<Box<Sleep>>>,
    is_cancelled: bool,
}

impl<'a> Calling<'a> {
    #[inline(always)]
    pub(super) fn new(handle: &'a Handle, method: Method, request: Message<'a>) -> Self {
        Self::inheriting(handle, method, request, handle.inherited_deadline())
    }

    #[inline(always)]
    pub(super) fn inheriting(
        handle: &'a Handle,
        method: Method,
        request: Message<'a>,
        inherited: Option<Instant>,
    ) -> Self {
        let deadline = handle.deadline(inherited);
        let rare =
            (deadline.is_some() || handle.headers.is_some()).then(|| Rare::of(handle, deadline));
        Self { handle, request, rare, ticket: None, method }
    }

    /// It opens a stream, and its result says only that it has.
    pub(super) fn for_stream(mut self, pipe: Arc<Pipe>) -> Self {
        self.rare.get_or_insert_default().extras.stream = Some(pipe);
        self
    }

    /// It has its room already.
    #[cfg(feature = "tower")]
    pub(super) fn with_room(mut self, room: Option<Room>) -> Self {
        self.rare.get_or_insert_default().room = room;
        self
    }

    /// Takes room for the call, and has its request in a buffer of its own unless it is short.
    #[inline(never)]
    fn poll_prepared(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        let line = self.handle.line();
        let room = match self
            .rare
            .as_mut()
            .and_then(|rare| rare.room.take())
            .or_else(|| Room::try_take(line))
        {
            Some(room) => room,
            None => {
                let rare = self.rare.get_or_insert_default();
                if rare.extras.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                    return Poll::Ready(Err(EXPIRED));
                }
                let waiting =
                    rare.waiting.get_or_insert_with(|| Box::pin(Room::take(Arc::clone(line))));
                match waiting.as_mut().poll(cx) {
                    Poll::Ready(room) => room.ok_or(STOPPED)?,
                    Poll::Pending => return rare.poll_timer(cx).map(|()| Err(EXPIRED)),
                }
            }
        };
        self.rare.iter_mut().for_each(|rare| rare.waiting = None);
        if self.request.len() > SHORT {
            let owned = std::mem::take(&mut self.request).try_into_owned();
            self.request = owned.ok_or(CallError::Refused(Refusal::WouldBlock))?;
        }
        room.hand_over();
        Poll::Ready(Ok(()))
    }

    #[inline(never)]
    fn poll_deadline(&mut self, ticket: Ticket, cx: &mut Context<'_>) -> Poll<CallError> {
        let Some(rare) = &mut self.rare else { return Poll::Pending };
        loop {
            ready!(rare.poll_timer(cx));
            if std::mem::replace(&mut rare.is_cancelled, true) {
                return Poll::Ready(CallError::DeadlineExceeded { may_have_run: true });
            } else if self.handle.desk().cancel(ticket) {
                return Poll::Ready(EXPIRED);
            }
            // Only the node knows whether any of the request has left.
            rare.timer = Some(Box::pin(sleep(GRACE)));
        }
    }

    #[inline(never)]
    fn give_up(&mut self, ticket: Ticket) {
        if !self.rare.as_ref().is_some_and(|rare| rare.is_cancelled) {
            self.handle.desk().cancel(ticket);
        }
        self.handle.desk().abandon(ticket);
    }
}

impl Rare {
    /// A deadline that is only inherited gets no timer, as the runtime may have none. The node keeps it
    /// once the call has room.
    fn of(handle: &Handle, deadline: Option<Instant>) -> Box<Self> {
        let patience =
            handle.timeout.and(deadline).map(|at| at.saturating_duration_since(Instant::now()));
        Box::new(Self {
            extras: Extras { stream: None, deadline, headers: handle.headers.clone() },
            timer: patience.map(|patience| Box::pin(sleep(patience))),
            ..Self::default()
        })
    }

    fn poll_timer(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(cx))
    }
}

impl Calling<'_> {
    /// `of_reply` and `of_stream` make the result of each kind of answer.
    #[inline(always)]
    fn poll_answer<T>(
        &mut self,
        cx: &mut Context<'_>,
        of_reply: impl FnOnce(Message<'static>) -> T,
        of_stream: impl FnOnce(Receiver) -> Result<T, CallError>,
    ) -> Poll<Result<T, CallError>> {
        let (handle, desk) = (self.handle, self.handle.desk());
        let ticket = if let Some(ticket) = self.ticket {
            if let Poll::Ready(outcome) = desk.poll_result(ticket, cx.waker()) {
                self.ticket = None;
                let outcome = outcome.map(|reply| of_reply(Message(Repr::Owned(reply))));
                return Poll::Ready(outcome.or_else(|other| match *other {
                    // Only its own timer can have cancelled a call that is still awaited.
                    NoReply::Error(CallError::Cancelled { may_have_run }) => {
                        Err(CallError::DeadlineExceeded { may_have_run })
                    }
                    NoReply::Error(error) => Err(error),
                    NoReply::Stream(stream) => of_stream(stream),
                }));
            }
            ticket
        } else {
            let is_plain = self.rare.is_none() && self.request.len() <= SHORT;
            if !(is_plain && handle.line().try_take_permit()) {
                ready!(self.poll_prepared(cx))?;
            }
            let extras = self.rare.as_mut().and_then(|rare| rare.extras.take());
            self.ticket = desk.submit(
                (handle.line().id, self.method, handle.waits_for_ready),
                &mut self.request,
                extras,
                cx.waker(),
            );
            // A short request has been copied. Freed now, its buffer is still in the cache for the next.
            self.request = Message::default();
            self.ticket.ok_or(STOPPED)?
        };
        if self.rare.is_some() { self.poll_deadline(ticket, cx).map(Err) } else { Poll::Pending }
    }

    /// The same call, for a caller that also takes a stream.
    #[inline(always)]
    pub(super) fn or_subscription(mut self) -> impl Future<Output = Result<Received, CallError>> {
        poll_fn(move |cx| {
            self.poll_answer(cx, Received::Reply, |stream| Ok(Received::Stream(stream)))
        })
    }
}

impl Future for Calling<'_> {
    type Output = Result<Message<'static>, CallError>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let unwanted = |_| Err(CallError::bad_reply(Cause::UnwantedStream));
        self.get_mut().poll_answer(cx, |reply| reply, unwanted)
    }
}

impl Drop for Calling<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.give_up(ticket);
        }
    }
}
