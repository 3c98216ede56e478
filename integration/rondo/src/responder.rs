//! Answering a request later, from any thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;

use packet_codec::wire::Status;
use rondo_session::hub::{self, Deferred};

use crate::{Reply, SessionId};

/// Names a deferred request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(pub(crate) hub::RequestId);

impl RequestId {
    /// The session that the request came on.
    pub fn session(self) -> SessionId {
        SessionId(self.0.session())
    }
}

/// The duty to answer a deferred request. It can move to another thread.
///
/// Dropping it answers with [`CallError::Unanswered`](crate::CallError::Unanswered).
#[derive(Debug)]
#[must_use = "dropping a responder fails its call"]
pub struct Responder {
    id: RequestId,
    /// `None` once answered.
    pending: Option<(Deferred, Arc<Mailbox>)>,
}

impl Responder {
    pub(crate) fn new(deferred: Deferred, mailbox: Arc<Mailbox>) -> Self {
        Self { id: RequestId(deferred.id()), pending: Some((deferred, mailbox)) }
    }

    /// The request, as [`Event::Abandoned`](crate::Event::Abandoned) names it.
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// Answers, and wakes the endpoint. On the polling thread,
    /// [`Context::respond`](crate::Context::respond) is cheaper.
    pub fn reply<'a>(mut self, reply: impl Into<Reply<'a>>) {
        self.post(reply.into().into_owned());
    }

    /// Takes the duty over, if it is that of the endpoint with this mailbox.
    pub(crate) fn take_if_for(&mut self, mailbox: &Arc<Mailbox>) -> Option<Deferred> {
        self.pending.take_if(|(_, own)| Arc::ptr_eq(own, mailbox)).map(|(deferred, _)| deferred)
    }

    fn post(&mut self, reply: Reply<'static>) {
        if let Some((deferred, mailbox)) = self.pending.take() {
            mailbox.post((deferred, reply));
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.post(Reply::bare(Status::UNANSWERED));
    }
}

/// A deferred request, and its reply.
pub(crate) type Answer = (Deferred, Reply<'static>);

/// Where other threads leave answers. It holds at most one for each responder that is out.
#[derive(Debug)]
pub(crate) struct Mailbox {
    answers: Mutex<Vec<Answer>>,
    has_mail: AtomicBool,
    /// Waking costs a system call, so it is done only for an endpoint that may be asleep.
    asleep: AtomicBool,
    waker: Waker,
}

impl Mailbox {
    pub(crate) fn new(waker: Waker) -> Self {
        Self { answers: Mutex::default(), has_mail: false.into(), asleep: true.into(), waker }
    }

    fn post(&self, answer: Answer) {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner).push(answer);
        self.ring();
    }

    /// Has the endpoint polled once more before it sleeps, or wakes it.
    pub(crate) fn ring(&self) {
        // Sequential consistency with `fall_asleep`: one of the two sees the other's store.
        self.has_mail.store(true, Ordering::SeqCst);
        if self.asleep.swap(false, Ordering::SeqCst) {
            self.waker.wake_by_ref();
        }
    }

    #[inline(always)]
    pub(crate) fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Relaxed)
    }

    /// Swaps the answers into `empty`.
    pub(crate) fn collect(&self, empty: &mut Vec<Answer>) {
        self.has_mail.store(false, Ordering::SeqCst);
        std::mem::swap(&mut *self.answers.lock().unwrap_or_else(PoisonError::into_inner), empty);
    }

    /// Asks to be woken by the next answer. Says whether there is none yet.
    pub(crate) fn fall_asleep(&self) -> bool {
        self.asleep.store(true, Ordering::SeqCst);
        !self.has_mail.load(Ordering::SeqCst)
    }
}
