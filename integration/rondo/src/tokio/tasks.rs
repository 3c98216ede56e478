//! Async handlers.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use hashbrown::HashMap;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};

use crate::{Event, Message, Method, Reply, RequestId, Router};

/// Where and how a router's async handlers run: each request in a task of its own.
///
/// [`Config::max_deferred`](crate::Config::max_deferred) bounds an endpoint's tasks. A task that
/// panics, or whose runtime shuts down, fails its call alone with
/// [`Unanswered`](crate::CallError::Unanswered). No handler starts for a caller that has gone, and
/// a running one can [ask](crate::is_awaited).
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
}

/// One method's tasks that can be aborted. Dropping a sender aborts its task.
#[derive(Default)]
struct Running(Mutex<HashMap<RequestId, oneshot::Sender<()>>>);

impl Running {
    fn lock(&self) -> MutexGuard<'_, HashMap<RequestId, oneshot::Sender<()>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A task's place among the [`Running`], which it leaves however it ends.
struct Place {
    running: std::sync::Weak<Running>,
    request: RequestId,
    abandoned: oneshot::Receiver<()>,
}

impl Place {
    fn take(running: &Arc<Running>, request: RequestId) -> Self {
        let (sender, abandoned) = oneshot::channel();
        running.lock().insert(request, sender);
        Self { running: Arc::downgrade(running), request, abandoned }
    }

    /// The future's output, unless the request is abandoned first.
    async fn run<F: Future>(mut self, future: F) -> Option<F::Output> {
        let mut future = pin!(future);
        poll_fn(|cx| match Pin::new(&mut self.abandoned).poll(cx) {
            Poll::Ready(_) => Poll::Ready(None),
            Poll::Pending => future.as_mut().poll(cx).map(Some),
        })
        .await
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some(running) = self.running.upgrade() {
            running.lock().remove(&self.request);
        }
    }
}

impl Router {
    /// Serves a method with an async handler, all of which runs in a task. A large body is moved
    /// there, not copied. Any endpoint can poll the router, not only a [`Node`](super::Node).
    #[must_use]
    #[track_caller]
    pub fn on_tokio<F>(
        mut self,
        method: Method,
        tasks: &Tasks,
        handler: impl Fn(Message<'static>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output: Into<Reply<'static>>> + Send + 'static,
    {
        let (Tasks { runtime, limit, aborts }, handler) = (tasks.clone(), Arc::new(handler));
        let running = aborts.then(Arc::<Running>::default);
        if let Some(running) = running.clone() {
            self = self.watch(move |_, event| {
                if let Event::Abandoned(request) = event {
                    running.lock().remove(&request);
                }
            });
        }
        self.inline(method, move |cx, request, body| {
            let Ok(permit) = limit.clone().map(Semaphore::try_acquire_owned).transpose() else {
                return cx.reply(request, Reply::overloaded());
            };
            let (responder, body) = (cx.defer(request), body.into_owned());
            let place = running.as_ref().map(|running| Place::take(running, responder.id()));
            let handler = Arc::clone(&handler);
            runtime.spawn(async move {
                if !responder.is_awaited() {
                    return;
                }
                let mut interest = responder.interest();
                let handling = async move {
                    // Given back before the answer leaves, so that the caller's next call finds room.
                    let _permit = permit;
                    let mut future = pin!(interest.scope(|| handler(body)));
                    poll_fn(|cx| interest.scope(|| future.as_mut().poll(cx))).await.into()
                };
                let reply: Option<Reply<'static>> = match place {
                    Some(place) => place.run(handling).await,
                    None => Some(handling.await),
                };
                if let Some(reply) = reply {
                    responder.reply(reply);
                }
            });
        })
    }
}
