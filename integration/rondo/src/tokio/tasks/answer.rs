//! What an async handler ends with: a reply, or a stream that stands for one.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use tokio::runtime::Handle;
use tokio::sync::OwnedSemaphorePermit;

use super::streams::Served;
use super::{BoxError, reply_of};
use crate::mailbox::{Mail, Work, lock};
use crate::tokio::Sender;
use crate::{Context, Reply, Responder};

type Producer =
    Box<dyn FnOnce(Sender) -> Pin<Box<dyn Future<Output = Reply<'static>> + Send>> + Send>;

/// What an [async handler](crate::Router::on_tokio) answers a call with. Anything that makes a
/// [`Reply`] makes one.
pub struct Answer(pub(super) Form);

pub(super) enum Form {
    Reply(Reply<'static>),
    Stream(Producer),
}

impl Answer {
    /// Answers with a stream, for a caller that has used
    /// [`call_or_subscribe`](crate::tokio::Client::call_or_subscribe). `produce` runs as a
    /// [stream's handler](crate::Router::stream_on_tokio) does.
    ///
    /// ```
    /// use rondo::tokio::{Answer, Node, Received, Tasks};
    /// use rondo::{Method, Router};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), rondo::tokio::BoxError> {
    /// let server = Node::bind("127.0.0.1:0")?;
    /// server.serve(Router::new().on_tokio(Method(1), &Tasks::current(), |text| async move {
    ///     if text.len() < 5 {
    ///         return text.into();
    ///     }
    ///     Answer::stream(|mut sender| async move {
    ///         for part in text.chunks(4) {
    ///             sender.send(part).await?;
    ///         }
    ///         Ok(())
    ///     })
    /// }));
    ///
    /// let client = Node::bind("127.0.0.1:0")?.client(server.local_addr());
    /// let Received::Stream(mut parts) = client.call_or_subscribe(Method(1), "too long").await? else {
    ///     panic!("it is too long for a reply");
    /// };
    /// assert_eq!(parts.recv().await?, Some("too ".into()));
    /// # Ok(())
    /// # }
    /// ```
    pub fn stream<F, R>(produce: impl FnOnce(Sender) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<R, BoxError>> + Send + 'static,
        R: Into<Reply<'static>>,
    {
        Self(Form::Stream(Box::new(|sender| {
            Box::pin(async { produce(sender).await.map_or_else(reply_of, Into::into) })
        })))
    }
}

impl<R: Into<Reply<'static>>> From<R> for Answer {
    #[inline]
    fn from(reply: R) -> Self {
        Self(Form::Reply(reply.into()))
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Reply(reply) => reply.fmt(f),
            Form::Stream(_) => f.write_str("Stream"),
        }
    }
}

/// A stream that is to answer a call, on its way to the polling thread.
pub(super) struct ReplyStream {
    pub(super) produce: Producer,
    pub(super) permit: Option<OwnedSemaphorePermit>,
    pub(super) aborts: bool,
    pub(super) responder: Responder,
}

struct Posted(Handle, Mutex<Option<ReplyStream>>);

impl ReplyStream {
    /// Has the endpoint begin it, with a task of the current runtime.
    #[inline(never)]
    pub(super) fn post(self) {
        if let Some(mailbox) = self.responder.mailbox().cloned() {
            mailbox.post(Mail::Work(Arc::new(Posted(Handle::current(), Some(self).into()))));
        }
    }
}

impl Work for Posted {
    fn run(self: Arc<Self>, cx: &mut Context) {
        let Some(ReplyStream { produce, permit, aborts, responder }) = lock(&self.1).take() else {
            return;
        };
        let (call, counted) = (responder.call_info().clone(), Arc::clone(&cx.0.host().producers));
        let has_room = Arc::strong_count(&counted) <= cx.0.host().max_deferred + 1;
        match if has_room { cx.respond_with_stream(responder) } else { Err(responder) } {
            Ok(stream) => {
                let served = Served::start(
                    cx,
                    (stream, call),
                    (&self.0, aborts, permit),
                    |sender, _| async {
                        let _counted = counted;
                        produce(sender).await
                    },
                );
                cx.0.host_mut().listeners.insert(stream, Arc::new(served));
            }
            Err(responder) => {
                // What the handler has left may be slow to drop, or panic.
                self.0.spawn(async { drop((produce, permit)) });
                cx.respond(responder, Reply::no_stream());
            }
        }
    }
}

impl fmt::Debug for Posted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ReplyStream")
    }
}
