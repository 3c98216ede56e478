//! Stopping the handlers whose callers have gone.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Context;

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

    /// If not yet, the task is woken once it is.
    pub(super) fn is_abandoned(&mut self, cx: &mut Context<'_>) -> bool {
        Pin::new(&mut self.abandoned).poll(cx).is_ready()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some(running) = self.running.upgrade() {
            running.lock().remove(&self.request);
        }
    }
}
