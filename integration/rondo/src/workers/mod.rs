//! A pool of threads for handlers that are too slow to run inline.

mod queue;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::{fmt, io};

use self::queue::{Job, Queue, Run};
use crate::{Context, Message, Reply, Request};

/// Threads that run handlers, and the bounded queue before them. Clones share them, so several
/// endpoints can use one pool. The threads finish the queue and exit when the last clone is dropped.
///
/// Jobs start in the order that they came, but none whose caller has gone, or will have gone before
/// it could end. A running one can [ask](crate::is_awaited). Once callers keep giving up or the
/// queue keeps overflowing, the newest job starts first, and those that have waited for 5 ms are
/// refused as [`Overloaded`](crate::CallError::Overloaded), until refusals become rare.
#[derive(Clone)]
pub struct Workers(Arc<Owner>);

/// The threads hold the queue too, so this tells when the last clone has gone.
struct Owner(Arc<Queue>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Workers {
    /// Starts `threads` threads, before which at most `queue` requests wait.
    ///
    /// # Errors
    /// If either number is zero, or a thread cannot be started.
    pub fn new(threads: usize, queue: usize) -> io::Result<Self> {
        if threads == 0 || queue == 0 {
            let why = "a worker pool needs at least one thread and one place in its queue";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let owner = Owner(Arc::new(Queue::new(threads, queue)));
        for index in 0..threads {
            let queue = Arc::clone(&owner.0);
            let thread = std::thread::Builder::new().name(format!("rondo-worker-{index}"));
            thread.spawn(move || work(&queue))?;
        }
        Ok(Self(Arc::new(owner)))
    }

    /// Has a worker answer the request with `handler`. A large body is moved, not copied. If the
    /// queue is full, the caller is told [`Overloaded`](crate::CallError::Overloaded) at once.
    pub fn run<R: Into<Reply<'static>>>(
        &self,
        cx: &mut Context,
        request: Request<'_>,
        body: Message<'_>,
        handler: impl FnOnce(Message<'static>) -> R + Send + 'static,
    ) {
        let queue = &self.0.0;
        let Some(body) = body.try_into_owned() else {
            return cx.reply(request, Reply::overloaded());
        };
        let time_left = cx.0.deadline(&request.0).map(|deadline| deadline - cx.now());
        let waiting = queue.ticket(request.method(), time_left);
        let handler = Box::new(move |body| handler(body).into());
        for (job, status) in
            queue.push(Job { responder: cx.defer(request), body, handler, waiting })
        {
            cx.respond(job.responder, Reply::bare(status));
        }
    }
}

fn work(queue: &Queue) {
    let mut last = None;
    while let Some(Job { responder, body, handler, waiting }) = queue.pop(last) {
        let (started, mut scope) = (queue.now(), responder.scope());
        let reply = catch_unwind(AssertUnwindSafe(|| scope.run(|| handler(body))));
        let (took, abandoned_at) = (queue.now() - started, responder.abandoned_at());
        last = Some(Run { request: waiting, took, abandoned_at });
        // After a panic the responder is dropped, which fails that call alone.
        if let Ok(reply) = reply {
            responder.reply(reply);
        }
    }
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workers").finish_non_exhaustive()
    }
}
