//! An app that sends each request to its method's handler.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::{App, Context, Message, Method, Reply, Request, Workers};

type Handler = Box<dyn FnMut(&mut Context, Request<'_>, Message<'_>) + Send>;

/// An [`App`] that serves a handler for each method, inline or on workers.
///
/// To make calls as well, keep one in an app of your own and pass `on_request` on to it.
#[derive(Default)]
pub struct Router {
    handlers: HashMap<Method, Handler>,
}

impl Router {
    /// A router with no methods.
    pub fn new() -> Self {
        Self::default()
    }

    /// Serves a method on the polling thread, which suits a handler of up to a few microseconds.
    ///
    /// # Panics
    /// If the method has a handler already.
    #[must_use]
    pub fn inline(
        mut self,
        method: Method,
        handler: impl FnMut(&mut Context, Request<'_>, Message<'_>) + Send + 'static,
    ) -> Self {
        let earlier = self.handlers.insert(method, Box::new(handler));
        assert!(earlier.is_none(), "method {} has two handlers", method.0);
        self
    }

    /// Serves a method on a pool of workers.
    ///
    /// # Panics
    /// If the method has a handler already.
    #[must_use]
    pub fn on_workers<R: Into<Reply<'static>>>(
        self,
        method: Method,
        workers: &Workers,
        handler: impl Fn(Message<'static>) -> R + Send + Sync + 'static,
    ) -> Self {
        let (workers, handler) = (workers.clone(), Arc::new(handler));
        self.inline(method, move |cx, request, body| {
            let handler = Arc::clone(&handler);
            workers.run(cx, request, body, move |body| handler(body));
        })
    }
}

impl App for Router {
    #[inline]
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        match self.handlers.get_mut(&request.method()) {
            Some(handler) => handler(cx, request, body),
            None => cx.reply(request, Reply::no_such_method()),
        }
    }
}

impl std::fmt::Debug for Router {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.handlers.keys()).finish()
    }
}
