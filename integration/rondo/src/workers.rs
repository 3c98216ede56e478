//! A pool of threads for handlers that are too slow to run inline.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crossbeam_channel::{Sender, TrySendError};

use crate::{Context, Message, Reply, Request, Responder};

type Handler = Box<dyn FnOnce(Message<'static>) -> Reply<'static> + Send>;

struct Job {
    responder: Responder,
    body: Message<'static>,
    handler: Handler,
}

/// Threads that run handlers, and the bounded queue before them. Clones share them, so several
/// endpoints can use one pool. The threads finish the queue and exit when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Workers {
    jobs: Sender<Job>,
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
        let (jobs, inbox) = crossbeam_channel::bounded::<Job>(queue);
        for index in 0..threads {
            let inbox = inbox.clone();
            std::thread::Builder::new().name(format!("rondo-worker-{index}")).spawn(move || {
                for Job { responder, body, handler } in inbox {
                    // After a panic the responder is dropped, which fails that call alone.
                    if let Ok(reply) = catch_unwind(AssertUnwindSafe(|| handler(body))) {
                        responder.reply(reply);
                    }
                }
            })?;
        }
        Ok(Self { jobs })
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
        if self.jobs.is_full() {
            return cx.reply(request, Reply::overloaded());
        }
        let handler = Box::new(move |body| handler(body).into());
        let job = Job { responder: cx.defer(request), body: body.into_owned(), handler };
        if let Err(TrySendError::Full(job) | TrySendError::Disconnected(job)) =
            self.jobs.try_send(job)
        {
            cx.respond(job.responder, Reply::overloaded());
        }
    }
}
