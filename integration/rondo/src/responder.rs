//! Answering a request later, from any thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::Waker;
use std::time::Instant;

use hashbrown::HashMap;
use packet_codec::wire::Status;
use rondo_session::hub::{self, Deferred};

use crate::interest::Interest;
use crate::{Identity, Reply, SessionId};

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
    identity: Option<Arc<Identity>>,
}

impl Responder {
    pub(crate) fn new(
        deferred: Deferred,
        mailbox: Arc<Mailbox>,
        identity: Option<Arc<Identity>>,
    ) -> Self {
        Self { id: RequestId(deferred.id()), pending: Some((deferred, mailbox)), identity }
    }

    /// The request, as [`Event::Abandoned`](crate::Event::Abandoned) names it.
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// Who its caller has proved to be, under TLS.
    pub fn identity(&self) -> Option<&Arc<Identity>> {
        self.identity.as_ref()
    }

    /// Whether its caller still waits, as far as the endpoint has heard. If not, any work on the
    /// request is wasted.
    pub fn is_awaited(&self) -> bool {
        self.abandoned_at().is_none()
    }

    pub(crate) fn abandoned_at(&self) -> Option<Instant> {
        self.pending.as_ref()?.1.abandoned_at(self.id)
    }

    /// What lets a handler ask these things, with no responder at hand.
    pub(crate) fn interest(&self) -> Interest {
        let request = self.pending.as_ref().map(|(_, mailbox)| (self.id, Arc::clone(mailbox)));
        Interest::new(request, self.identity.clone())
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

/// Where other threads leave answers, and learn which are no longer wanted. It holds at most one of
/// each for each responder that is out.
#[derive(Debug)]
pub(crate) struct Mailbox {
    answers: Mutex<Vec<Answer>>,
    has_mail: AtomicBool,
    /// Waking costs a system call, so it is done only for an endpoint that may be asleep.
    asleep: AtomicBool,
    waker: Waker,
    /// The requests whose callers have gone, and when, until they are answered.
    abandoned: Mutex<HashMap<RequestId, Instant>>,
    /// Spares everybody the lock while there is none.
    has_abandoned: AtomicBool,
    /// When the endpoint was dropped, which abandoned every request.
    closed_at: OnceLock<Instant>,
}

impl Mailbox {
    pub(crate) fn new(waker: Waker) -> Self {
        let (answers, has_mail, abandoned, has_abandoned, closed_at) = Default::default();
        Self { answers, has_mail, asleep: true.into(), waker, abandoned, has_abandoned, closed_at }
    }

    fn abandoned(&self) -> MutexGuard<'_, HashMap<RequestId, Instant>> {
        self.abandoned.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn abandon(&self, request: RequestId) {
        self.abandoned().insert(request, Instant::now());
        self.has_abandoned.store(true, Ordering::Release);
    }

    /// A request has been answered, abandoned or not.
    #[inline]
    pub(crate) fn forget(&self, request: RequestId) {
        if self.has_abandoned.load(Ordering::Relaxed) {
            let mut abandoned = self.abandoned();
            abandoned.remove(&request);
            if abandoned.is_empty() {
                *abandoned = HashMap::new();
                self.has_abandoned.store(false, Ordering::Relaxed);
            }
        }
    }

    pub(crate) fn abandoned_at(&self, request: RequestId) -> Option<Instant> {
        let has_any = self.has_abandoned.load(Ordering::Acquire);
        let at = has_any.then(|| self.abandoned().get(&request).copied());
        at.flatten().or(self.closed_at.get().copied())
    }

    pub(crate) fn close(&self) {
        self.closed_at.get_or_init(Instant::now);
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

    #[cfg_attr(not(debug_assertions), inline(always))]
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
