//! Async handlers.

mod answer;
mod calls;
mod job;
mod runners;
mod running;
mod streams;

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, TryAcquireError};

pub use self::answer::Answer;
use crate::{AppError, Reply};

/// Any error. A handler's reaches its caller as it is if it is an [`AppError`], and else as text,
/// with the code [`AppError::OTHER`].
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) fn reply_of(error: BoxError) -> Reply<'static> {
    error
        .downcast()
        .map_or_else(|other| AppError::new(AppError::OTHER, other.to_string()), |own| *own)
        .into()
}

/// Where and how a router's async handlers run.
///
/// To spawn a task costs more than a small call does, so a handler gets one of its own only when it
/// has to wait. Until then it runs in a task that starts one handler after another, and which any idle
/// worker joins. On a single-threaded runtime, a [node that is a task](super::Node::spawn_task) of it
/// starts them itself.
///
/// [`Config::max_deferred`](crate::Config::max_deferred) bounds an endpoint's tasks. A task that
/// panics, or whose runtime shuts down, fails its call alone with
/// [`Unanswered`](crate::CallError::Unanswered). No handler starts for a caller that has gone or
/// whose deadline has passed, and a running one can [ask](crate::is_awaited).
#[derive(Clone, Debug)]
pub struct Tasks {
    runtime: Handle,
    limit: Option<Arc<Semaphore>>,
    aborts: bool,
}

impl Tasks {
    /// Tasks on this runtime.
    pub fn new(runtime: Handle) -> Self {
        Self { runtime, limit: None, aborts: false }
    }

    /// Tasks on the runtime that the caller runs in.
    ///
    /// # Panics
    /// If there is none.
    #[track_caller]
    pub fn current() -> Self {
        Self::new(Handle::current())
    }

    /// Runs at most `tasks` at once, over all the methods and endpoints that use this value or its
    /// clones. Further callers are told [`Overloaded`](crate::CallError::Overloaded) at once.
    #[must_use]
    pub fn with_limit(self, tasks: usize) -> Self {
        Self { limit: Some(Arc::new(Semaphore::new(tasks.min(Semaphore::MAX_PERMITS)))), ..self }
    }

    /// Drops a handler at its next `await` once its caller has cancelled, timed out or gone.
    ///
    /// By default a handler runs to its end, because one that stops between two steps can leave
    /// half a change behind. Choose this for those that can stop anywhere, such as reads and long
    /// polls. An endpoint that is dropped or aborted stops them too.
    #[must_use]
    pub fn abort_when_abandoned(self) -> Self {
        Self { aborts: true, ..self }
    }

    /// A place under the limit, if there is a limit.
    #[inline]
    fn try_admit(&self) -> Result<Option<OwnedSemaphorePermit>, TryAcquireError> {
        self.limit.clone().map(Semaphore::try_acquire_owned).transpose()
    }
}
