//! Running the async handler of a call.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use packet_codec::wire::Status;
use tokio::runtime::RuntimeFlavor;
use tokio::sync::OwnedSemaphorePermit;

use super::Tasks;
use super::pace::Pace;
use super::running::{Place, Running};
use crate::interest::Scope;
use crate::{Context, Event, Message, Method, Reply, Request, Responder, Router};

impl Router {
    /// Serves a method with an async handler. A large body is moved to it, not copied. Any endpoint
    /// can poll the router, not only a [`Node`](crate::tokio::Node).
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
        let running = tasks.aborts.then(Arc::<Running>::default);
        if let Some(running) = running.clone() {
            self = self.watch(move |_, event| {
                if let Event::Abandoned(request) = event {
                    running.lock().remove(&request);
                }
            });
        }
        let mut served = Served {
            shared: Arc::new((handler, Pace::default())),
            runtime: tasks.runtime.id(),
            has_one_thread: tasks.runtime.runtime_flavor() == RuntimeFlavor::CurrentThread,
            tasks: tasks.clone(),
            running,
            spare: None,
            untimed: 0,
        };
        self.inline(method, move |cx, request, body| served.serve(cx, request, body))
    }
}

/// One method's async handler `H`, whose futures are `F`s.
struct Served<H, F> {
    shared: Arc<(H, Pace)>,
    tasks: Tasks,
    runtime: tokio::runtime::Id,
    has_one_thread: bool,
    running: Option<Arc<Running>>,
    /// The place of the last future, if that ended at its first poll. So the next needs no allocation.
    spare: Option<Pin<Box<Option<F>>>>,
    untimed: u8,
}

impl<H, F> Served<H, F>
where
    H: Fn(Message<'static>) -> F + Send + Sync + 'static,
    F: Future<Output: Into<Reply<'static>>> + Send + 'static,
{
    #[inline]
    fn serve(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        let (Ok(permit), Some(body)) = (self.tasks.try_admit(), body.try_into_owned()) else {
            return cx.reply(request, Reply::overloaded());
        };
        let is_in_runtime = cx.0.host().runtime == Some(self.runtime);
        if is_in_runtime && (self.has_one_thread || self.shared.1.is_quick()) {
            self.start_here(cx, request, body, permit);
        } else {
            self.start_in_task(cx.defer(request), body, permit, is_in_runtime);
        }
    }

    #[inline]
    fn start_here(
        &mut self,
        cx: &mut Context,
        request: Request<'_>,
        body: Message<'static>,
        permit: Option<OwnedSemaphorePermit>,
    ) {
        let (handler, pace) = &*self.shared;
        let mut place = self.spare.take().unwrap_or_else(|| Box::pin(None));
        let mut scope = Scope::new(cx.call_info(&request), None);
        let first_poll = || {
            place.set(Some(handler(body)));
            // If it has to wait, its task polls it again at once, with a waker that works.
            let reply =
                poll_reply(place.as_mut(), &mut std::task::Context::from_waker(Waker::noop()));
            if reply.is_ready() {
                place.set(None);
            }
            reply
        };
        let run = || scope.run(|| catch_unwind(AssertUnwindSafe(first_poll)));
        match if self.has_one_thread { run() } else { pace.sample(&mut self.untimed, run) } {
            Ok(Poll::Ready(reply)) => {
                self.spare = Some(place);
                cx.reply(request, reply);
            }
            Ok(Poll::Pending) => self.spawn(cx.defer(request), permit, false, |mut scope| {
                poll_fn(move |cx| scope.run(|| poll_reply(place.as_mut(), cx)))
            }),
            Err(_) => cx.reply(request, Reply::bare(Status::UNANSWERED)),
        }
    }

    fn start_in_task(
        &self,
        responder: Responder,
        body: Message<'static>,
        permit: Option<OwnedSemaphorePermit>,
        is_timed: bool,
    ) {
        let shared = Arc::clone(&self.shared);
        self.spawn(responder, permit, true, move |mut scope| async move {
            let ((handler, pace), mut body) = (&*shared, Some(body));
            let mut place = pin!(None);
            poll_fn(|cx| {
                let is_first = body.is_some();
                let mut poll = || {
                    body.take().into_iter().for_each(|body| place.set(Some(handler(body))));
                    poll_reply(place.as_mut(), cx)
                };
                scope.run(|| if is_first && is_timed { pace.time(poll) } else { poll() })
            })
            .await
        });
    }

    /// Answers with what `handle` gives, from a new task. If the handler `is_new`, that first looks
    /// whether it is still worth starting.
    fn spawn<G: Future<Output = Reply<'static>> + Send>(
        &self,
        responder: Responder,
        permit: Option<OwnedSemaphorePermit>,
        is_new: bool,
        handle: impl FnOnce(Scope) -> G + Send + 'static,
    ) {
        let place = self.running.as_ref().map(|running| Place::take(running, responder.id()));
        self.tasks.runtime.spawn(async move {
            if is_new && !responder.is_awaited() {
                return;
            } else if is_new && responder.call_info().time_left() == Some(Duration::ZERO) {
                return responder.reply(Reply::bare(Status::EXPIRED));
            }
            let handling = handle(responder.scope());
            let reply = match place {
                Some(place) => Box::pin(place.run(handling)).await,
                None => Some(handling.await),
            };
            // Given back before the answer leaves, so that the caller's next call finds room.
            drop(permit);
            if let Some(reply) = reply {
                responder.reply(reply);
            }
        });
    }
}

#[inline]
fn poll_reply<F: Future<Output: Into<Reply<'static>>>>(
    place: Pin<&mut Option<F>>,
    cx: &mut std::task::Context<'_>,
) -> Poll<Reply<'static>> {
    place.as_pin_mut().expect("a handler is polled only until it ends").poll(cx).map(Into::into)
}
