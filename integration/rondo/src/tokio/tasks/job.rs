//! One request's async handler: its first poll, and the task that goes on from there.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use packet_codec::wire::Status;
use tokio::sync::OwnedSemaphorePermit;

use super::answer::{Answer, Form, ReplyStream};
use super::running::Place;
use crate::interest::Scope;
use crate::{Reply, Responder};

/// A handler's future. It is boxed so that it can move to a task after it has been polled.
pub(super) type Handling<F> = Pin<Box<Option<F>>>;

/// Starts handlers. One that ends at its first poll leaves its box to the next.
pub(super) struct Starter<F>(Option<Handling<F>>);

impl<F: Future<Output: Into<Answer>>> Starter<F> {
    pub(super) fn new() -> Self {
        Self(None)
    }

    /// Gives the handler's reply, or else its future, which must be polled again at once.
    #[inline]
    pub(super) fn start(
        &mut self,
        scope: &mut Scope,
        handler: impl FnOnce() -> F,
    ) -> Result<Answer, Handling<F>> {
        let mut handling = self.0.take().unwrap_or_else(|| Box::pin(None));
        let first_poll = || {
            handling.set(Some(handler()));
            let reply = poll_reply(&mut handling, &mut Context::from_waker(Waker::noop()));
            if reply.is_ready() {
                handling.set(None);
            }
            reply
        };
        match scope.run(|| catch_unwind(AssertUnwindSafe(first_poll))) {
            Ok(Poll::Ready(reply)) => {
                self.0 = Some(handling);
                Ok(reply)
            }
            Ok(Poll::Pending) => Err(handling),
            Err(_) => Ok(Reply::bare(Status::UNANSWERED).into()),
        }
    }
}

#[inline]
fn poll_reply<F: Future<Output: Into<Answer>>>(
    handling: &mut Handling<F>,
    cx: &mut Context<'_>,
) -> Poll<Answer> {
    handling
        .as_mut()
        .as_pin_mut()
        .expect("a handler is polled only until it ends")
        .poll(cx)
        .map(Into::into)
}

/// A deferred request, and what its handler holds until it is answered.
pub(super) struct Job {
    pub(super) permit: Option<OwnedSemaphorePermit>,
    pub(super) place: Option<Box<Place>>,
    /// Last, so that a dropped job has given its permit back before its caller hears.
    pub(super) responder: Responder,
}

impl Job {
    pub(super) fn answer(self, answer: Answer) {
        let Self { permit, place, responder } = self;
        match answer.0 {
            Form::Reply(reply) => {
                // Given back before the answer leaves, so that the caller's next call finds room.
                drop(permit);
                responder.reply(reply);
            }
            Form::Stream(produce) => {
                ReplyStream { produce, permit, aborts: place.is_some(), responder }.post();
            }
        }
    }

    /// The task of a handler that has to wait.
    pub(super) fn go_on<F: Future<Output: Into<Answer>>>(
        self,
        mut handling: Handling<F>,
    ) -> impl Future<Output = ()> {
        let (mut scope, mut job) = (self.responder.scope(), Some(self));
        poll_fn(move |cx| {
            if job
                .as_mut()
                .and_then(|job| job.place.as_mut())
                .is_some_and(|place| place.is_abandoned(cx))
            {
                return Poll::Ready(());
            }
            let reply = scope.run(|| poll_reply(&mut handling, cx));
            reply.map(|reply| job.take().map_or((), |job| job.answer(reply)))
        })
    }
}
