//! Letting a handler that has no `Context` ask about its call, and whether its caller still waits.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::mailbox::Mailbox;
use crate::{CallInfo, Identity, RequestId};

thread_local! {
    static CURRENT: RefCell<Option<Interest>> = const { RefCell::new(None) };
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
    with_current(|interest| {
        interest.watch.as_ref().is_none_or(|watch| match watch {
            Watch::Request(request, mailbox) => mailbox.abandoned_at(*request).is_none(),
            Watch::Stream(has_ended) => !has_ended.load(Ordering::Relaxed),
        })
    })
    .unwrap_or(true)
}

/// Who the caller of the running handler has proved to be, under TLS.
///
/// It speaks of the job of [`Workers`](crate::Workers), the async handler or the typed handler that
/// calls it. Anywhere else it is `None`: other handlers ask [`Context`](crate::Context::identity).
pub fn peer_identity() -> Option<Arc<Identity>> {
    with_current(|interest| interest.info.identity().cloned())?
}

/// The address, the headers and the deadline of the running handler's caller.
///
/// It speaks of the same handlers as [`peer_identity`], and not of the tasks or threads that they
/// start: hand those the value.
pub fn current_call() -> Option<CallInfo> {
    with_current(|interest| interest.info.clone())
}

/// Whether the running handler's caller has gone, or its deadline has passed.
#[cfg(feature = "tokio")]
pub(crate) fn is_too_late() -> bool {
    let time_left = with_current(|handler| handler.info.time_left()).flatten();
    time_left.is_some_and(|left| left.is_zero()) || !is_awaited()
}

#[inline]
pub(crate) fn with_current<T>(read: impl FnOnce(&Interest) -> T) -> Option<T> {
    // It fails only while the thread is exiting.
    CURRENT.try_with(|current| current.borrow().as_ref().map(read)).ok()?
}

/// Where a handler learns that its caller has gone.
pub(crate) enum Watch {
    Request(RequestId, Arc<Mailbox>),
    #[cfg_attr(not(feature = "tokio"), expect(dead_code, reason = "only async handlers need it"))]
    Stream(Arc<AtomicBool>),
}

/// What a handler can ask about.
pub(crate) struct Interest {
    pub(crate) info: CallInfo,
    watch: Option<Watch>,
}

/// An [`Interest`], between the times that its handler runs.
pub(crate) struct Scope(Option<Interest>);

impl Scope {
    /// With no `watch`, the caller is taken to wait.
    #[inline]
    pub(crate) fn new(info: CallInfo, watch: Option<Watch>) -> Self {
        Self(Some(Interest { info, watch }))
    }

    /// Runs some of the request's handler.
    #[inline]
    pub(crate) fn run<T>(&mut self, handler: impl FnOnce() -> T) -> T {
        /// Swaps back, also after a panic.
        struct Swapped<'a>(&'a mut Scope);
        impl Drop for Swapped<'_> {
            fn drop(&mut self) {
                self.0.swap_with_current();
            }
        }
        self.swap_with_current();
        let _swapped = Swapped(self);
        handler()
    }

    #[inline]
    fn swap_with_current(&mut self) {
        CURRENT.with_borrow_mut(|current| std::mem::swap(current, &mut self.0));
    }
}
