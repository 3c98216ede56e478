//! Letting a handler that has no `Context` ask who its caller is, and whether that still waits.

use std::cell::RefCell;
use std::sync::Arc;

use crate::responder::Mailbox;
use crate::{Identity, RequestId};

thread_local! {
    static CURRENT: RefCell<Interest> = const { RefCell::new(Interest { request: None, identity: None }) };
}

/// Whether the caller of the running handler still waits. It does not once it has cancelled, timed
/// out or lost its session, so a long job can look now and then, and stop early.
///
/// It speaks of the job of [`Workers`](crate::Workers), or the async handler, that calls it.
/// Anywhere else it is `true`.
///
/// ```
/// use rondo::{AppError, Method, Router, Workers};
///
/// let router = Router::new().on_workers(Method(1), &Workers::new(4, 64)?, |pages| {
///     for page in pages.chunks(4096) {
///         if !rondo::is_awaited() {
///             return Err(AppError::new(1, "nobody will read this"));
///         }
///         // Work on the page.
///     }
///     Ok("done")
/// });
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn is_awaited() -> bool {
    let abandoned_at = CURRENT.try_with(|current| {
        current
            .borrow()
            .request
            .as_ref()
            .and_then(|(request, mailbox)| mailbox.abandoned_at(*request))
    });
    abandoned_at.ok().flatten().is_none()
}

/// Who the caller of the running handler has proved to be, under TLS.
///
/// It speaks of the job of [`Workers`](crate::Workers), the async handler or the typed handler that
/// calls it. Anywhere else it is `None`: other handlers ask [`Context`](crate::Context::identity).
pub fn peer_identity() -> Option<Arc<Identity>> {
    CURRENT.try_with(|current| current.borrow().identity.clone()).ok().flatten()
}

/// What a handler can ask about.
pub(crate) struct Interest {
    /// A deferred request, and where its endpoint tells of callers that have gone.
    request: Option<(RequestId, Arc<Mailbox>)>,
    identity: Option<Arc<Identity>>,
}

impl Interest {
    pub(crate) fn new(
        request: Option<(RequestId, Arc<Mailbox>)>,
        identity: Option<Arc<Identity>>,
    ) -> Self {
        Self { request, identity }
    }

    /// Runs some of the request's handler.
    pub(crate) fn scope<T>(&mut self, handler: impl FnOnce() -> T) -> T {
        /// Swaps back, also after a panic.
        struct Swapped<'a>(&'a mut Interest);
        impl Drop for Swapped<'_> {
            fn drop(&mut self) {
                self.0.swap_with_current();
            }
        }
        self.swap_with_current();
        let _swapped = Swapped(self);
        handler()
    }

    fn swap_with_current(&mut self) {
        CURRENT.with_borrow_mut(|current| std::mem::swap(current, self));
    }
}
