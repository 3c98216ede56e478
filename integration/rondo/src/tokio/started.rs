//! A short call that is ordered at once, for `rondo-grpc`.
//!
//! A tower service's future cannot borrow its request or its channel. To box an `async` block that owns
//! both takes two allocations and several copies, which cost more than the call does.

use std::task::{Context, Poll, Waker, ready};

use rondo_session::hub::Message as Repr;

use super::desk::Ticket;
use super::parcel::SHORT;
use super::results::NoReply;
use super::{Channel, Received};
use crate::{CallError, Message, Method};

/// A call on the channel in `C`, whose caller also takes a stream. It is cancelled if it is dropped.
#[doc(hidden)]
#[derive(Debug)]
pub struct Started<C: AsRef<Channel>> {
    channel: C,
    /// Until the result has been fetched.
    ticket: Option<Ticket>,
}

impl<C: AsRef<Channel> + Clone> Started<C> {
    /// Orders a call, unless it needs what only [`Channel::call_or_subscribe`] does: to wait for room, to
    /// keep a long request, to have a deadline or headers, or to say that the node has stopped.
    #[inline(always)]
    pub fn try_new(channel: &C, method: Method, request: &[u8]) -> Option<Self> {
        let handle = &channel.as_ref().handle;
        let has_options = handle.timeout.is_some()
            || handle.headers.is_some()
            || handle.inherited_deadline().is_some();
        if has_options || request.len() > SHORT || !handle.line().try_take_permit() {
            return None;
        }
        let order = (handle.line().id, method, handle.waits_for_ready);
        let ticket = handle.desk().submit(order, &mut request.into(), None, Waker::noop())?;
        Some(Self { channel: channel.clone(), ticket: Some(ticket) })
    }

    /// # Panics
    /// If it has been ready before.
    #[inline(always)]
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Received, CallError>> {
        let ticket = self.ticket.expect("a call is polled only until it ends");
        let outcome = ready!(self.channel.as_ref().handle.desk().poll_result(ticket, cx.waker()));
        self.ticket = None;
        Poll::Ready(match outcome {
            Ok(reply) => Ok(Received::Reply(Message(Repr::Owned(reply)))),
            Err(other) => match *other {
                NoReply::Error(error) => Err(error),
                NoReply::Stream(stream) => Ok(Received::Stream(stream)),
            },
        })
    }
}

impl<C: AsRef<Channel>> Drop for Started<C> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            let desk = self.channel.as_ref().handle.desk();
            desk.cancel(ticket);
            desk.abandon(ticket);
        }
    }
}
