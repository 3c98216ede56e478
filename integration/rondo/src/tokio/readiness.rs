//! An endpoint's descriptor, as a runtime watches it.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub(super) struct Readiness {
    watched: Option<AsyncFd<Arc<OwnedFd>>>,
    descriptor: Arc<OwnedFd>,
}

impl Readiness {
    /// Panics outside a runtime with I/O.
    #[track_caller]
    pub(super) fn new(descriptor: OwnedFd) -> io::Result<Self> {
        let descriptor = Arc::new(descriptor);
        Ok(Self { watched: Some(watch(&descriptor)?), descriptor })
    }

    /// Has the runtime stop watching until the next [`subscribe`](Self::subscribe). For a node that is
    /// spinning, each datagram would else wake the worker that waits for I/O, to no purpose.
    #[inline]
    pub(super) fn ignore(&mut self) {
        self.watched = None;
    }

    /// Forgets that the descriptor has been readable, and has the task woken when it next is. That fails
    /// if the kernel is short of memory, or if the runtime is shutting down.
    pub(super) fn subscribe(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let watched = match &mut self.watched {
            Some(watched) => watched,
            none => none.insert(watch(&self.descriptor)?),
        };
        while let Poll::Ready(readiness) = watched.poll_read_ready(cx) {
            readiness?.clear_ready();
        }
        Ok(())
    }
}

#[track_caller]
fn watch(descriptor: &Arc<OwnedFd>) -> io::Result<AsyncFd<Arc<OwnedFd>>> {
    #[allow(deprecated, reason = "the call is unsound only for a descriptor that it does not own")]
    AsyncFd::with_interest(Arc::clone(descriptor), Interest::READABLE)
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::os::unix::net::UnixDatagram;
    use std::time::Duration;

    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test]
    async fn an_ignored_descriptor_wakes_its_task_only_once_that_subscribes_again() {
        let (sender, receiver) = UnixDatagram::pair().unwrap();
        let mut readiness = Readiness::new(receiver.into()).unwrap();
        let (polled, mut polls) = tokio::sync::mpsc::unbounded_channel();
        let mut count = 0;
        let task = tokio::spawn(poll_fn(move |cx| {
            count += 1;
            readiness.subscribe(cx).unwrap();
            if count == 1 {
                readiness.ignore();
            }
            polled.send(cx.waker().clone()).unwrap();
            if count == 3 { Poll::Ready(()) } else { Poll::Pending }
        }));
        let waker = polls.recv().await.unwrap();
        sender.send(b"x").unwrap();
        sleep(Duration::from_millis(20)).await;
        assert!(polls.is_empty());

        // What came while it was ignored is not missed.
        waker.wake();
        timeout(Duration::from_secs(10), task).await.unwrap().unwrap();
    }
}
