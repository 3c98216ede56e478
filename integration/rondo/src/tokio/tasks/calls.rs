//! Running the async handler of a call.

use std::sync::Arc;

use tokio::runtime::RuntimeFlavor;

use super::answer::Form;
use super::job::{Job, Starter};
use super::runners::Runners;
use super::running::{Place, Running};
use super::{Answer, Tasks};
use crate::interest::Scope;
use crate::{Event, Message, Method, Reply, Responder, Router};

impl Router {
    /// Serves a method with an async handler, which gives anything that makes a [`Reply`], or
    /// [a stream](Answer::stream). A large body is moved to it, not copied. Any endpoint can poll the
    /// router, not only a [`Node`](crate::tokio::Node).
    #[must_use]
    #[track_caller]
    pub fn on_tokio<F>(
        mut self,
        method: Method,
        tasks: &Tasks,
        handler: impl Fn(Message<'static>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output: Into<Answer>> + Send + 'static,
    {
        let running = tasks.aborts.then(Arc::<Running>::default);
        if let Some(running) = running.clone() {
            self = self.watch(move |_, event| {
                if let Event::Abandoned(request) = event {
                    running.lock().remove(&request);
                }
            });
        }
        let (tasks, runners) = (tasks.clone(), Runners::new(handler, tasks.runtime.clone()));
        // With one thread, no other worker could run a handler while the endpoint goes on.
        let has_one_thread = tasks.runtime.runtime_flavor() == RuntimeFlavor::CurrentThread;
        let (lone_runtime, mut starter) =
            (has_one_thread.then(|| tasks.runtime.id()), Starter::new());
        self.inline(method, move |cx, request, body| {
            let (Ok(permit), Some(body)) = (tasks.try_admit(), body.try_into_owned()) else {
                return cx.reply(request, Reply::overloaded());
            };
            let job = |permit, responder: Responder| {
                let place =
                    running.as_ref().map(|running| Box::new(Place::take(running, responder.id())));
                Job { permit, place, responder }
            };
            if !has_one_thread || cx.0.host().runtime != lone_runtime {
                let job = job(permit, cx.defer(request));
                return runners.add(cx, job, body);
            }
            let scope = &mut Scope::new(cx.call_info(&request), None);
            match starter.start(scope, || (runners.handler)(body)) {
                Ok(Answer(Form::Reply(reply))) => cx.reply(request, reply),
                Ok(stream) => job(permit, cx.defer(request)).answer(stream),
                Err(handling) => {
                    tasks.runtime.spawn(job(permit, cx.defer(request)).go_on(handling));
                    cx.0.host_mut().expect_answer_from(&tasks.runtime);
                }
            }
        })
    }
}
