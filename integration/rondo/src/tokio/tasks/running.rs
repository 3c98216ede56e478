//! Stopping the handlers whose callers have gone.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;

use hashbrown::HashMap;
use tokio::sync::oneshot;

use crate::RequestId;
use crate::mailbox::lock;

/// One method's tasks that can be aborted. Dropping a sender aborts its task.
#[derive(Default)]
pub(super) struct Running(Mutex<HashMap<RequestId, oneshot::Sender<()>>>);

impl Running {
    pub(super) fn lock(&self) -> MutexGuard<'_, HashMap<RequestId, oneshot::Sender<()>>> {
        lock(&self.0)
    }
}

/// A task's place among the [`Running`], which it leaves however it ends.
pub(super) struct Place {
    running: std::sync::Weak<Running>,
    request: RequestId,
    abandoned: oneshot::Receiver<()>,
}

impl Place {
    pub(super) fn take(running: &Arc<Running>, request: RequestId) -> Self {
        let (sender, abandoned) = oneshot::channel();
        running.lock().insert(request, sender);
        Self { running: Arc::downgrade(running), request, abandoned }
    }

    /// The future's output, unless the request is abandoned first.
    pub(super) async fn run<F: Future>(mut self, future: F) -> Option<F::Output> {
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
