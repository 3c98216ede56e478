//! Answering a request later, from any thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;

use packet_codec::wire::Status;

use crate::{Reply, SessionId};

/// Names a deferred request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId {
    pub(crate) session: SessionId,
    pub(crate) slot: u16,
    pub(crate) ticket: u64,
}

impl RequestId {
    /// The session that the request came on.
    pub fn session(self) -> SessionId {
        self.session
    }
}

/// The duty to answer a deferred request. It can move to another thread.
///
/// Dropping it answers with [`CallError::Unanswered`](crate::CallError::Unanswered).
#[derive(Debug)]
#[must_use = "dropping a responder fails its call"]
pub struct Responder {
    pub(crate) id: RequestId,
    /// The request's bytes, which count against the budget until it is answered.
    pub(crate) charge: u32,
    /// `None` once answered.
    pub(crate) mailbox: Option<Arc<Mailbox>>,
}

impl Responder {
    /// The request, as [`Event::Abandoned`](crate::Event::Abandoned) names it.
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// Answers, and wakes the endpoint. On the polling thread,
    /// [`Context::respond`](crate::Context::respond) is cheaper.
    pub fn reply<'a>(mut self, reply: impl Into<Reply<'a>>) {
        self.post(reply.into().into_owned());
    }

    fn post(&mut self, reply: Reply<'static>) {
        if let Some(mailbox) = self.mailbox.take() {
            mailbox.post(Letter { id: self.id, charge: self.charge, reply });
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.post(Reply::bare(Status::UNANSWERED));
    }
}

#[derive(Debug)]
pub(crate) struct Letter {
    pub(crate) id: RequestId,
    pub(crate) charge: u32,
    pub(crate) reply: Reply<'static>,
}

/// Where other threads leave answers. It holds at most one for each responder that is out.
#[derive(Debug)]
pub(crate) struct Mailbox {
    letters: Mutex<Vec<Letter>>,
    has_mail: AtomicBool,
    /// Waking costs a system call, so it is done only for an endpoint that may be asleep.
    asleep: AtomicBool,
    waker: Waker,
}

impl Mailbox {
    pub(crate) fn new(waker: Waker) -> Self {
        Self { letters: Mutex::default(), has_mail: false.into(), asleep: true.into(), waker }
    }

    fn post(&self, letter: Letter) {
        self.letters.lock().unwrap_or_else(PoisonError::into_inner).push(letter);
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

    /// Swaps the letters into `empty`.
    pub(crate) fn collect(&self, empty: &mut Vec<Letter>) {
        self.has_mail.store(false, Ordering::SeqCst);
        std::mem::swap(&mut *self.letters.lock().unwrap_or_else(PoisonError::into_inner), empty);
    }

    /// Asks to be woken by the next letter. Says whether there is none yet.
    pub(crate) fn fall_asleep(&self) -> bool {
        self.asleep.store(true, Ordering::SeqCst);
        !self.has_mail.load(Ordering::SeqCst)
    }
}
