//! Where other threads and tasks leave things for an endpoint, and how they wake it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::Waker;
use std::time::Instant;

use hashbrown::HashMap;
use rondo_session::hub::Deferred;

use crate::metrics::Stamp;
use crate::{Context, Reply, RequestId};

/// What a mailbox holds.
#[derive(Debug)]
pub(crate) enum Mail {
    /// A deferred request, and its reply.
    Answer((Deferred, Stamp), Reply<'static>),
    #[cfg_attr(not(feature = "tokio"), expect(dead_code, reason = "only the async layer has any"))]
    Work(Arc<dyn Work>),
}

// An endpoint holds mail, and programs rely on its being unwind-safe. Work has its state behind locks.
impl std::panic::UnwindSafe for Mail {}
impl std::panic::RefUnwindSafe for Mail {}

/// Something to be done on the polling thread.
pub(crate) trait Work: std::fmt::Debug + Send + Sync {
    fn run(self: Arc<Self>, cx: &mut Context);
}

/// It holds at most one answer and one note of abandonment for each responder that is out, and one
/// piece of work for each async stream and method.
#[derive(Debug)]
pub(crate) struct Mailbox {
    mail: Mutex<Vec<Mail>>,
    has_mail: AtomicBool,
    /// Waking costs a system call, so it is done only for an endpoint that may be asleep.
    asleep: AtomicBool,
    /// The transport's, or else that of the task which polls the endpoint.
    waker: Mutex<Waker>,
    /// The requests whose callers have gone, and when, until they are answered.
    abandoned: Mutex<HashMap<RequestId, Instant>>,
    /// Spares everybody the lock while there is none.
    has_abandoned: AtomicBool,
    /// When the endpoint was dropped, which abandoned every request.
    closed_at: OnceLock<Instant>,
}

/// The crate's locks guard plain queues, which a panic elsewhere leaves sound.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Mailbox {
    pub(crate) fn new(waker: Waker) -> Self {
        let (mail, has_mail, abandoned, has_abandoned, closed_at) = Default::default();
        let (asleep, waker) = (true.into(), waker.into());
        Self { mail, has_mail, asleep, waker, abandoned, has_abandoned, closed_at }
    }

    pub(crate) fn abandon(&self, request: RequestId) {
        lock(&self.abandoned).insert(request, Instant::now());
        self.has_abandoned.store(true, Ordering::Release);
    }

    /// A request has been answered, abandoned or not.
    #[inline]
    pub(crate) fn forget(&self, request: RequestId) {
        if self.has_abandoned.load(Ordering::Relaxed) {
            let mut abandoned = lock(&self.abandoned);
            abandoned.remove(&request);
            if abandoned.is_empty() {
                *abandoned = HashMap::new();
                self.has_abandoned.store(false, Ordering::Relaxed);
            }
        }
    }

    pub(crate) fn abandoned_at(&self, request: RequestId) -> Option<Instant> {
        let has_any = self.has_abandoned.load(Ordering::Acquire);
        let at = has_any.then(|| lock(&self.abandoned).get(&request).copied());
        at.flatten().or(self.closed_at.get().copied())
    }

    pub(crate) fn close(&self) {
        self.closed_at.get_or_init(Instant::now);
        // Work refers back to the mailbox, so what is left here would never be freed.
        let left = std::mem::take(&mut *lock(&self.mail));
        drop(left);
    }

    pub(crate) fn post(&self, mail: Mail) {
        let mut waiting = lock(&self.mail);
        if self.closed_at.get().is_some() {
            return;
        }
        waiting.push(mail);
        // The first of a batch speaks for the rest.
        if waiting.len() == 1 {
            drop(waiting);
            self.ring();
        }
    }

    /// Has the endpoint polled once more before it sleeps, or wakes it.
    pub(crate) fn ring(&self) {
        // Sequential consistency with `fall_asleep`: one of the two sees the other's store.
        self.has_mail.store(true, Ordering::SeqCst);
        if self.asleep.swap(false, Ordering::SeqCst) {
            lock(&self.waker).wake_by_ref();
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Relaxed)
    }

    /// Swaps the mail into `empty`.
    pub(crate) fn collect(&self, empty: &mut Vec<Mail>) {
        self.has_mail.store(false, Ordering::SeqCst);
        std::mem::swap(&mut *lock(&self.mail), empty);
    }

    /// Asks to be woken by the next mail. Says whether there is none yet.
    pub(crate) fn fall_asleep(&self) -> bool {
        self.asleep.store(true, Ordering::SeqCst);
        !self.has_mail.load(Ordering::SeqCst)
    }

    /// Takes that request back, for an endpoint that something else has woken. It must make the request
    /// again before it sleeps.
    #[cfg(feature = "tokio")]
    #[inline]
    pub(crate) fn wake_up(&self) {
        self.asleep.store(false, Ordering::Relaxed);
    }

    /// Has mail wake a task, which needs no system call from within its runtime.
    #[cfg(feature = "tokio")]
    pub(crate) fn set_waker(&self, waker: &Waker) {
        lock(&self.waker).clone_from(waker);
    }
}
