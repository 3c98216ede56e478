//! Running the async handler of a stream.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use packet_codec::wire::Status;
use tokio::runtime::Handle;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::AbortHandle;

use super::{BoxError, Tasks, reply_of};
use crate::host::Listener;
use crate::interest::{Scope, Watch, is_too_late};
use crate::tokio::stream::{Attached, Last, Pipe};
use crate::tokio::{Receiver, Sender};
use crate::{CallInfo, Context, Headers, Method, Reply, Router, StreamEvent, StreamId};

impl Router {
    /// Serves a method's streams, each with an async handler in a task of its own. What the handler
    /// returns is the stream's final reply, or [its error](BoxError).
    ///
    /// ```
    /// use rondo::tokio::{Node, Tasks};
    /// use rondo::{Method, Router};
    ///
    /// const ECHO: Method = Method(1);
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), rondo::tokio::BoxError> {
    /// let server = Node::bind("127.0.0.1:0")?;
    /// server.serve(Router::new().stream_on_tokio(ECHO, &Tasks::current(), |mut sender, mut receiver| async move {
    ///     while let Some(message) = receiver.recv().await? {
    ///         sender.send(message).await?;
    ///     }
    ///     Ok("that was all")
    /// }));
    ///
    /// let client = Node::bind("127.0.0.1:0")?.client(server.local_addr());
    /// let (mut sender, mut receiver) = client.open_stream(ECHO).await?;
    /// sender.send("hello").await?;
    /// sender.close();
    /// assert_eq!(receiver.recv().await?, Some("hello".into()));
    /// assert_eq!(*receiver.reply().await?, *b"that was all");
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    #[track_caller]
    pub fn stream_on_tokio<F, R>(
        self,
        method: Method,
        tasks: &Tasks,
        handler: impl Fn(Sender, Receiver) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<R, BoxError>> + Send + 'static,
        R: Into<Reply<'static>>,
    {
        let (tasks, handler) = (tasks.clone(), Arc::new(handler));
        self.stream(method, move |cx, stream, call| {
            // A cancelled stream no longer counts at the endpoint, but its handler may run on.
            let has_room = Arc::strong_count(&handler) <= cx.0.host().max_deferred;
            let served = tasks.try_admit().ok().filter(|_| has_room).map(|permit| {
                let (how, handler) = ((&tasks.runtime, tasks.aborts, permit), Arc::clone(&handler));
                Served::start(cx, (stream, call), how, |sender, receiver| async move {
                    if is_too_late() {
                        return Reply::bare(Status::EXPIRED);
                    }
                    handler(sender, receiver).await.map_or_else(reply_of, Into::into)
                })
            });
            if served.is_none() {
                cx.finish_stream(stream, Reply::overloaded(), &Headers::new());
            }
            move |cx: &mut Context, _, event: StreamEvent<'_>| {
                if let Some(served) = &served {
                    served.hear(cx, event);
                }
            }
        })
    }
}

/// The endpoint's hold on a stream's handler, which it drops when the stream has ended.
pub(super) struct Served {
    attached: Attached,
    has_ended: Arc<AtomicBool>,
    abort: Option<AbortHandle>,
}

impl Served {
    /// Gives a stream's handler a task. If it `aborts`, that does not outlast the stream.
    pub(super) fn start<F: Future<Output = Reply<'static>> + Send>(
        cx: &mut Context,
        (stream, call): (StreamId, CallInfo),
        (runtime, aborts, permit): (&Handle, bool, Option<OwnedSemaphorePermit>),
        handler: impl FnOnce(Sender, Receiver) -> F + Send + 'static,
    ) -> Self {
        let pipe = Pipe::new(Arc::clone(cx.0.host().mailbox()), false);
        let (attached, has_ended) = (pipe.attach(cx, stream), Arc::<AtomicBool>::default());
        let (duty, watch) = (Duty(pipe), Arc::clone(&has_ended));
        let task = runtime.spawn(async move {
            let mut scope = Scope::new(call, Some(Watch::Stream(watch)));
            let halves = (Sender::new(Arc::clone(&duty.0)), Receiver::new(Arc::clone(&duty.0)));
            let mut future = pin!(scope.run(|| handler(halves.0, halves.1)));
            let reply = poll_fn(|cx| scope.run(|| future.as_mut().poll(cx))).await;
            drop(permit);
            duty.finish(reply);
        });
        Self { attached, has_ended, abort: aborts.then(|| task.abort_handle()) }
    }
}

impl Listener for Served {
    #[inline]
    fn hear(&self, cx: &mut Context, event: StreamEvent<'_>) {
        self.attached.handle(cx, event);
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.has_ended.store(true, Ordering::Relaxed);
        self.abort.iter().for_each(AbortHandle::abort);
    }
}

/// The duty to finish a stream. After a panic, or when its task is dropped, it does so as unanswered.
struct Duty(Arc<Pipe>);

impl Duty {
    fn finish(&self, reply: Reply<'static>) {
        self.0.say_last(Last::Finish(reply));
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        self.finish(Reply::bare(Status::UNANSWERED));
    }
}
